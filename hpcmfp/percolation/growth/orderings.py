"""The sum over each gap's orderings, for many columns of parameters at once.

A gap whose layers fit its width is summed exactly. In any other the layers are thinned without bias, as in
`likelihood.beam`. All columns share that beam, so that their estimates err together, and the first column steers it.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform, uniform
from hpcmfp.numerics.jit import allocating, inline, kernel, routine
from hpcmfp.numerics.lanes import LANES, lane_sum, load, store
from hpcmfp.numerics.records import record_type
from hpcmfp.numerics.thinning import thin
from hpcmfp.percolation.growth.layout import Gaps
from hpcmfp.percolation.growth.steps import LOSS_ROW, Walk, expand, new_walk, start
from hpcmfp.percolation.growth.weights import Weights
from hpcmfp.percolation.laws import LOSS_REFUND
from hpcmfp.percolation.likelihood.beam import SPARE_STATES
from hpcmfp.percolation.likelihood.step import normalise
from hpcmfp.percolation.plan.moves import layer_count
from hpcmfp.percolation.plan.search import NOTHING, adopt

_BY_WEIGHT_ALONE = 0.02  # of the survival weights, so that every column's states have some chance

# A *path* is one ordering of every gap. It has two of these for each invasion, and a gap's layers use its first ones.
TURN = record_type(event=np.int32, anchor=np.int32, parent=np.int32)
NO_PATH = np.empty(0, TURN)


class Beams(NamedTuple):
    widths: np.ndarray  # of each gap
    is_sampled: np.ndarray
    dependants: np.ndarray  # of each invasion of a sampled gap, as in `SampledGap`
    reference_paths: np.ndarray  # likewise, with two keys for each invasion


class _LookAhead(NamedTuple):
    """ln of a guess at the weight still to come: a term for each invasion done, and one for the losses left."""

    boosts: np.ndarray
    loss_terms: np.ndarray  # (steps that may yet lose a block, losses left)
    earned: np.ndarray  # (layer parity, state): the sum of its boosts
    losses_left: np.ndarray  # (layer parity, state)
    survival: np.ndarray  # of each child


@routine
def _measure_costs(walk: Walk, boosts: np.ndarray) -> None:
    """Raise each boost by what that invasion costs in the greedy ordering."""
    start(walk)
    groups = walk.weights.groups
    for layer in range(layer_count(walk.graph)):
        best = NOTHING
        most = 0.0
        for child in range(expand(walk, layer, 1)):
            if walk.after[child * groups, 0] > most:
                best = child
                most = walk.after[child * groups, 0]
        if best == NOTHING:
            return
        if 0 <= walk.search.children[best].event < walk.graph.invasions:
            boosts[walk.search.children[best].event] -= np.log(most)
        walk.chosen[0] = best
        adopt(walk.search, layer, walk.chosen, 1)


@routine
def _set_loss_terms(walk: Walk, terms: np.ndarray) -> None:
    """As if every step could make any of the losses, from a cluster with all the old blocks."""
    graph = walk.graph
    loss = min(walk.laws[LOSS_ROW, 0], 1 - 1e-9)
    for left in range(graph.losses + 1):
        terms[0, left] = 0.0 if graph.strays or not left else -1e3
        refund = walk.laws[LOSS_REFUND, 0] * (graph.old - graph.losses + left) if graph.strays else left
        log_loss = np.log(max(loss * refund / max(graph.old, 1), 1e-300))
        for steps in range(1, graph.invasions + 1):
            terms[steps, left] = np.log1p(-loss) + terms[steps - 1, left]
            if left:
                terms[steps, left] = np.logaddexp(terms[steps, left], log_loss + terms[steps - 1, left - 1])


@allocating
def _new_look_ahead(walk: Walk, dependants: np.ndarray, is_needed: bool) -> _LookAhead:
    graph = walk.graph
    look = _LookAhead(
        boosts=np.empty(graph.invasions),
        loss_terms=np.empty((graph.invasions + 1, graph.losses + 1)),
        earned=np.empty((2, len(walk.chosen))),
        losses_left=np.empty((2, len(walk.chosen)), np.int64),
        survival=np.empty(len(walk.search.children)),
    )
    for invasion in range(graph.invasions):
        look.boosts[invasion] = np.log(dependants[invasion])
    if is_needed:
        _measure_costs(walk, look.boosts)
        _set_loss_terms(walk, look.loss_terms)
    look.earned[0, 0] = 0.0
    look.losses_left[0, 0] = graph.losses
    return look


@inline
def _progress(walk: Walk, look: _LookAhead, layer: int, number: int) -> tuple[float, int]:
    """A child's sum of boosts, and its losses left."""
    child = walk.search.children[number]
    earned = look.earned[layer & 1, child.parent]
    left = look.losses_left[layer & 1, child.parent]
    if child.event >= walk.graph.invasions:
        return earned, left - 1
    return earned + (0.0 if child.event == NOTHING else look.boosts[child.event]), left


