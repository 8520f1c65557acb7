"""What a wave found, as JSON."""

from typing import Any

import numpy as np

from hpcmfp.bayes_linear.diagnostics import Diagnostics
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.implausibility import Cut, Target
from hpcmfp.bayes_linear.region import Sample
from hpcmfp.config import strict_json
from hpcmfp.studies.history.rounds import Runs
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.targets import Evidence, Experiments

TOO_FEW = "too few runs"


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


def _internal_source(target: Target, experiments: Experiments | None) -> str | None:
    if experiments is None:
        return None
    if isinstance(target.internal_sd, Emulator):
        return "emulated"
    return "maximum, as its emulator failed" if experiments.emulated else "maximum"


def of_target(setup: Setup, name: str, target: Target, evidence: Evidence, points: np.ndarray) -> dict[str, Any]:
    emulator, internal, inputs = target.emulator, target.internal_sd, np.array(setup.simulator.inputs)
    warps, widening = emulator.prior.trend_warps, emulator.widening
    assert emulator.held_out
    return {
        "status": status(target),
        "observed": target.observed,
        "simulated_range": [float(emulator.y.min()), float(emulator.y.max())],
        "runs": len(emulator.y),
        "linked": emulator.prior.fast is not None,
        "r_squared": emulator.r_squared,
        "terms": len(emulator.prior.powers),
        "active_inputs": inputs[emulator.prior.active].tolist(),
        "warps": dict(zip(inputs[warps != 0].tolist(), warps[warps != 0].tolist(), strict=True)),
        "held_out": _checks(emulator.held_out, 1.0),
        "leave_one_out": _checks(emulator.leave_one_out(), widening if np.isfinite(widening) else 1.0),
        "widening": widening,
        "internal": _internal_source(target, evidence.experiments) if setup.outputs[name].internal_sd is None else None,
        "internal_r_squared": internal.r_squared if isinstance(internal, Emulator) else None,
        "variances": target.variances(points),
    }


def _nearest_miss(setup: Setup, cut: Cut, point: np.ndarray) -> dict[str, Any]:
    """Outputs that conflict with one another are about equally implausible there, so all past the cutoff are named."""
    scores = dict(zip(cut.used, cut.by_output(point)[0].tolist(), strict=True))
    worst = max(scores, key=scores.__getitem__)
    return {
        "output": worst,
        "outputs": [name for name, score in scores.items() if score > cut.cutoff or name == worst],
        "implausibility": float(cut.implausibility(point)[0]),
        "observed": cut.used[worst].observed,
        "expectation": float(cut.used[worst].emulator.predict(cut.used[worst].inputs(point))[0][0]),
        "inputs": dict(zip(setup.inputs, point[0].tolist(), strict=True)),
    }


def of_wave(
    setup: Setup,
    number: int,
    new: dict[str, Runs],
    evidence: Evidence,
    cut: Cut,
    before: np.ndarray,
    after: Sample,
    kept: np.ndarray,
) -> dict[str, Any]:
    """`before` and `after` are samples of the region, and `kept` marks what is left of the fixed one."""
    wave, runs = evidence.wave, new.get("runs", evidence.runs)
    outputs: dict[str, dict[str, Any]] = {name: {"status": TOO_FEW} for name in wave.outputs or ()}
    for name, target in cut.targets.items():
        outputs[name] = of_target(setup, name, target, evidence, before)
        if np.isnan(target.observed):
            outputs[name]["status"] = "not observed"
        elif name in cut.used:
            outputs[name]["rules_out_alone"] = float(np.mean(target.implausibility(before) > cut.cutoff))
    account = {
        "wave": number,
        "non_implausible_fraction": float(kept.mean()),
        "volume": float(after.volume),
        "runs": len(runs.x),
        "table_rows": setup.simulator.finished and len(setup.simulator.finished[0]),
        "fast_runs": wave.fast_runs,
        "experiments": wave.experiments,
        "failed_runs": int(np.isnan(runs.y).any(axis=1).sum()),
        "failed_other_runs": sum(int(np.isnan(new[kind].y).any(axis=1).sum()) for kind in new if kind != "runs"),
        "failure": next((runs.failure for runs in new.values() if runs.failure), None),
        "cutoff": cut.cutoff,
        "nth": None if wave.multivariate else cut.nth,
        "outputs": outputs,
        "empty": None if after.volume else _nearest_miss(setup, cut, after.points[:1]),
    }
    return strict_json(account)
