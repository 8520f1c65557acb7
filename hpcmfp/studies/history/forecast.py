"""The forecast that follows the waves."""

from typing import Any

import numpy as np

from hpcmfp.bayes_linear.adjustment import Beliefs
from hpcmfp.bayes_linear.forecasts import forecast, system_beliefs
from hpcmfp.bayes_linear.implausibility import Target
from hpcmfp.studies.history import saved, summary
from hpcmfp.studies.history.config import absolute
from hpcmfp.studies.history.targets import Evidence, discrepancy_correlation, make_targets
from hpcmfp.studies.history.waves import SUMMARY_POINTS, Waves


def _targets(waves: Waves, future: list[str], points: np.ndarray) -> tuple[dict[str, Target], Evidence]:
    """The outputs that were matched and those to forecast, from the last wave that has runs enough for the latter."""
    past = list(dict.fromkeys(name for cut in waves.region.cuts for name in cut.used))
    for evidence, cut in reversed(list(zip(waves.evidence, waves.region.cuts, strict=True))):
        wanted = [name for name in past + future if name not in cut.targets]
        made = make_targets(waves.setup, waves.engine, "forecast emulators", evidence, wanted, points) | dict(
            cut.targets
        )
        if made.keys() >= set(future):
            break
    usable = [name for name in past if name in made and made[name].emulator.informative]
    return {name: made[name] for name in usable + future if name in made}, evidence


def _entry(beliefs: Beliefs, index: int) -> dict[str, float]:
    return {"expectation": float(beliefs.expectation[index]), "sd": float(beliefs.sd[index])}


def make_forecast(waves: Waves) -> dict[str, Any]:
    setup, points = waves.setup, waves.sample.points[:SUMMARY_POINTS]
    future = [name for name, output in setup.outputs.items() if output.forecast]
    status = summary.TOO_FEW if waves.sample.volume else "the region is empty"
    found: dict[str, Any] = {name: {"expectation": None, "sd": None, "status": status} for name in future}
    targets, evidence = _targets(waves, future, points) if future and waves.sample.volume else ({}, None)
    waves.store.keep("forecast", *saved.pack(targets))
    if evidence is None or not targets:
        return found
    members, correlation = list(targets.values()), discrepancy_correlation(setup, evidence, list(targets))
    before = system_beliefs(members, points, correlation)
    joint, separate = forecast(members, points, correlation), forecast(members, points)
    for index, (name, target) in enumerate(targets.items()):
        if name in future:
            entry, observed = _entry(joint, index), setup.outputs[name].observation
            measurement_sd = absolute(setup.outputs[name].measurement_sd, observed)
            spread = np.hypot(entry["sd"], measurement_sd)
            error = (observed - entry["expectation"]) / spread if spread else np.nan
            found[name] = entry | {
                "status": summary.status(target),
                "without_correlation": _entry(separate, index),
                "unadjusted": _entry(before, index),
                "adjusted_by": [other for other in targets if other not in future],
                "observed": observed,
                "measurement_sd": measurement_sd,
                "error_in_sd": float(error),
                "covered": None if np.isnan(error) else bool(abs(error) <= 2),
                "emulator": summary.of_target(setup, name, target, evidence, points),
            }
    return found
