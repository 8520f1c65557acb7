"""Integrate a likelihood over its parameters, with few evaluations, by adaptive importance sampling.

The parameters are scores, whose prior is standard normal. A *batch* is a randomly shifted lattice of points under a
logistic proposal, so its mean weight is unbiased, and in one dimension it is as precise as the trapezoid rule. Each
batch fits the next proposal, which closes in on the posterior about eightfold in volume. A few more batches under the
last proposal give the estimate and its error.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit, stdtrit

from hpcmfp.evidence.trace import adding_up_to, mean_increments
from hpcmfp.numerics.log_mean_exp import log_mean_exp

DRAWS = 512
REPEATS = 3

_POINTS_FOR_EACH = 32  # parameter
_SCALE = 0.7  # of the logistic, in sds of the distribution that it was fitted to
_KEPT_SHARE = 1 / 8  # of a batch's points, as its effective size once tempered
_GOOD_SHARE = 0.5  # the same without tempering, at which a proposal is kept
_MOST_BATCHES = 60
_PATIENCE = 3  # batches that need no tempering, and yet are not good
_CHECKED_FRAMES = 64
_MOST_BIAS = 10  # of a sampled gap, in sds of its logarithm
_NOISY = 10  # nats of error, beside which more points for the earlier frames would be wasted
_BLUR = 0.2  # of the draws, in sds, since they come from a few hundred points

# From (point, parameter) scores and a random key to ln P as (gap, point). The first point steers any sampling.
Likelihood = Callable[[np.ndarray, int], np.ndarray]


class Integral(NamedTuple):
    log_evidence: float
    error: float  # about 95%, of the noise; inf where it cannot be judged
    bias: float  # how far the logarithm of sampled gaps may be too low
    increments: np.ndarray  # ln P(gap | earlier frames)
    draws: np.ndarray  # of the scores
    best: np.ndarray  # scores near the mode
    points: int


class Logistic(NamedTuple):
    """A proposal for scores, a little wider than the distribution that it is fitted to."""

    centre: np.ndarray
    root: np.ndarray  # of its covariance

    @classmethod
    def of(cls, draws: np.ndarray) -> Self:
        deviations = draws - draws.mean(axis=0)
        return cls.with_moments(draws.mean(axis=0), deviations.T @ deviations / len(draws))

    @classmethod
    def with_moments(cls, centre: np.ndarray, covariance: np.ndarray) -> Self:
        return cls(centre, np.linalg.cholesky(covariance + np.diag(1e-10 * covariance.diagonal() + 1e-26)))

    def at(self, quantiles: np.ndarray) -> np.ndarray:
        return self.centre + _SCALE * logit(np.clip(quantiles, 1e-12, 1 - 1e-12)) @ self.root.T

    def log_density(self, scores: np.ndarray) -> np.ndarray:
        distances = np.abs(np.linalg.solve(_SCALE * self.root, (scores - self.centre).T))
        log_volume = np.log(_SCALE * self.root.diagonal()).sum()
        return -(distances + 2 * np.log1p(np.exp(-distances))).sum(axis=0) - log_volume


class _Batch(NamedTuple):
    proposal: Logistic
    scores: np.ndarray
    by_gap: np.ndarray  # (gap, point)
    steering: np.ndarray  # ln P of each gap at the steering point

    @property
    def log_posterior(self) -> np.ndarray:
        return self.by_gap.sum(axis=0) + log_prior(self.scores)

    @property
    def log_weights(self) -> np.ndarray:
        return self.log_posterior - self.proposal.log_density(self.scores)


def log_prior(scores: np.ndarray) -> np.ndarray:
    return -(scores**2 + np.log(2 * np.pi)).sum(axis=1) / 2


@cache
def _lattice(points: int, dimensions: int) -> np.ndarray:
    """Of Korobov's form, with the multiplier that keeps the points furthest apart."""
    steps = np.arange(points)[:, None]
    multipliers = range(1, points // 2, 1 + points // 256)
    lattices = [steps * [pow(each, axis, points) for axis in range(dimensions)] % points for each in multipliers]
    return max(lattices, key=lambda each: (np.minimum(each, points - each)[1:] ** 2).sum(axis=1).min()) / points


def _shares(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _effective_size(log_weights: np.ndarray) -> np.ndarray:
    return 1 / (_shares(log_weights) ** 2).sum(axis=-1)


def _fit(scores: np.ndarray, log_weights: np.ndarray, size: float, least: np.ndarray) -> Logistic:
    """To the weights at the highest power, up to 1, that leaves this effective size. `least` is a covariance."""
    alive = log_weights > -np.inf
    powers = np.geomspace(1, 0.01 / max(np.ptp(log_weights[alive]), 1), 64)[:, None]
    sizes = _effective_size(powers * log_weights[alive])
    shares = _shares(powers[np.argmax(sizes >= min(size, sizes[-1]))] * log_weights[alive])
    centre = shares @ scores[alive]
    deviations = scores[alive] - centre
    return Logistic.with_moments(centre, (deviations.T * shares) @ deviations + least)


class _Sampler:
    def __init__(self, likelihood: Likelihood, dimensions: int, random: np.random.Generator) -> None:
        self.likelihood = likelihood
        self.random = random
        self.dimensions = dimensions
        self.points = _POINTS_FOR_EACH * dimensions - 1  # with the steering point, they fill whole lanes
        self.best = np.zeros(dimensions)
        self.batches: list[_Batch] = []

    def batch(self, proposal: Logistic, points: int, steering: np.ndarray) -> _Batch:
        quantiles = (_lattice(points, self.dimensions) + self.random.random(self.dimensions)) % 1
        scores = proposal.at(quantiles)
        by_gap = self.likelihood(np.vstack([steering, scores]), int(self.random.integers(2**63)))
        self.batches.append(_Batch(proposal, scores, by_gap[:, 1:], by_gap[:, 0]))
        return self.batches[-1]

    def _cell(self, proposal: Logistic) -> np.ndarray:
        """The covariance of the room between a batch's points."""
        return proposal.root @ proposal.root.T * 0.25 * self.points ** (-2 / self.dimensions)

    def search(self, effort: int) -> Logistic:
        proposal = Logistic(np.zeros(self.dimensions), np.eye(self.dimensions))
        points = (self.points + 1) * effort - 1
        patience = _PATIENCE
        for number in range(_MOST_BATCHES):
            batch = self.batch(proposal, points, self.best)
            log_weights = batch.log_weights
            if log_weights.max() == -np.inf:
                if number >= 2 * _PATIENCE:
                    break
                continue
            self.best = batch.scores[batch.log_posterior.argmax()]
            proposal = _fit(batch.scores, log_weights, _KEPT_SHARE * points, self._cell(proposal))
            share = _effective_size(log_weights) / points
            patience -= share >= _KEPT_SHARE
            if share >= _GOOD_SHARE or not patience:
                break
        return proposal

    def _pool(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every point so far, with ln of its share of the prior under the mixture of all proposals, and its gaps."""
        scores = np.concatenate([batch.scores for batch in self.batches])
        densities = [batch.proposal.log_density(scores) + np.log(len(batch.scores)) for batch in self.batches]
        log_shares = log_prior(scores) - np.logaddexp.reduce(densities)
        return scores, log_shares, np.concatenate([batch.by_gap for batch in self.batches], axis=1)

    def increments(self, extra_batches: int) -> np.ndarray:
        """The posterior of the earlier frames may lie where there are few points, so more are first put there."""
        for _ in range(extra_batches):
            scores, log_shares, by_gap = self._pool()
            so_far = np.cumsum(by_gap, axis=0)[:: 1 + len(by_gap) // _CHECKED_FRAMES] + log_shares
            sizes = _effective_size(so_far)
            if sizes.min() >= 1 + self.dimensions:
                break
            log_weights = so_far[np.flatnonzero(sizes < 1 + self.dimensions)[-1]]  # later frames matter most
            proposal = _fit(scores, log_weights, 3 * self.dimensions, np.zeros((self.dimensions,) * 2))
            self.batch(proposal, self.points, scores[log_weights.argmax()])
        _, log_shares, by_gap = self._pool()
        return mean_increments(by_gap.T, np.maximum(np.exp(log_shares), 1e-300))


def mean_of_repeats(by_gap: np.ndarray) -> tuple[np.ndarray, float, float]:
    """From (repeat, gap) estimates: ln of each gap's mean, and the error and bias of their sum."""
    repeats = len(by_gap)
    if (by_gap == by_gap[0]).all():
        return by_gap[0], 0.0, 0.0
    means = np.logaddexp.reduce(by_gap) - np.log(repeats)
    if not np.isfinite(by_gap).all():
        return means, np.inf, 0.0
    variances = by_gap.var(axis=0, ddof=1)
    freedom = (repeats - 1) * variances.sum() ** 2 / (variances**2).sum()  # Welch and Satterthwaite
    error = stdtrit(freedom, 0.975) * np.sqrt(variances.sum() / repeats)
    # A mean of lognormal estimates is low by half its variance, while that is small. A beam that is far too narrow
    # misses the heaviest orderings in every repeat, and was found to be low by up to about twice the variance.
    biases = variances * np.minimum((1 + variances) / (2 * repeats), 2)
    return means, float(error), float(np.minimum(biases, _MOST_BIAS * np.sqrt(variances)).sum())


def _draws(batches: list[_Batch], log_weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    scores = np.concatenate([batch.scores for batch in batches])
    order = np.argsort(scores[:, 0])
    cumulative = np.cumsum(_shares(log_weights[order]))
    draws = scores[order[cumulative.searchsorted((np.arange(DRAWS) + random.random()) / DRAWS * cumulative[-1])]]
    deviations = draws - draws.mean(axis=0)
    blur = random.standard_normal((DRAWS, DRAWS)) @ deviations / np.sqrt(DRAWS)
    return random.permutation(draws.mean(axis=0) + np.sqrt(1 - _BLUR**2) * deviations + _BLUR * blur)  # Liu and West


def integrate(
    likelihood: Likelihood, dimensions: int, is_sampled: bool, effort: int, random: np.random.Generator
) -> Integral:
    """`effort` multiplies the points of every batch. `is_sampled` says whether the likelihood is an estimate."""
    if not dimensions:
        repeats = [
            likelihood(np.empty((1, 0)), key) for key in random.integers(2**63, size=REPEATS if is_sampled else 1)
        ]
        by_gap, error, bias = mean_of_repeats(np.array(repeats)[..., 0])
        return Integral(float(by_gap.sum()), error, bias, by_gap, np.empty((DRAWS, 0)), np.empty(0), len(repeats))
    sampler = _Sampler(likelihood, dimensions, random)
    proposal = sampler.search(effort)
    finals = [sampler.batch(proposal, len(sampler.batches[0].scores), sampler.best) for _ in range(REPEATS)]
    at_best, error, bias = mean_of_repeats(np.array([batch.steering for batch in finals]))
    alive = [batch for batch in finals if min(batch.steering.sum(), batch.log_weights.max()) > -np.inf]
    if not alive:
        draws = random.standard_normal((DRAWS, dimensions))
        return Integral(-np.inf, np.inf, 0.0, sampler.increments(0), draws, sampler.best, 0)
    # A batch's points share the noise of its beam, so they are measured against the steering point.
    log_weights = np.array([batch.log_weights - batch.steering.sum() for batch in alive])
    volumes = np.array([log_mean_exp(row) for row in log_weights])
    log_evidence = float(at_best.sum()) + log_mean_exp(volumes)
    if len(alive) == REPEATS:
        error = float(np.hypot(error, stdtrit(REPEATS - 1, 0.975) * volumes.std(ddof=1) / np.sqrt(REPEATS)))
        bias += volumes.var(ddof=1) / 2
    else:
        error = np.inf
    increments = sampler.increments(2 + 2 * dimensions if error < _NOISY else 0)
    increments = adding_up_to(log_evidence, increments, np.abs(increments))
    points = sum(len(batch.scores) for batch in sampler.batches)
    draws = _draws(alive, log_weights.ravel(), random)
    return Integral(log_evidence, error, float(bias), increments, draws, sampler.best, points)
