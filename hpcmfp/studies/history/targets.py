"""From a wave's runs and experiments to each output's emulator and variances."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.discrepancy import internal_discrepancy
from hpcmfp.bayes_linear.emulator import FEWEST_RUNS, Emulator
from hpcmfp.bayes_linear.implausibility import Target
from hpcmfp.errors import InputError
from hpcmfp.studies.history.config import Wave, absolute
from hpcmfp.studies.history.rounds import Runs
from hpcmfp.studies.history.setup import Setup


class Experiments(NamedTuple):
    x: np.ndarray  # (point, input), with the magnitude if that was varied
    sd: np.ndarray  # (point, output)
    correlation: np.ndarray  # (output, output)
    emulated: bool

    @classmethod
    def of(cls, runs: Runs, perturbations: int, emulated: bool) -> "Experiments":
        """The correlation is the mean over the points. One output's failures do not bear on another's sd."""
        y = runs.y.reshape(-1, perturbations, runs.y.shape[1])
        sd = internal_discrepancy(y.transpose(0, 2, 1)[..., None]).sd[..., 0]
        found = internal_discrepancy(np.where(np.isnan(sd)[:, None], 0.0, y)).correlation
        found = found[np.isfinite(found).all(axis=(1, 2))]
        return cls(runs.x[::perturbations], sd, found.mean(axis=0) if len(found) else np.eye(y.shape[2]), emulated)


@dataclass(frozen=True)
class Evidence:
    """What a wave knows of the simulator."""

    wave: Wave
    runs: Runs
    fast_runs: Runs | None
    experiments: Experiments | None
    box: Box  # round the region, with the magnitude last

    def _fit(self, x: np.ndarray, y: np.ndarray, **options: object) -> Emulator | None:
        if len(np.unique(x[np.isfinite(y)], axis=0)) < FEWEST_RUNS:
            return None
        box = self.box.first(x.shape[1])
        return Emulator.fit(x, y, box.bounds, log=box.log, transforms=self.wave.transforms, **options)  # type: ignore[arg-type]

    def emulate(self, task: tuple[int, bool, list[bool] | None]) -> Emulator | None:
        """An output or its internal discrepancy's sd; None if there are too few runs."""
        output, internal, active = task
        if internal:
            assert self.experiments
            return self._fit(self.experiments.x, self.experiments.sd[:, output])
        fast = self.fast_runs and self._fit(self.fast_runs.x, self.fast_runs.y[:, output], active=active)
        return self._fit(self.runs.x, self.runs.y[:, output], active=active, fast=fast)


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


def make_targets(
    setup: Setup, engine: Engine, label: str, evidence: Evidence, names: list[str], points: np.ndarray
) -> dict[str, Target]:
    """For those outputs that have runs enough. A forecast's percentages are of its mean over the points."""
    wave, experiments, simulator = evidence.wave, evidence.experiments, setup.simulator
    columns = {name: simulator.outputs.index(name) for name in names}
    measured = [name for name in names if experiments and setup.outputs[name].internal_sd is None]
    wanted = [(name, False) for name in names] + [
        (name, True) for name in measured if experiments and experiments.emulated
    ]
    active = [name in wave.active for name in simulator.inputs] if wave.active else None
    tasks = [(columns[name], internal, active) for name, internal in wanted]
    emulators = dict(zip(wanted, engine.map(label, evidence.emulate, tasks), strict=True))
    targets = {}
    for name in names:
        if (emulator := emulators[name, False]) is None:
            continue
        output = setup.outputs[name]
        size = observed = np.nan if output.forecast else output.observation
        if np.isnan(observed):
            size = emulator.cross_expectation(points[:, : len(simulator.inputs)]).mean()
        internal: float | Emulator = absolute(output.internal_sd, size)
        if experiments and name in measured:
            internal = _internal_sd(name, experiments.sd[:, columns[name]], emulators.get((name, True)))
        sds = absolute(output.measurement_sd, size), absolute(output.external_sd, size)
        targets[name] = Target(emulator, observed, *sds, internal, summed=wave.discrepancy == "sum")
    return targets


def discrepancy_correlation(setup: Setup, evidence: Evidence, names: list[str]) -> np.ndarray:
    if evidence.experiments is None:
        return np.eye(len(names))
    columns = [setup.simulator.outputs.index(name) for name in names]
    return evidence.experiments.correlation[np.ix_(columns, columns)]
