"""FUSE on one catchment, as a simulator from parameter sets to named outputs."""

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.bayes_linear.box import Box
from hpcmfp.errors import InputError
from hpcmfp.forcing.series import load_forcing
from hpcmfp.fuse import members, switches
from hpcmfp.fuse.efficiency import EFFICIENCIES
from hpcmfp.fuse.parameters import RAIN_CORRECTIONS
from hpcmfp.numerics.lanes import LANES
from hpcmfp.studies.catchment.config import CatchmentConfig
from hpcmfp.studies.catchment.outputs import OutputSection
from hpcmfp.studies.catchment.snow import snow_model, snow_warnings
from hpcmfp.studies.catchment.windows import find_window, written_out

_YEAR_DAYS = 365
_MOST_BRIDGED = 0.01
_VALUES_AT_ONCE = 2**19  # of discharge, which then stays in the cache


class Catchment:
    """Outputs skip the gaps in observed flow, apart from those named in `ungauged`. Runs release the GIL."""

    def __init__(self, config: CatchmentConfig, ungauged: Collection[str] = ()) -> None:
        self.forcing = load_forcing(config.forcing)
        self.fuse = config.fuse
        steps = len(self.forcing.time)
        step_days = self.forcing.step_days
        days = min(_YEAR_DAYS, steps * step_days / 4) if self.fuse.warm_up_days is None else self.fuse.warm_up_days
        self.warm_up = round(days / step_days)  # steps
        if self.warm_up >= steps:
            raise InputError(f"fuse.warm_up_days must be shorter than the forcing's {steps * step_days:g} days.")
        usual = ["log_max", "total"] + list(EFFICIENCIES) * (self.forcing.flow is not None)
        outputs = config.outputs or {name: OutputSection.model_validate({"statistic": name}) for name in usual}
        self.repeats = written_out(outputs, self.forcing, self.warm_up)
        self.windows = {
            name: find_window(name, output, self.forcing, self.warm_up, group not in ungauged)
            for group, repeats in self.repeats.items()
            for name, output in repeats.items()
        }
        self.perturbations = config.perturbations.settings(config.seed) if config.perturbations else None
        self.snow = snow_model(config, self.forcing)
        self.warnings = snow_warnings(self.forcing)

        self._ranges = self.fuse.bounds(bool(self.snow))
        self.fixed = {name: low for name, (low, high) in self._ranges.items() if low == high}
        self.inputs = [name for name in self._ranges if name not in self.fixed]
        self.structure = self.fuse.structure[0]

        settings = config.model_dump(mode="json", include={"seed", "fuse", "perturbations"})
        del settings["fuse"]["scale"]  # a study's identity has what follows from it
        settings["fuse"]["snow"] = bool(self.snow) or None
        self.identity: dict[str, Any] = settings | {
            "outputs": {name: output.model_dump(mode="json") for name, output in outputs.items()},
            "output_order": self.outputs,
            "sha256": {"forcing": self.forcing.sha256},
        }

    @property
    def outputs(self) -> list[str]:
        return list(self.windows)

    @property
    def box(self) -> Box:
        ends = [self._ranges[name] for name in self.inputs]
        log = [self.fuse.is_logarithmic(name, *self._ranges[name]) for name in self.inputs]
        return Box(np.reshape(ends, (-1, 2)), log)

    @property
    def structures(self) -> list[int]:
        """Those of the config, with one of each pair that differs only in a rain correction that does nothing."""
        if any(name in self.inputs or self.fixed.get(name, idle) != idle for name, idle in RAIN_CORRECTIONS.items()):
            return self.fuse.structure
        return switches.without_twins(self.fuse.structure)

    def of_structure(self, number: int) -> Self:
        """With only the inputs that this structure uses."""
        used = self.fuse.model_copy(update={"structure": [number]}).used(bool(self.snow))
        return self.changed(structure=number, inputs=[name for name in self.inputs if name in used])

    @property
    def observed(self) -> np.ndarray:
        """Each output of the observed flow, or NaN. A forecast's window may have a few gaps, which are bridged."""
        if (flow := self.forcing.flow) is None:
            return np.full(len(self.outputs), np.nan)
        gaps = np.isnan(flow)
        steps = np.arange(len(flow))
        bridged = np.where(gaps, np.interp(steps, steps[~gaps], flow[~gaps]), flow)
        windows = self.windows.values()
        values = [window.summarise(bridged, self.forcing) for window in windows]
        return np.where([gaps[window.steps].mean() > _MOST_BRIDGED for window in windows], np.nan, values)

    def describe(self, name: str) -> dict[str, Any]:
        return self.windows[name].describe(self.forcing.time)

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

        daily = replace(
            forcing,
            time=days.astype("M8[s]"),
            step_days=1.0,
            rain=means(forcing.rain),
            pet=means(forcing.pet),
            flow=None if forcing.flow is None else means(forcing.flow),
            temperature=None if forcing.temperature is None else means(forcing.temperature),
        )
        snow = self.snow
        return self.changed(
            forcing=daily,
            snow=snow and snow._replace(temperature=means(snow.temperature), summer=means(snow.summer)),
            windows={name: w._replace(steps=np.unique(day_of[w.steps])) for name, w in self.windows.items()},
            warm_up=int(day_of[self.warm_up]),
        )

    def discharge(
        self, x: np.ndarray, perturbation: ArrayLike | None = None, magnitude: ArrayLike = 1.0, steps: int | None = None
    ) -> np.ndarray:
        """As (run, time), from (run, input). `perturbation` numbers each run's. A failed run is NaN."""
        structure = switches.structure(self.structure)
        forcing = self.forcing
        values: Mapping[str, ArrayLike] = self.fixed | dict(zip(self.inputs, x.T, strict=True))
        table = members.parameter_table(structure, values, bool(self.snow))
        return members.run(
            structure,
            np.broadcast_to(table, (len(x), table.shape[1])),
            forcing.rain[:steps],
            forcing.pet[:steps],
            forcing.step_days,
            snow=self.snow,
            tolerance=self.fuse.tolerance,
            initial_fill=self.fuse.initial_fill,
            perturbations=None if perturbation is None else self.perturbations,
            draw=0 if perturbation is None else perturbation,
            magnitude=magnitude,
        ).discharge

    def summarise(self, discharge: np.ndarray) -> np.ndarray:
        return np.stack([window.summarise(discharge, self.forcing) for window in self.windows.values()], axis=-1)

    def batches(self, runs: int, steps: int) -> Iterator[slice]:
        """Of runs whose discharge takes bounded memory."""
        size = LANES * max(_VALUES_AT_ONCE // (steps * LANES), 1)
        return (slice(start, start + size) for start in range(0, runs, size))

    def summaries(self, x: np.ndarray, perturbation: ArrayLike | None = None, magnitude: ArrayLike = 1.0) -> np.ndarray:
        """As (run, output), in bounded memory. Runs stop where the last window does."""
        steps = max(int(window.steps[-1]) for window in self.windows.values()) + 1
        found = np.empty((len(x), len(self.windows)))
        draws = None if perturbation is None else np.broadcast_to(perturbation, len(x))
        magnitudes = np.broadcast_to(magnitude, len(x))
        for rows in self.batches(len(x), steps):
            draw = None if draws is None else draws[rows]
            found[rows] = self.summarise(self.discharge(x[rows], draw, magnitudes[rows], steps))
        return found

    @property
    def run_seconds(self) -> float:
        """A rough cost, which only sizes chunks. Long steps need sub-steps."""
        return 4e-8 * len(self.forcing.time) * (1 + 6 * self.forcing.step_days)
