"""An emulator's local part: its correlation and settings, by restricted maximum likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import OptimizeResult, minimize

from hpcmfp.bayes_linear.correlation import Centres
from hpcmfp.bayes_linear.trend import transform

_LOG_LENGTHS = np.log([0.02, 200.0])  # the limits of the search
_WARPS = -10.0, 15.0
_LOG_RATIOS = np.log([1e-8, 1e3])
# Weak priors, which matter only with few runs.
_LOG_LENGTH_SD = 1.5
_WARP_SD = 0.7
_LOG_RATIO_SD = 4.0
_USUAL_LOG_RATIO = -3.0  # a nugget of 5%
_PILOT_RUNS = 250  # on which starts are compared, since the cost grows as the cube of the runs
_FEWEST_RUNS_TO_GROW = 80  # a start input by input
_MOST_RUNS = 500
_TRIAL_STEPS = 8  # of a descent that only compares starts
_MOST_STEPS = 60  # of the descent from the best
_IDLE_LENGTH = 30.0  # so long that the input has almost no effect
_TRIED_LENGTHS = 0.6, 1.5  # for an input that may join the active ones
_MOST_JOINED = 4  # inputs, as each costs a descent
_LEAST_VARIANCE = 1e-20  # of a standardised output


class Estimate(NamedTuple):
    rough: bool
    needed: np.ndarray  # marks of the inputs
    settings: np.ndarray  # for those
    variance: float  # of u


def usual_length(inputs: int) -> float:
    """The best guess before any run. It keeps the correlation of two random points the same for any count of inputs."""
    return 0.7 * np.sqrt(inputs)


def unpack(settings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths, the warps and the two ratios."""
    log_lengths, warps = settings[:-2].reshape(2, -1)
    return np.exp(log_lengths), warps, np.exp(settings[-2:])


def start_at(lengths: np.ndarray, warps: np.ndarray, nugget: float) -> np.ndarray:
    """Settings near these, from which a descent can still find that an idle input matters."""
    return np.r_[np.log(np.minimum(lengths, _IDLE_LENGTH / 2)), warps, np.log(nugget) + 1, _USUAL_LOG_RATIO]


