"""Which states of a large gap should survive: their weight so far, times a guess at the weight still to come.

Any guess gives an unbiased sum, and a good one a precise one. An invasion of weight w that is still to come will cost
about w / S, or nothing if it would soon have happened anyway, and divides the count of orderings by its *dependants*.
The first column of the weights steers.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import allocating, routine
from hpcmfp.numerics.lanes import LANES, lane_sum, load, store
from hpcmfp.percolation.growth.extended import read, to_log
from hpcmfp.percolation.growth.steps import LOSS_ROW, Walk, expand, go_to, single_row, start
from hpcmfp.percolation.laws import LOSS_REFUND
from hpcmfp.percolation.plan.moves import layer_count, losses_left
from hpcmfp.percolation.plan.search import NOTHING

_BY_WEIGHT_ALONE = 0.02  # of the survival weights, so that every column's states have some chance
_URGENCY = 0.25  # the share of the remaining steps within which an invasion counts as happening anyway


class LookAhead(NamedTuple):
    """The weights, the boosts and the terms are logarithms."""

    dependants: np.ndarray  # of each invasion
    weights: np.ndarray  # (invasion, LANES)
    boosts: np.ndarray  # what each invasion, once done, adds to the guess
    earned: np.ndarray  # the sum of each state's boosts
    losses_left: np.ndarray  # in each state
    loss_terms: np.ndarray  # (steps that may yet lose a block, losses left)
    survival: np.ndarray  # of each child


@routine
def _follow_greedily(walk: Walk, weights: np.ndarray) -> None:
    """Give each invasion the weight that its step is worth in the greedy ordering, where it may be stray or mobile."""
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
            weights[walk.search.children[best].event, 0] = np.log(most) + walk.source_total[0]
        go_to(walk, layer, best)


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
def new_look_ahead(walk: Walk, dependants: np.ndarray, is_needed: bool) -> LookAhead:
    graph = walk.graph
    look = LookAhead(
        dependants=dependants,
        weights=np.empty((graph.invasions, LANES)),
        boosts=np.empty(graph.invasions),
        earned=np.empty(len(walk.chosen)),
        losses_left=np.empty(len(walk.chosen), np.int64),
        loss_terms=np.empty((graph.invasions + 1, graph.losses + 1)),
        survival=np.empty(len(walk.search.children)),
    )
    if is_needed:
        for event in range(graph.invasions):
            store(
                look.weights, event, to_log(read(walk.weights.singles, single_row(walk, event) * walk.weights.groups))
            )
        if graph.strays or graph.mobility:
            _follow_greedily(walk, look.weights)
        _set_loss_terms(walk, look.loss_terms)
    return look


@routine
def weigh_survival(walk: Walk, look: LookAhead, layer: int, states: int, children: int) -> None:
    graph = walk.graph
    groups = walk.weights.groups
    done = walk.search.done[layer & 1]
    later_steps = graph.invasions - 1 - (layer // 2 if graph.reinvasion else layer)
    urgency = _URGENCY * (later_steps + 1)
    for event in range(graph.invasions):
        log_cost = min(max(look.weights[event, 0] - walk.source_total[0], -300.0), 300.0)
        look.boosts[event] = np.log(look.dependants[event] * np.exp(-log_cost) + urgency)
    for state in range(states):
        look.losses_left[state] = losses_left(graph, done[state])
        look.earned[state] = 0.0
        for event in range(graph.invasions):
            look.earned[state] += done[state, event] * look.boosts[event]
    highest = -1e300
    for number in range(children):
        child = walk.search.children[number]
        left = look.losses_left[child.parent] - (child.event >= graph.invasions)
        guess = look.earned[child.parent] + look.loss_terms[later_steps + (child.anchor != NOTHING), left]
        guess += look.boosts[child.event] if 0 <= child.event < graph.invasions else 0.0
        look.survival[number] = np.log(walk.after[number * groups, 0]) + guess
        highest = max(highest, look.survival[number])
    total = 1e-300
    for number in range(children):
        look.survival[number] = np.exp(look.survival[number] - highest)
        total += look.survival[number]
    for number in range(children):
        mean_weight = 0.0
        for group in range(groups):
            mean_weight += lane_sum(load(walk.after, number * groups + group)) / (groups * LANES)
        look.survival[number] = look.survival[number] / total + _BY_WEIGHT_ALONE * mean_weight
