"""Invasions that every ordering makes from the same state, as all do in an atomic movie.

Their probability is a factor of the whole sum, so it is put off and found for many at once. The product of their
Eq. 20, in the form that `step` explains, then needs one power in all, and one logarithm for each model.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import allocating, inline, routine
from hpcmfp.numerics.lanes import LANES, Lanes, load, splat, store
from hpcmfp.numerics.vector_math import binary_scale, log1p
from hpcmfp.percolation.laws import INVERSE_C
from hpcmfp.percolation.likelihood.step import frontier_total, law_at, log_of, own_and_below, own_share, rise_ratio
from hpcmfp.percolation.plan.records import SELECT, first_move, header_at, move_at, record_length


class Forced(NamedTuple):
    uppers: np.ndarray
    rises: np.ndarray  # they are own / below until `add_forced`
    weight_rows: np.ndarray


@allocating
def new_forced(room: int) -> Forced:
    return Forced(np.empty((room, LANES)), np.empty((room, LANES)), np.empty(room, np.int32))


@inline
def is_forced(code: np.ndarray, start: int, words: int) -> bool:
    """Whether the layer's one move takes the first state's weight to the first child, and has its kind to itself."""
    header = header_at(code, start)
    is_alone = header.moves == 1 and record_length(header) == words
    return header.operation == SELECT and is_alone and header.state == 0 and header.divisor == 1


@inline
def put_off(code: np.ndarray, record: int, inputs: np.ndarray, forced: Forced, row: int) -> None:
    header = header_at(code, record)
    unsorted = inputs[:0]
    own, below = own_and_below(code, record, move_at(code, record + first_move(header)).operand, inputs, unsorted)
    store(forced.uppers, row, (below + own) / frontier_total(code, record, inputs, unsorted))
    store(forced.rises, row, rise_ratio(own, below))
    forced.weight_rows[row] = header.weight_row


@inline
def _times(product: Lanes, exponent: Lanes, factor: Lanes) -> tuple[Lanes, Lanes]:
    """For a product that is kept as product 2^exponent."""
    shift, scale = binary_scale(product)
    return product * scale * factor, exponent + shift


@routine
def add_forced(forced: Forced, count: int, laws: np.ndarray, log_probability: np.ndarray, first_row: int) -> None:
    """Add ln P of the first `count` to each model's row."""
    product = splat(1.0)
    exponent = splat(0.0)
    for row in range(count):
        store(forced.rises, row, log1p(load(forced.rises, row)))
        product, exponent = _times(product, exponent, load(forced.uppers, row))
    log_uppers = log_of(product, exponent)
    for model in range(len(laws)):
        inverse_c = law_at(laws, model, INVERSE_C)
        product = splat(1.0)
        exponent = splat(0.0)
        for row in range(count):
            factor = own_share(inverse_c, load(forced.rises, row)) * law_at(laws, model, forced.weight_rows[row])
            product, exponent = _times(product, exponent, factor)
        term = inverse_c * log_uppers + log_of(product, exponent)
        store(log_probability, first_row + model, load(log_probability, first_row + model) + term)
