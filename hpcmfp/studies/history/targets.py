"""From a wave's runs and experiments to each output's emulator and variances."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.bayes_linear.discrepancy import internal_discrepancy
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.estimation import Estimator
from hpcmfp.bayes_linear.implausibility import Target
from hpcmfp.bayes_linear.prior import Prior
from hpcmfp.bayes_linear.runs import FEWEST_RUNS, Replicated, finished_runs
from hpcmfp.errors import InputError
from hpcmfp.studies.history import summary
from hpcmfp.studies.history.config import MatchedOutput, Wave, absolute
from hpcmfp.studies.history.rounds import Runs
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.space import Space

_RUNS_TO_TRUST = 500  # an emulator of so many runs gives the next wave's fit its only start
_BATCH_BYTES = 2**27  # each emulator comes back with a copy of the runs' inputs


class Experiments(NamedTuple):
    x: np.ndarray  # (point, input), with the magnitude if that was varied
    mean: np.ndarray  # (output,): the typical shift that the perturbations cause
    sd: np.ndarray  # (point, output), about that shift
    correlation: np.ndarray  # (output, output)
    emulated: bool

    @classmethod
    def of(cls, runs: Runs, controls: Runs, perturbations: int, emulated: bool) -> "Experiments":
        """`controls` are unperturbed runs at the same points. The correlation is the mean over the points.

        One output's failures do not bear on another's sd.
        """
        y = runs.y.reshape(-1, perturbations, runs.y.shape[1])
        sd = internal_discrepancy(y.transpose(0, 2, 1)[..., None]).sd[..., 0]
        found = internal_discrepancy(np.where(np.isnan(sd)[:, None], 0.0, y)).correlation
        found = found[np.isfinite(found).all(axis=(1, 2))]
        correlation = found.mean(axis=0) if len(found) else np.eye(y.shape[2])
        shifts = np.ma.masked_invalid(y).mean(axis=1) - np.ma.masked_invalid(controls.y)
        mean = np.ma.median(shifts, axis=0).filled(0.0)
        return cls(runs.x[::perturbations], mean, np.hypot(sd, (shifts - mean).filled(0.0)), correlation, emulated)


@dataclass(frozen=True)
class WaveData:
    """What a wave knows of the simulator."""

    wave: Wave
    runs: Runs
    fast_runs: Runs | None
    experiments: Experiments | None
    space: Space  # whose box is drawn round the region

    def _fit(self, x: np.ndarray, y: np.ndarray, active: np.ndarray, **guides: Any) -> Emulator | None:
        """None if the runs are too few, or say nothing of some input."""
        inputs = x.shape[1]
        box = self.space.box.first(inputs)
        active = active[:inputs]
        runs = Replicated.of(*finished_runs(x, y, inputs), box, active)
        if len(runs.x) < FEWEST_RUNS or not np.ptp(runs.x[:, active], axis=0).all():
            return None
        rough = None if self.wave.correlation is None else self.wave.correlation == "matern"
        estimate = Estimator(box, active, self.wave.transforms, rough, **guides)
        return Emulator.validated(runs, estimate, self.space.is_listed[:inputs], summarised=True)

    def _acting(self, future: bool) -> np.ndarray:
        """Decisions act only on the future."""
        return ~self.space.is_decision | future

    def emulate(self, column: int, future: bool, earlier: Prior | None) -> Emulator | None:
        chosen = np.isin(self.space.names, self.wave.active or self.space.names) | self.space.is_decision
        active = chosen & self._acting(future)
        if fast := self.fast_runs and self._fit(self.fast_runs.x, self.fast_runs.y[:, column], active):
            return self._fit(self.runs.x, self.runs.y[:, column], active, fast=fast)
        return self._fit(self.runs.x, self.runs.y[:, column], active, earlier=earlier)

    def emulate_internal(self, column: int, future: bool) -> Emulator | None:
        assert self.experiments
        return self._fit(self.experiments.x, self.experiments.sd[:, column], self._acting(future))


def _internal_sd(name: str, sds: np.ndarray, emulator: Emulator | None) -> float | Emulator:
    """Only the mean of sigma^2 is used, so an emulator is widened to its mean square error, and not for its tails.

    It gives way to the maximum if it then fails validation, and errs more than a constant would.
    """
    if np.isnan(sds).all():
        raise InputError(
            f"Too many perturbed runs failed to give an internal discrepancy. Set outputs.{name}.internal_sd."
        )
    if emulator and (held := emulator.held_out) and np.isfinite(emulator.widening) and held.variance.any():
        emulator = emulator.widened(max(held.rmse / np.sqrt(held.variance.mean()), 1.0) / emulator.widening)
        if held.rmse < np.nanstd(sds):
            return emulator
    return emulator if emulator and emulator.valid else float(np.nanmax(sds))


class _Wanted(NamedTuple):
    name: str
    column: int
    output: MatchedOutput
    earlier: Prior | None


def _make_target(wave_data: WaveData, points: np.ndarray, wanted: _Wanted) -> tuple[Target, dict[str, Any]] | None:
    """With an account of it. A forecast's percentages are of its mean over the points."""
    name, column, output, earlier = wanted
    wave = wave_data.wave
    if (emulator := wave_data.emulate(column, output.forecast, earlier)) is None:
        return None
    size = observed = np.nan if output.forecast else output.observation
    if np.isnan(observed):
        size = emulator.expectation(points[:, : emulator.x.shape[1]]).mean()
    internal: float | Emulator = absolute(output.internal_sd, size)
    source = None
    shift = 0.0
    if (experiments := wave_data.experiments) and output.internal_sd is None:
        emulated = wave_data.emulate_internal(column, output.forecast) if experiments.emulated else None
        internal = _internal_sd(name, experiments.sd[:, column], emulated)
        shift = float(experiments.mean[column])
        fallback = "maximum, as its emulator failed" if experiments.emulated else "maximum"
        source = "emulated" if isinstance(internal, Emulator) else fallback
    sds = absolute(output.measurement_sd, size), absolute(output.external_sd, size)
    half_width = 0.0 if output.forecast else output.half_width
    target = Target(emulator, observed, *sds, internal, wave.discrepancy == "sum", half_width, shift)
    target = target.repaired(wave.cutoff, wave_data.space.box.bounds[emulator.x.shape[1] :].mean(axis=1).tolist())
    account = summary.of_target(wave_data.space.names, target, points, wave.cutoff) | {"internal": source}
    return target, account


