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
    """f(x) = g(x)' beta + u(x), where s(x) is x transformed to [-1, 1] and

    g_j(x) = prod_k s_k(x)^powers[j, k]
    Cov(u(x), u(x')) = variance ((1 - nugget) exp(-sum_k ((s_k(x) - s_k(x')) / lengths[k])^2) + nugget [x = x'])
    """

    bounds: np.ndarray  # (input, 2)
    powers: np.ndarray  # (term, input)
    lengths: np.ndarray  # (input,); inf for an inactive input
    variance: float
    nugget: float  # a share of the variance
    beta_expectation: Any = 0.0  # a number, or one for each term
    beta_variance: Any = np.inf  # a number, a diagonal or a matrix; inf is vague, and 0 is known
    trend_warps: Any = 0.0  # the transforms in g; see `trend.transform`
    residual_warps: Any = 0.0  # and those in u
    fast: Guide | None = None  # its expectation is one more term, the last
    log: Any = False  # the inputs whose logarithm is taken first
    rough: bool = False  # a Matern correlation takes the Gaussian's place
    noisy: bool = False  # the nugget is drawn afresh in each run, so that a run does not remove it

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
