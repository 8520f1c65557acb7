"""How the runs of a stochastic simulator scatter about its mean, as a function of the inputs.

What is emulated is t, the fourth root of the replicates' sample variance. It is near normal, and unlike the logarithm
it bears zeros. The variance is then E(t^4), for any number of replicates and any distribution of the runs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcmfp.bayes_linear.prior import Guide
from hpcmfp.bayes_linear.runs import FEWEST_RUNS, Replicated

_MARGIN = 2.0  # in sd of E(t). A variance that is too small loses inputs for good, and one too large only keeps a few
_PRIOR_DEGREES = 3  # the weight of the emulated variance beside an input's own replicates


def roots(runs: Replicated) -> tuple[np.ndarray, np.ndarray]:
    """The inputs that have replicates, and t there. If they are too few to emulate, t is pooled, and errs high."""
    several = runs.replicates > 1
    variance = runs.variance[several]
    if several.sum() < FEWEST_RUNS:
        degrees = runs.replicates[several] - 1
        variance[:] = np.average(variance, weights=degrees) * (1 + _MARGIN * np.sqrt(2 / degrees.sum()))
    return runs.x[several], variance**0.25


def _fourth_moment(mean: np.ndarray, variance: float) -> np.ndarray:
    square = np.maximum(mean, 0.0) ** 2
    return square**2 + 6 * square * variance + 3 * variance**2


@dataclass(frozen=True)
class Scatter:
    root: Guide  # the emulator of t

    @cached_property
    def _errors(self) -> tuple[float, float, float]:
        """t's mean square error, the sd of its expectation, and the factor that makes up for long tails."""
        seen = self.root.leave_one_out()
        error = seen.rmse**2
        doubt = np.sqrt(max(np.median(seen.variance) - self.root.prior.variance * self.root.prior.nugget, 0.0))
        tails = np.mean(seen.simulated**4) / _fourth_moment(seen.expectation, error).mean()
        return error, min(doubt, seen.rmse), max(tails, 1.0)

    def variance(self, x: np.ndarray, margin: float = _MARGIN) -> np.ndarray:
        error, doubt, tails = self._errors
        return tails * _fourth_moment(self.root.expectation(x) + margin * doubt, error)

    def of_means(self, runs: Replicated) -> np.ndarray:
        """The variance of each input's mean over its replicates."""
        degrees = runs.replicates - 1
        pooled = _PRIOR_DEGREES * self.variance(runs.x, margin=0) + degrees * runs.variance
        return pooled / (_PRIOR_DEGREES + degrees) / runs.replicates
