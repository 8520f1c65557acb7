"""The distributions of a block's entry pressure. Each is P_e = scale exp(spread deviate), with blocks independent.

Kernels take a prior's `family`, which names the distribution of the deviate, so that one compiled kernel serves all.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr

from hpcmfp.numerics.counter_random import uniform
from hpcmfp.numerics.jit import inline, kernel, unsigned
from hpcmfp.numerics.lanes import LANES, Lanes, load, load_at, sqrt, store, store_at
from hpcmfp.numerics.vector_math import cos_pi, exp, ln

EXPONENTIAL, NORMAL = range(2)


@dataclass(frozen=True)
class Prior(ABC):
    """`scale` and `spread` are each one number, or an array with a value for each block."""

    scale: np.ndarray
    spread: np.ndarray

    family: ClassVar[int]
    least_deviate: ClassVar[float]  # below any that is drawn

    @staticmethod
    @abstractmethod
    def quantiles(deviates: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _power_mean(self, power: int) -> np.ndarray:
        """The mean of (P_e / scale)^power."""

    def at(self, blocks: np.ndarray) -> Self:
        """With a value for each of these blocks. Replicates number their blocks through copies of the lattice."""
        arrays = (np.ravel(values) for values in (self.scale, self.spread))
        return type(self)(*(values[blocks % len(values)].astype(float) for values in arrays))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd of P_e."""
        mean = self._power_mean(1)
        square = self._power_mean(2)
        variance = square - np.where(np.isfinite(square), mean**2, 0)
        return self.scale * mean, self.scale * np.sqrt(np.maximum(variance, 0))


class BrooksCorey(Prior):
    """Eq. 13, a Pareto distribution: the scale is P_d, and the spread 1 / λ."""

    family = EXPONENTIAL
    least_deviate = 0.0

    @staticmethod
    def quantiles(deviates: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.maximum(deviates, 0))

    def _power_mean(self, power: int) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 1 / np.maximum(1 - power * self.spread, 0)


class Lognormal(Prior):
    """A measured field times noise, whose logarithm has the spread as its sd."""

    family = NORMAL
    least_deviate = -9.0

    @staticmethod
    def quantiles(deviates: np.ndarray) -> np.ndarray:
        return ndtr(deviates)

    def _power_mean(self, power: int) -> np.ndarray:
        return np.exp((power * self.spread) ** 2 / 2)


BY_FAMILY: dict[int, type[Prior]] = {EXPONENTIAL: BrooksCorey, NORMAL: Lognormal}


@inline
def _random_deviate(family: int, first: Lanes, second: Lanes) -> Lanes:
    """From two uniform numbers, of which only a normal deviate needs the second (Box and Muller)."""
    exponential = 0.0 - ln(first)
    return sqrt(2.0 * exponential) * cos_pi(second) if family == NORMAL else exponential


@kernel
def draw_members(
    family: int, scale: np.ndarray, spread: np.ndarray, blocks: np.ndarray, keys: np.ndarray, table: np.ndarray
) -> None:
    """Fill the first rows of a (batch, row, lane) table with the blocks' P_e, with a member in each lane."""
    seconds = np.empty((len(blocks) if family == NORMAL else 0, LANES))
    for batch in range(len(table)):
        rows = table[batch]
        for index in range(len(blocks)):
            block = blocks[index]
            for lane in range(LANES):
                rows[index, lane] = uniform(keys[unsigned(batch * LANES + lane)], 2 * block)
        for index in range(len(seconds)):
            block = blocks[index]
            for lane in range(LANES):
                seconds[index, lane] = uniform(keys[unsigned(batch * LANES + lane)], 2 * block + 1)
        # In short loops, the CPU works on several blocks at once.
        for index in range(len(blocks)):
            store(
                rows, index, _random_deviate(family, load(rows, index), load(seconds if len(seconds) else rows, index))
            )
        for index in range(len(blocks)):
            store(rows, index, scale[index] * exp(spread[index] * load(rows, index)))


@kernel
def draw_member(family: int, scale: np.ndarray, spread: np.ndarray, blocks: np.ndarray, key: np.uint64) -> np.ndarray:
    """The same values for one member, with a block in each lane. The blocks fill whole vectors."""
    drawn = np.empty(len(blocks))
    seconds = np.empty(len(blocks))
    for index in range(len(blocks)):
        drawn[index] = uniform(key, 2 * blocks[index])
        seconds[index] = uniform(key, 2 * blocks[index] + 1)
    for index in range(0, len(blocks), LANES):
        deviate = _random_deviate(family, load_at(drawn, index), load_at(seconds, index))
        store_at(drawn, index, load_at(scale, index) * exp(load_at(spread, index) * deviate))
    return drawn


@inline
def _normal_deviate(quantile: float) -> float:
    """A rough inverse of the tail's probability (Abramowitz and Stegun 26.2.22), refined by Halley's method."""
    tail = min(quantile, 1 - quantile)
    root = np.sqrt(-2 * np.log(tail))
    deviate = root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))
    for _ in range(2):
        error = (math.erfc(deviate / np.sqrt(2)) / 2 - tail) * np.sqrt(2 * np.pi) * np.exp(deviate**2 / 2)
        deviate += error / (1 - deviate * error / 2)
    return deviate if quantile > 0.5 else -deviate


@inline
def to_deviates(family: int, values: np.ndarray, count: int) -> None:
    """The inverse of `quantiles`, in place. The array has room for whole vectors."""
    if family == NORMAL:
        for index in range(count):
            values[index] = _normal_deviate(values[index])
    else:
        for index in range(0, count, LANES):
            store_at(values, index, 0.0 - ln(1.0 - load_at(values, index)))
