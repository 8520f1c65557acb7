"""An emulator's local part: the Gaussian correlation, and its settings by restricted maximum likelihood."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack, qr, solve_triangular
from scipy.optimize import OptimizeResult, minimize

from hpcmfp.bayes_linear.trend import transform

_LOG_LENGTHS, _WARPS, _LOG_RATIOS = np.log([0.02, 200.0]), (-10.0, 15.0), np.log([1e-8, 1e3])
# Weak priors, which matter only with few runs.
_LOG_LENGTH_SD, _WARP_SD, _LOG_RATIO_SD, _USUAL_LOG_RATIO = 1.5, 0.7, 4.0, -3.0
_PILOT_RUNS, _FEWEST_RUNS_TO_GROW = 250, 80
_IDLE_LENGTH, _TRIED_LENGTHS, _MOST_JOINED = 30.0, (0.6, 1.5), 4
_LEAST_VARIANCE = 1e-20  # of a standardised output


def correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """exp(-|l - r|^2) for every pair of rows, which are in units of the correlation lengths."""
    first = np.column_stack([2 * left, -np.einsum("ij,ij->i", left, left), np.ones(len(left))])
    second = np.column_stack([right, np.ones(len(right)), -np.einsum("ij,ij->i", right, right)])
    exponent = first @ second.T
    if first[:, -2].min(initial=0) + second[:, -1].min(initial=0) < -100:
        np.maximum(exponent, -200.0, out=exponent)  # subnormal numbers are slow
    return np.exp(exponent, out=exponent)


def usual_length(inputs: int) -> float:
    """The best guess before any run. It keeps the correlation of two random points the same for any count of inputs."""
    return 0.7 * np.sqrt(inputs)


def unpack(settings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths, the warps and the two ratios."""
    log_lengths, warps = np.split(settings[:-2], 2)
    return np.exp(log_lengths), warps, np.exp(settings[-2:])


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

    def of_runs(self, count: int) -> Self:
        arrays = {name: getattr(self, name)[:count] for name in ("unit", "y", "terms", "shrunk")}
        return replace(self, **arrays)

    def of_inputs(self, kept: np.ndarray) -> Self:
        return replace(
            self, unit=self.unit[:, kept], usual_lengths=self.usual_lengths[kept], usual_warps=self.usual_warps[kept]
        )

    def _factorise(self, settings: np.ndarray) -> tuple[float, float, tuple[np.ndarray, ...]]:
        lengths, warps, (nugget, shrinkage) = unpack(settings)
        points = transform(self.unit, warps) / lengths
        smooth = correlation(points, points).T
        total = smooth + shrinkage * self.shrunk @ self.shrunk.T if self.shrunk.size else smooth.copy("F")
        total[np.diag_indices_from(total)] += nugget
        root, failed = lapack.dpotrf(total, lower=True, overwrite_a=True)
        if failed:
            return np.inf, np.nan, ()
        white = solve_triangular(root, np.column_stack([self.terms, self.y]), lower=True, check_finite=False)
        directions, triangle = qr(white, mode="economic", check_finite=False)
        *sizes, misfit = np.abs(np.diag(triangle)) + 1e-150
        spare = len(self.y) - len(sizes)
        variance = max(misfit**2 / spare, _LEAST_VARIANCE)
        cost = spare / 2 * np.log(variance) + np.log(np.diag(root)).sum() + np.log(sizes).sum()
        directions[:, -1] *= misfit / np.sqrt(variance)
        return cost, variance, (points, smooth, root, directions)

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
        points, smooth, root, directions = parts
        back = solve_triangular(root, directions, lower=True, trans="T", check_finite=False)
        inverse = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        weights = blas.dsyrk(-1.0, back, beta=1.0, c=inverse, lower=True, overwrite_c=True)  # the lower triangle only
        by_shrinkage = (
            np.sum(self.shrunk * blas.dsymm(1.0, weights, self.shrunk, lower=True)) if self.shrunk.size else 0
        )
        by_ratios = np.exp(settings[-2:]) / 2 * [np.trace(weights), by_shrinkage]
        weights *= smooth
        np.fill_diagonal(weights, 0.0)
        sums = blas.dsymm(1.0, weights, np.column_stack([points, np.ones(len(points))]), lower=True)
        by_points, (lengths, warps, _) = 2 * (sums[:, :-1] - sums[:, -1:] * points), unpack(settings)
        bending = (transform(self.unit, warps + 1e-4) - transform(self.unit, warps - 1e-4)) / (2e-4 * lengths)
        by_lengths, by_warps = -np.sum(by_points * points, axis=0), np.sum(by_points * bending, axis=0)
        warp_sd = _WARP_SD + np.abs(self.usual_warps) / 3  # so that no warp at all stays within reach
        prior_sd = np.r_[np.full(len(lengths), _LOG_LENGTH_SD), warp_sd, _LOG_RATIO_SD, _LOG_RATIO_SD]
        surprise = (settings - self._usual()) / prior_sd
        return cost + surprise @ surprise / 2, np.r_[by_lengths, by_warps, by_ratios] + surprise / prior_sd

    def _usual(self) -> np.ndarray:
        return np.r_[np.log(self.usual_lengths), self.usual_warps, _USUAL_LOG_RATIO, _USUAL_LOG_RATIO]

    def _descend(self, start: np.ndarray) -> tuple[float, np.ndarray]:
        runs, costs = len(self.y), [np.inf]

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
            options={"maxiter": 60},
        )
        return found.fun, found.x

    def _from_rough_and_smooth(self, *further: np.ndarray) -> np.ndarray:
        rough = self._usual() - np.r_[np.ones(len(self.usual_lengths)), self.usual_warps, 0, 0]
        return min(map(self._descend, (self._usual(), rough, *further)), key=lambda found: found[0])[1]

    def _grown(self, certain: np.ndarray) -> np.ndarray:
        """Settings in which few inputs count: the certain ones, joined one by one by any that would clearly help.

        Among many idle inputs no two runs are close, so a descent over all of them cannot find a short length.
        """
        kept, inputs = certain.copy(), len(certain)
        settings = np.r_[np.full(inputs, np.log(_IDLE_LENGTH)), self._usual()[inputs:]]
        for _ in range(_MOST_JOINED):
            few = replace(self.of_inputs(kept), usual_lengths=np.full(kept.sum(), usual_length(kept.sum())))
            settings[np.r_[kept, kept, True, True]] = found = few._from_rough_and_smooth()
            best, joiner = few.cost(found) - np.log(len(self.y) * inputs) / 2, None
            for index, length in product(np.flatnonzero(~kept), _TRIED_LENGTHS):
                more, tried = kept | (np.arange(inputs) == index), settings.copy()
                tried[-2] = min(tried[-2], _USUAL_LOG_RATIO)  # what the input explains was part of the nugget
                tried[:inputs][more] = np.minimum(tried[:inputs][more], np.log(length))
                if (cost := self.of_inputs(more).cost(of_inputs(tried, more))) < best:
                    best, joiner = cost, (more, tried)
            if joiner is None:
                break
            kept, settings = joiner
        return settings

    def maximise(self, certain: np.ndarray) -> np.ndarray:
        """The best settings. Several starts are tried on a few of the runs, and the winner goes on to all."""
        pilot = self.of_runs(max(_PILOT_RUNS, 3 * self.terms.shape[1]))
        sparse = [] if certain.all() or len(self.y) < _FEWEST_RUNS_TO_GROW else [pilot._grown(certain)]
        best = pilot._from_rough_and_smooth(*sparse)
        return best if len(pilot.y) == len(self.y) else self._descend(best)[1]

    def needed_inputs(self, settings: np.ndarray, certain: np.ndarray) -> np.ndarray:
        """Drop the other inputs, longest length first, unless the likelihood falls by more than BIC's price."""
        kept, best = np.ones(len(certain), bool), self.cost(settings)
        for index in np.argsort(-unpack(settings)[0]):
            if not certain[index]:
                kept[index] = False
                cost = self.of_inputs(kept).cost(of_inputs(settings, kept))
                kept[index] = cost > best + np.log(len(self.y)) / 2
                best = best if kept[index] else cost
        return kept