@routine
def _weigh_survival(walk: Walk, look: _LookAhead, layer: int, children: int) -> None:
    groups = walk.weights.groups
    later_steps = walk.graph.invasions - 1 - (layer // 2 if walk.graph.reinvasion else layer)
    highest = -1e300
    for child in range(children):
        earned, left = _progress(walk, look, layer, child)
        steps = later_steps + (walk.search.children[child].anchor != NOTHING)
        look.survival[child] = np.log(walk.after[child * groups, 0]) + earned + look.loss_terms[steps, left]
        highest = max(highest, look.survival[child])
    total = 1e-300
    for child in range(children):
        look.survival[child] = np.exp(look.survival[child] - highest)
        total += look.survival[child]
    for child in range(children):
        look.survival[child] /= total
        for group in range(groups):
            look.survival[child] += (
                _BY_WEIGHT_ALONE / (groups * LANES) * lane_sum(load(walk.after, child * groups + group))
            )


@routine
def _keep(walk: Walk, look: _LookAhead, layer: int, states: int) -> None:
    """Make the `chosen` children the states, each with its weight divided by its chance of survival."""
    groups = walk.weights.groups
    for state in range(states):
        child = walk.chosen[state]
        look.earned[~layer & 1, state], look.losses_left[~layer & 1, state] = _progress(walk, look, layer, child)
        for group in range(groups):
            weight = load(walk.after, child * groups + group) * (1.0 / look.survival[child])
            store(walk.before, state * groups + group, weight)
    adopt(walk.search, layer, walk.chosen, states)


@routine
def _trace_back(walk: Walk, ancestry: np.ndarray, states: int, path: np.ndarray) -> None:
    """From one of the last states, which is drawn by weight."""
    state = 0
    total = 0.0
    for other in range(states):
        total += walk.before[other, 0]
        if next_uniform(walk.random) * total < walk.before[other, 0]:
            state = other
    for layer in range(len(ancestry) - 1, -1, -1):
        path[layer] = ancestry[layer, state]
        state = path[layer].parent


@kernel
def add_gaps(
    gaps: Gaps,
    beams: Beams,
    weights: Weights,
    laws: np.ndarray,
    key: np.uint64,
    log_probability: np.ndarray,
    path: np.ndarray,
) -> None:
    """Add ln P of each gap's steps to `log_probability`, which is (gap, column).

    A `path` that is not empty is drawn from the orderings that were summed. It needs LANES equal columns.
    """
    random = np.empty(1 if len(path) else 0, np.uint64)
    for index in range(len(random)):
        random[index] = ~key
    for index in range(len(gaps.records)):
        gap = gaps.records[index]
        width = beams.widths[index]
        walk = new_walk(gaps, index, weights, laws, width + SPARE_STATES, random)
        ancestry = np.empty((layer_count(walk.graph) * len(random), len(walk.chosen)), TURN)
        look = _new_look_ahead(walk, beams.dependants[gap.first_invasion :], beams.is_sampled[index])
        start(walk)
        states = 1
        for layer in range(layer_count(walk.graph)):
            children = expand(walk, layer, states)
            normalise(walk.after, children, weights.groups, log_probability, gap.number * weights.groups)
            if children <= width:
                states = children
                for child in range(children):
                    walk.chosen[child] = child
                    look.survival[child] = 1.0
            else:
                _weigh_survival(walk, look, layer, children)
                for child in range(children):
                    if walk.search.children[child].key == beams.reference_paths[2 * gap.first_invasion + layer]:
                        look.survival[child] = np.inf
                states = thin(look.survival, children, width, uniform(key, (gap.number << 32) + layer), walk.chosen)
            for state in range(states * len(random)):
                survivor = walk.search.children[walk.chosen[state]]
                ancestry[layer, state].event = survivor.event
                ancestry[layer, state].anchor = survivor.anchor
                ancestry[layer, state].parent = survivor.parent
            _keep(walk, look, layer, states)
        if len(path) and states:
            _trace_back(walk, ancestry, states, path[2 * gap.first_invasion :])
