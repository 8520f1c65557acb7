"""The probabilities of a rule's moves: carry the weights of one layer of a gap's states to their children.

The moves are those that `plan.moves` lists. Weights are rows `state * groups + group`, of LANES columns each.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import allocating, inline, routine, unsigned
from hpcmfp.numerics.lanes import LANES, Lanes, lane_sum, load, splat, store
from hpcmfp.percolation.growth.extended import plus, read, share, to_log, write, zero
from hpcmfp.percolation.growth.layout import Gaps, graph_of
from hpcmfp.percolation.growth.weights import Weights
from hpcmfp.percolation.laws import KIND_WEIGHTS, LAW_ROWS, LOSS_REFUND, RULE_PROBABILITY, SOURCE
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import list_moves, most_moves
from hpcmfp.percolation.plan.records import (
    HEADER_WORDS,
    RELEASE,
    SELECT,
    bulk_row,
    event_and_child,
    header_at,
    longest_code,
    record_length,
)
from hpcmfp.percolation.plan.search import NOTHING, Search, adopt, new_search, restart

LOSS_ROW = RULE_PROBABILITY  # of `laws.law`. For a rule, it holds the probability that a step loses a block


class Walk(NamedTuple):
    """One gap's inputs, and room to go through its layers."""

    graph: GapGraph
    search: Search
    weights: Weights
    laws: np.ndarray  # rows `group * LAW_ROWS + row`
    bulk_positions: np.ndarray
    first_variants: np.ndarray
    gained: np.ndarray  # gas neighbours of each single, in the state at hand
    rows: np.ndarray  # the distinct ones on its frontier
    totals: np.ndarray  # and that frontier's `extended` weight, for each group
    code: np.ndarray
    before: np.ndarray  # the states' weights
    after: np.ndarray  # and their children's
    chosen: np.ndarray
    source_total: np.ndarray  # ln of the latest total weight of the source's frontier, for the first columns
    random: np.ndarray  # if it is not empty, all columns are equal, and each child draws its parent by weight


@allocating
def new_walk(gaps: Gaps, index: int, weights: Weights, laws: np.ndarray, states: int, random: np.ndarray) -> Walk:
    graph = graph_of(gaps, index)
    children = states * most_moves(graph)
    gained = np.empty(graph.singles, np.int64)
    for single in range(graph.singles):
        gained[single] = 0
    return Walk(
        graph=graph,
        search=new_search(graph, states, children),
        weights=weights,
        laws=laws,
        bulk_positions=gaps.bulk_positions[gaps.records[index].first_bulk :],
        first_variants=weights.first_variants[gaps.records[index].first_single :],
        gained=gained,
        rows=np.empty(graph.singles + 1, np.int64),
        totals=np.empty((2 * weights.groups, LANES)),
        code=np.empty(longest_code(graph), np.int32),
        before=np.empty((states * weights.groups, LANES)),
        after=np.empty((children * weights.groups, LANES)),
        chosen=np.empty(states, np.int32),
        source_total=np.empty(LANES),
        random=random,
    )


@routine
def start(walk: Walk) -> None:
    restart(walk.search)
    store(walk.source_total, 0, 0.0)
    for group in range(walk.weights.groups):
        store(walk.before, group, 1.0)


@routine
def go_to(walk: Walk, layer: int, child: int) -> None:
    """Make that child the only state."""
    walk.chosen[0] = child
    adopt(walk.search, layer, walk.chosen, 1)


@routine
def count_neighbours(walk: Walk, done: np.ndarray, sign: int) -> None:
    """Add a state's events to `gained`, or with a sign of -1 take them out again."""
    graph = walk.graph
    for event in range(len(done) if walk.weights.counts_neighbours else 0):
        if done[event]:
            for link in range(graph.cell_starts[event], graph.cell_starts[event + 1]):
                walk.gained[graph.cells[link]] += sign if event < graph.invasions else -sign


@inline
def single_row(walk: Walk, single: int) -> int:
    return walk.weights.variants[unsigned(walk.first_variants[unsigned(single)] + walk.gained[unsigned(single)])]


@inline
def bulk_position(walk: Walk, input_row: int) -> int:
    first = bulk_row(walk.graph, 0)
    return walk.bulk_positions[(input_row - first) // (bulk_row(walk.graph, 1) - first)]


@inline
def total_frontier(walk: Walk, record: int) -> None:
    """Set `totals`, for a SELECT record. Singles that share a row are counted first, and weighed once."""
    weights = walk.weights
    header = header_at(walk.code, record)
    singles = record + HEADER_WORDS + header.bulks
    rows = 0
    for at in range(singles, singles + header.singles):
        row = single_row(walk, walk.code[unsigned(at)])
        walk.rows[unsigned(rows)] = row
        rows += weights.tallies[unsigned(row)] == 0
        weights.tallies[unsigned(row)] += 1
    for group in range(weights.groups):
        total = zero()
        for at in range(record + HEADER_WORDS, singles):
            total = plus(total, read(weights.bulks, bulk_position(walk, walk.code[at]) * weights.groups + group))
        for index in range(rows):
            row = walk.rows[unsigned(index)]
            mantissa, level = read(weights.singles, row * weights.groups + group)
            total = plus(total, (mantissa * weights.tallies[unsigned(row)], level))
        write(walk.totals, group, total)
    for index in range(rows):
        weights.tallies[walk.rows[index]] = 0


@inline
def chance_of(walk: Walk, header: Any, event: int, group: int) -> Lanes:
    laws = group * LAW_ROWS
    if header.operation == RELEASE:
        loss = load(walk.laws, laws + LOSS_ROW) if header.divisor else splat(0.0)
        if event == NOTHING:
            return 1.0 - loss
        return loss * load(walk.laws, laws + LOSS_REFUND) * (header.old_left / header.losses_left / header.divisor)
    chance = load(walk.laws, laws + header.weight_row) * (1.0 / header.divisor)
    if header.operation == SELECT:
        weight = read(walk.weights.singles, single_row(walk, event) * walk.weights.groups + group)
        chance *= share(weight, read(walk.totals, group))
    return chance


@inline
def _is_from_source(header: Any) -> bool:
    return (header.weight_row - KIND_WEIGHTS) % 3 == SOURCE


@routine
def expand(walk: Walk, layer: int, states: int) -> int:
    """Weigh every child of the states. Returns their count. `code` is left with the last state's records."""
    counts = walk.search.counts[0]
    groups = walk.weights.groups
    for state in range(states):
        known = counts.children
        counts.code_length = 0
        list_moves(walk.graph, walk.search, walk.code, layer, state)
        for row in range(known * groups, counts.children * groups):
            store(walk.after, row, 0.0)
        record = 0
        while record < counts.code_length:
            header = header_at(walk.code, record)
            if header.operation == SELECT:
                count_neighbours(walk, walk.search.done[layer & 1, state], 1)
                total_frontier(walk, record)
                if state == 0 and _is_from_source(header):
                    store(walk.source_total, 0, to_log(read(walk.totals, 0)))
            for move in range(header.moves):
                event, child = event_and_child(walk.graph, walk.code, record, move)
                for group in range(groups):
                    row = child * groups + group
                    flow = load(walk.before, state * groups + group) * chance_of(walk, header, event, group)
                    store(walk.after, row, load(walk.after, row) + flow)
                    if len(walk.random) and next_uniform(walk.random) * walk.after[row, 0] * LANES < lane_sum(flow):
                        walk.search.children[child].parent = state
                        walk.search.children[child].event = event
            if header.operation == SELECT:
                count_neighbours(walk, walk.search.done[layer & 1, state], -1)
            record += record_length(header)
    return counts.children
