"""The base of a gap's path: uniform growth that picks among the gap's own events, step by step.

It prefers invasions that touch the gas, and losses from the cluster that invaded, so most of its paths are possible.
Under uniform permutations, a gap of 20 steps took ten times the sweeps. Fitting it to the posterior gained no more.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import pop
from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, unsigned
from hpcmfp.percolation.chain.clusters import Graphs, can_invade, holds, pending_events
from hpcmfp.percolation.chain.state import INVADED, LOST, NONE, Chain, Law
from hpcmfp.percolation.chain.timeline import Timeline


class Offers(NamedTuple):
    """Room for one choice."""

    pending: np.ndarray  # a bit set of the events to come
    events: np.ndarray  # those that are on offer
    weights: np.ndarray


@inline
def _chance(chain: Chain, offers: Offers, count: int, step: int, column: int, drawing: bool) -> float:
    """Of the step's event among the first `count` offers. If `drawing`, that event is drawn first."""
    total = 0.0
    for index in range(count):
        total += offers.weights[unsigned(index)]
    index = 0
    if drawing:
        mass = next_uniform(chain.random) * total
        while index < count - 1 and mass >= offers.weights[index]:
            mass -= offers.weights[index]
            index += 1
        chain.path[step, column] = offers.events[index]
    while index < count - 1 and offers.events[unsigned(index)] != chain.path[step, column]:
        index += 1
    return offers.weights[unsigned(index)] / total


@inline
def invasion_chance(
    timeline: Timeline,
    law: Law,
    chain: Chain,
    graphs: Graphs,
    offers: Offers,
    gap: Any,
    scene: np.ndarray,
    step: int,
    drawing: bool,
) -> float:
    """The base's probability of the step's invasion, given the scene before it."""
    pending_events(gap, scene, offers.pending)
    blocked_weight = law.blocked_weight / gap.invasions
    count = 0
    for index in range((gap.invasions + 63) >> 6):
        word = offers.pending[index]
        while word:
            event, word = pop(word, index)
            if event < gap.invasions:
                possible = can_invade(graphs, gap, timeline.mobility, scene, event)
                offers.events[unsigned(count)] = event
                offers.weights[unsigned(count)] = 1.0 if possible else blocked_weight
                count += 1
    return _chance(chain, offers, count, step, INVADED, drawing)


@inline
def loss_chance(
    timeline: Timeline,
    law: Law,
    chain: Chain,
    graphs: Graphs,
    offers: Offers,
    gap: Any,
    scene: np.ndarray,
    step: int,
    taken: bool,
    drawing: bool,
) -> float:
    """That of its loss or of none, given the scene after the invasion, and whether a cluster has `taken` the block.

    The losses of the block's region are spread evenly over its steps. Without strays, those make as many as they can.
    """
    pending_events(gap, scene, offers.pending)
    region = timeline.regions[gap.node + chain.path[step, INVADED]]
    blocked_weight = law.blocked_weight / gap.invasions
    steps = 1
    count = 0
    for index in range((gap.invasions + gap.losses + 63) >> 6):
        word = offers.pending[index]
        while word:
            event, word = pop(word, index)
            if timeline.regions[unsigned(gap.node + event)] != region:
                continue
            if event < gap.invasions:
                steps += 1
            else:
                possible = taken and holds(gap, graphs.merged, event)
                offers.events[unsigned(count)] = event
                offers.weights[unsigned(count)] = 1.0 if possible else blocked_weight
                count += 1
    offers.events[count] = NONE
    offers.weights[count] = max(steps - count, 0) + timeline.strays
    return _chance(chain, offers, count + 1, step, LOST, drawing)
