"""Move one ordering of every gap by Metropolis and Hastings, and list the frontier from which each step chose.

A proposal draws a new order for the events of a few consecutive steps. The state after them stays the same, so the rest
of the gap drops out of the ratio. All LANES columns of the weights are equal here.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import allocating, inline, kernel, routine
from hpcmfp.numerics.lanes import lane_sum
from hpcmfp.percolation.growth.layout import Gaps
from hpcmfp.percolation.growth.orderings import TURN
from hpcmfp.percolation.growth.steps import (
    LOSS_ROW,
    Walk,
    bulk_position,
    chance_of,
    count_neighbours,
    expand,
    go_to,
    new_walk,
    single_row,
    start,
    total_frontier,
)
from hpcmfp.percolation.growth.weights import Weights
from hpcmfp.percolation.laws import LAW_ROWS, LOSS_REFUND
from hpcmfp.percolation.plan.moves import layer_count
from hpcmfp.percolation.plan.records import HEADER_WORDS, RELEASE, SELECT, event_and_child, header_at, record_length
from hpcmfp.percolation.plan.search import NOTHING, forget_children

KEEPS = LAW_ROWS  # after the rows of a law: the steps that could have lost a block, and did not

_MOST_STEPS = 6  # of one proposal


class Choices(NamedTuple):
    """The steps of a path in which the rule chose. A *cell* is a row of the singles, or after those a bulk."""

    counts: np.ndarray  # of steps, and of pairs
    rows: np.ndarray  # the single that each step chose
    gaps: np.ndarray  # and the number of its gap
    pair_cells: np.ndarray  # each step is paired with every cell of its frontier
    pair_steps: np.ndarray
    law_counts: np.ndarray  # how often each row of a law, and KEEPS, is a factor of the path's probability


class _Stretch(NamedTuple):
    """Room to reorder some steps."""

    proposed: np.ndarray  # of TURN, by layer
    is_open: np.ndarray  # whether each event belongs to them
    done: np.ndarray  # the state before them
    appeal: np.ndarray  # each child's weight in the proposal


@inline
def _child_of_turn(walk: Walk, children: int, turn: np.ndarray) -> int:
    for child in range(children):
        if walk.search.children[child].event == turn["event"] and walk.search.children[child].anchor == turn["anchor"]:
            return child
    return NOTHING


@routine
def _log_ratio(walk: Walk, stretch: _Stretch, turns: np.ndarray, layers: range, random: np.ndarray) -> float:
    """ln of the turns' probability over that of proposing them. With a `random` state they are drawn first."""
    graph = walk.graph
    may_leave_losses = graph.strays and layers.stop == layer_count(graph)
    losses = 0
    for event in range(graph.invasions, len(stretch.done)):
        losses += stretch.is_open[event]
    total = 0.0
    for layer in layers:
        children = expand(walk, layer, 1)
        is_loss_layer = graph.reinvasion and layer & 1 == 1
        appeals = 0.0
        taken = NOTHING if len(random) else _child_of_turn(walk, children, turns[layer])
        for child in range(children):
            event = walk.search.children[child].event
            if event == NOTHING:  # in proportion to the later steps that need lose nothing
                appeal = max((layers.stop - layer + 1) // 2 - losses, may_leave_losses) * 1.0
            else:
                appeal = stretch.is_open[event] * (1.0 if is_loss_layer else np.sqrt(walk.after[child, 0]))
            stretch.appeal[child] = appeal
            appeals += appeal
            if len(random) and next_uniform(random) * appeals < appeal:
                taken = child
        if taken == NOTHING or not walk.after[taken, 0] > 0:
            return -np.inf
        total += np.log(walk.after[taken, 0] * appeals / stretch.appeal[taken])
        turns[layer].event = walk.search.children[taken].event
        turns[layer].anchor = walk.search.children[taken].anchor
        losses -= turns[layer].event >= graph.invasions
        go_to(walk, layer, taken)
    return total if may_leave_losses or not losses else -np.inf


@routine
def _go_back(walk: Walk, stretch: _Stretch, layer: int, key: np.uint64) -> None:
    forget_children(walk.search)
    for event in range(len(stretch.done)):
        walk.search.done[layer & 1, 0, event] = stretch.done[event]
    walk.search.states[0].key = key
    walk.search.states[0].anchor = NOTHING


@routine
def _reorder(walk: Walk, stretch: _Stretch, turns: np.ndarray, layers: range, random: np.ndarray) -> None:
    """The walk is left where it was."""
    key = walk.search.states[0].key
    for event in range(len(stretch.done)):
        stretch.done[event] = walk.search.done[layers.start & 1, 0, event]
        stretch.is_open[event] = layers.stop == layer_count(walk.graph) and not stretch.done[event]
    for layer in layers:
        if turns[layer].event != NOTHING:
            stretch.is_open[turns[layer].event] = True
    old = _log_ratio(walk, stretch, turns, layers, walk.random)
    _go_back(walk, stretch, layers.start, key)
    new = _log_ratio(walk, stretch, stretch.proposed, layers, random)
    _go_back(walk, stretch, layers.start, key)
    if new - old > np.log(next_uniform(random)):
        for layer in layers:
            turns[layer] = stretch.proposed[layer]


@routine
def _draw_record(walk: Walk, child: int, done: np.ndarray, random: np.ndarray) -> int:
    """Several kinds of step, or several clusters, may lead to the child."""
    chosen = NOTHING
    chances = 0.0
    record = 0
    while record < walk.search.counts[0].code_length:
        header = header_at(walk.code, record)
        if record_length(header) == walk.search.counts[0].code_length:
            return 0
        for move in range(header.moves):
            event, reached = event_and_child(walk.graph, walk.code, record, move)
            if reached == child:
                count_neighbours(walk, done, 1)
                if header.operation == SELECT:
                    total_frontier(walk, record)
                chance = lane_sum(chance_of(walk, header, event, 0))
                count_neighbours(walk, done, -1)
                chances += chance
                if chosen == NOTHING or next_uniform(random) * chances < chance:
                    chosen = record
        record += record_length(header)
    return chosen


@inline
def _pair(choices: Choices, cell: int) -> None:
    choices.pair_cells[choices.counts[1]] = cell
    choices.pair_steps[choices.counts[1]] = choices.counts[0]
    choices.counts[1] += 1


@routine
def _take(walk: Walk, layer: int, turns: np.ndarray, gap: int, choices: Choices, random: np.ndarray) -> None:
    """Go through one layer along the path, and note what it depends on."""
    event = turns[layer].event
    child = _child_of_turn(walk, expand(walk, layer, 1), turns[layer])
    done = walk.search.done[layer & 1, 0]
    record = _draw_record(walk, child, done, random)
    header = header_at(walk.code, record)
    if header.operation != RELEASE:
        choices.law_counts[header.weight_row] += 1
    elif event != NOTHING:
        choices.law_counts[LOSS_ROW] += 1
        choices.law_counts[LOSS_REFUND] += 1
    elif header.divisor:
        choices.law_counts[KEEPS] += 1
    if header.operation == SELECT:
        count_neighbours(walk, done, 1)
        singles = record + HEADER_WORDS + header.bulks
        for at in range(record + HEADER_WORDS, singles):
            _pair(choices, len(walk.weights.singles) // 2 + bulk_position(walk, walk.code[at]))
        for at in range(singles, singles + header.singles):
            _pair(choices, single_row(walk, walk.code[at]))
        choices.rows[choices.counts[0]] = single_row(walk, event)
        choices.gaps[choices.counts[0]] = gap
        choices.counts[0] += 1
        count_neighbours(walk, done, -1)
    go_to(walk, layer, child)


@allocating
def _new_stretch(walk: Walk) -> _Stretch:
    events = walk.graph.invasions + walk.graph.losses
    return _Stretch(
        proposed=np.empty(layer_count(walk.graph), TURN),
        is_open=np.empty(events, np.bool_),
        done=np.empty(events, np.uint8),
        appeal=np.empty(len(walk.search.children)),
    )


@kernel
def move_path(
    gaps: Gaps, weights: Weights, laws: np.ndarray, path: np.ndarray, choices: Choices, random: np.ndarray
) -> None:
    """Fills `choices`, whose counts must start at 0."""
    for index in range(len(gaps.records)):
        gap = gaps.records[index]
        walk = new_walk(gaps, index, weights, laws, 1, random[:0])
        stretch = _new_stretch(walk)
        turns = path[2 * gap.first_invasion :]
        layers = layer_count(walk.graph)
        start(walk)
        first = 0
        while first < layers:
            steps = 1 + int(next_uniform(random) * _MOST_STEPS)
            stop = min(first + steps * (layers // gap.invasions), layers)
            if gap.widest != 1 and (stop - first > 1 or gaps.strays):
                _reorder(walk, stretch, turns, range(first, stop), random)
            for layer in range(first, stop):
                _take(walk, layer, turns, gap.number, choices, random)
            first = stop


def new_choices(gaps: Gaps) -> Choices:
    invasions = gaps.records["invasions"]
    pairs = invasions @ (gaps.records["singles"] + gaps.records["bulks"])
    return Choices(
        counts=np.zeros(2, np.int64),
        rows=np.empty(invasions.sum(), np.int32),
        gaps=np.empty(invasions.sum(), np.int32),
        pair_cells=np.empty(pairs, np.int32),
        pair_steps=np.empty(pairs, np.int32),
        law_counts=np.zeros(KEEPS + 1, np.int64),
    )
