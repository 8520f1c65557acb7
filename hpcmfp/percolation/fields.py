"""Ensembles of entry-pressure fields, and the thresholds that follow from them (Eq. 10 to 17)."""

from dataclasses import dataclass

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key, uniform
from hpcmfp.numerics.jit import inline, kernel
from hpcmfp.numerics.lanes import LANES, Lanes, load, sqrt, store
from hpcmfp.numerics.vector_math import cos_pi, exp, ln
from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.model import Medium


@inline
def deviate_of(uniform: Lanes, angle: Lanes, normal: bool) -> Lanes:
    """From two uniform numbers: an exponential one, which makes Eq. 13, or a normal one (Box and Muller)."""
    exponential = 0.0 - ln(uniform)
    return sqrt(2.0 * exponential) * cos_pi(angle) if normal else exponential


@kernel
def _draw(keys: np.ndarray, blocks: np.ndarray, scale: np.ndarray, spread: float, noisy: bool) -> np.ndarray:
    drawn = np.empty((len(keys) // LANES, len(blocks), LANES))
    angles = np.empty((len(blocks) if noisy else 0, LANES))
    for batch in range(len(drawn)):
        rows = drawn[batch]
        for lane in range(LANES):
            key = keys[batch * LANES + lane]
            for i in range(len(blocks)):
                rows[i, lane] = uniform(key, 2 * blocks[i])
            for i in range(len(angles)):
                angles[i, lane] = uniform(key, 2 * blocks[i] + 1)
        for i in range(len(blocks)):
            deviate = deviate_of(load(rows, i), load(angles if noisy else rows, i), noisy)
            store(rows, i, scale[i] * exp(spread * deviate))
    return drawn


def _break_ties(values: np.ndarray, descending: bool) -> np.ndarray:
    """Part equal positive values by their last bits, so that the lower index comes first in that order."""
    sign = -1 if descending else 1
    bits = sign * values.view(np.int64)
    order, steps = np.argsort(bits, kind="stable"), np.arange(len(values))
    bits[order] = np.maximum.accumulate(bits[order] - steps) + steps
    return (sign * bits).view(np.float64)


@dataclass(frozen=True)
class Fields:
    """The Brooks-Corey prior if `entry_pressure` is None; else that field, times lognormal noise if `noise` > 0.

    `entry_pressure` is in cm of water. `noise` is the sd of its logarithm.
    """

    entry_pressure: np.ndarray | None = None
    noise: float = 0.0
    seed: int = 0
    stream: Stream = Stream.FIELDS

    @property
    def fixed(self) -> bool:
        return self.entry_pressure is not None and self.noise == 0

    def check(self, lattice: Lattice) -> None:
        if self.entry_pressure is None:
            return
        if self.entry_pressure.shape != lattice.shape:
            raise InputError(f"The field has the shape {self.entry_pressure.shape}, but a frame has {lattice.shape}.")
        usable = (self.entry_pressure >= 1e-30) & (self.entry_pressure <= 1e30)
        for block in np.flatnonzero(~usable & ~lattice.solid)[:1]:
            raise InputError(
                f"The entry pressure of block {lattice.position(block)} is {self.entry_pressure.flat[block]}. "
                "Give a positive value in cm of water, or inf for a solid block."
            )

    def shape_at(self, medium: Medium, blocks: np.ndarray) -> tuple[np.ndarray, float]:
        """The scale of each block and the spread, in P_e = scale exp(spread deviate)."""
        if self.entry_pressure is None:
            return np.full(len(blocks), medium.displacement_pressure), 1 / medium.pore_size_index
        # Replicates number their blocks through copies of the given field.
        return self.entry_pressure.take(blocks, mode="wrap").astype(float), float(self.noise)

    def draw(self, medium: Medium, blocks: np.ndarray, members: np.ndarray) -> np.ndarray:
        """P_e as (batch, block, lane), for a multiple of LANES members."""
        scale, spread = self.shape_at(medium, blocks)
        keys = member_keys(stream_key(self.seed, self.stream), members)
        return _draw(keys, blocks, scale, spread, self.entry_pressure is not None)

    def moments(self, medium: Medium, lattice: Lattice) -> np.ndarray:
        """The mean and the sd of every block's P_e; NaN in solid blocks."""
        scale, spread = self.shape_at(medium, np.arange(lattice.solid.size))
        if self.entry_pressure is None:  # Pareto
            mean, square = (1 / (1 - power * spread) if power * spread < 1 else np.inf for power in (1, 2))
        else:  # lognormal
            mean, square = np.exp(spread**2 / 2), np.exp(2 * spread**2)
        sd = np.sqrt(max(square - mean**2, 0)) if square < np.inf else np.inf
        return np.multiply.outer([mean, sd], np.where(lattice.solid, np.nan, scale.reshape(lattice.shape)))

    def member(self, medium: Medium, lattice: Lattice, member: int) -> np.ndarray:
        """One whole field of P_e, with inf in solid blocks."""
        field = np.full(lattice.shape, np.inf)
        blocks = np.flatnonzero(~lattice.solid)
        for piece in np.array_split(blocks, 1 + len(blocks) // 2**16):
            field.flat[piece] = self.draw(medium, piece, np.full(LANES, member))[0, :, 0]
        return field


def fixed_thresholds(pressure: np.ndarray, water: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """T_e and T_t (Eq. 10, 16 and 17) of ascending blocks. A given field may hold ties: the lower index wins."""
    return _break_ties(pressure + water, False), _break_ties(alpha * pressure + water, True)
