"""The beam that samples a large gap's orderings, and so gives an unbiased estimate of their sum.

A beam of states follows every move, merges equal states, and is thinned back to its width: a state survives with a
chance that follows its *survival weight*, and its weight is divided by that chance. Any survival weight gives an
unbiased sum; a good one gives a precise one. Here it is mostly weight times *look-ahead*, a guess at the weight still
to come, for which a greedy pilot pass measures what each invasion costs.

The lanes hold up to eight models, which share the beam.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import uniform
from hpcmfp.numerics.jit import allocating, inline, kernel, routine, whole
from hpcmfp.numerics.lanes import LANES, Lanes, lane_sum, load, splat, store, where
from hpcmfp.numerics.records import record_type
from hpcmfp.numerics.thinning import thin
from hpcmfp.numerics.vector_math import minimum
from hpcmfp.percolation.laws import LOSS_REFUND
from hpcmfp.percolation.likelihood.step import advance, normalise, reciprocal
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import layer_count, list_moves, losses_left, most_moves
from hpcmfp.percolation.plan.records import longest_code
from hpcmfp.percolation.plan.search import NOTHING, Search, adopt, new_search, restart
from hpcmfp.percolation.tuning import BY_WEIGHT_ALONE

SPARE_STATES = 2  # thinning may keep this many more than the width
ANCESTOR = record_type(key=np.uint64, parent=np.int64)


class _Beam(NamedTuple):
    inputs: np.ndarray
    laws: np.ndarray
    in_use: np.ndarray  # 1 in the lanes that hold a model
    weights: np.ndarray
    look_aheads: np.ndarray
    child_weights: np.ndarray
    child_look_aheads: np.ndarray
    survival: np.ndarray  # each child's survival weight, and after thinning its chance
    chosen: np.ndarray
    boosts: np.ndarray  # what each invasion, once done, multiplies the look-ahead by
    weight_sums: np.ndarray  # over the children of each `_class_of`
    expected_sums: np.ndarray  # the same, of weight times look-ahead
    code: np.ndarray
    running: np.ndarray


@allocating
def _new_beam(graph: GapGraph, inputs: int, laws: np.ndarray, in_use: np.ndarray, states: int) -> _Beam:
    children = states * most_moves(graph)
    return _Beam(
        inputs=np.empty((inputs, LANES)),
        laws=laws,
        in_use=in_use,
        weights=np.empty((states, LANES)),
        look_aheads=np.empty((states, LANES)),
        child_weights=np.empty((children, LANES)),
        child_look_aheads=np.empty((children, LANES)),
        survival=np.empty(children),
        chosen=np.empty(states, np.int32),
        boosts=np.empty((graph.invasions, LANES)),
        weight_sums=np.empty((2, LANES)),
        expected_sums=np.empty((2, LANES)),
        code=np.empty(states * longest_code(graph), np.int32),
        running=np.empty((graph.singles, LANES)),
    )


@routine
def _sort_singles(search: Search, inputs: np.ndarray) -> None:
    """A Shell sort by threshold."""
    cells = search.ranked_cells
    stride = len(cells)
    while stride > 1:
        stride = stride * 3 // 7 if stride > 4 else 1
        for index in range(stride, len(cells)):
            cell = cells[index]
            while index >= stride and inputs[cells[index - stride], 0] > inputs[cell, 0]:
                cells[index] = cells[index - stride]
                index -= stride
            cells[index] = cell
    for rank in range(len(cells)):
        search.cell_ranks[cells[rank]] = rank


@routine
def _expand(graph: GapGraph, search: Search, beam: _Beam, layer: int, states: int) -> int:
    """Weigh every child of the beam. Returns their count."""
    counts = search.counts[0]
    counts.code_length = 0
    for state in range(states):
        list_moves(graph, search, beam.code, layer, state)
    stop = counts.code_length
    children = counts.children
    advance(beam.code, 0, stop, beam.inputs, beam.laws, beam.weights, beam.child_weights, children, beam.running)
    return children


@inline
def _heaviest(weights: np.ndarray, children: int) -> int:
    best = NOTHING
    most = 0.0
    for child in range(children):
        weight = lane_sum(load(weights, child))
        if weight > most:
            best = child
            most = weight
    return best


@routine
def _pilot(graph: GapGraph, search: Search, beam: _Beam, dependants: np.ndarray) -> int:
    """Set the boosts from the greedy ordering. Returns the count of losses that none of its steps made."""
    restart(search)
    store(beam.weights, 0, 1.0)
    for invasion in range(graph.invasions):
        store(beam.boosts, invasion, 0.0)
    left = graph.losses
    for layer in range(layer_count(graph)):
        best = _heaviest(beam.child_weights, _expand(graph, search, beam, layer, 1))
        if best == NOTHING:
            break
        event = search.children[best].event
        if 0 <= event < graph.invasions:
            store(beam.boosts, event, load(beam.child_weights, best))
        left -= event >= graph.invasions
        beam.chosen[0] = best
        adopt(search, layer, beam.chosen, 1)
    cost = splat(1.0)
    for invasion in range(graph.invasions):
        cost = where(load(beam.boosts, invasion) > 1e-30, load(beam.boosts, invasion), cost)
        store(beam.boosts, invasion, dependants[invasion] / cost)
    return left if graph.strays else 0


@inline
def _class_of(child: Any) -> int:
    """A state that may yet lose a block cannot be compared with one that may not, so each class gets an equal share."""
    return whole(child.anchor == NOTHING)


@inline
def _look_ahead(graph: GapGraph, search: Search, beam: _Beam, child: Any, layer: int, spare_losses: int) -> Lanes:
    """It expects steps to make all but `spare_losses` of the losses."""
    inherited = load(beam.look_aheads, child.parent)
    if 0 <= child.event < graph.invasions:
        return inherited * load(beam.boosts, child.event)
    left = losses_left(graph, search.done[1, child.parent])
    if left <= spare_losses:
        return inherited
    idle_steps = graph.invasions - layer // 2 - (left - spare_losses)
    if child.event == NOTHING and idle_steps > 0:
        return inherited * idle_steps
    if graph.strays:  # the refund that it has had, or has just forfeited
        return inherited / (load(beam.laws, LOSS_REFUND) * ((graph.old - graph.losses + left) / left))
    return inherited


@routine
def _weigh_survival(graph: GapGraph, search: Search, beam: _Beam, layer: int, spare_losses: int) -> None:
    """Set each child's look-ahead and survival weight."""
    for row in range(2):
        store(beam.weight_sums, row, 0.0)
        store(beam.expected_sums, row, 0.0)
    for number in range(search.counts[0].children):
        child = search.children[number]
        look_ahead = _look_ahead(graph, search, beam, child, layer, spare_losses)
        store(beam.child_look_aheads, number, look_ahead)
        weight = load(beam.child_weights, number)
        row = _class_of(child)
        store(beam.weight_sums, row, load(beam.weight_sums, row) + weight)
        store(beam.expected_sums, row, load(beam.expected_sums, row) + look_ahead * weight)
    rescale = reciprocal(load(beam.expected_sums, 0) + load(beam.expected_sums, 1))
    in_use = load(beam.in_use, 0)
    for row in range(2):  # from here on they hold the factors that give each class its share
        store(beam.weight_sums, row, reciprocal(load(beam.weight_sums, row)) * in_use * BY_WEIGHT_ALONE)
        store(beam.expected_sums, row, reciprocal(load(beam.expected_sums, row)) * in_use)
    for number in range(search.counts[0].children):
        look_ahead = load(beam.child_look_aheads, number)
        weight = load(beam.child_weights, number)
        row = _class_of(search.children[number])
        shares = weight * look_ahead * load(beam.expected_sums, row) + weight * load(beam.weight_sums, row)
        beam.survival[number] = lane_sum(shares)
        store(beam.child_look_aheads, number, minimum(look_ahead * rescale, splat(1e100)))


