"""Beliefs about a simulator's output before any run, and their estimation from runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hpcmfp.bayes_linear import residual, trend
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.residual import Likelihood

if TYPE_CHECKING:
    from hpcmfp.bayes_linear.emulator import Emulator

_MOST_RUNS_FOR_LENGTHS = 1000
_ROUNDING = 1e-12  # the least relative error that an emulator claims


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
    fast: "Emulator | None" = None  # its expectation is one more term, the last
    log: Any = False  # the inputs whose logarithm is taken first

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

    @cached_property
    def box(self) -> Box:
        return Box(self.bounds, self.log)

    @property
    def active(self) -> np.ndarray:
        own = np.isfinite(self.lengths) | self.powers.any(axis=0)
        return own if self.fast is None else own | self.fast.prior.active

    def features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g(x), and the active inputs in units of their lengths."""
        unit, finite = self.box.to_unit(x), np.isfinite(self.lengths)
        terms = trend.basis(trend.transform(unit, self.trend_warps), self.powers)
        if self.fast is not None:
            terms = np.column_stack([terms, self.fast.cross_expectation(x)])
        return terms, trend.transform(unit[:, finite], self.residual_warps[finite]) / self.lengths[finite]

    def widened(self, sd_factor: float) -> Self:
        """The same expectations, adjusted or not, with every sd that many times as large."""
        return replace(self, variance=self.variance * sd_factor**2, beta_variance=self.beta_variance * sd_factor**2)


def _residual(likelihood: Likelihood, active: np.ndarray, certain: np.ndarray) -> tuple[np.ndarray, ...]:
    """The lengths, the warps, and the variances of the smooth part, the nugget and each shrunk coefficient."""
    likelihood = likelihood.of_runs(_MOST_RUNS_FOR_LENGTHS).of_inputs(active)
    settings = likelihood.maximise(certain[active])
    needed = likelihood.needed_inputs(settings, certain[active])
    settings, kept = residual.of_inputs(settings, needed), np.flatnonzero(active)[needed]
    lengths, warps = np.full(len(active), np.inf), np.zeros(len(active))
    lengths[kept], warps[kept], ratios = residual.unpack(settings)
    return lengths, warps, likelihood.of_inputs(needed).variance(settings) * np.r_[1, ratios]


def estimate_prior(x: np.ndarray, y: np.ndarray, box: Box, active: np.ndarray, transforms: bool) -> Prior:
    """From runs in random order."""
    if np.ptp(y) == 0:
        return Prior(box.bounds, np.zeros((1, len(box))), np.full(len(box), np.inf), 0.0, 1.0, y[0], 0.0, log=box.log)
    unit, standard = box.to_unit(x), (y - y.mean()) / y.std()
    warps, powers = trend.choose_trend(unit, standard, box, active, transforms)
    terms = trend.basis(trend.transform(unit, warps), powers)
    usual = np.full(len(box), residual.usual_length(active.sum()))
    likelihood = Likelihood(unit, standard, terms, terms[:, :0], usual, warps, transforms)
    lengths, residual_warps, variances = _residual(likelihood, active, powers.sum(axis=0) > 0)
    nugget = max(variances[1] * y.var(), (_ROUNDING * np.abs(y).max()) ** 2)
    total = variances[0] * y.var() + nugget
    centre = np.r_[y.mean(), np.zeros(len(powers) - 1)]  # vague all the same, but it spares rounding
    return Prior(box.bounds, powers, lengths, total, nugget / total, centre, np.inf, warps, residual_warps, log=box.log)


def estimate_linked_prior(
    x: np.ndarray, y: np.ndarray, fast: "Emulator", active: np.ndarray, transforms: bool
) -> Prior:
    """f(x) = alpha E[f_fast(x)] + g(x)' gamma + u(x), so that beta_j = alpha beta_j^fast + gamma_j, as in the talk.

    The terms and transforms are the fast emulator's, and its lengths are the best guess. alpha and the constant are
    vague. The other gamma_j have expectation zero and one variance.
    """
    known, guide = fast.prior, fast.cross_expectation(x)
    if np.ptp(y) == 0 or np.ptp(guide) == 0:
        return estimate_prior(x, y, known.box, active, transforms)
    unit, standard = known.box.to_unit(x), (y - y.mean()) / y.std()
    vague = np.column_stack([np.ones(len(y)), (guide - guide.mean()) / guide.std()])
    shrunk = trend.basis(trend.transform(unit, known.trend_warps), known.powers[1:])
    usual = np.clip(known.lengths, 0.5, 10.0), known.residual_warps * transforms
    likelihood = Likelihood(unit, standard, vague, shrunk, *usual, transforms)
    lengths, warps, variances = _residual(likelihood, active, known.active)
    smooth, nugget, gamma = variances * y.var()
    # A few slow runs cannot show that the fast emulator errs less than it is known to.
    alpha = np.cov(guide, y)[0, 1] / guide.var(ddof=1)
    nugget = max(nugget, (alpha * fast.leave_one_out().rmse) ** 2)
    spread = np.r_[np.inf, np.full(shrunk.shape[1], gamma), np.inf]
    centre = np.r_[y.mean() - alpha * guide.mean(), np.zeros(shrunk.shape[1]), alpha]
    total = smooth + nugget
    return Prior(
        known.bounds,
        known.powers,
        lengths,
        total,
        nugget / total,
        centre,
        spread,
        known.trend_warps,
        warps,
        fast,
        known.log,
    )
