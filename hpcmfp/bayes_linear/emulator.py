"""A Bayes linear emulator of one output of a simulator."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from hpcmfp.bayes_linear import scatter, trend, validation
from hpcmfp.bayes_linear.adjusted import Adjusted, Exact, Summarised, Summary
from hpcmfp.bayes_linear.diagnostics import Diagnostics, sd_distance
from hpcmfp.bayes_linear.estimation import Estimator
from hpcmfp.bayes_linear.prior import Prior
from hpcmfp.bayes_linear.runs import (
    Replicated,
    as_points,
    checked_inputs,
    checked_runs,
    equal_rows,
    finished_runs,
    refuse_too_many,
)
from hpcmfp.errors import InputError

MOST_WIDENING = 10.0  # an emulator that needs more is wrong in kind, and no factor can be trusted to repair it

_BLOCK_POINTS = 1024

# NumPy and SciPy each bring a pool of BLAS threads, and calls that alternate between them make the pools fight.
_one_blas_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")


@dataclass(frozen=True, eq=False, repr=False)
class Emulator:
    """A quick stand-in for one output of a simulator, which knows its own error.

    Make one with `Emulator.fit`. To adjust a prior of your own instead, call `Emulator(prior, x, y)`.

    Attributes:
        prior: The beliefs before any run, including any widening.
        x: The runs' inputs, of shape (run, input).
        y: Their outputs. For a stochastic simulator, each is the mean of the replicates at that input.
        held_out: The predictions of runs that had no part in the fit, before any widening.
        widening: The factor on the standard deviation that validation called for.
        names: The inputs' names, if it was fitted to a DataFrame.
        noise: The variance of each y about the simulator's mean, as a share of the prior's variance.
        scatter: An emulator of the fourth root of the variance between replicates, if there are any.
        summary: After `summarised`, what stands in for the runs' factorised variance.
    """

    prior: Prior
    x: np.ndarray
    y: np.ndarray
    held_out: Diagnostics | None = None
    widening: float = 1.0
    names: tuple[Any, ...] = ()
    noise: Any = None
    scatter: "Emulator | None" = None
    summary: Summary | None = None

    def __post_init__(self) -> None:
        if self.noise is None:  # the runs are as a user gave them
            x, y = finished_runs(self.x, self.y, len(self.prior.bounds))
            distinct = equal_rows(np.column_stack([x, y]))[0]
            refuse_too_many(len(distinct))
            self.__dict__.update(x=x[distinct], y=y[distinct], noise=np.zeros(len(distinct)))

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
        rough: bool | None = None,
        deterministic: bool = False,
    ) -> Self:
        """Estimate an emulator from runs, test it on runs held out, and widen its variance if they call for it.

        Args:
            x: The runs' inputs, as an array or DataFrame of shape (run, input). Equal rows are replicates.
            y: One output for each run, with NaN where the run failed.
            bounds: The lower and upper limit of each input, of shape (input, 2).
            transforms: Whether a transform of each input may be chosen from the runs.
            active: Whether each input may be used. By default all may.
            fast: An emulator of a cheaper version of the simulator, which then guides this one.
            log: Whether each input is on a logarithmic scale.
            rough: True for the Matérn correlation, and false for the Gaussian. By default the runs decide.
            deterministic: Whether to reproduce the runs exactly, and not treat the nugget as noise.

        Raises:
            InputError: There are fewer than 8 distinct runs, one lies outside the bounds, or an active input has
                fewer than three values.
        """
        box, marks = checked_inputs(bounds, log, active)
        if fast is not None and len(fast.prior.bounds) != len(box):
            raise InputError("The fast emulator must have the same inputs.")
        names = tuple(getattr(x, "columns", ()))
        runs = checked_runs(x, y, box, marks, names)
        emulator = cls.validated(runs, Estimator(box, marks, transforms, rough, deterministic, fast))
        emulator.__dict__["names"] = names
        return emulator

    @classmethod
    def _of(cls, prior: Prior, x: np.ndarray, y: np.ndarray, noise: np.ndarray, **others: Any) -> Self:
        return cls(prior, x, y, noise=noise / (prior.variance or np.inf), **others)

    @classmethod
    def _of_scatter(cls, runs: Replicated, estimate: Estimator) -> Self:
        x, roots = scatter.roots(runs)
        order = np.random.default_rng(0).permutation(len(x))
        prior = replace(estimate, fast=None, deterministic=False)(x[order], roots[order], np.zeros(len(x)))
        return cls(prior, x, roots).summarised()

    @classmethod
    def validated(cls, runs: Replicated, estimate: Estimator, discrete: Any = False, summarised: bool = False) -> Self:
        """`fit`, for runs that are checked already. An input marked `discrete` has nothing between its levels."""
        with _one_blas_thread():
            root = cls._of_scatter(runs, estimate) if runs.variance.any() else None
            noise = scatter.Scatter(root).of_means(runs) if root else np.zeros(len(runs.x))
            unit = estimate.box.to_unit(runs.x)
            order, folds = validation.shuffled_folds(unit[:, estimate.active])
            data = runs.x[order], runs.mean[order], noise[order]

            def without(held: np.ndarray) -> tuple[Prior, Diagnostics]:
                rest = [part[~held] for part in data]
                fold = cls._of(estimate(*rest), *rest)
                expectation, variance = (fold.summarised() if summarised else fold).predict(data[0][held])
                return fold.prior, Diagnostics(data[1][held], expectation, variance + data[2][held])

            priors, seen = zip(*map(without, folds), strict=True)
            held_out = Diagnostics(*map(np.concatenate, zip(*seen, strict=True)))
            prior = priors[0] if len(folds) == 1 and priors[0].variance else estimate(*data)
            between = estimate.active & ~np.asarray(discrete)
            for held in validation.middle_levels(unit[order][:, between]):
                # With the level back in, the gap is halved, and a smooth function's error falls to a quarter.
                prior = prior.with_nugget((without(held)[1].rmse / 4) ** 2)
            emulator = cls._of(prior, runs.x, runs.mean, noise, held_out=held_out, scatter=root)
            emulator = emulator.summarised() if summarised else emulator
            return emulator.widened(max(held_out.needed_widening(), emulator.leave_one_out().needed_widening()))

    def widened(self, sd_factor: float) -> Self:
        if sd_factor == 1:
            return self
        finite = sd_factor if np.isfinite(sd_factor) else 1.0
        wider = replace(self, prior=self.prior.widened(finite), widening=self.widening * sd_factor)
        wider.__dict__["_adjusted"] = self._adjusted
        return wider

    def summarised(self) -> Self:
        """A copy that is small and quick however many runs it has. With hundreds, its variance is approximate."""
        if not isinstance(adjusted := self._adjusted, Exact):
            return self
        return replace(self, summary=adjusted.summary())

    def share_inputs(self, known: dict[bytes, np.ndarray]) -> None:
        """Hold x only once among the emulators that are given the same dict."""
        self.__dict__["x"] = known.setdefault(hashlib.sha256(self.x.tobytes()).digest(), self.x)
        for inner in self.scatter, self.prior.fast:
            if isinstance(inner, Emulator):
                inner.share_inputs(known)

    @property
    def valid(self) -> bool:
        """Whether it passed validation, by needing a widening of at most 10."""
        return self.widening <= MOST_WIDENING

    @property
    def informative(self) -> bool:
        """Whether it is valid and not constant. Equal runs say nothing of how far the output strays between them."""
        return self.valid and self.prior.variance > 0

    @property
    def nugget_variance(self) -> float:
        return self.prior.variance * self.prior.nugget

    @property
    def beta_expectation(self) -> np.ndarray:
        return self._adjusted.beta

    @property
    def r_squared(self) -> float:
        """The adjusted R^2 of the trend alone, by least squares. For a linked emulator, of the fast one alone."""
        terms = self.prior.features(self.x)[0]
        return trend.adjusted_r_squared(terms if self.prior.fast is None else terms[:, [0, -1]], self.y)

    @cached_property
    def _adjusted(self) -> Adjusted:
        if self.summary is None:
            return Exact(self.prior, self.x, self.y, self.noise)
        return Summarised(self.prior, self.x, self.noise, self.summary)

    @cached_property
    def _scatter(self) -> Any:
        return self.scatter and scatter.Scatter(self.scatter)

    @cached_property
    def _run_at(self) -> dict[bytes, int]:
        """Empty if equal inputs gave different outputs."""
        places = {row.tobytes(): run for run, row in enumerate(self.x)}
        return places if len(places) == len(self.y) else {}

    @cached_property
    def _first_inputs(self) -> np.ndarray:
        return np.sort(self.x[:, 0])

    def _runs(self, points: np.ndarray) -> np.ndarray:
        """Which run each point is, or -1."""
        firsts = self._first_inputs
        runs = np.full(len(points), -1)
        for row in np.flatnonzero(firsts[firsts[:-1].searchsorted(points[:, 0])] == points[:, 0]):
            runs[row] = self._run_at.get((points[row] + 0.0).tobytes(), -1)
        return runs

    def _points(self, x: Any) -> np.ndarray:
        """A DataFrame, or one of its rows, is read by name."""
        if self.names and hasattr(x, "keys"):
            columns = {str(key): key for key in x.keys()}  # noqa: SIM118 (a row iterates over its values)
            if missing := [name for name in self.names if str(name) not in columns]:
                raise InputError(f"x has no column {missing[0]!r}, which the emulator was fitted to.")
            x = np.column_stack([x[columns[str(name)]] for name in self.names])
        return as_points(x, self.x.shape[1])

    def _blocks(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Pieces of bounded size: their rows, features and expectations, and whether those are known from a run."""
        with _one_blas_thread():
            for start in range(0, len(x), _BLOCK_POINTS):
                rows = slice(start, start + _BLOCK_POINTS)
                points = np.asarray(x[rows], float)
                if not np.isfinite(points).all():
                    raise InputError("x holds a missing or infinite input.")
                terms, scaled = self.prior.features(points)
                expectation = self._adjusted.expectation(terms, scaled)
                runs = np.full(len(points), -1) if self.prior.noisy else self._runs(points)
                yield rows, terms, scaled, np.where(runs < 0, expectation, self.y[runs]), runs >= 0

    def expectation(self, x: ArrayLike) -> np.ndarray:
        return np.concatenate([[], *(block[3] for block in self._blocks(self._points(x)))])

    def predict_mean(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Like `predict`, but for the mean of a stochastic simulator, and so without `run_variance`."""
        points = self._points(x)
        expectation = np.empty(len(points))
        share = np.empty(len(points))
        for rows, terms, scaled, expected, known in self._blocks(points):
            expectation[rows] = expected
            share[rows] = np.where(known, 0.0, self._adjusted.share(terms, scaled) + self.prior.nugget)
        return expectation, self.prior.variance * share

    def run_variance(self, x: ArrayLike) -> np.ndarray:
        """The variance of a run about the simulator's mean at each row of `x`. It is 0 unless replicates differed."""
        points = self._points(x)
        return self._scatter.variance(points) if self.scatter else np.zeros(len(points))

    def predict(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Predict a further run of the simulator.

        Args:
            x: Points of shape (point, input). A DataFrame is read by name if the emulator was fitted to one.

        Returns:
            The expectation and the variance at each point.
        """
        expectation, variance = self.predict_mean(x)
        return expectation, variance + self.run_variance(x)

    def cross_expectation(self, x: np.ndarray) -> np.ndarray:
        """The expectation, but from the other runs wherever x is a run. So it errs everywhere as at a new point."""
        expectation = self.expectation(x)
        runs = self._runs(np.asarray(x, float))
        if (known := runs >= 0).any():
            expectation[known] = self.leave_one_out().expectation[runs[known]]
        return expectation

    def implausibility(self, x: ArrayLike, observed: float, variance: ArrayLike, half_width: float = 0.0) -> np.ndarray:
        """The distance from each point's predicted output to an observation, in standard deviations.

        Args:
            x: Points, as for `predict`.
            observed: The observation.
            variance: That of the measurement error and the discrepancy together, as one number or one for each point.
            half_width: If it is above 0, the observation is the interval of this much either side of `observed`.
        """
        expectation, own = self.predict(x)
        return sd_distance(np.nan_to_num(np.maximum(np.abs(observed - expectation) - half_width, 0)), own + variance)

    def non_implausible(
        self, x: ArrayLike, observed: float, variance: ArrayLike, cutoff: float = 3.0, half_width: float = 0.0
    ) -> np.ndarray:
        """Whether `implausibility` is within the cutoff at each point. This is much quicker than computing it.

        A missing observation, or an emulator that is not `informative`, rules nothing out.

        Args:
            x: Points, as for `predict`.
            observed: The observation.
            variance: As for `implausibility`.
            cutoff: The largest implausibility that is kept.
            half_width: As for `implausibility`.
        """
        points = self._points(x)
        if not (cutoff > 0 and np.all(np.asarray(variance) >= 0)):
            raise InputError("The cutoff must be positive, and the variance zero or more.")
        other = np.broadcast_to(variance, len(points))
        kept = np.ones(len(points), bool)
        if not self.informative or np.isnan(observed):
            return kept
        for rows, terms, scaled, expectation, known in self._blocks(points):
            distance = np.maximum(np.abs(observed - expectation) - half_width, 0)
            lacking = (distance / cutoff) ** 2 - other[rows] - self.run_variance(points[rows])
            needed = lacking / self.prior.variance - self.prior.nugget * ~known  # the least share that would keep it
            kept[rows] = needed <= 0
            doubtful = np.flatnonzero(~kept[rows] & ~known)
            for share in self._adjusted.share_bound, self._adjusted.share:
                if len(doubtful):
                    doubtful = doubtful[needed[doubtful] <= share(terms[doubtful], scaled[doubtful])]
            kept[rows][doubtful] = True
        return kept

    def leave_one_out(self) -> Diagnostics:
        """Each run, or each input's mean of replicates, as predicted from all the others, in closed form."""
        errors, share = self._adjusted.leave_one_out()
        return Diagnostics(self.y, self.y - errors, self.prior.variance * share)

    def diagnose(self, x: ArrayLike, y: ArrayLike) -> Diagnostics:
        """Set further runs beside their predictions.

        Args:
            x: The runs' inputs, as for `predict`.
            y: Their outputs. Runs with NaN are left out.
        """
        points, values = finished_runs(self._points(x), y, self.x.shape[1])
        return Diagnostics(values, *self.predict(points))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The emulator as named arrays, which `numpy.savez` can save."""
        parts = {field.name: getattr(self.prior, field.name) for field in fields(Prior)}
        parts |= {name: getattr(self, name) for name in ("x", "y", "widening", "held_out", "noise")}
        if self.summary:
            parts |= {f"summary_{name}": value for name, value in self.summary._asdict().items()}
        inner = {"fast": parts.pop("fast"), "scatter": self.scatter}
        arrays = {name: np.asarray(value, float) for name, value in parts.items() if value is not None}
        for prefix, emulator in inner.items():
            if emulator is not None:
                arrays |= {f"{prefix}_{name}": value for name, value in emulator.to_arrays().items()}
        return arrays | ({"names": np.array(self.names, str)} if self.names else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Rebuild an emulator from the `arrays` that `to_arrays` gave, as read by `numpy.load`."""
        fast, root, summary = (
            {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            for prefix in ("fast_", "scatter_", "summary_")
        )
        settings = {field.name: arrays[field.name] for field in fields(Prior) if field.name in arrays}
        return cls(
            Prior(**settings, fast=cls.from_arrays(fast) if fast else None),
            arrays["x"],
            arrays["y"],
            Diagnostics(*arrays["held_out"]) if "held_out" in arrays else None,
            float(arrays["widening"]),
            tuple(map(str, arrays.get("names", ()))),
            arrays.get("noise"),
            cls.from_arrays(root) if root else None,
            Summary(**summary) if summary else None,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the factorised variance, which is large."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        sizes = f"{len(self.y)} runs, {self.prior.active.sum()} active inputs, {len(self.prior.powers)} terms"
        return f"<Emulator of {sizes}{'' if self.valid else ', not valid'}>"
