"""FUSE on one catchment, as a simulator from parameter sets to named outputs."""

import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.errors import InputError
from hpcmfp.forcing.periods import first_second, last_second
from hpcmfp.forcing.series import Forcing, load_forcing
from hpcmfp.fuse import members, switches
from hpcmfp.fuse.statistics import AMOUNTS, EFFICIENCIES, UNITS
from hpcmfp.numerics.lanes import LANES
from hpcmfp.studies.catchment.config import CatchmentConfig, OutputSection

_YEAR_DAYS = 365
_MOST_BRIDGED = 0.01
_VALUES_AT_ONCE = 2**19  # of discharge, which then stays in the cache


class Window(NamedTuple):
    statistic: str
    steps: np.ndarray  # the indices that count
    skipped: int  # for gaps in the observed flow

    def summarise(self, flow: np.ndarray, forcing: Forcing) -> np.ndarray:
        if self.statistic in AMOUNTS:
            return AMOUNTS[self.statistic](flow.take(self.steps, axis=-1), forcing.step_days)
        assert forcing.flow is not None
        return EFFICIENCIES[self.statistic](flow.take(self.steps, axis=-1), forcing.flow[self.steps])


def _window(name: str, output: OutputSection, forcing: Forcing, warm_up: int, compared: bool) -> Window:
    time, step = forcing.time, np.timedelta64(round(forcing.step_days * 86400), "s")
    span = output.steps(time)
    steps = np.arange(span.start if output.start else warm_up, span.stop)
    early = output.start and first_second(output.start) <= time[0] - step
    if early or (output.end and last_second(output.end) >= time[-1] + step) or not len(steps):
        raise InputError(
            f"outputs.{name} needs whole steps of the forcing, which runs from {time[0]} to {time[-1]}, "
            f"with its warm-up until {time[warm_up]}. Change the output's start or end."
        )
    if steps[0] < warm_up:
        raise InputError(
            f"outputs.{name} starts in the warm-up, which lasts until {time[warm_up]}. "
            "Start it later, or lower fuse.warm_up_days."
        )
    seen = steps[:0] if forcing.flow is None else steps[~np.isnan(forcing.flow[steps])]
    if output.statistic in EFFICIENCIES and (forcing.flow is None or len(np.unique(forcing.flow[seen])) < 2):
        raise InputError(f"outputs.{name} needs observed flow that varies in its window. Check forcing.flow.")
    used = seen if len(seen) and (compared or output.statistic in EFFICIENCIES) else steps
    return Window(output.statistic, used, len(steps) - len(used))


