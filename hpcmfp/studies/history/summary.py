"""What a wave found, as JSON."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpcmfp.bayes_linear.diagnostics import Diagnostics
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.bayes_linear.implausibility import Cut, Target
from hpcmfp.bayes_linear.region import Region, Sample
from hpcmfp.config import strict_json
from hpcmfp.studies.history.rounds import Runs
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.space import Space

TOO_FEW = "too few runs"

SMALL_VOLUME = 1e-3

_PROBES = 20_000
_EDGE = 0.8  # of the cutoff: a region with no point below this is a sliver
_STRAINED = 0.5  # of the cutoff: outputs above this are named as its cause


def _checks(seen: Diagnostics, widening: float) -> dict[str, Any]:
    """Before any widening, so that they are a test and not a fit."""
    seen = seen._replace(variance=seen.variance / widening**2)
    return {
        "runs": len(seen.simulated),
        "rmse": seen.rmse,
        "within_2_sd": seen.within(2),
        "within_3_sd": seen.within(3),
    }


def status(target: Target) -> str:
    if not target.emulator.valid:
        return "failed validation"
    return "used" if target.emulator.informative else "constant"


def of_target(names: list[str], target: Target, points: np.ndarray, cutoff: float) -> dict[str, Any]:
    emulator = target.emulator
    internal = target.internal_sd
    inputs = np.array(names[: emulator.x.shape[1]])
    warps = emulator.prior.trend_warps
    widening = emulator.widening
    assert emulator.held_out
    account = {
        "status": status(target),
        "observed": target.observed,
        "half_width": target.half_width,
        "internal_mean": target.internal_mean,
        "simulated_range": [float(emulator.y.min()), float(emulator.y.max())],
        "runs": len(emulator.y),
        "linked": emulator.prior.fast is not None,
        "r_squared": emulator.r_squared,
        "correlation": "matern" if emulator.prior.rough else "gaussian",
        "terms": len(emulator.prior.powers),
        "active_inputs": inputs[emulator.prior.active].tolist(),
        "warps": dict(zip(inputs[warps != 0].tolist(), warps[warps != 0].tolist(), strict=True)),
        "held_out": _checks(emulator.held_out, 1.0),
        "leave_one_out": _checks(emulator.leave_one_out(), widening if np.isfinite(widening) else 1.0),
        "widening": widening,
        "internal_r_squared": internal.r_squared if isinstance(internal, Emulator) else None,
        "variances": target.variances(points),
    }
    if emulator.informative and np.isfinite(target.observed):
        kept = Cut({"": target}, cutoff).keeps(points)
        account["rules_out_alone"] = float(np.mean(~kept))
    return account


def _nearest_miss(space: Space, cut: Cut, point: np.ndarray) -> dict[str, Any]:
    """Outputs that conflict with one another are about equally implausible there, so all past the cutoff are named."""
    if not cut.used or (cut.failures and cut.failures.certain(point)[0]):
        return {"output": None, "outputs": [], "implausibility": np.inf}
    scores = dict(zip(cut.used, cut.by_output(point)[0].tolist(), strict=True))
    worst = max(scores, key=scores.__getitem__)
    return {
        "output": worst,
        "outputs": [name for name, score in scores.items() if score > cut.cutoff or name == worst],
        "implausibility": float(cut.implausibility(point)[0]),
        "observed": cut.used[worst].observed,
        "expectation": float(cut.used[worst].emulator.predict(cut.used[worst].inputs(point))[0][0]),
        "inputs": dict(zip(space.names, point[0].tolist(), strict=True)),
    }


def sliver(region: Region, points: np.ndarray) -> dict[str, Any] | None:
    """A region that only just survives: a cutoff a fifth lower would leave none of its points.

    A simulator that fits has inputs well inside the cutoff, however small a share of the box they are.
    """
    nearness = np.max([cut.implausibility(points) / cut.cutoff for cut in region.cuts], axis=0)
    cut = next((cut for cut in reversed(region.cuts) if cut.used), None)
    if cut is None or nearness.min() < _EDGE:
        return None
    scores = np.sqrt(np.mean(cut.by_output(points) ** 2, axis=0))
    names = np.array(list(cut.used))[np.argsort(-scores)]
    return {
        "implausibility": float(nearness.min() * cut.cutoff),
        "outputs": names[: max((scores > _STRAINED * cut.cutoff).sum(), 1)].tolist(),
        "widening": max(float(np.sqrt(np.mean(scores**2))), 1.0),
    }


def failing_part(space: Space, failures: Failures) -> dict[str, list[float]]:
    """The ranges of the inputs in which the simulator is likely to fail, where they are narrower than the box's."""
    unit = np.random.default_rng(0).random((_PROBES, len(failures.box)))
    unit = unit[failures.likely(failures.box.from_unit(unit))]
    if not len(unit):
        return {}
    ends = np.quantile(unit, [0.002, 0.998], axis=0)
    ends = np.where(np.abs(ends - 0.5) > 0.45, ends.round(), ends)
    ranges = failures.box.from_unit(ends).T.tolist()
    return {space.names[index]: ranges[index] for index in np.flatnonzero(np.ptp(ends, axis=0) < 1)}


def explanations(space: Space, cut: Cut, before: np.ndarray, after: Sample) -> dict[str, Any]:
    """Where the simulator fails, and why the region is empty. `before` is a sample of it before the cut."""
    found: dict[str, Any] = {} if after.volume else {"empty": _nearest_miss(space, cut, after.points[:1])}
    if cut.failures:
        fails = cut.failures.certain(before)
        matching = replace(cut, failures=None).keeps(before)
        found["failing"] = {
            "ranges": failing_part(space, cut.failures),
            "rules_out": float(fails.mean()),
            "share_of_matching": float(fails[matching].mean()) if matching.any() else None,
        }
    return strict_json(found)


def of_wave(
    setup: Setup,
    number: int,
    runs: Runs,
    new: dict[str, Runs],
    cut: Cut,
    accounts: dict[str, Any],
    volume: float,
    kept: np.ndarray,
) -> dict[str, Any]:
    """`kept` marks what is left of the fixed sample."""
    wave = setup.waves[number - 1]
    outputs = {name: accounts.get(name, {"status": TOO_FEW}) for name in wave.outputs or ()}
    for name, target in cut.targets.items():
        if np.isnan(target.observed):
            outputs[name]["status"] = "not observed"
    account = {
        "wave": number,
        "non_implausible_fraction": float(kept.mean()),
        "volume": float(volume),
        "runs": len(runs.x),
        "table_rows": setup.simulator.finished and len(setup.simulator.finished[0]),
        "replicates": wave.replicates,
        "fast_runs": wave.fast_runs,
        "experiments": wave.experiments,
        "failed_runs": int(np.isnan(runs.y).any(axis=1).sum()),
        "failed_other_runs": sum(int(np.isnan(new[kind].y).any(axis=1).sum()) for kind in new if kind != "runs"),
        "failure": next((runs.failure for runs in new.values() if runs.failure), None),
        "cutoff": cut.cutoff,
        "nth": None if wave.multivariate else cut.nth,
        "outputs": outputs,
        "empty": None,
        "sliver": None,
        "failing": None,
    }
    return strict_json(account)
