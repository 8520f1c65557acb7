"""The max-shifted log-mean-exp of Appendix B, in a form that can be summed piece by piece."""

from dataclasses import dataclass
from typing import Self

import numpy as np


def _scale(log_values: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """exp(log_values - peak), and zero where both are -inf."""
    return np.exp(log_values - np.where(np.isneginf(peak), 0.0, peak))


@dataclass(frozen=True)
class LogMeanExp:
    """Sums of weights w = exp(log_weight - peak) over members, for each model."""

    count: int
    peak: np.ndarray
    total: np.ndarray
    total_of_squares: np.ndarray

    @classmethod
    def of(cls, log_weights: np.ndarray) -> Self:
        """Summarise a (member, model) array."""
        peak = log_weights.max(axis=0)
        weights = _scale(log_weights, peak)
        return cls(len(log_weights), peak, weights.sum(axis=0), (weights**2).sum(axis=0))

    def __add__(self, other: Self) -> Self:
        peak = np.maximum(self.peak, other.peak)
        mine = _scale(self.peak, peak)
        theirs = _scale(other.peak, peak)
        return type(self)(
            self.count + other.count,
            peak,
            self.total * mine + other.total * theirs,
            self.total_of_squares * mine**2 + other.total_of_squares * theirs**2,
        )

    @property
    def value(self) -> np.ndarray:
        """ln mean(exp(log_weights)); -inf where every weight is zero."""
        return self.peak + np.log(np.maximum(self.total, 1.0) / self.count)

    @property
    def effective_sample_size(self) -> np.ndarray:
        """(sum w)^2 / sum w^2; zero where every weight is zero."""
        return self.total**2 / np.maximum(self.total_of_squares, 1.0)


def log_mean_exp(log_weights: np.ndarray) -> float:
    """Of one row of weights."""
    peak = log_weights.max()
    return float(peak + np.log(np.exp(log_weights - peak).mean())) if peak > -np.inf else -np.inf