def of_inputs(settings: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return settings[np.r_[kept, kept, True, True]]


@dataclass(frozen=True)
class Likelihood:
    """Of y = terms beta + shrunk gamma + u + nugget, with beta vague and the variance of u profiled out.

    Its settings are the inputs' log lengths, their warps, and the logs of Var(nugget) and Var(gamma_j) over Var(u).
    """

    unit: np.ndarray
    y: np.ndarray
    terms: np.ndarray
    shrunk: np.ndarray
    usual_lengths: np.ndarray
    usual_warps: np.ndarray
    transforms: bool = True
    rough: bool = False
    nugget_shape: np.ndarray | None = None  # a factor on the nugget's variance in each run

    def of_runs(self, count: int) -> Self:
        arrays = {name: getattr(self, name)[:count] for name in ("unit", "y", "terms", "shrunk")}
        shape = None if self.nugget_shape is None else self.nugget_shape[:count]
        return replace(self, nugget_shape=shape, **arrays)

    @property
    def _shape(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.nugget_shape is None else self.nugget_shape

    def of_inputs(self, kept: np.ndarray) -> Self:
        return replace(
            self, unit=self.unit[:, kept], usual_lengths=self.usual_lengths[kept], usual_warps=self.usual_warps[kept]
        )

    def _factorise(self, settings: np.ndarray) -> tuple[float, float, tuple[np.ndarray, ...]]:
        lengths, warps, (nugget, shrinkage) = unpack(settings)
        points = transform(self.unit, warps) / lengths
        total = Centres(points, self.rough).correlation(points).T
        if self.shrunk.size:
            total += shrinkage * self.shrunk @ self.shrunk.T
        total.flat[:: len(total) + 1] += nugget * self._shape
        root, failed = lapack.dpotrf(total, lower=True, overwrite_a=True)
        if failed:
            return np.inf, np.nan, ()
        white = blas.dtrsm(1.0, root, np.column_stack([self.terms, self.y]), lower=True)
        triangle, reflections, *_ = lapack.dgeqrf(white, overwrite_a=True)
        *sizes, misfit = np.abs(np.diag(triangle)) + 1e-150
        spare = len(self.y) - len(sizes)
        variance = max(misfit**2 / spare, _LEAST_VARIANCE)
        cost = spare / 2 * np.log(variance) + np.log(np.diag(root)).sum() + np.log(sizes).sum()
        return cost, variance, (points, root, triangle, reflections, misfit / np.sqrt(variance))

    def cost(self, settings: np.ndarray) -> float:
        return self._factorise(settings)[0]

    def variance(self, settings: np.ndarray) -> float:
        """The estimate of Var(u)."""
        return self._factorise(settings)[1]

    def penalised(self, settings: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log posterior, and its gradient: half the trace of W dC, where W = C^-1 - V V'."""
        cost, _, parts = self._factorise(settings)
        if not parts:
            return 1e10, np.zeros_like(settings)
        points, root, triangle, reflections, misfit = parts
        directions = lapack.dorgqr(triangle, reflections, overwrite_a=True)[0]
        directions[:, -1] *= misfit
        back = blas.dtrsm(1.0, root, directions, lower=True, trans_a=True)
        inverse = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        weights = blas.dsyrk(-1.0, back, beta=1.0, c=inverse, lower=True, overwrite_c=True)  # the lower triangle only
        by_shrinkage = (
            np.sum(self.shrunk * blas.dsymm(1.0, weights, self.shrunk, lower=True)) if self.shrunk.size else 0
        )
        by_ratios = np.exp(settings[-2:]) / 2 * [np.diag(weights) @ self._shape, by_shrinkage]
        weights *= Centres(points, self.rough).slope(points).T
        np.fill_diagonal(weights, 0.0)
        sums = blas.dsymm(1.0, weights, np.column_stack([points, np.ones(len(points))]), lower=True)
        by_points = 2 * (sums[:, :-1] - sums[:, -1:] * points)
        (lengths, warps, _) = unpack(settings)
        bending = (transform(self.unit, warps + 1e-6) / lengths - points) / 1e-6
        by_lengths = -np.sum(by_points * points, axis=0)
        by_warps = np.sum(by_points * bending, axis=0)
        surprise = (settings - self._usual) / self._prior_sd
        gradient = np.concatenate([by_lengths, by_warps, by_ratios]) + surprise / self._prior_sd
        return cost + surprise @ surprise / 2, gradient

    @cached_property
    def _prior_sd(self) -> np.ndarray:
        warp_sd = _WARP_SD + np.abs(self.usual_warps) / 3  # so that no warp at all stays within reach
        return np.r_[np.full(len(warp_sd), _LOG_LENGTH_SD), warp_sd, _LOG_RATIO_SD, _LOG_RATIO_SD]

    @cached_property
    def _usual(self) -> np.ndarray:
        return np.r_[np.log(self.usual_lengths), self.usual_warps, _USUAL_LOG_RATIO, _USUAL_LOG_RATIO]

    def _descend(self, start: np.ndarray, steps: int = _MOST_STEPS) -> tuple[float, np.ndarray]:
        runs = len(self.y)
        costs = [np.inf]

        def per_run(settings: np.ndarray) -> tuple[float, np.ndarray]:
            cost, gradient = self.penalised(settings)
            return cost / runs, gradient / runs

        def stop_when_level(intermediate_result: OptimizeResult) -> None:
            costs.append(intermediate_result.fun)
            if len(costs) > 3 and costs[-3] - costs[-1] < 1e-3:
                raise StopIteration

        warps = _WARPS if self.transforms else (0.0, 0.0)
        limits = np.repeat([_LOG_LENGTHS, warps, _LOG_RATIOS], [self.unit.shape[1]] * 2 + [2], axis=0)
        found = minimize(
            per_run,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=limits,
            callback=stop_when_level,
            options={"maxiter": steps},
        )
        return found.fun, found.x

    def _from_rough_and_smooth(self, *further: np.ndarray) -> np.ndarray:
        rough = self._usual - np.r_[np.ones(len(self.usual_lengths)), self.usual_warps, 0, 0]
        trials = [self._descend(start, _TRIAL_STEPS) for start in (self._usual, rough, *further)]
        return self._descend(min(trials, key=lambda found: found[0])[1])[1]

    def _grown(self, certain: np.ndarray) -> np.ndarray:
        """Settings in which few inputs count: the certain ones, joined one by one by any that would clearly help.

        Among many idle inputs no two runs are close, so a descent over all of them cannot find a short length.
        """
        kept = certain.copy()
        inputs = len(certain)
        settings = np.r_[np.full(inputs, np.log(_IDLE_LENGTH)), self._usual[inputs:]]
        for _ in range(_MOST_JOINED):
            few = replace(self.of_inputs(kept), usual_lengths=np.full(kept.sum(), usual_length(kept.sum())))
            settings[np.r_[kept, kept, True, True]] = found = few._from_rough_and_smooth()
            best = few.cost(found) - np.log(len(self.y) * inputs) / 2
            joiner = None
            for index, length in product(np.flatnonzero(~kept), _TRIED_LENGTHS):
                more = kept | (np.arange(inputs) == index)
                tried = settings.copy()
                tried[-2] = min(tried[-2], _USUAL_LOG_RATIO)  # what the input explains was part of the nugget
                tried[:inputs][more] = np.minimum(tried[:inputs][more], np.log(length))
                if (cost := self.of_inputs(more).cost(of_inputs(tried, more))) < best:
                    best = cost
                    joiner = (more, tried)
            if joiner is None:
                break
            kept, settings = joiner
        return settings

    def estimate(self, certain: np.ndarray, rough: bool | None, start: np.ndarray | None = None) -> Estimate:
        """Several starts and both correlations are tried on a few of the runs, and the winner goes on to more.

        Given a `start`, it is the only one.
        """
        whole = replace(self.of_runs(max(_MOST_RUNS, 6 * self.terms.shape[1])), rough=bool(rough))
        pilot = whole.of_runs(max(_PILOT_RUNS, 3 * self.terms.shape[1]))
        if start is None:
            sparse = [] if certain.all() or len(self.y) < _FEWEST_RUNS_TO_GROW else [pilot._grown(certain)]
            best = pilot._from_rough_and_smooth(*sparse)
        else:
            best = pilot._descend(start)[1]
        if rough is None:
            rival = replace(whole, rough=True)
            settings = replace(pilot, rough=True)._descend(best, _TRIAL_STEPS)[1]
            if rival.cost(settings) < whole.cost(best):
                whole = rival
                best = settings
        if len(pilot.y) < len(whole.y) or whole.rough != pilot.rough:
            best = whole._descend(best)[1]
        needed = whole.needed_inputs(best, certain)
        best = of_inputs(best, needed)
        return Estimate(whole.rough, needed, best, whole.of_inputs(needed).variance(best))

    def needed_inputs(self, settings: np.ndarray, certain: np.ndarray) -> np.ndarray:
        """Drop the other inputs unless the likelihood falls by more than BIC's price.

        They are tried all at once, and then in halves, those of the longest lengths first.
        """
        kept = np.ones(len(certain), bool)
        best = self.cost(settings)
        longest = np.argsort(-unpack(settings)[0])
        groups = [longest[~certain[longest]]]
        while groups and len(group := groups.pop()):
            fewer = kept.copy()
            fewer[group] = False
            cost = self.of_inputs(fewer).cost(of_inputs(settings, fewer))
            if cost <= best + np.log(len(self.y)) / 2:
                kept = fewer
                best = cost
            elif len(group) > 1:
                groups += np.array_split(group, 2)[::-1]
        return kept
