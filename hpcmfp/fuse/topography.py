"""The distribution of the log topographic index: 3 plus a gamma variable, cut at 50."""

import math

import numpy as np

from hpcmfp.numerics.jit import inline, routine
from hpcmfp.numerics.lanes import LANES, Lanes, load, splat, store, where
from hpcmfp.numerics.vector_math import exp, ln, maximum, minimum

_SHIFT = 3.0
_CELL = 1 / 40
_CELLS = 1880
_TOP = _SHIFT + (_CELLS - 0.5) * _CELL
_GAUSS_NODE = 0.5 / math.sqrt(3)
_TERMS, _SERIES_END = 96, 40.0  # past that argument, under 1e-8 of the distribution is left

# Rows of a table that describes the distribution in each lane. The series' coefficients come first.
_SHAPE, _RATE, _MEAN = range(_TERMS, _TERMS + 3)
TABLE_ROWS = _TERMS + 3


@routine
def tabulate(table: np.ndarray, loglamb: Lanes, tishape: Lanes, qb_powr: Lanes) -> None:
    rate = tishape / (loglamb - _SHIFT)
    store(table, _SHAPE, tishape)
    store(table, _RATE, rate)
    for lane in range(LANES):
        table[0, lane] = 1 / math.gamma(table[_SHAPE, lane] + 1)
    for term in range(1, _TERMS):
        store(table, term, load(table, term - 1) / (tishape + term))
    # Each cell's mass comes from its density: differences of the distribution function lose the tail to rounding.
    total = splat(0.0)
    log_scale = ln(load(table, 0) * tishape * (_CELL / 2)) + tishape * ln(rate)
    for cell in range(_CELLS):
        middle = (cell + 0.5) * _CELL
        for side in -_GAUSS_NODE, _GAUSS_NODE:
            excess = middle + side * _CELL
            total += exp(log_scale + (tishape - 1.0) * math.log(excess) - rate * excess + (middle + _SHIFT) / qb_powr)
    store(table, _MEAN, qb_powr * ln(total))


@inline
def mean_log_index(table: np.ndarray) -> Lanes:
    """n ln Λ, where Λ is the mean of the index to the power 1 / n."""
    return load(table, _MEAN)


@routine
def share_below(table: np.ndarray, log_index: Lanes) -> Lanes:
    """The distribution function, by the power series of the incomplete gamma function."""
    x = minimum(maximum(log_index - _SHIFT, splat(0.0)) * load(table, _RATE), splat(_SERIES_END))
    fourth = (x * x) * (x * x)
    a = b = c = d = splat(0.0)
    for term in range(_TERMS - 4, -1, -4):
        a = a * fourth + load(table, term)
        b = b * fourth + load(table, term + 1)
        c = c * fourth + load(table, term + 2)
        d = d * fourth + load(table, term + 3)
    share = exp(load(table, _SHAPE) * ln(x) - x) * ((a + b * x) + (c + d * x) * (x * x))
    return where(log_index > _TOP, 1.0, minimum(share, splat(1.0)))
