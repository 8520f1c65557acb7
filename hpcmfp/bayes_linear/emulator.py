"""A Bayes linear emulator of one output of a simulator."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from hpcmfp.bayes_linear import trend
from hpcmfp.bayes_linear.adjusted import Adjusted
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.diagnostics import Diagnostics, sd_distance
from hpcmfp.bayes_linear.prior import Prior, estimate_linked_prior, estimate_prior
from hpcmfp.errors import InputError

FEWEST_RUNS, MOST_RUNS, MOST_INPUTS = 8, 10_000, 200
MOST_WIDENING = 10.0  # an emulator that needs more is wrong in kind, and no factor can be trusted to repair it
LARGEST_OUTPUT = 1e140  # a variance must be a float too

_HELD_OUT, _FOLDS = 100, 5
_BLOCK_VALUES = 2**18

# NumPy and SciPy each bring a pool of BLAS threads, and calls that alternate between them make the pools fight.
_one_blas_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")


def as_points(x: ArrayLike, inputs: int) -> np.ndarray:
    points = np.asarray(x)
    if points.ndim == 1 and (inputs == 1 or len(points) == inputs):
        points = points.reshape(-1, inputs)
    if points.ndim != 2 or points.shape[1] != inputs:
        raise InputError(f"x has shape {points.shape}. Give one row for each point, with {inputs} inputs.")
    return points


def _usable_runs(x: ArrayLike, y: ArrayLike, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Without failed runs, and with each exact repeat once."""
    points, values = as_points(x, inputs), np.asarray(y, float)
    if values.shape not in ((len(points),), (len(points), 1)):
        raise InputError(f"y has shape {values.shape}. Give one number for each of the {len(points)} runs.")
    runs = np.column_stack([points, values]) + 0.0
    runs = runs[np.isfinite(runs).all(axis=1)]
    runs = runs[np.sort(np.unique(runs, axis=0, return_index=True)[1])]
    if len(runs) > MOST_RUNS:
        raise InputError(f"{len(runs):,} runs are over an emulator's limit of {MOST_RUNS:,}. Give a subset.")
    return runs[:, :-1], runs[:, -1]


