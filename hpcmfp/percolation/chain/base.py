"""The *base* of the entry pressures: where annealing starts, and what proposals are drawn from.

A block's pressure is held as its quantile under the prior. Its base is uniform on each of a few pieces of (0, 1). These
are fitted to draws from the posterior and mixed with the prior, so that no part of the prior is out of reach.
"""

from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, kernel, routine
from hpcmfp.numerics.lanes import LANES, lane_bits, load_at, store_at
from hpcmfp.numerics.vector_math import exp
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.model import Medium
from hpcmfp.percolation.priors import BY_FAMILY, to_deviates
from hpcmfp.percolation.rules import fixed_thresholds

PRIOR_SHARE = 0.1  # growth alone did worse with 0.04, and re-invasion with 0.2
_LEVELS = np.array([0.03, 0.1, 0.22, 0.4, 0.6, 0.78, 0.9, 0.97])  # of the draws, at the LANES inner edges
_NARROWEST = 1e-7  # of the pieces, so that a stored quantile can fall in each
_TAIL = 2.0**-24
_MOST_SPREAD = 1.5  # chains add to running sums and take from them, which a wider prior would leave to rounding


class Prior(NamedTuple):
    """One of `priors`, for the plan's blocks, with what else decides their thresholds."""

    family: int
    scale: np.ndarray
    spread: np.ndarray
    water: np.ndarray
    alpha: float
    floor: float  # below any threshold, so a smaller sum is a rounding residue

    @classmethod
    def of(cls, fields: Fields, medium: Medium, blocks: np.ndarray, depth_m: np.ndarray) -> Self:
        prior = fields.prior(medium, blocks)
        if prior.spread.max() > _MOST_SPREAD:
            raise InputError('Annealing needs pore_size_index >= 0.67 and noise <= 1.5. Else set method = "plain".')
        floor = (prior.scale * np.exp(prior.least_deviate * prior.spread)).min() / 2
        return cls(prior.family, prior.scale, prior.spread, medium.water_pressure(depth_m), medium.alpha, floor)

    def fixed_thresholds(self) -> np.ndarray:
        """By row, for a field that is given exactly."""
        return np.concatenate(fixed_thresholds(self.scale, self.water, self.alpha))


class Base(NamedTuple):
    rows: np.ndarray  # for each block. Row 0 is the prior
    edges: np.ndarray  # (row, LANES + 2), from 0 to 1
    masses: np.ndarray  # below each edge
    log_densities: np.ndarray  # of each piece

    @classmethod
    def fit(
        cls, block_count: int, blocks: np.ndarray, draws: np.ndarray, prior_shares: np.ndarray | float = PRIOR_SHARE
    ) -> Self:
        """To (block, draw) quantiles. The other blocks keep the prior."""
        inner = np.quantile(draws, _LEVELS, axis=1, method="hazen").T if len(blocks) else np.empty((0, LANES))
        inner = np.vstack([_LEVELS, inner]) * (1 - (LANES + 1) * _NARROWEST) + np.arange(1, LANES + 1) * _NARROWEST
        edges = np.pad(np.ascontiguousarray(inner), ((0, 0), (1, 1)), constant_values=(0, 1))
        shares = np.append(1.0, np.broadcast_to(prior_shares, len(blocks)))[:, None]
        masses = shares * edges + (1 - shares) * np.array([0, *_LEVELS, 1])
        rows = np.zeros(block_count, np.int32)
        rows[blocks] = 1 + np.arange(len(blocks))
        return cls(rows, edges, masses, np.log(np.diff(masses) / np.diff(edges)))

    @classmethod
    def prior(cls, block_count: int) -> Self:
        return cls.fit(block_count, np.empty(0, int), np.empty((0, 1)))


def inside(quantiles: np.ndarray) -> np.ndarray:
    """As they are stored: in single precision, and strictly between 0 and 1."""
    return np.clip(quantiles, _TAIL, 1 - _TAIL).astype(np.float32)


def quantiles_of(prior: Prior, pressures: np.ndarray) -> np.ndarray:
    deviates = np.log(np.maximum(pressures / prior.scale, 1e-30)) / prior.spread
    return inside(BY_FAMILY[prior.family].quantiles(deviates))


@inline
def _piece(table: np.ndarray, row: int, value: float) -> int:
    return trailing_zeros(~lane_bits(load_at(table, row * (LANES + 2) + 1) < value))


@inline
def log_density(base: Base, block: int, quantile: float) -> float:
    """ln(base / prior)."""
    row = base.rows[block]
    return base.log_densities[row, _piece(base.edges, row, quantile)]


@inline
def draw(base: Base, block: int, random: np.ndarray) -> float:
    row = base.rows[block]
    mass = next_uniform(random)
    if row == 0:
        return mass
    piece = _piece(base.masses, row, mass)
    masses = base.masses[row]
    edges = base.edges[row]
    share = (mass - masses[piece]) / (masses[piece + 1] - masses[piece])
    return min(edges[piece] + share * (edges[piece + 1] - edges[piece]), 1 - 2.0**-53)


@kernel
def draw_blocks(base: Base, blocks: np.ndarray, quantiles: np.ndarray, random: np.ndarray) -> None:
    for block in blocks:
        quantiles[block] = draw(base, block, random)


@routine
def to_pressures(prior: Prior, blocks: np.ndarray, values: np.ndarray, count: int) -> None:
    """Turn the quantiles of the first `count` blocks into P_e, in place. `values` has room for whole vectors."""
    to_deviates(prior.family, values, count)
    for index in range(count):
        values[index] *= prior.spread[blocks[index]]
    for index in range(0, count, LANES):
        store_at(values, index, exp(load_at(values, index)))
    for index in range(count):
        values[index] *= prior.scale[blocks[index]]


@kernel
def _fill_pressures(prior: Prior, blocks: np.ndarray, values: np.ndarray) -> None:
    to_pressures(prior, blocks, values, len(blocks))


def entry_pressures(prior: Prior, quantiles: np.ndarray) -> np.ndarray:
    values = np.concatenate([quantiles, np.zeros(LANES)])
    _fill_pressures(prior, np.arange(len(quantiles)), values)
    return values[: len(quantiles)]
