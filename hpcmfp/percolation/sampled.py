"""An unbiased estimate of the sum over a large gap's orderings.

A beam of states follows every move, merges equal states, and is thinned back to its width as in Fearnhead and
Clifford (2003): a state survives with a chance that follows its promise, and its weight is divided by that chance.
Any promise gives an unbiased sum; a good one gives a precise one. Here promise is weight times *outlook*, a guess
at the weight still to come. A first pass of width 1 measures what each invasion costs for that guess.

The lanes hold up to eight models, which share the beam.
"""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.counter_random import uniform
from hpcmfp.numerics.jit import inline, kernel, routine
from hpcmfp.numerics.lanes import LANES, Lanes, lane_sum, load, splat, store, where
from hpcmfp.percolation.gap_graph import GapGraph
from hpcmfp.percolation.laws import LOSS_REFUND
from hpcmfp.percolation.moves import (
    ANCHOR,
    CHILDREN,
    CODE_LENGTH,
    EVENT,
    NOTHING,
    PARENT,
    Search,
    adopt,
    layer_count,
    list_moves,
    longest_code,
    losses_left,
    most_moves,
    new_search,
    restart,
)
from hpcmfp.percolation.step import advance, normalise, reciprocal


def _dependants(graph: GapGraph) -> np.ndarray:
    """How many invasions wait on each one, itself included. By the hook length formula, each factor that is used
    up multiplies the count of orderings that remain."""
    starts, links = graph.link_starts.tolist(), graph.links.tolist()
    order = list(range(graph.invasions, len(graph.old_counts)))
    distance = dict.fromkeys(order, 0)
    for node in order:
        for other in links[starts[node] : starts[node + 1]]:
            if other not in distance:
                distance[other] = distance[node] + 1
                order.append(other)
    counts = np.ones(len(graph.old_counts))
    for node in reversed(order):
        parents = [other for other in links[starts[node] : starts[node + 1]] if distance[other] < distance[node]]
        if parents:
            counts[parents] += counts[node] / len(parents)
    return counts[: graph.invasions]


class SampledGap(NamedTuple):
    number: int
    graph: GapGraph
    input_rows: np.ndarray
    dependants: np.ndarray

    @classmethod
    def of(cls, number: int, graph: GapGraph, input_rows: np.ndarray) -> Self:
        return cls(number, graph, input_rows, _dependants(graph))


class _Beam(NamedTuple):
    weights: np.ndarray
    outlooks: np.ndarray
    child_weights: np.ndarray
    child_outlooks: np.ndarray
    promise: np.ndarray
    chosen: np.ndarray
    boosts: np.ndarray  # what each invasion, once done, multiplies the outlook by
    sums: np.ndarray
    steers: np.ndarray  # 1 in the lanes whose models guide the beam


@inline
def _refund(graph: GapGraph, laws: np.ndarray, left: int) -> Lanes:
    return load(laws, LOSS_REFUND) * ((graph.old - graph.losses + left) / max(left, 1) if graph.strays else 1.0)


@routine
def _look_ahead(graph: GapGraph, search: Search, beam: _Beam, laws: np.ndarray, layer: int, spare_losses: int) -> None:
    """Set each child's outlook and promise. `spare_losses` are expected to be made by no step."""
    losing, children = graph.reinvasion and layer & 1, search.counts[CHILDREN]
    store(beam.sums, 0, 0.0)
    store(beam.sums, 1, 0.0)
    for child in range(children):
        parent, event = search.children[child, PARENT], search.children[child, EVENT]
        outlook = load(beam.outlooks, parent)
        if losing:
            left = losses_left(graph, search.done[1, parent])
            if left > spare_losses:
                idle_steps = graph.invasions - layer // 2 - (left - spare_losses)
                outlook *= splat(idle_steps) if event == NOTHING and idle_steps > 0 else 1.0 / _refund(graph, laws, left)
        else:
            outlook *= load(beam.boosts, event)
        store(beam.child_outlooks, child, outlook)
        # A state that may yet lose a block cannot be compared with one that may not: each class gets half the beam.
        group = int(search.children[child, ANCHOR] == NOTHING)
        store(beam.sums, group, load(beam.sums, group) + outlook * load(beam.child_weights, child))
    overall = reciprocal(load(beam.sums, 0) + load(beam.sums, 1))
    for group in range(2):
        store(beam.sums, group, reciprocal(load(beam.sums, group)) * load(beam.steers, 0))
    for child in range(children):
        outlook, weight = load(beam.child_outlooks, child), load(beam.child_weights, child)
        promise = lane_sum(outlook * weight * load(beam.sums, int(search.children[child, ANCHOR] == NOTHING)))
        beam.promise[child] = max(promise, 1e-200) if lane_sum(weight * load(beam.steers, 0)) > 0 else 0.0
        store(beam.child_outlooks, child, where(outlook * overall < 1e100, outlook * overall, 1e100))