def make_targets(
    setup: Setup,
    engine: Engine,
    label: str,
    wave_data: WaveData,
    names: list[str],
    points: np.ndarray,
    earlier: Mapping[str, Emulator] | None = None,
) -> tuple[dict[str, Target], dict[str, Any]]:
    """For those outputs that have runs enough, with an account of each. `earlier` emulators speed up the fits."""
    priors = {
        name: one.prior for name, one in (earlier or {}).items() if len(one.y) >= _RUNS_TO_TRUST and not one.prior.fast
    }
    wanted = [
        _Wanted(name, setup.simulator.outputs.index(name), setup.outputs[name], priors.get(name)) for name in names
    ]
    batch = max(_BATCH_BYTES // (wave_data.runs.x.nbytes + 1), 1)
    targets = {}
    accounts = {}
    shared: dict[bytes, np.ndarray] = {}
    for start in range(0, len(names), batch):
        found = engine.map(label, partial(_make_target, wave_data, points), wanted[start : start + batch])
        for name, made in zip(names[start:], found, strict=False):
            if made:
                targets[name], accounts[name] = made
                targets[name].emulator.share_inputs(shared)
    return targets, accounts


def discrepancy_correlation(setup: Setup, wave_data: WaveData, names: list[str]) -> np.ndarray:
    if wave_data.experiments is None:
        return np.eye(len(names))
    columns = [setup.simulator.outputs.index(name) for name in names]
    return wave_data.experiments.correlation[np.ix_(columns, columns)]