@dataclass(frozen=True, eq=False, repr=False)
class Emulator:
    """A prior, adjusted by the runs (x, y). `fit` estimates the prior as well."""

    prior: Prior
    x: np.ndarray
    y: np.ndarray
    held_out: Diagnostics | None = None  # of runs that had no part in the prior, before any widening
    widening: float = 1.0  # the factor on the sd that validation called for; the prior includes it
    names: tuple[Any, ...] = ()  # the inputs', if it was fitted to a DataFrame

    def __post_init__(self) -> None:
        self.__dict__["x"], self.__dict__["y"] = _usable_runs(self.x, self.y, len(self.prior.bounds))

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        bounds: ArrayLike,
        *,
        transforms: bool = True,
        active: ArrayLike | None = None,
        fast: "Emulator | None" = None,
        log: ArrayLike = False,
    ) -> Self:
        """Estimate a prior from the runs, validate it on runs held out, and widen it if they call for that.

        x is (run, input), y is (run,) with NaN for a failed run, and bounds is (input, 2). `active` marks the inputs
        that may be used. `fast`, an emulator of a cheaper version of the simulator, makes this a linked emulator.
        """
        box = np.atleast_2d(np.asarray(bounds, float))
        if box.shape[1:] != (2,) or len(box) > MOST_INPUTS or not (np.isfinite(box).all() and (np.diff(box) > 0).all()):
            raise InputError(
                f"bounds needs a row of (lower, upper), with lower < upper, for 1 to {MOST_INPUTS} inputs."
            )
        points, values = _usable_runs(x, y, len(box))
        if len(np.unique(points, axis=0)) < FEWEST_RUNS:
            raise InputError(f"An emulator needs at least {FEWEST_RUNS} distinct runs that did not fail.")
        if np.abs(values).max() > LARGEST_OUTPUT or 0 < np.ptp(values) < 1 / LARGEST_OUTPUT:
            raise InputError("An output is too large or small for its variance to be held. Emulate its logarithm.")
        marks = np.ones(len(box), bool) if active is None else np.asarray(active)
        if marks.dtype != bool or marks.shape != (len(box),):
            raise InputError(f"active needs True or False for each of the {len(box)} inputs.")
        if not (allowed := marks & (np.ptp(points, axis=0) > 0)).any():
            raise InputError("At least one active input must vary between the runs.")
        if fast is not None and len(fast.prior.bounds) != len(box):
            raise InputError("The fast emulator must have the same inputs.")
        estimate = (
            partial(estimate_prior, box=Box(box, log)) if fast is None else partial(estimate_linked_prior, fast=fast)
        )
        with _one_blas_thread():
            emulator = cls._validated(points, values, partial(estimate, active=allowed, transforms=transforms))
        emulator.__dict__["names"] = tuple(getattr(x, "columns", ()))
        return emulator

    @classmethod
    def _validated(cls, x: np.ndarray, y: np.ndarray, estimate: Callable[[np.ndarray, np.ndarray], Prior]) -> Self:
        """Folds are held out, and the whole fit repeated, until 100 runs or all have been predicted."""
        order = np.random.default_rng(0).permutation(len(y))
        size = max(min(-(-len(y) // _FOLDS), _HELD_OUT), len(y) // 10)
        folds = []
        for start in range(0, min(len(y), _HELD_OUT), size):
            held, rest = order[start : start + size], np.delete(order, slice(start, start + size))
            prior = estimate(x[rest], y[rest])
            folds.append(cls(prior, x[rest], y[rest]).diagnose(x[held], y[held]))
        held_out = Diagnostics(*map(np.concatenate, zip(*folds, strict=True)))
        if len(folds) > 1 or prior.variance == 0:
            prior = estimate(x[order], y[order])
        emulator = cls(prior, x, y, held_out)
        return emulator.widened(max(held_out.needed_widening(), emulator.leave_one_out().needed_widening()))

    def widened(self, sd_factor: float) -> Self:
        if sd_factor == 1:
            return self
        finite = sd_factor if np.isfinite(sd_factor) else 1.0
        wider = replace(self, prior=self.prior.widened(finite), widening=self.widening * sd_factor)
        wider.__dict__["_adjusted"] = self._adjusted.rescaled(wider.prior)
        return wider

    @property
    def valid(self) -> bool:
        return self.widening <= MOST_WIDENING

    @property
    def informative(self) -> bool:
        """Valid, and not constant: equal runs say nothing of how far the output strays between them."""
        return self.valid and self.prior.variance > 0

    @property
    def nugget_variance(self) -> float:
        return self.prior.variance * self.prior.nugget

    @property
    def beta_expectation(self) -> np.ndarray:
        return self._adjusted.beta_expectation

    @property
    def r_squared(self) -> float:
        """The adjusted R^2 of the trend alone, by least squares. For a linked emulator, of the fast one alone."""
        terms = self.prior.features(self.x)[0]
        return trend.adjusted_r_squared(terms if self.prior.fast is None else terms[:, [0, -1]], self.y)

    @cached_property
    def _adjusted(self) -> Adjusted:
        return Adjusted(self.prior, self.x, self.y)

    @cached_property
    def _run_at(self) -> dict[bytes, int]:
        """Empty if equal inputs gave different outputs: the nugget is then noise, and a run does not remove it."""
        places = {row.tobytes(): run for run, row in enumerate(self.x)}
        return places if len(places) == len(self.y) else {}

    def _points(self, x: Any) -> np.ndarray:
        """A DataFrame, or one of its rows, is read by name."""
        if self.names and hasattr(x, "keys"):
            if missing := [name for name in self.names if name not in x]:
                raise InputError(f"x has no column {missing[0]!r}, which the emulator was fitted to.")
            x = np.column_stack([x[name] for name in self.names])
        return as_points(x, self.x.shape[1])

    def _blocks(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Pieces that fit the cache: their rows, their features, and which run each point is, or -1."""
        size, firsts = min(max(_BLOCK_VALUES // len(self.y), 256), 4096), np.sort(self.x[:, 0])
        with _one_blas_thread():
            for start in range(0, len(x), size):
                points = x[start : start + size].astype(float) + 0.0
                if not np.isfinite(points).all():
                    raise InputError("x holds a missing or infinite input.")
                runs = np.full(len(points), -1)
                for row in np.flatnonzero(firsts[firsts[:-1].searchsorted(points[:, 0])] == points[:, 0]):
                    runs[row] = self._run_at.get(points[row].tobytes(), -1)
                yield slice(start, start + size), *self._adjusted.features(points), runs

    def predict(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The adjusted expectation and variance, nugget included, at each row of x."""
        points = self._points(x)
        expectation, variance = np.empty(len(points)), np.empty(len(points))
        for rows, terms, near, runs in self._blocks(points):
            expectation[rows] = np.where(runs < 0, self._adjusted.expectation(terms, near), self.y[runs])
            variance[rows] = np.where(runs < 0, self._adjusted.variance(terms, near), 0.0)
        return expectation, variance

    def cross_expectation(self, x: np.ndarray) -> np.ndarray:
        """The expectation, but from the other runs wherever x is a run. So it errs everywhere as at a new point."""
        expectation = np.empty(len(x))
        for rows, terms, near, runs in self._blocks(x):
            expectation[rows] = self._adjusted.expectation(terms, near)
            if (known := runs >= 0).any():
                expectation[rows][known] = self.leave_one_out().expectation[runs[known]]
        return expectation

    def implausibility(self, x: ArrayLike, observed: float, variance: ArrayLike) -> np.ndarray:
        """|z - E(f(x))| in sd. `variance` is that of the observation and the discrepancy: one, or one for each x."""
        expectation, own = self.predict(x)
        return sd_distance(np.nan_to_num(observed - expectation), own + variance)

    def non_implausible(self, x: ArrayLike, observed: float, variance: ArrayLike, cutoff: float = 3.0) -> np.ndarray:
        """implausibility(...) <= cutoff, decided from bounds on the emulator's variance wherever they suffice.

        A missing observation, or an emulator that is not informative, rules nothing out.
        """
        points, adjusted = self._points(x), self._adjusted
        if not (cutoff > 0 and np.all(np.asarray(variance) >= 0)):
            raise InputError("The cutoff must be positive, and the variance zero or more.")
        other, kept = np.broadcast_to(variance, len(points)), np.ones(len(points), bool)
        for rows, terms, near, runs in self._blocks(points) if self.informative and not np.isnan(observed) else ():
            expectation = np.where(runs < 0, adjusted.expectation(terms, near), self.y[runs])
            needed = ((observed - expectation) / cutoff) ** 2 - other[rows]  # the least variance that would keep it
            kept[rows] = needed <= np.where(runs < 0, self.nugget_variance, 0.0)
            doubtful = np.flatnonzero(~kept[rows] & (runs < 0))
            for variance_at in adjusted.variance_bound, adjusted.variance:
                if len(doubtful):
                    doubtful = doubtful[needed[doubtful] <= variance_at(terms[doubtful], near[doubtful])]
            kept[rows][doubtful] = True
        return kept

    def leave_one_out(self) -> Diagnostics:
        """Each run as predicted from all the others, in closed form."""
        errors, variance = self._adjusted.leave_one_out()
        return Diagnostics(self.y, self.y - errors, variance)

    def diagnose(self, x: ArrayLike, y: ArrayLike) -> Diagnostics:
        """Further runs beside their predictions."""
        points, values = _usable_runs(self._points(x), y, self.x.shape[1])
        return Diagnostics(values, *self.predict(points))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain numbers, for `numpy.savez` or a store."""
        arrays = {field.name: getattr(self.prior, field.name) for field in fields(Prior)}
        arrays |= {"x": self.x, "y": self.y, "widening": self.widening, "held_out": self.held_out}
        if (fast := arrays.pop("fast")) is not None:
            arrays |= {f"fast_{name}": value for name, value in fast.to_arrays().items()}
        return {name: np.asarray(value, float) for name, value in arrays.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        linked = {name.removeprefix("fast_"): arrays[name] for name in arrays if name.startswith("fast_")}
        settings = {field.name: arrays[field.name] for field in fields(Prior) if field.name in arrays}
        prior = Prior(**settings, fast=cls.from_arrays(linked) if linked else None)
        held_out = Diagnostics(*arrays["held_out"]) if "held_out" in arrays else None
        return cls(prior, arrays["x"], arrays["y"], held_out, float(arrays["widening"]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers are sent the runs, which are small, and factorise them again."""
        return type(self), (self.prior, self.x, self.y, self.held_out, self.widening, self.names)

    def __repr__(self) -> str:
        sizes = f"{len(self.y)} runs, {self.prior.active.sum()} active inputs, {len(self.prior.powers)} terms"
        return f"<Emulator of {sizes}{'' if self.valid else ', not valid'}>"
