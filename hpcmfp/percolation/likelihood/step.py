"""The arithmetic of forced probabilities: carry the weights of one layer of states along their moves.

Weights are rows `state * models + model`. Lanes are members in the exact sum, and models in the sampled one.

Eq. 20 is derived from `rules.selection_probability`, in a form that loses no digits and whose logarithms all models
share. With a = 1 / c, it is upper^a times the `own_share` 1 - exp(-a rise), where

    upper = (below + own) / total        rise = ln(1 + own / below)
"""

import numpy as np

from hpcmfp.numerics.jit import inline, routine, unsigned
from hpcmfp.numerics.lanes import Lanes, load, splat, store, where
from hpcmfp.numerics.vector_math import binary_scale, exp, expm1, ln, log1p, maximum, minimum
from hpcmfp.percolation.laws import INVERSE_C, LAW_ROWS, LOSS_REFUND, RULE_PROBABILITY
from hpcmfp.percolation.likelihood.span_sums import part_below
from hpcmfp.percolation.plan.records import (
    BULK_BELOW,
    BULK_LOWEST,
    HEADER_WORDS,
    MOVE_WORDS,
    RELEASE,
    SELECT,
    first_move,
    header_at,
    move_at,
    record_length,
)
from hpcmfp.percolation.plan.search import NOTHING
from hpcmfp.percolation.rules import DETACHED, against_rule_probability, rule_releases


@inline
def rise_ratio(own: Lanes, below: Lanes) -> Lanes:
    """own / below, or 0 if nothing is below."""
    return where(below > 0.0, own / below, 0.0)


@inline
def own_share(inverse_c: Lanes, rise: Lanes) -> Lanes:
    return where(rise > 0.0, 0.0 - expm1(0.0 - inverse_c * rise), 1.0)


@inline
def _input(inputs: np.ndarray, code: np.ndarray, at: int, offset: int) -> Lanes:
    return load(inputs, code[unsigned(at)] + offset)


@inline
def law_at(laws: np.ndarray, model: int, row: int) -> Lanes:
    return load(laws, model * LAW_ROWS + row)


@inline
def _flow(before: np.ndarray, state_row: int, after: np.ndarray, child_row: int, probability: Lanes) -> None:
    store(after, child_row, load(after, child_row) + load(before, state_row) * probability)


@inline
def frontier_total(code: np.ndarray, record: int, inputs: np.ndarray, running: np.ndarray) -> Lanes:
    """Of a SELECT record. If `running` is not empty, it gets the sum of the singles before each."""
    header = header_at(code, record)
    singles = record + HEADER_WORDS + header.bulks
    total = splat(0.0)
    for position in range(header.singles):
        if len(running):
            store(running, position, total)
        total += _input(inputs, code, singles + position, 0)
    for at in range(record + HEADER_WORDS, singles):
        total += _input(inputs, code, at, 0)
    return total


@inline
def own_and_below(
    code: np.ndarray, record: int, position: int, inputs: np.ndarray, running: np.ndarray
) -> tuple[Lanes, Lanes]:
    """T_e of one of a SELECT record's singles, and the sum of those under it."""
    header = header_at(code, record)
    singles = record + HEADER_WORDS + header.bulks
    invasion = code[unsigned(singles + position)]
    own = load(inputs, invasion)
    below = splat(0.0)
    if len(running):
        below = load(running, position)
    else:
        for at in range(singles, singles + header.singles):
            below = part_below(_input(inputs, code, at, 0), own, below)
    for at in range(record + HEADER_WORDS, singles):
        below += _input(inputs, code, at, BULK_BELOW + invasion)
    return own, below


@inline
def _select(
    code: np.ndarray,
    record: int,
    inputs: np.ndarray,
    laws: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    running: np.ndarray,
) -> None:
    header = header_at(code, record)
    models = len(laws)
    inverse_total = 1.0 / frontier_total(code, record, inputs, running)
    share = 1.0 / max(header.divisor, 1)
    for number in range(header.moves):
        move = move_at(code, record + first_move(header) + MOVE_WORDS * number)
        own, below = own_and_below(code, record, move.operand, inputs, running)
        log_upper = ln((below + own) * inverse_total)
        rise = log1p(rise_ratio(own, below))
        for model in range(models):
            inverse_c = law_at(laws, model, INVERSE_C)
            chance = exp(inverse_c * log_upper) * own_share(inverse_c, rise)
            weight = law_at(laws, model, header.weight_row) * share
            _flow(before, header.state * models + model, after, move.child * models + model, chance * weight)


