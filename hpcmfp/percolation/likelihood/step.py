"""The arithmetic of forced probabilities: carry the weights of one layer of states along their moves.

Weights are rows `state * models + model`. Lanes are members in the exact sum, and models in the sampled one.
"""

import numpy as np

from hpcmfp.numerics.jit import inline, routine
from hpcmfp.numerics.lanes import Lanes, load, splat, store, where
from hpcmfp.numerics.vector_math import exp, expm1, ln, log1p, maximum, minimum
from hpcmfp.percolation.laws import INVERSE_C, LAW_ROWS, LOSS_REFUND, RULE_PROBABILITY
from hpcmfp.percolation.likelihood.span_sums import part_below
from hpcmfp.percolation.plan.moves import (
    ATTACHED,
    BULKS,
    DIVISOR,
    HEADER,
    LOSSES_LEFT,
    MOVES,
    OLD_LEFT,
    OLD_ROWS,
    OPERATION,
    RELEASE,
    SELECT,
    SINGLES,
    STATE,
    WEIGHT_ROW,
    record_length,
)
from hpcmfp.percolation.plan.search import NOTHING


@inline
def selection_probability(inverse_c: Lanes, log_upper: Lanes, log_ratio: Lanes, below: Lanes) -> Lanes:
    """Eq. 20, from ln((below + own) / total) and ln((below + own) / below)."""
    return exp(inverse_c * log_upper) * where(below > 0.0, 0.0 - expm1(0.0 - inverse_c * log_ratio), 1.0)


@inline
def _flow(before: np.ndarray, state_row: int, after: np.ndarray, child_row: int, probability: Lanes) -> None:
    store(after, child_row, load(after, child_row) + load(before, state_row) * probability)


@routine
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
    models, ascending = len(laws), len(running) > 0
    for row in range(children * models):
        store(after, row, 0.0)
    record = start
    while record < stop:
        bulks = record + HEADER
        singles = bulks + code[record + BULKS]
        old_rows = singles + code[record + SINGLES]
        moves = old_rows + code[record + OLD_ROWS]
        state, end = code[record + STATE] * models, moves + 2 * code[record + MOVES]
        weight_row, share = code[record + WEIGHT_ROW], 1.0 / max(code[record + DIVISOR], 1)
        if code[record + OPERATION] == SELECT:
            total = splat(0.0)
            for at in range(singles, old_rows):
                if ascending:
                    store(running, at - singles, total)
                total += load(inputs, code[at])
            for at in range(bulks, singles):
                total += load(inputs, code[at])
            inverse_total = 1.0 / total
            for move in range(moves, end, 2):
                invasion = code[singles + code[move]]
                own, below = load(inputs, invasion), splat(0.0)
                if ascending:
                    below = load(running, code[move])
                else:
                    for at in range(singles, old_rows):
                        below = part_below(load(inputs, code[at]), own, below)
                for at in range(bulks, singles):
                    below += load(inputs, code[at] + 2 + invasion)
                log_upper, log_ratio = ln((below + own) * inverse_total), log1p(own / where(below > 0.0, below, own))
                for model in range(models):
                    chance = selection_probability(
                        load(laws, model * LAW_ROWS + INVERSE_C), log_upper, log_ratio, below
                    )
                    weight = load(laws, model * LAW_ROWS + weight_row) * share
                    _flow(before, state + model, after, code[move + 1] * models + model, chance * weight)
        elif code[record + OPERATION] == RELEASE:
            lowest, highest = splat(np.inf), splat(0.0)
            for at in range(bulks, old_rows):
                lowest = minimum(lowest, load(inputs, code[at] + (at < singles)))
            for at in range(old_rows, moves):
                highest = maximum(highest, load(inputs, code[at]))
            # Eq. 18. A detached cluster always gives up its highest block.
            releases = where(highest > (lowest if code[record + ATTACHED] else splat(0.0)), 1.0, 0.0)
            refund = code[record + OLD_LEFT] / code[record + LOSSES_LEFT]
            for move in range(moves, end, 2):
                keeps = code[move] == NOTHING
                is_rule = 1.0 - releases if keeps else where(load(inputs, code[move]) < highest, 0.0, releases)
                for model in range(models):
                    rule = load(laws, model * LAW_ROWS + RULE_PROBABILITY) if moves > old_rows else splat(1.0)
                    chance = where(is_rule > 0.0, rule, (1.0 - rule) * share)  # Fig. 7
                    if not keeps:
                        chance *= load(laws, model * LAW_ROWS + LOSS_REFUND) * refund
                    _flow(before, state + model, after, code[move + 1] * models + model, chance)
        else:
            for move in range(moves, end, 2):
                for model in range(models):
                    chance = load(laws, model * LAW_ROWS + weight_row) * share
                    _flow(before, state + model, after, code[move + 1] * models + model, chance)
        record += record_length(code, record)


@inline
def reciprocal(value: Lanes) -> Lanes:
    """1 / value, and 0 for weights that have vanished."""
    return where(value > 1e-300, 1.0 / value, 0.0)


@routine
def normalise(weights: np.ndarray, states: int, models: int, log_scales: np.ndarray, first_row: int) -> None:
    """Scale each model's weights to sum to 1, adding ln(sum) to its row of `log_scales`."""
    for model in range(models):
        total = splat(0.0)
        for state in range(states):
            total += load(weights, state * models + model)
        scale = reciprocal(total)
        for state in range(states):
            store(weights, state * models + model, load(weights, state * models + model) * scale)
        store(log_scales, first_row + model, load(log_scales, first_row + model) + ln(total))
