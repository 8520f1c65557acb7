"""The forecast that follows the waves."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.bayes_linear.adjustment import Beliefs
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.bayes_linear.forecasts import adjusted, system_beliefs
from hpcmfp.bayes_linear.implausibility import Target, predictions
from hpcmfp.studies.history import saved, summary
from hpcmfp.studies.history.config import MatchedOutput, absolute
from hpcmfp.studies.history.decision import compare_choices
from hpcmfp.studies.history.targets import WaveData, discrepancy_correlation, make_targets
from hpcmfp.studies.history.waves import SUMMARY_POINTS, Waves

CANDIDATES = 512  # points of the region, of which those that fit a record best are hindcast

_FEWEST_POINTS = 20


@dataclass(frozen=True)
class Forecasts:
    outputs: dict[str, Any]  # as JSON
    decision: dict[str, Any] | None = None
    failures: Failures | None = None  # where the simulator gives no forecast
    failing_share: float = 0.0  # of the region


def _targets(waves: Waves, future: list[str]) -> tuple[dict[str, Target], dict[str, Any], WaveData]:
    """The outputs that were matched and those to forecast, with accounts of the latter.

    Each of those comes from the last wave that has runs enough, and in whose runs it varied.
    """
    past = list(dict.fromkeys(name for cut in waves.region.cuts for name in cut.used))
    points = waves.sample.points[:SUMMARY_POINTS]
    made: dict[str, Target] = {}
    accounts: dict[str, Any] = {}
    for wave_data, cut in zip(waves.wave_data[::-1], waves.region.cuts[::-1], strict=True):
        made = cut.used | made
        lacking = [name for name in past + future if name not in made]
        wanted = [name for name in lacking if name not in cut.targets]
        targets, found = make_targets(waves.setup, waves.engine, "forecast emulators", wave_data, wanted, points)
        for name, target in targets.items():
            if target.emulator.informative or (name in future and target.emulator.prior.variance > 0):
                made[name] = target
        accounts |= found
    return {name: made[name] for name in past + future if name in made}, accounts, waves.wave_data[-1]


def _beliefs(targets: list[Target], correlation: np.ndarray, points: np.ndarray) -> list[Beliefs]:
    """Adjusted, adjusted without the correlation, and unadjusted."""
    predicted = predictions(targets, points)
    before = system_beliefs(targets, predicted, correlation)
    separate = system_beliefs(targets, predicted)
    return [adjusted(targets, before), adjusted(targets, separate), before]


def _entry(beliefs: Beliefs, index: int) -> dict[str, float]:
    return {"expectation": float(beliefs.expectation[index]), "sd": float(beliefs.sd[index])}


def beside_observation(output: MatchedOutput, entry: dict[str, float]) -> dict[str, Any]:
    observed = output.observation
    measurement_sd = np.hypot(absolute(output.measurement_sd, observed), output.half_width / np.sqrt(3))
    spread = np.hypot(entry["sd"], measurement_sd)
    error = (observed - entry["expectation"]) / spread if spread else np.nan
    return {
        "observed": observed,
        "measurement_sd": float(measurement_sd),
        "error_in_sd": float(error),
        "covered": None if np.isnan(error) else bool(abs(error) <= 2),
    }


def _none(names: list[str], status: str) -> dict[str, Any]:
    return {name: {"expectation": None, "sd": None, "status": status} for name in names}


def _from_emulators(waves: Waves) -> Forecasts:
    setup = waves.setup
    future = [name for name, output in setup.outputs.items() if output.forecast]
    if not (future and waves.sample.volume):
        waves.store.keep(f"{setup.prefix}forecast", *saved.pack({}))
        return Forecasts(_none(future, "the region is empty"), failures=waves.region.cuts[-1].failures)
    targets, accounts, wave_data = _targets(waves, future)
    waves.store.keep(f"{setup.prefix}forecast", *saved.pack(targets))
    found = _none(future, summary.TOO_FEW)
    for name in future:
        if name in accounts and name not in targets:
            found[name] |= {"status": "constant", "simulated": accounts[name]["simulated_range"][0]}
    made = [name for name in future if name in targets]
    failures = waves.failures("forecast failures", list(targets) if setup.simulator.run else made)
    points = setup.space.at_choices(waves.sample.points)
    failing = failures.likely(points) if failures else np.zeros(len(points), bool)
    points = points[~failing][:SUMMARY_POINTS]
    if len(points) < _FEWEST_POINTS or not made:
        return Forecasts(found | _none(made, "the simulator fails all over the region"), None, failures, failing.mean())
    correlation = discrepancy_correlation(setup, wave_data, list(targets))
    decision = compare_choices(setup, waves.engine, targets, correlation, points, failures)
    if decision and decision["best"]:
        points = setup.space.with_choice(points, np.array([*decision["best"].values()]))
    [(joint, separate, before)] = waves.engine.map(
        "forecast", partial(_beliefs, [*targets.values()], correlation), [points]
    )
    for name in made:
        index = list(targets).index(name)
        entry = _entry(joint, index)
        if sliver := waves.summaries[-1].get("sliver"):
            entry["sd"] *= sliver["widening"]
        found[name] = entry | beside_observation(setup.outputs[name], entry)
        found[name] |= {
            "status": accounts[name]["status"],
            "without_correlation": _entry(separate, index),
            "unadjusted": _entry(before, index),
            "adjusted_by": [other for other in targets if other not in future],
            "emulator": accounts[name],
        }
    return Forecasts(found, decision, failures, failing.mean())


def make_forecast(waves: Waves) -> Forecasts:
    """With the discrepancy as the user judged it or, where a record of flow can tell, as that shows it."""
    judged = _from_emulators(waves)
    if (record := waves.setup.simulator.flow_record) is None:
        return judged
    outputs = dict(judged.outputs)
    for name, entry in record.forecasts(waves.engine, waves.candidates(CANDIDATES)).items():
        before = outputs[name]
        entry["hindcast"]["as_judged"] = before["sd"] and {key: before[key] for key in ("expectation", "sd")}
        kept = before if before["sd"] else {}
        outputs[name] = kept | entry | beside_observation(waves.setup.outputs[name], entry) | {"status": "used"}
    return replace(judged, outputs=outputs)
