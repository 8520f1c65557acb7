"""Beliefs about a simulator's output before any run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from hpcmfp.bayes_linear import trend
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.diagnostics import Diagnostics


class Guide(Protocol):
    """An emulator, as other beliefs that build on it see it."""

    @property
    def prior(self) -> "Prior": ...

    def expectation(self, x: np.ndarray) -> np.ndarray: ...

    def cross_expectation(self, x: np.ndarray) -> np.ndarray: ...

    def leave_one_out(self) -> Diagnostics: ...


@dataclass(frozen=True)
class Prior:
    """Beliefs about an output before any run, as a trend and a correlated residual.

    With s(x) for the inputs transformed to lie between -1 and 1::

        f(x) = g(x)' beta + u(x)
        g_j(x) = prod_k s_k(x)^powers[j, k]
        r^2 = sum_k ((s_k(x) - s_k(x')) / lengths[k])^2
        Cov(u(x), u(x')) = variance ((1 - nugget) exp(-r^2) + nugget [x = x'])

    Args:
        bounds: The lower and upper limit of each input, of shape (input, 2).
        powers: The power of each input in each term of the trend, of shape (term, input).
        lengths: Each input's correlation length, with inf for an input that the residual ignores.
        variance: The variance of the residual u.
        nugget: The share of that variance that is uncorrelated between points.
        beta_expectation: The coefficients' expectation, as one number or one for each term.
        beta_variance: Their variance, as a number, a diagonal or a matrix. inf is vague, and 0 is known.
        trend_warps: Each input's warp in the trend. 0 leaves it linear.
        residual_warps: Each input's warp in the residual.
        fast: An emulator whose expectation is one more term of the trend, the last.
        log: Whether each input's logarithm is taken first.
        rough: Whether the Matérn 5/2 correlation takes the place of the Gaussian.
        noisy: Whether the nugget is drawn afresh in each run, so that a run does not remove it.
    """

    bounds: np.ndarray
    powers: np.ndarray
    lengths: np.ndarray
    variance: float
    nugget: float
    beta_expectation: Any = 0.0
    beta_variance: Any = np.inf
    trend_warps: Any = 0.0
    residual_warps: Any = 0.0
    fast: Guide | None = None
    log: Any = False
    rough: bool = False
    noisy: bool = False

    def __post_init__(self) -> None:
        terms = len(self.powers) + (self.fast is not None)
        spread = np.asarray(self.beta_variance, float)
        arrays = {
            "bounds": np.asarray(self.bounds, float),
            "log": self.box.log,
            "powers": np.asarray(self.powers, int),
            "lengths": np.full(len(self.bounds), self.lengths, float),
            "trend_warps": np.full(len(self.bounds), self.trend_warps, float),
            "residual_warps": np.full(len(self.bounds), self.residual_warps, float),
            "beta_expectation": np.full(terms, self.beta_expectation, float),
            "beta_variance": spread if spread.ndim == 2 else np.diag(np.full(terms, spread)),
        }
        self.__dict__.update(arrays, variance=float(self.variance), nugget=float(self.nugget))
        self.__dict__.update(rough=bool(self.rough), noisy=bool(self.noisy))

    @cached_property
    def box(self) -> Box:
        return Box(self.bounds, self.log)

    @property
    def active(self) -> np.ndarray:
        own = np.isfinite(self.lengths) | self.powers.any(axis=0)
        return own if self.fast is None else own | self.fast.prior.active

    @cached_property
    def _trend(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that are in it, and each term's factors among them."""
        used = self.powers.sum(axis=0) > 0
        return used, trend.factors(self.powers[:, used])

    def residual_points(self, unit: np.ndarray) -> np.ndarray:
        """The active inputs in units of their lengths."""
        finite = np.isfinite(self.lengths)
        return trend.transform(unit[:, finite], self.residual_warps[finite]) / self.lengths[finite]

    def features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g(x), and the residual's points."""
        unit = self.box.to_unit(x)
        used, factors = self._trend
        terms = trend.products(trend.transform(unit[:, used], self.trend_warps[used]), factors)
        if self.fast is not None:
            terms = np.column_stack([terms, self.fast.cross_expectation(x)])
        return terms, self.residual_points(unit)

    def with_nugget(self, least: float) -> Self:
        """With at least that variance in the nugget."""
        if least <= self.variance * self.nugget:
            return self
        total = self.variance * (1 - self.nugget) + least
        return replace(self, variance=total, nugget=least / total)

    def widened(self, sd_factor: float) -> Self:
        """The same expectations, adjusted or not, with every sd that many times as large."""
        return replace(self, variance=self.variance * sd_factor**2, beta_variance=self.beta_variance * sd_factor**2)