@routine
def _thin(beam: _Beam, children: int, width: int, offset: float) -> int:
    """Choose at most `width` children by systematic sampling, and make them the beam. Returns their count."""
    cut, certain = np.inf, -1  # children whose promise reaches the cut all survive
    while True:
        count, rest = 0, 0.0
        for child in range(children):
            count += beam.promise[child] >= cut
            rest += beam.promise[child] if beam.promise[child] < cut else 0.0
        if count <= certain or count >= width or rest == 0:
            break
        cut, certain = rest / (width - count) * (1 + 1e-9), count
    count = 0
    for child in range(children):
        chance = min(beam.promise[child] / cut, 1.0)
        offset += chance
        if offset >= 1.0:
            offset -= 1.0
            beam.chosen[count] = child
            store(beam.weights, count, load(beam.child_weights, child) * (1.0 / chance))
            store(beam.outlooks, count, load(beam.child_outlooks, child))
            count += 1
    return count


@routine
def _keep_best(search: Search, beam: _Beam) -> int:
    """The first pass's choice: the most promising child of each class."""
    count = 0
    for anchored in range(2):
        best, promise = -1, 0.0
        for child in range(search.counts[CHILDREN]):
            if (search.children[child, ANCHOR] != NOTHING) == anchored and beam.promise[child] > promise:
                best, promise = child, beam.promise[child]
        if best >= 0:
            beam.chosen[count] = best
            store(beam.weights, count, load(beam.child_weights, best))
            store(beam.outlooks, count, 1.0)
            count += 1
    return count


@routine
def _sort_singles(graph: GapGraph, search: Search, inputs: np.ndarray) -> None:
    """A Shell sort by threshold."""
    cells, stride = search.ranked_cells, graph.singles
    while stride > 1:
        stride = stride * 3 // 7 if stride > 4 else 1
        for i in range(stride, graph.singles):
            cell = cells[i]
            while i >= stride and inputs[cells[i - stride], 0] > inputs[cell, 0]:
                cells[i] = cells[i - stride]
                i -= stride
            cells[i] = cell
    for rank in range(graph.singles):
        search.cell_ranks[cells[rank]] = rank


@kernel
def sample_gap(
    gap: SampledGap, table: np.ndarray, laws: np.ndarray, steers: np.ndarray, keys: np.ndarray, width: int
) -> np.ndarray:
    """ln P as (member, lane), for the first len(keys) members of the table."""
    graph, room = gap.graph, width + 2
    most = room * most_moves(graph)
    search, code = new_search(graph, room, most), np.empty(room * longest_code(graph), np.int32)
    beam = _Beam(
        np.empty((room, LANES)),
        np.empty((room, LANES)),
        np.empty((most, LANES)),
        np.empty((most, LANES)),
        np.empty(most),
        np.empty(room, np.int32),
        np.empty((graph.invasions, LANES)),
        np.empty((2, LANES)),
        steers,
    )
    inputs, running = np.empty((len(gap.input_rows), LANES)), np.empty((graph.singles, LANES))
    log_probability, invaded = np.empty((len(keys), LANES)), np.empty(room, np.int32)
    one = np.int64(1)
    for member in range(len(keys)):
        for i in range(len(inputs)):
            store(inputs, i, table[member // LANES, gap.input_rows[i], member % LANES])
        _sort_singles(graph, search, inputs)
        for invasion in range(graph.invasions):
            store(beam.boosts, invasion, 1.0)
        spare_losses = np.int64(0)
        for pilot in True, False:
            restart(search)
            store(beam.weights, 0, 1.0)
            store(beam.outlooks, 0, 1.0)
            store(log_probability, member, 0.0)
            states, left = one, graph.losses
            for layer in range(layer_count(graph)):
                search.counts[CODE_LENGTH] = 0
                for state in range(states):
                    list_moves(graph, search, code, layer, state)
                children, stop = search.counts[CHILDREN], search.counts[CODE_LENGTH]
                advance(code, 0 * one, stop, inputs, laws, beam.weights, beam.child_weights, children, running)
                _look_ahead(graph, search, beam, laws, layer, graph.losses if pilot else spare_losses)
                if not pilot:
                    normalise(beam.child_weights, children, one, log_probability, member)
                    states = _thin(beam, children, width, uniform(keys[member], (gap.number << 32) + layer))
                else:
                    states = _keep_best(search, beam)
                    losing = graph.reinvasion and layer & 1
                    for state in range(0 if losing else states):
                        invaded[state] = search.children[beam.chosen[state], EVENT]
                    if states and (losing or not graph.reinvasion):
                        cost = load(beam.weights, 0)
                        if losing and search.children[beam.chosen[0], EVENT] != NOTHING:
                            cost, left = cost / _refund(graph, laws, left), left - 1
                        invasion = invaded[search.children[beam.chosen[0], PARENT] if losing else 0]
                        store(beam.boosts, invasion, 0.0 - cost)
                        store(beam.weights, 0, 1.0)
                adopt(search, layer, beam.chosen, states)
            if pilot:
                spare_losses = left if graph.strays else 0
                cost = splat(1.0)
                for invasion in range(graph.invasions):
                    measured = 0.0 - load(beam.boosts, invasion)
                    cost = where(measured > 1e-30, measured, cost)
                    store(beam.boosts, invasion, gap.dependants[invasion] / cost)
    return log_probability
