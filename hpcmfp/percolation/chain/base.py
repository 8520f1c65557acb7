"""The *base* of the entry pressures: where annealing starts, and what proposals are drawn from.

A block's pressure is held as its quantile under the prior. Its base is uniform on each of a few pieces of (0, 1). These
are fitted to draws from the posterior and mixed with the prior, so that no part of the prior is out of reach.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy.special import ndtr

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, kernel, routine
from hpcmfp.numerics.lanes import LANES, lane_bits, load_at, store_at
from hpcmfp.numerics.vector_math import exp, ln
from hpcmfp.percolation.fields import Fields, fixed_thresholds
from hpcmfp.percolation.model import Medium

_PRIOR_SHARE = 0.2  # passes did worse with 0.04, and no better with 0.4
_LEVELS = np.array([0.03, 0.1, 0.22, 0.4, 0.6, 0.78, 0.9, 0.97])  # of the draws, at the LANES inner edges
_NARROWEST = 1e-7  # of the pieces, so that a stored quantile can fall in each
_TAIL = 2.0**-24


class Prior(NamedTuple):
    """P_e = scale exp(spread deviate), with a normal deviate if `noisy`, and else an exponential one."""

    scale: np.ndarray
    spread: float
    noisy: bool
    water: np.ndarray
    alpha: float
    floor: float  # below any threshold, so a smaller sum is a rounding residue

    @classmethod
    def of(cls, fields: Fields, medium: Medium, blocks: np.ndarray, depth_m: np.ndarray) -> Self:
        scale, spread = fields.shape_at(medium, blocks)
        if spread > 1.5:
            raise InputError('Annealing needs pore_size_index >= 0.67 and noise <= 1.5. Else set method = "plain".')
        noisy = fields.entry_pressure is not None
        floor = scale.min() * np.exp(-9 * spread * noisy) / 2
        return cls(scale, spread, noisy, medium.water_pressure(depth_m), medium.alpha, floor)

    def fixed_thresholds(self) -> np.ndarray:
        """By row, for a field that is given exactly."""
        return np.concatenate(fixed_thresholds(self.scale, self.water, self.alpha))


class Base(NamedTuple):
    rows: np.ndarray  # for each block. Row 0 is the prior
    edges: np.ndarray  # (row, LANES + 2), from 0 to 1
    masses: np.ndarray  # below each edge
    log_densities: np.ndarray  # of each piece

    @classmethod
    def fit(cls, block_count: int, blocks: np.ndarray, draws: np.ndarray) -> Self:
        """To (block, draw) quantiles. The other blocks keep the prior."""
        inner = np.quantile(draws, _LEVELS, axis=1, method="hazen").T if len(blocks) else np.empty((0, LANES))
        inner = np.vstack([_LEVELS, inner]) * (1 - (LANES + 1) * _NARROWEST) + np.arange(1, LANES + 1) * _NARROWEST
        edges = np.pad(np.ascontiguousarray(inner), ((0, 0), (1, 1)), constant_values=(0, 1))
        masses = _PRIOR_SHARE * edges + (1 - _PRIOR_SHARE) * np.array([0, *_LEVELS, 1])
        masses[0] = edges[0]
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
    return inside(ndtr(deviates) if prior.noisy else -np.expm1(-np.maximum(deviates, 0)))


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
    masses, edges = base.masses[row], base.edges[row]
    share = (mass - masses[piece]) / (masses[piece + 1] - masses[piece])
    return min(edges[piece] + share * (edges[piece + 1] - edges[piece]), 1 - 2.0**-53)


@kernel
def draw_blocks(base: Base, blocks: np.ndarray, quantiles: np.ndarray, random: np.ndarray) -> None:
    for block in blocks:
        quantiles[block] = draw(base, block, random)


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


@routine
def to_factors(prior: Prior, values: np.ndarray, count: int) -> None:
    """Turn quantiles into P_e / scale, in place. The array has room for whole vectors."""
    for index in range(count if prior.noisy else 0):
        values[index] = _normal_deviate(values[index])
    for index in range(0, count, LANES):
        deviate = load_at(values, index) if prior.noisy else 0.0 - ln(1.0 - load_at(values, index))
        store_at(values, index, exp(prior.spread * deviate))


@kernel
def entry_pressures(prior: Prior, quantiles: np.ndarray) -> np.ndarray:
    pressures = np.zeros(len(quantiles) + LANES)
    for block in range(len(quantiles)):
        pressures[block] = quantiles[block]
    to_factors(prior, pressures, len(quantiles))
    for block in range(len(quantiles)):
        pressures[block] *= prior.scale[block]
    return pressures[: len(quantiles)]
