"""Rearrange the path of a gap: the order of its invasions, and which step makes each loss.

A step makes only losses of its own region. With strays, a loss may be left for the gap's close.
"""

from typing import Any

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, routine, whole
from hpcmfp.percolation.chain.clusters import is_open, row_word
from hpcmfp.percolation.chain.gap_steps import (
    DRAWING,
    RECORDING,
    SCORING,
    SCREENING,
    evaluate,
    keep,
)
from hpcmfp.percolation.chain.state import CONSTANT, FAULTS, INVADED, LOG_WEIGHT, LOST, NONE, Chain, Law
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.chain.workspace import KEPT, Workspace, take_up
from hpcmfp.percolation.laws import LOSS_REFUND

_STEPS, _INVASIONS, _LOSSES, _SWAP = range(4)  # kinds of shift
_MOST_SHIFTS = 12  # for each step, in a visit. More losses make a path harder to sort, and get more shifts
_TOGGLES = 8  # in a visit, at most. Each evaluates half of the gap


@inline
def _below(random: np.ndarray, count: int) -> int:
    return whole(next_uniform(random) * count)


@inline
def _in_region(timeline: Timeline, chain: Chain, gap: Any, turn: int, node: int) -> bool:
    """Whether the step's invasion is in the node's region."""
    block = chain.path[gap.step + turn, INVADED]
    return (row_word(timeline.regions, gap, node, gap.cell_words + (block >> 6)) >> (block & 63)) & 1 != 0


@inline
def _log_refund(law: Law, gap: Any, made: int) -> float:
    """What the gap's close is spared by one more loss that a step makes, after `made` of them."""
    return law.log_weights[LOSS_REFUND] + np.log((gap.old - made) / (gap.losses - made))


@inline
def _reach(random: np.ndarray, gap: Any) -> int:
    """How many places a move spans beyond its first, with P(reach >= n) = 1 / n."""
    return whole(min(1 / next_uniform(random), gap.invasions))


@inline
def _places(random: np.ndarray, count: int) -> int:
    """By how many to turn `count` things round: mostly by one, and either way alike."""
    draw = next_uniform(random)
    return 1 if draw < 1 / 3 else count - 1 if draw < 2 / 3 else 1 + _below(random, count - 1)


@inline
def _propose_bursts(timeline: Timeline, chain: Chain, space: Workspace, gap: Any) -> tuple[int, int]:
    """Turn whole bursts round. Seen from a step, a *burst* starts at each invasion that could be made already.

    The invasions that it opens the way to follow it. Returns the range of the steps that change.
    """
    first = _below(chain.random, gap.invasions - 1)
    bursts = _reach(chain.random, gap) + 1
    scene = space.scenes[KEPT, first]
    count = 0
    for turn in range(first, gap.invasions + 1):
        if turn == gap.invasions or is_open(gap, timeline.mobility, scene, space.saved_path[turn, INVADED]):
            space.chosen[count] = turn
            count += 1
            if count > bursts:
                break
    if count <= bursts or space.chosen[0] != first:
        return 0, 0
    middle = space.chosen[_places(chain.random, bursts)]
    stop = space.chosen[bursts]
    for turn in range(first, stop):
        source = first + (turn + middle - 2 * first) % (stop - first)
        for column in range(2):
            chain.path[gap.step + turn, column] = space.saved_path[source, column]
    return first, stop


@inline
def _rotate(chain: Chain, space: Workspace, gap: Any, count: int, first_column: int, last_column: int) -> None:
    """Turn the first `count` chosen steps round."""
    places = _places(chain.random, count)
    for index in range(count):
        source = space.chosen[(index + places) % count]
        for column in range(first_column, last_column + 1):
            chain.path[gap.step + space.chosen[index], column] = space.saved_path[source, column]


@inline
def _propose_shift(timeline: Timeline, chain: Chain, space: Workspace, gap: Any) -> tuple[int, int]:
    """Turn whole steps round; or within a region, only the invasions or only the losses; or swap two steps' losses.

    Each kind is its own reverse. Returns the range of the steps that change.
    """
    first = _below(chain.random, gap.invasions - 1)
    reach = _reach(chain.random, gap)
    kind = _below(chain.random, 4) if gap.losses else _STEPS
    block = chain.path[gap.step + first, INVADED]
    count = 0
    for turn in range(first, gap.invasions):
        if kind == _STEPS or _in_region(timeline, chain, gap, turn, block):
            space.chosen[count] = turn
            count += 1
            if count > reach:
                break
    if count <= reach:
        return 0, 0
    last = space.chosen[count - 1]
    if kind != _SWAP:
        _rotate(chain, space, gap, count, LOST if kind == _LOSSES else INVADED, INVADED if kind == _INVASIONS else LOST)
    else:
        chain.path[gap.step + first, LOST] = space.saved_path[last, LOST]
        chain.path[gap.step + last, LOST] = space.saved_path[first, LOST]
    return first, last + 1


