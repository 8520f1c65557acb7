"""How well flow follows the observed, along the last axis. A score falls as its residuals grow."""

from collections.abc import Callable

import numpy as np

EFFICIENCIES = "nse", "kge"

_OFFSET = 0.01  # of the mean observed flow (Pushpalatha et al. 2012)

# Of the flow over that offset. So no score depends on the units, as the KGE of a plain logarithm would.
TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sqrt": np.sqrt,
    "log": np.log1p,
    "inverse": lambda flow: 1 / (1 + flow),
}


class Efficiency:
    """That of Nash and Sutcliffe (1970), or the Kling-Gupta efficiency of Gupta et al. (2009)."""

    def __init__(self, name: str, observed: np.ndarray, transform: str | None = None) -> None:
        self.name = name
        self.transform = transform
        self._offset = _OFFSET * observed.mean()
        self._observed = self._transformed(observed)
        self._mean = self._observed.mean()
        self._spread = np.linalg.norm(self._observed - self._mean)
        self._shape = (self._observed - self._mean) / self._spread

    def _transformed(self, flow: np.ndarray) -> np.ndarray:
        return TRANSFORMS[self.transform](np.maximum(flow, 0) / self._offset) if self.transform else flow

    def _parts(self, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flow's shape, and r - 1, alpha - 1 and beta - 1. A constant flow counts as uncorrelated."""
        mean = flow.mean(axis=-1)
        shape = flow - mean[..., None]
        spread = np.sqrt(np.einsum("...t,...t", shape, shape))
        shape /= np.where(spread == 0, 1.0, spread)[..., None]
        correlation = np.einsum("...t,t", shape, self._shape)
        return shape, np.stack([correlation, spread / self._spread, mean / self._mean], axis=-1) - 1

    def __call__(self, flow: np.ndarray) -> np.ndarray:
        if self.name == "nse":
            return 1 - np.square(self.residuals(flow)).sum(axis=-1)
        return 1 - np.linalg.norm(self._parts(self._transformed(flow))[1], axis=-1)

    def residuals(self, flow: np.ndarray) -> np.ndarray:
        """Their sum of squares is 1 - NSE, or (1 - KGE)^2.

        1 - r is half the squared distance between the two shapes. Spreading it over the steps in that way shows a
        least-squares search how each parameter bends the hydrograph.
        """
        flow = self._transformed(flow)
        if self.name == "nse":
            return (flow - self._observed) / self._spread
        shape, errors = self._parts(flow)
        shape -= self._shape
        distance = np.sqrt(np.einsum("...t,...t", shape, shape))
        shape *= (np.abs(errors[..., 0]) / np.where(distance == 0, 1.0, distance))[..., None]
        return np.concatenate([shape, errors[..., 1:]], axis=-1)
