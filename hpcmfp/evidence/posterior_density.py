"""The evidence with settings integrated out, from that at one value of them (Chib 1995).

    ln P(data) = ln P(data | centre) + ln prior(centre) - ln posterior(centre)

The last two terms are the *Occam factor*. Settings are scores with a standard normal prior.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from hpcmfp.numerics.log_mean_exp import log_mean_exp

_STANDARD_ERRORS = 2.0
_APART = 4.0  # sd within a chain


def effective_size(chains: np.ndarray) -> float:
    """Of (chain, draw) values, by Geyer's initial positive sequence. Chains that disagree count as correlated."""
    centred = chains - chains.mean()
    length = chains.shape[1]
    power = np.abs(np.fft.rfft(centred, 2 * length)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0))[: length - length % 2]
    if covariances[0] <= 0:
        return 1.0
    pairs = covariances.reshape(-1, 2).sum(axis=1) / covariances[0]
    positive = np.logical_and.accumulate(pairs > 0)
    return float(chains.size / max(2 * pairs[positive].sum() - 1, 1))


def agreeing_chains(scores: np.ndarray) -> list[list[int]]:
    """Groups of chains that overlap in every setting, from (chain, draw, setting) scores."""
    means = scores.mean(axis=1)
    spreads = scores.std(axis=1)
    overlap = np.abs(means[:, None] - means) <= _APART * np.maximum(spreads[:, None], spreads)
    count, labels = connected_components(overlap.all(axis=2))
    return [np.flatnonzero(labels == label).tolist() for label in range(count)]


class Posterior(NamedTuple):
    draws: np.ndarray  # (draw, setting)
    effective_size: float  # of the setting that mixes worst

    @classmethod
    def of(cls, runs: Sequence[np.ndarray]) -> Self:
        """From runs of (chain, draw, setting) scores."""
        settings = runs[0].shape[2]
        sizes = [sum(effective_size(run[..., setting]) for run in runs) for setting in range(settings)]
        return cls(np.concatenate([run.reshape(-1, settings) for run in runs]), min(sizes))

    def _root(self) -> np.ndarray:
        """Of the covariance."""
        return np.linalg.cholesky(np.atleast_2d(np.cov(self.draws.T)) + 1e-12 * np.eye(self.draws.shape[1]))

    def distance(self, centre: np.ndarray) -> float:
        """The squared Mahalanobis distance."""
        return float((np.linalg.solve(self._root(), centre - self.draws.mean(axis=0)) ** 2).sum())

    def log_occam_factor(self, centre: np.ndarray) -> tuple[float, float]:
        """With its uncertainty. The density is a kernel estimate that keeps the draws' variance (West 1993)."""
        dimensions = len(centre)
        width = min((4 / (dimensions + 2) / self.effective_size) ** (1 / (dimensions + 4)), 1.0)
        mean = self.draws.mean(axis=0)
        kernels = mean + np.sqrt(1 - width**2) * (self.draws - mean)
        root = width * self._root()
        log_kernels = -(np.linalg.solve(root, (centre - kernels).T) ** 2).sum(axis=0) / 2
        log_mean = log_mean_exp(log_kernels)
        log_posterior = log_mean - np.log(root.diagonal()).sum()
        # The scatter of the kernels, and the error of the covariance, which grows in the tails.
        variance = np.exp(log_kernels - log_mean).var() + (dimensions + self.distance(centre) ** 2) / 2
        uncertainty = _STANDARD_ERRORS * np.sqrt(variance / self.effective_size)
        return float(-(centre @ centre) / 2 - log_posterior), float(uncertainty)