@inline
def _propose_toggle(
    timeline: Timeline, law: Law, chain: Chain, space: Workspace, gap: Any, beta: float
) -> tuple[int, float]:
    """Leave a loss for the gap's close, or give one to a free step of its region.

    Returns the step that changes, or else the gap's end, and the log odds apart from the steps' weights.
    """
    lost = gap.invasions + _below(chain.random, gap.losses)
    made = free = 0
    maker = NONE
    for turn in range(gap.invasions):
        present = chain.path[gap.step + turn, LOST]
        if present == lost:
            maker = turn
        elif present != NONE:
            made += 1
        if present in (lost, NONE) and _in_region(timeline, chain, gap, turn, lost):
            space.chosen[free] = turn
            free += 1
    if free == 0:
        return gap.invasions, 0.0
    log_odds = beta * _log_refund(law, gap, made) + np.log(free)
    if maker != NONE:
        chain.path[gap.step + maker, LOST] = NONE
        return maker, -log_odds
    maker = space.chosen[_below(chain.random, free)]
    chain.path[gap.step + maker, LOST] = lost
    return maker, log_odds


@inline
def _copy_path(source: np.ndarray, target: np.ndarray, first: int, stop: int) -> None:
    for turn in range(first, stop):
        target[turn, INVADED] = source[turn, INVADED]
        target[turn, LOST] = source[turn, LOST]


@inline
def _is_same(path: np.ndarray, other: np.ndarray, first: int, stop: int) -> bool:
    differences = 0
    for turn in range(first, stop):
        differences |= (path[turn, INVADED] ^ other[turn, INVADED]) | (path[turn, LOST] ^ other[turn, LOST])
    return differences == 0


@inline
def _bursts_in_a_visit(gap: Any) -> int:
    return 2 * max(gap.invasions - 2, 0)


@inline
def shifts_in_a_visit(gap: Any) -> int:
    return (gap.invasions - 1) * min(1 + 5 * gap.losses, _MOST_SHIFTS) + _bursts_in_a_visit(gap)


@inline
def toggles_in_a_visit(timeline: Timeline, gap: Any) -> int:
    return min(gap.losses, _TOGGLES) if timeline.strays else 0


@routine
def visit(timeline: Timeline, law: Law, chain: Chain, space: Workspace, gap: Any, beta: float, moving: bool) -> None:
    """Try some changes to the gap's path, if `moving`; or else at beta = 0 draw it. Then work its steps out afresh."""
    take_up(timeline, chain, space, gap)
    path = chain.path[gap.step : gap.step + gap.invasions]
    shifts = shifts_in_a_visit(gap) * moving
    proposals = shifts + toggles_in_a_visit(timeline, gap) * moving
    # The first trial evaluates the path as it is, and the last records it. One call keeps the inlined code small.
    for trial in range(-1 if proposals else 0, proposals + 1):
        first = 0
        stop = gap.invasions
        log_odds = np.inf
        task = SCORING if trial < 0 else RECORDING if moving or beta > 0 else DRAWING
        if 0 <= trial < proposals:
            task = SCREENING
            log_odds = 0.0
            kind = next_uniform(chain.random) * proposals
            if kind < _bursts_in_a_visit(gap):
                first, stop = _propose_bursts(timeline, chain, space, gap)
            elif kind < shifts:
                first, stop = _propose_shift(timeline, chain, space, gap)
            else:
                first, log_odds = _propose_toggle(timeline, law, chain, space, gap, beta)
        if task == SCREENING and _is_same(path, space.saved_path, first, stop):
            continue
        log_odds += evaluate(timeline, law, chain, space, gap, first, stop, beta, task)
        for turn in range(first, stop):
            log_odds -= space.log_weights[KEPT, turn]
        if log_odds >= 0 or next_uniform(chain.random) < np.exp(log_odds):
            keep(space, gap, first, stop)
            _copy_path(path, space.saved_path, first, stop)
        else:
            _copy_path(space.saved_path, path, first, stop)

    made = 0
    for turn in range(gap.invasions):
        if path[turn, LOST] != NONE:
            refund = _log_refund(law, gap, made) if timeline.strays else 0.0
            chain.steps[CONSTANT, gap.step] += refund
            chain.steps[LOG_WEIGHT, gap.step] += refund
            made += 1
    chain.steps[FAULTS, gap.step] += 0 if timeline.strays else gap.losses - made
