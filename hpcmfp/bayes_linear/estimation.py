"""A prior's estimation from runs, which come in random order."""

from dataclasses import dataclass, replace

import numpy as np

from hpcmfp.bayes_linear import residual, trend
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.prior import Guide, Prior
from hpcmfp.bayes_linear.residual import Likelihood

_ROUNDING = 1e-12  # the least relative error that an emulator claims
_NO_NOISE = 1e-6  # a nugget below this share of the output's variance is only there to keep the algebra stable
_EVEN_NOISE = 0.1  # the share of the runs' noise that is spread evenly while the lengths are estimated


@dataclass(frozen=True)
class Estimator:
    box: Box
    active: np.ndarray  # the inputs that may be used
    transforms: bool = True
    rough: bool | None = None  # None leaves it to the likelihood
    deterministic: bool = False
    fast: Guide | None = None
    earlier: Prior | None = None  # of the same output, from many runs in a larger box

    def __call__(self, x: np.ndarray, y: np.ndarray, noise: np.ndarray) -> Prior:
        """`noise` is the known variance of each y about the simulator's mean. The prior leaves it out."""
        inputs = len(self.box)
        if np.ptp(y) == 0:
            return Prior(
                self.box.bounds, np.zeros((1, inputs)), np.full(inputs, np.inf), 0.0, 1.0, y[0], 0.0, log=self.box.log
            )
        guide = self.fast.cross_expectation(x) if self.fast else None
        prior = self._direct(x, y, noise) if guide is None or np.ptp(guide) == 0 else self._linked(x, y, noise, guide)
        noisy = noise.any() or prior.variance * prior.nugget > _NO_NOISE * y.var()
        return replace(prior, noisy=noisy and not self.deterministic)

    def _start(self) -> np.ndarray | None:
        """The earlier prior's settings, in this box's units."""
        if self.earlier is None:
            return None
        widths = np.ptp(self.earlier.box.to_unit(self.box.bounds.T), axis=0)
        lengths = self.earlier.lengths / widths
        warps = self.earlier.residual_warps * widths
        return residual.start_at(lengths[self.active], warps[self.active], self.earlier.nugget)

    def _residual(
        self, likelihood: Likelihood, certain: np.ndarray, y: np.ndarray, noise: np.ndarray
    ) -> tuple[Prior, float]:
        """A prior without a trend, and the variance of each shrunk coefficient."""
        if noise.any():
            likelihood = replace(likelihood, nugget_shape=_EVEN_NOISE + (1 - _EVEN_NOISE) * noise / noise.mean())
        found = likelihood.of_inputs(self.active).estimate(certain[self.active], self.rough, self._start())
        kept = np.flatnonzero(self.active)[found.needed]
        lengths = np.full(len(self.box), np.inf)
        warps = np.zeros(len(self.box))
        lengths[kept], warps[kept], ratios = residual.unpack(found.settings)
        smooth, nugget, shrunk = found.variance * y.var() * np.r_[1, ratios]
        nugget = max(nugget - noise.mean(), _EVEN_NOISE * min(nugget, noise.mean()), (_ROUNDING * np.abs(y).max()) ** 2)
        prior = Prior(
            self.box.bounds,
            np.zeros((1, len(self.box))),
            lengths,
            smooth + nugget,
            nugget / (smooth + nugget),
            residual_warps=warps,
            log=self.box.log,
            rough=found.rough,
        )
        return prior, shrunk

    def _direct(self, x: np.ndarray, y: np.ndarray, noise: np.ndarray) -> Prior:
        unit = self.box.to_unit(x)
        standard = (y - y.mean()) / y.std()
        warps, powers = trend.choose_trend(unit, standard, self.box, self.active, self.transforms)
        terms = trend.basis(trend.transform(unit, warps), powers)
        usual = np.full(len(self.box), residual.usual_length(self.active.sum()))
        likelihood = Likelihood(unit, standard, terms, terms[:, :0], usual, warps, self.transforms)
        prior, _ = self._residual(likelihood, powers.sum(axis=0) > 0, y, noise)
        centre = np.r_[y.mean(), np.zeros(len(powers) - 1)]  # vague all the same, but it spares rounding
        return replace(prior, powers=powers, beta_expectation=centre, beta_variance=np.inf, trend_warps=warps)

    def _linked(self, x: np.ndarray, y: np.ndarray, noise: np.ndarray, guide: np.ndarray) -> Prior:
        """f(x) = alpha E[f_fast(x)] + g(x)' gamma + u(x), so that beta_j = alpha beta_j^fast + gamma_j, as in the talk.

        The terms and transforms are the fast emulator's, and its lengths are the best guess. alpha and the constant
        are vague. The other gamma_j have expectation zero and one variance.
        """
        assert self.fast
        known = self.fast.prior
        linked = replace(self, box=known.box)
        unit = known.box.to_unit(x)
        vague = np.column_stack([np.ones(len(y)), (guide - guide.mean()) / guide.std()])
        shrunk = trend.basis(trend.transform(unit, known.trend_warps), known.powers[1:])
        usual = np.clip(known.lengths, 0.5, 10.0), known.residual_warps * self.transforms
        likelihood = Likelihood(unit, (y - y.mean()) / y.std(), vague, shrunk, *usual, self.transforms)
        prior, gamma = linked._residual(likelihood, known.active, y, noise)
        alpha = np.cov(guide, y)[0, 1] / guide.var(ddof=1)
        # A few slow runs cannot show that the fast emulator errs less than it is known to.
        return replace(
            prior.with_nugget((alpha * self.fast.leave_one_out().rmse) ** 2),
            powers=known.powers,
            beta_expectation=np.r_[y.mean() - alpha * guide.mean(), np.zeros(shrunk.shape[1]), alpha],
            beta_variance=np.r_[np.inf, np.full(shrunk.shape[1], gamma), np.inf],
            trend_warps=known.trend_warps,
            fast=self.fast,
        )