class Catchment:
    """Outputs skip the gaps in observed flow, apart from those named in `ungauged`. Runs release the GIL."""

    def __init__(self, config: CatchmentConfig, ungauged: Collection[str] = ()) -> None:
        self.forcing, self.fuse = load_forcing(config.forcing), config.fuse
        steps, step_days = len(self.forcing.time), self.forcing.step_days
        days = min(_YEAR_DAYS, steps * step_days / 4) if self.fuse.warm_up_days is None else self.fuse.warm_up_days
        self.warm_up = round(days / step_days)  # steps
        if self.warm_up >= steps:
            raise InputError(f"fuse.warm_up_days must be shorter than the forcing's {steps * step_days:g} days.")
        usual = ["log_max", "total"] + list(EFFICIENCIES) * (self.forcing.flow is not None)
        outputs = config.outputs or {name: OutputSection.model_validate({"statistic": name}) for name in usual}
        self.windows = {
            name: _window(name, output, self.forcing, self.warm_up, name not in ungauged)
            for name, output in outputs.items()
        }
        self.outputs = list(outputs)
        self.perturbations = config.perturbations.settings(config.seed) if config.perturbations else None

        bounds = self.fuse.bounds()
        self.fixed = {name: low for name, (low, high) in bounds.items() if low == high}
        self.inputs = [name for name in bounds if name not in self.fixed]
        self.bounds = np.array([bounds[name] for name in self.inputs]).reshape(-1, 2)
        self.structure = self.fuse.structure[0]

        settings = config.model_dump(mode="json", include={"seed", "fuse", "perturbations"})
        self.identity: dict[str, Any] = settings | {
            "outputs": {name: output.model_dump(mode="json") for name, output in outputs.items()},
            "output_order": self.outputs,
            "sha256": {"forcing": self.forcing.sha256},
        }

    @property
    def observed(self) -> np.ndarray:
        """Each output of the observed flow, or NaN. A forecast's window may have a few gaps, which are bridged."""
        if (flow := self.forcing.flow) is None:
            return np.full(len(self.outputs), np.nan)
        gaps, steps = np.isnan(flow), np.arange(len(flow))
        bridged = np.where(gaps, np.interp(steps, steps[~gaps], flow[~gaps]), flow)
        windows = self.windows.values()
        values = [window.summarise(bridged, self.forcing) for window in windows]
        return np.where([gaps[window.steps].mean() > _MOST_BRIDGED for window in windows], np.nan, values)

    def describe(self, name: str) -> dict[str, Any]:
        window, time = self.windows[name], self.forcing.time
        return {
            "statistic": window.statistic,
            "units": UNITS.get(window.statistic),
            "start": str(time[window.steps[0]]),
            "end": str(time[window.steps[-1]]),
            "steps": len(window.steps),
            "skipped_steps": window.skipped,
        }

    def changed(self, **attributes: Any) -> Self:
        """A copy with, say, another `structure` or other `perturbations`."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def daily(self) -> Self:
        """A fast version, on the means of calendar days. Its outputs resemble these, but are not equal."""
        forcing = self.forcing
        if forcing.step_days >= 1:
            raise InputError("A daily version of FUSE is no faster, as the forcing's step is a day or more already.")
        days, day_of = np.unique(forcing.time.astype("M8[D]"), return_inverse=True)

        def means(series: np.ndarray) -> np.ndarray:
            known = ~np.isnan(series)
            counts = np.bincount(day_of, known)
            return np.bincount(day_of, np.where(known, series, 0)) / np.where(counts, counts, np.nan)

        flow = None if forcing.flow is None else means(forcing.flow)
        return self.changed(
            forcing=Forcing(days.astype("M8[s]"), 1.0, means(forcing.rain), means(forcing.pet), flow),
            windows={name: w._replace(steps=np.unique(day_of[w.steps])) for name, w in self.windows.items()},
            warm_up=int(day_of[self.warm_up]),
        )

    def discharge(
        self, x: np.ndarray, perturbation: ArrayLike | None = None, magnitude: ArrayLike = 1.0, steps: int | None = None
    ) -> np.ndarray:
        """As (run, time), from (run, input). `perturbation` numbers each run's. A failed run is NaN."""
        structure, forcing = switches.structure(self.structure), self.forcing
        values: Mapping[str, ArrayLike] = self.fixed | dict(zip(self.inputs, x.T, strict=True))
        table = members.parameter_table(structure, values)
        return members.run(
            structure,
            np.broadcast_to(table, (len(x), table.shape[1])),
            forcing.rain[:steps],
            forcing.pet[:steps],
            forcing.step_days,
            tolerance=self.fuse.tolerance,
            initial_fill=self.fuse.initial_fill,
            perturbations=None if perturbation is None else self.perturbations,
            draw=0 if perturbation is None else perturbation,
            magnitude=magnitude,
        ).discharge

    def summarise(self, discharge: np.ndarray) -> np.ndarray:
        return np.stack([window.summarise(discharge, self.forcing) for window in self.windows.values()], axis=-1)

    def summaries(self, x: np.ndarray, perturbation: ArrayLike | None = None, magnitude: ArrayLike = 1.0) -> np.ndarray:
        """As (run, output), in bounded memory. Runs stop where the last window does."""
        steps = max(int(window.steps[-1]) for window in self.windows.values()) + 1
        size, found = LANES * max(_VALUES_AT_ONCE // (steps * LANES), 1), np.empty((len(x), len(self.outputs)))
        draws = None if perturbation is None else np.broadcast_to(perturbation, len(x))
        magnitudes = np.broadcast_to(magnitude, len(x))
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            draw = None if draws is None else draws[rows]
            found[rows] = self.summarise(self.discharge(x[rows], draw, magnitudes[rows], steps))
        return found

    @property
    def run_seconds(self) -> float:
        """A rough cost, which only sizes chunks. Long steps need sub-steps."""
        return 4e-8 * len(self.forcing.time) * (1 + 6 * self.forcing.step_days)
