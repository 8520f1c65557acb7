"""The base of a gap's path: uniform growth that picks among the gap's own events, step by step.

It prefers invasions that touch the gas, and losses from the cluster that invaded, so most of its paths are possible.
Under uniform permutations, a gap of 20 steps took ten times the sweeps. Fitting it to the posterior gained no more.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import count_bits, first_bits, has, pop
from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, routine, unsigned
from hpcmfp.percolation.chain.clusters import gas_word, node_words, open_word, row_word
from hpcmfp.percolation.chain.state import INVADED, LOST, NONE, Chain, Law
from hpcmfp.percolation.chain.timeline import Timeline

_USUAL_INVASIONS = 20  # A smaller gap needs no more impossible paths than this to connect its possible ones
_LEFT_FOR_THE_CLOSE = 0.05  # the weight of making no loss where one is due, if strays allow that


class Offers(NamedTuple):
    """Room for one choice: bit sets of events."""

    pending: np.ndarray
    possible: np.ndarray  # those of them that have weight 1


@routine
def _draw(offers: Offers, words: int, blocked_weight: float, mass: float) -> int:
    """The event at which the offers' weights pass this mass, or else NONE."""
    for index in range(words):
        word = offers.pending[index]
        while word:
            event, word = pop(word, index)
            mass -= 1.0 if has(offers.possible, event) else blocked_weight
            if mass < 0:
                return event
    return NONE


@inline
def _chance(
    law: Law, chain: Chain, offers: Offers, gap: Any, step: int, column: int, none_weight: float, drawing: bool
) -> float:
    """Of the step's event among the offers, and of none. If `drawing`, that event is drawn first."""
    blocked_weight = law.blocked_weight / max(gap.invasions, _USUAL_INVASIONS)
    total = none_weight
    for index in range(node_words(gap)):
        possible = count_bits(offers.possible[unsigned(index)])
        total += possible + blocked_weight * (count_bits(offers.pending[unsigned(index)]) - possible)
    if drawing:
        mass = next_uniform(chain.random) * total * (1 - 1e-12)  # short of any rounding in the sums
        chain.path[step, column] = _draw(offers, node_words(gap), blocked_weight, mass)
    event = chain.path[step, column]
    return (none_weight if event == NONE else 1.0 if has(offers.possible, event) else blocked_weight) / total


@inline
def _invasions_to_come(gap: Any, scene: np.ndarray, index: int) -> int:
    return ~gas_word(gap, scene, index) & first_bits(gap.invasions - 64 * index)


@inline
def invasion_chance(
    timeline: Timeline, law: Law, chain: Chain, offers: Offers, gap: Any, scene: np.ndarray, step: int, drawing: bool
) -> float:
    """The base's probability of the step's invasion, given the scene before it."""
    for index in range(node_words(gap)):
        pending = _invasions_to_come(gap, scene, index)
        offers.pending[unsigned(index)] = pending
        offers.possible[unsigned(index)] = pending & open_word(gap, timeline.mobility, scene, index)
    return _chance(law, chain, offers, gap, step, INVADED, 0.0, drawing)


@inline
def loss_chance(
    timeline: Timeline,
    law: Law,
    chain: Chain,
    offers: Offers,
    gap: Any,
    scene: np.ndarray,
    cluster: np.ndarray,
    step: int,
    drawing: bool,
) -> float:
    """That of its loss or of none, given the scene after the invasion, and the cluster that holds the block.

    The losses of the block's region are spread evenly over its steps. Without strays, those make as many as they can.
    """
    spare_steps = 1
    for index in range(node_words(gap)):
        region = row_word(timeline.regions, gap, chain.path[step, INVADED], gap.cell_words + index)
        losses = first_bits(gap.invasions + gap.losses - 64 * index) & ~first_bits(gap.invasions - 64 * index)
        pending = region & losses & gas_word(gap, scene, index)
        offers.pending[unsigned(index)] = pending
        offers.possible[unsigned(index)] = pending & cluster[unsigned(gap.cell_words + index)]
        spare_steps += count_bits(region & _invasions_to_come(gap, scene, index)) - count_bits(pending)
    none_weight = max(spare_steps, 0) + _LEFT_FOR_THE_CLOSE * timeline.strays
    return _chance(law, chain, offers, gap, step, LOST, none_weight, drawing)
