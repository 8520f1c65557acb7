"""The inputs' ranges and scales. The best input is uniform in the unit cube that they map to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcmfp.errors import InputError


@dataclass(frozen=True)
class Box:
    bounds: np.ndarray  # (input, 2), in the inputs' own units
    log: Any = False  # whether an input is log-uniform: one mark, or one for each

    def __post_init__(self) -> None:
        bounds = np.asarray(self.bounds, float)
        if np.shape(self.log) not in ((), (len(bounds),)):
            raise InputError(f"log needs True or False for each of the {len(bounds)} inputs.")
        log = np.full(len(bounds), self.log, bool)
        if (bounds[log] <= 0).any():
            raise InputError("An input on a log scale needs bounds above zero.")
        self.__dict__.update(bounds=bounds, log=log)

    def __len__(self) -> int:
        return len(self.bounds)

    def first(self, inputs: int) -> "Box":
        return Box(self.bounds[:inputs], self.log[:inputs])

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        if not self.log.any():
            return x
        scaled = np.array(x, float)
        scaled[..., self.log] = np.log(np.maximum(scaled[..., self.log], np.finfo(float).tiny))
        return scaled

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        lower, upper = self._scaled(self.bounds.T)
        return (self._scaled(x) - lower) / (upper - lower)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Points outside the cube are brought to its faces."""
        lower, upper = self._scaled(self.bounds.T)
        x = lower + (upper - lower) * unit
        x[..., self.log] = np.exp(x[..., self.log])
        return np.clip(x, *self.bounds.T)

    def holds(self, x: np.ndarray) -> np.ndarray:
        return np.logical_and.reduce((x >= self.bounds[:, 0]) & (x <= self.bounds[:, 1]), axis=-1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.from_unit(rng.random((count, len(self))))

    def around(self, points: np.ndarray) -> "Box":
        """The part of this box that holds the points, with a small margin."""
        ends = self.to_unit(np.array([points.min(axis=0), points.max(axis=0)]))
        margin = np.maximum(ends[1] - ends[0], 1e-9) / 50
        return Box(self.from_unit(ends + np.outer([-1, 1], margin)).T, self.log)
