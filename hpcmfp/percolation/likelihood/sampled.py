"""An unbiased estimate of the sum over a large gap's orderings.

A beam of states follows every move, merges equal states, and is thinned back to its width: a state survives with a
chance that follows its *promise*, and its weight is divided by that chance.
Any promise gives an unbiased sum; a good one gives a precise one. Here it is mostly weight times *outlook*, a guess
at the weight still to come, for which a greedy pilot pass measures what each invasion costs.

The lanes hold up to eight models, which share the beam.
"""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.counter_random import uniform
from hpcmfp.numerics.jit import inline, kernel, routine, whole
from hpcmfp.numerics.lanes import LANES, lane_sum, load, splat, store, where
from hpcmfp.numerics.thinning import thin
from hpcmfp.numerics.vector_math import minimum
from hpcmfp.percolation.laws import LAW_ROWS, LOSS_REFUND
from hpcmfp.percolation.likelihood.step import advance, normalise, reciprocal
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import layer_count, list_moves, longest_code, losses_left, most_moves
from hpcmfp.percolation.plan.search import (
    ANCHOR,
    CHILDREN,
    CODE_LENGTH,
    EVENT,
    NOTHING,
    PARENT,
    Search,
    adopt,
    new_search,
    restart,
)

_BY_WEIGHT_ALONE = 0.4  # this much of the promise ignores the outlook, in case it misleads
_BEAM_CELLS = 1 << 21  # bounds a beam's memory, by narrowing it on huge gaps
_NO_TRAIL = np.empty((0, 0, 2), np.uint64)