@inline
def _release(
    code: np.ndarray, record: int, inputs: np.ndarray, laws: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
    header = header_at(code, record)
    models = len(laws)
    bulks = record + HEADER_WORDS
    singles = bulks + header.bulks
    old_rows = singles + header.singles
    moves = old_rows + header.old_rows
    lowest = splat(np.inf)
    for at in range(bulks, old_rows):
        lowest = minimum(lowest, _input(inputs, code, at, BULK_LOWEST * (at < singles)))
    highest = splat(0.0)
    for at in range(old_rows, moves):
        highest = maximum(highest, _input(inputs, code, at, 0))
    releases = where(rule_releases(lowest if header.attached else splat(DETACHED), highest), 1.0, 0.0)
    refund = header.old_left / header.losses_left
    for number in range(header.moves):
        move = move_at(code, moves + MOVE_WORDS * number)
        keeps = move.operand == NOTHING
        # Derived from `rules.follows_rule`.
        is_rule = 1.0 - releases if keeps else where(load(inputs, move.operand) < highest, 0.0, releases)
        for model in range(models):
            rule = law_at(laws, model, RULE_PROBABILITY) if header.old_rows else splat(1.0)
            chance = where(is_rule > 0.0, rule, against_rule_probability(rule, max(header.divisor, 1)))
            if not keeps:
                chance *= law_at(laws, model, LOSS_REFUND) * refund
            _flow(before, header.state * models + model, after, move.child * models + model, chance)


@inline
def _flat(code: np.ndarray, record: int, laws: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    header = header_at(code, record)
    models = len(laws)
    share = 1.0 / max(header.divisor, 1)
    for number in range(header.moves):
        move = move_at(code, record + first_move(header) + MOVE_WORDS * number)
        for model in range(models):
            chance = law_at(laws, model, header.weight_row) * share
            _flow(before, header.state * models + model, after, move.child * models + model, chance)


@inline
def advance(
    code: np.ndarray,
    start: int,
    stop: int,
    inputs: np.ndarray,
    laws: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    children: int,
    running: np.ndarray,
) -> None:
    """Evaluate the records code[start:stop]. If singles are listed in ascending order, `running` is room for
    their running sums; otherwise it is empty."""
    for row in range(children * len(laws)):
        store(after, row, 0.0)
    record = start
    while record < stop:
        header = header_at(code, record)
        if header.operation == SELECT:
            _select(code, record, inputs, laws, before, after, running)
        elif header.operation == RELEASE:
            _release(code, record, inputs, laws, before, after)
        else:
            _flat(code, record, laws, before, after)
        record += record_length(header)


@inline
def total_weight(weights: np.ndarray, states: int, models: int, model: int) -> Lanes:
    total = splat(0.0)
    for state in range(states):
        total += load(weights, state * models + model)
    return total


@inline
def _scale(weights: np.ndarray, states: int, models: int, model: int, factor: Lanes) -> None:
    for state in range(states):
        store(weights, state * models + model, load(weights, state * models + model) * factor)


@inline
def reciprocal(value: Lanes) -> Lanes:
    """1 / value, and 0 for weights that have vanished."""
    return where(value > 1e-300, 1.0 / value, 0.0)


@routine
def normalise(weights: np.ndarray, states: int, models: int, log_scales: np.ndarray, first_row: int) -> None:
    """Scale each model's weights to sum to 1, adding ln(sum) to its row of `log_scales`."""
    for model in range(models):
        total = total_weight(weights, states, models, model)
        _scale(weights, states, models, model, reciprocal(total))
        store(log_scales, first_row + model, load(log_scales, first_row + model) + ln(total))


@inline
def rescale(weights: np.ndarray, states: int, models: int, exponents: np.ndarray) -> None:
    """Quicker than `normalise`: take a power of 2 out of each model's weights, and add to its row of `exponents`."""
    for model in range(models):
        exponent, factor = binary_scale(total_weight(weights, states, models, model))
        _scale(weights, states, models, model, factor)
        store(exponents, model, load(exponents, model) + exponent)


@inline
def log_of(weight: Lanes, exponent: Lanes) -> Lanes:
    """ln(weight 2^exponent)."""
    return ln(weight) + exponent * np.log(2.0)
