"""Settings of a model that are inferred. Each has a log-uniform prior on its range."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from hpcmfp.percolation.model import Model

INFERABLE = "c", "stray_rate", "mobility", "rule_probability", "alpha"


@dataclass(frozen=True)
class Range:
    name: str
    low: float
    high: float

    def ppf(self, quantiles: np.ndarray) -> np.ndarray:
        return self.low * (self.high / self.low) ** quantiles

    def cdf(self, value: float) -> float:
        return float(np.log(value / self.low) / np.log(self.high / self.low))


@dataclass(frozen=True)
class Candidate:
    """One row of a ranking. `model` has the prior median of each setting that is inferred.

    Samplers hold such settings as *scores*, whose prior is standard normal, so that they meet no bounds.
    """

    model: Model
    ranges: tuple[Range, ...] = ()

    def values(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """By name, from scores whose last axis is the setting."""
        return {limits.name: limits.ppf(ndtr(scores[..., index])) for index, limits in enumerate(self.ranges)}

    def at(self, scores: np.ndarray) -> Model:
        return self.model.model_copy(update={name: float(value) for name, value in self.values(scores).items()})