@routine
def _keep_survivors(search: Search, beam: _Beam, layer: int, states: int, ancestry: np.ndarray) -> None:
    for state in range(states):
        child = beam.chosen[state]
        store(beam.weights, state, load(beam.child_weights, child) * (1.0 / beam.survival[child]))
        store(beam.look_aheads, state, load(beam.child_look_aheads, child))
        if len(ancestry):
            ancestry[layer, state].key = search.children[child].key
            ancestry[layer, state].parent = search.children[child].parent
    adopt(search, layer, beam.chosen, states)


@kernel
def run_beam(
    gap: Any,
    table: np.ndarray,
    laws: np.ndarray,
    in_use: np.ndarray,
    keys: np.ndarray,
    width: int,
    ancestry: np.ndarray,
) -> np.ndarray:
    """ln P of a `SampledGap`, as (member, lane). An `ancestry` that is not empty gets each layer's survivors."""
    graph = gap.graph
    beam = _new_beam(graph, len(gap.input_rows), laws, in_use, width + SPARE_STATES)
    search = new_search(graph, len(beam.weights), len(beam.child_weights))
    log_probability = np.empty((len(keys), LANES))
    for member in range(len(keys)):
        for index in range(len(beam.inputs)):
            store(beam.inputs, index, table[member // LANES, gap.input_rows[index], member % LANES])
        _sort_singles(search, beam.inputs)
        spare_losses = _pilot(graph, search, beam, gap.dependants)
        restart(search)
        states = 1
        store(beam.weights, 0, 1.0)
        store(beam.look_aheads, 0, 1.0)
        store(log_probability, member, 0.0)
        for layer in range(layer_count(graph)):
            children = _expand(graph, search, beam, layer, states)
            normalise(beam.child_weights, children, 1, log_probability, member)
            _weigh_survival(graph, search, beam, layer, spare_losses)
            for child in range(children if gap.reference_path[layer] else 0):
                if search.children[child].key == gap.reference_path[layer]:
                    beam.survival[child] = np.inf
            offset = uniform(keys[member], (gap.number << 32) + layer)
            states = thin(beam.survival, children, width, offset, beam.chosen)
            _keep_survivors(search, beam, layer, states, ancestry)
    return log_probability
