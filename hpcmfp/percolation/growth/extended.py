"""Weights of any size, in lanes. A weight such as exp(beta * age) soon leaves the range of a float.

One is held as a mantissa and a whole *level*, and equals mantissa * exp(_STEP * level). An array of them keeps the
two in consecutive rows. Sums need no exponentials, and drop only terms that are below exp(-_STEP) of the rest.
"""

import math

import numpy as np

from hpcmfp.numerics.jit import inline, kernel
from hpcmfp.numerics.lanes import LANES, Lanes, load, splat, store, where
from hpcmfp.numerics.vector_math import exp, ln, maximum, minimum

Weight = tuple[Lanes, Lanes]

_STEP = 200.0
_ONE_DOWN = math.exp(-_STEP)
_LARGEST_LOG = 1e15
_LEVEL_OF_ZERO = -1e15
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number
_LEAST_SHARE = 1e-170  # a block that is not forbidden keeps this chance, so that no movie underflows


@inline
def zero() -> Weight:
    return splat(0.0), splat(_LEVEL_OF_ZERO)


@inline
def from_log(log_weight: Lanes) -> Weight:
    bounded = minimum(maximum(log_weight, splat(-_LARGEST_LOG)), splat(_LARGEST_LOG))
    level = (bounded * (1 / _STEP) + _ROUNDER) - _ROUNDER
    is_allowed = log_weight > -np.inf
    return where(is_allowed, exp(bounded - level * _STEP), 0.0), where(is_allowed, level, _LEVEL_OF_ZERO)


@inline
def to_log(weight: Weight) -> Lanes:
    return ln(weight[0]) + _STEP * weight[1]


@inline
def read(weights: np.ndarray, index: int) -> Weight:
    return load(weights, 2 * index), load(weights, 2 * index + 1)


@inline
def write(weights: np.ndarray, index: int, weight: Weight) -> None:
    store(weights, 2 * index, weight[0])
    store(weights, 2 * index + 1, weight[1])


@inline
def _at_level(weight: Weight, level: Lanes) -> Lanes:
    drop = level - weight[1]
    return weight[0] * where(drop < 0.5, 1.0, where(drop < 1.5, _ONE_DOWN, 0.0))


@inline
def plus(left: Weight, right: Weight) -> Weight:
    level = maximum(left[1], right[1])
    return _at_level(left, level) + _at_level(right, level), level


@inline
def share(part: Weight, total: Weight) -> Lanes:
    drop = total[1] - part[1]
    ratio = part[0] / total[0] * where(drop < 0.5, 1.0, _ONE_DOWN)
    ratio *= where(drop < 1.5, 1.0, where(drop < 2.5, _ONE_DOWN, 0.0))
    return where(part[0] > 0.0, maximum(ratio, splat(_LEAST_SHARE)), 0.0)


@kernel
def extend(log_weights: np.ndarray) -> np.ndarray:
    """From a (row, column) table to weights whose index is row * groups + group, for groups of LANES columns."""
    weights = np.empty((2 * log_weights.size // LANES, LANES))
    for index in range(log_weights.size // LANES):
        write(weights, index, from_log(load(log_weights, index)))
    return weights