def affordable(graph: GapGraph, width: int) -> int:
    return max(2, min(width, _BEAM_CELLS // (3 * graph.invasions + graph.singles)))


def _dependants(graph: GapGraph) -> np.ndarray:
    """How many invasions wait on each one, itself included. By the hook length formula, each invasion that is done
    multiplies the count of remaining orderings by about this number."""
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
    lifeline: np.ndarray  # the keys of one possible ordering's states, which always survive; or zeros

    @classmethod
    def of(cls, number: int, graph: GapGraph, input_rows: np.ndarray) -> Self:
        gap = cls(number, graph, input_rows, _dependants(graph), np.zeros(2 * graph.invasions, np.uint64))
        if graph.losses and not graph.strays:
            gap._find_lifeline()
        return gap

    def _find_lifeline(self) -> None:
        """Losses make dead ends, in which a whole beam could end and so give a possible gap probability zero."""
        anywhere = self._replace(input_rows=np.zeros_like(self.input_rows))
        laws, ones = np.full((1, LAW_ROWS, LANES), 0.5), np.ones((1, 1, LANES))
        for attempt, width in enumerate(affordable(self.graph, 16 * 4**n) for n in range(5)):
            trail = np.empty((len(self.lifeline), width + 2, 2), np.uint64)
            if _sample(anywhere, ones, laws, ones[0, 0], np.full(1, attempt, np.uint64), width, trail)[0, 0] > -np.inf:
                state = 0
                for layer in reversed(range(len(trail))):
                    self.lifeline[layer], state = trail[layer, state]
                return

    @property
    def is_easy(self) -> bool:
        """Whether a beam is known to be precise on it."""
        return not self.graph.losses and self.graph.invasions <= 32

    @property
    def work(self) -> int:
        """About the count of moves for each state of the beam's width."""
        graph = self.graph
        return graph.invasions * (10 + graph.invasions + graph.losses) * (2 if graph.reinvasion else 1)

    def log_probability(self, table: np.ndarray, laws: np.ndarray, keys: np.ndarray, width: int) -> np.ndarray:
        """ln P as (member, model), for the table's first len(keys) members and up to LANES (model, row) laws."""
        lane_laws = np.resize(laws, (LANES, LAW_ROWS)).T.copy()[None]
        steers = (np.arange(LANES) < len(laws)).astype(float)
        return _sample(self, table, lane_laws, steers, keys, width, _NO_TRAIL)[:, : len(laws)]


class _Beam(NamedTuple):
    inputs: np.ndarray
    laws: np.ndarray
    steers: np.ndarray  # 1 in the lanes that hold a model
    weights: np.ndarray
    outlooks: np.ndarray
    child_weights: np.ndarray
    child_outlooks: np.ndarray
    promise: np.ndarray
    chosen: np.ndarray
    boosts: np.ndarray  # what each invasion, once done, multiplies the outlook by
    sums: np.ndarray
    code: np.ndarray
    running: np.ndarray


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


@routine
def _expand(graph: GapGraph, search: Search, beam: _Beam, layer: int, states: int) -> int:
    """Weigh every child of the beam. Returns their count."""
    search.counts[CODE_LENGTH] = 0
    for state in range(states):
        list_moves(graph, search, beam.code, layer, state)
    start, stop, children = whole(0), search.counts[CODE_LENGTH], search.counts[CHILDREN]
    advance(beam.code, start, stop, beam.inputs, beam.laws, beam.weights, beam.child_weights, children, beam.running)
    return children


@routine
def _pilot(graph: GapGraph, search: Search, beam: _Beam, dependants: np.ndarray) -> int:
    """Set the boosts from the greedy ordering. Returns the count of losses that none of its steps made."""
    restart(search)
    store(beam.weights, 0, 1.0)
    for invasion in range(graph.invasions):
        store(beam.boosts, invasion, 0.0)
    left, cost = graph.losses, splat(1.0)
    for layer in range(layer_count(graph)):
        best, most = -1, 0.0
        for child in range(_expand(graph, search, beam, layer, whole(1))):
            weight = lane_sum(load(beam.child_weights, child))
            if weight > most:
                best, most = child, weight
        if best < 0:
            break
        event = search.children[best, EVENT]
        if 0 <= event < graph.invasions:
            store(beam.boosts, event, load(beam.child_weights, best))
        left -= event >= graph.invasions
        beam.chosen[0] = best
        adopt(search, layer, beam.chosen, whole(1))
    for invasion in range(graph.invasions):
        cost = where(load(beam.boosts, invasion) > 1e-30, load(beam.boosts, invasion), cost)
        store(beam.boosts, invasion, dependants[invasion] / cost)
    return left if graph.strays else 0


@inline
def _class_row(search: Search, child: int) -> int:
    """A state that may yet lose a block cannot be compared with one that may not, so each class gets equal promise."""
    return 2 if search.children[child, ANCHOR] == NOTHING else 0


@routine
def _look_ahead(graph: GapGraph, search: Search, beam: _Beam, layer: int, spare_losses: int) -> None:
    """Set each child's outlook and promise, expecting steps to make all but `spare_losses` of the losses."""
    sums, steers = beam.sums, load(beam.steers, 0)
    for row in range(4):
        store(sums, row, 0.0)
    for child in range(search.counts[CHILDREN]):
        parent, event = search.children[child, PARENT], search.children[child, EVENT]
        outlook, weight = load(beam.outlooks, parent), load(beam.child_weights, child)
        invades = 0 <= event < graph.invasions
        left = 0 if invades else losses_left(graph, search.done[1, parent])
        if invades:
            outlook *= load(beam.boosts, event)
        elif left > spare_losses:
            idle_steps = graph.invasions - layer // 2 - (left - spare_losses)
            if event == NOTHING and idle_steps > 0:
                outlook *= idle_steps
            elif graph.strays:  # the refund that it has had, or has just forfeited
                outlook /= load(beam.laws, LOSS_REFUND) * ((graph.old - graph.losses + left) / left)
        store(beam.child_outlooks, child, outlook)
        row = _class_row(search, child)
        store(sums, row, load(sums, row) + outlook * weight)
        store(sums, row + 1, load(sums, row + 1) + weight)
    rescale = reciprocal(load(sums, 0) + load(sums, 2))
    for row in range(4):
        store(sums, row, reciprocal(load(sums, row)) * steers * (_BY_WEIGHT_ALONE if row & 1 else 1.0))
    for child in range(search.counts[CHILDREN]):
        outlook, weight, row = (
            load(beam.child_outlooks, child),
            load(beam.child_weights, child),
            _class_row(search, child),
        )
        beam.promise[child] = lane_sum(weight * outlook * load(sums, row) + weight * load(sums, row + 1))
        store(beam.child_outlooks, child, minimum(outlook * rescale, splat(1e100)))


@kernel
def _sample(
    gap: SampledGap,
    table: np.ndarray,
    laws: np.ndarray,
    steers: np.ndarray,
    keys: np.ndarray,
    width: int,
    trail: np.ndarray,
) -> np.ndarray:
    """ln P as (member, lane). A `trail` that is not empty gets each survivor's key and parent, by layer."""
    graph, room = gap.graph, width + 2
    most = room * most_moves(graph)
    search = new_search(len(graph.old_counts), graph.singles, graph.invasions + graph.losses, room, most)
    beam = _Beam(
        np.empty((len(gap.input_rows), LANES)),
        laws,
        steers,
        np.empty((room, LANES)),
        np.empty((room, LANES)),
        np.empty((most, LANES)),
        np.empty((most, LANES)),
        np.empty(most),
        np.empty(room, np.int32),
        np.empty((graph.invasions, LANES)),
        np.empty((4, LANES)),
        np.empty(room * longest_code(graph), np.int32),
        np.empty((graph.singles, LANES)),
    )
    log_probability = np.empty((len(keys), LANES))
    for member in range(len(keys)):
        for i in range(len(beam.inputs)):
            store(beam.inputs, i, table[member // LANES, gap.input_rows[i], member % LANES])
        _sort_singles(graph, search, beam.inputs)
        spare_losses, states = _pilot(graph, search, beam, gap.dependants), whole(1)
        restart(search)
        store(beam.weights, 0, 1.0)
        store(beam.outlooks, 0, 1.0)
        store(log_probability, member, 0.0)
        for layer in range(layer_count(graph)):
            children = _expand(graph, search, beam, layer, states)
            normalise(beam.child_weights, children, whole(1), log_probability, member)
            _look_ahead(graph, search, beam, layer, spare_losses)
            for child in range(children if gap.lifeline[layer] else 0):
                if search.child_keys[child] == gap.lifeline[layer]:
                    beam.promise[child] = np.inf
            states = thin(beam.promise, children, width, uniform(keys[member], (gap.number << 32) + layer), beam.chosen)
            for state in range(states):
                child = beam.chosen[state]
                store(beam.weights, state, load(beam.child_weights, child) * (1.0 / beam.promise[child]))
                store(beam.outlooks, state, load(beam.child_outlooks, child))
            for state in range(states if len(trail) else 0):
                trail[layer, state, 0] = search.child_keys[beam.chosen[state]]
                trail[layer, state, 1] = search.children[beam.chosen[state], PARENT]
            adopt(search, layer, beam.chosen, states)
    return log_probability
