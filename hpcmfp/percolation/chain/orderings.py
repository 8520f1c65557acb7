"""Draw and rearrange the path of a gap: the order of its invasions, and which step makes each loss.

Annealing starts from a *base* that knows nothing of clusters, and lets the cost of faults sort the path out. Under it
every order is equally likely, and each loss falls on a random step of its region. With strays, a loss is as likely to
be left for the gap's close.
"""

from typing import Any

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, kernel, routine, whole
from hpcmfp.percolation.chain.gap_steps import KEPT, Workspace, evaluate, keep, take_up
from hpcmfp.percolation.chain.state import CONSTANT, FAULTS, INVADED, LOG_WEIGHT, LOST, NONE, Chain, Law
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.laws import LOSS_REFUND

_TOGGLES = 8  # in a visit, at most. Each evaluates half of the gap
_STEPS, _MADE = range(2)


@inline
def _below(random: np.ndarray, count: int) -> int:
    return whole(next_uniform(random) * count)


@inline
def _shuffle(items: np.ndarray, random: np.ndarray) -> None:
    for last in range(1, len(items)):
        other = _below(random, last + 1)
        items[last], items[other] = items[other], items[last]


@inline
def _losses_made(steps: int, losses: int, strays: bool, random: np.ndarray) -> int:
    """By the steps of a region: all that they can; or with strays a binomial count, given that they can make it."""
    if not strays:
        return min(steps, losses)
    drawn = 0
    share = 1.0  # of the latest count, among those up to it
    for count in range(1, min(steps, losses) + 1):
        odds = share * (losses - count + 1) / count
        share = odds / (1 + odds)
        if next_uniform(random) < share:
            drawn = count
    return drawn


@kernel
def draw_paths(timeline: Timeline, first_gap: int, stop_gap: int, path: np.ndarray, random: np.ndarray) -> None:
    """From the base."""
    for gap in timeline.gaps[first_gap:stop_gap]:
        rows = path[gap.step : gap.step + gap.invasions]
        regions = timeline.regions[gap.node : gap.node + gap.invasions + gap.losses]
        for turn in range(gap.invasions):
            rows[turn, INVADED], rows[turn, LOST] = turn, NONE
        members = np.empty(len(regions), np.int64)
        for region in range(gap.invasions if gap.losses else 0):
            count = steps = 0
            for node in range(region, len(regions) if regions[region] == region else 0):
                if regions[node] == region:
                    members[count] = node
                    count += 1
                    steps += node < gap.invasions
            _shuffle(members[:steps], random)
            _shuffle(members[steps:count], random)
            for index in range(_losses_made(steps, count - steps, timeline.strays, random)):
                rows[members[index], LOST] = members[steps + index]
        for last in range(1, gap.invasions):
            other = _below(random, last + 1)
            for column in range(2):
                rows[last, column], rows[other, column] = rows[other, column], rows[last, column]


@inline
def _region(timeline: Timeline, chain: Chain, gap: Any, turn: int) -> int:
    return timeline.regions[gap.node + chain.path[gap.step + turn, INVADED]]


@inline
def _log_refund(law: Law, gap: Any, made: int) -> float:
    """What the gap's close is spared by one more loss that a step makes, after `made` of them."""
    return law.log_weights[LOSS_REFUND] + np.log((gap.old - made) / (gap.losses - made))


@inline
def _count_losses(timeline: Timeline, law: Law, chain: Chain, space: Workspace, gap: Any) -> tuple[int, float]:
    """Count each region's steps, and the losses that they make. Returns all those, and their part of ln P - ln base."""
    counts = space.counts
    for turn in range(gap.invasions):
        counts[_STEPS, turn] = counts[_MADE, turn] = 0
    for turn in range(gap.invasions):
        counts[_STEPS, _region(timeline, chain, gap, turn)] += 1
    made, log_ratio = 0, 0.0
    for turn in range(gap.invasions):
        if chain.path[gap.step + turn, LOST] != NONE:
            region = _region(timeline, chain, gap, turn)
            log_ratio += np.log(counts[_STEPS, region] - counts[_MADE, region])
            log_ratio += _log_refund(law, gap, made) if timeline.strays else 0.0
            counts[_MADE, region] += 1
            made += 1
    return made, log_ratio


@inline
def _rotate(chain: Chain, space: Workspace, gap: Any, count: int, columns: int) -> None:
    """Turn the first `count` chosen steps round, mostly by one place."""
    draw = next_uniform(chain.random)
    places = 1 if draw < 1 / 3 else count - 1 if draw < 2 / 3 else 1 + _below(chain.random, count - 1)
    for index in range(count):
        source = space.chosen[(index + places) % count]
        for column in range(columns):
            chain.path[gap.step + space.chosen[index], column] = space.saved_path[source, column]


@inline
def _propose_shift(timeline: Timeline, chain: Chain, space: Workspace, gap: Any) -> tuple[int, int]:
    """Move whole steps; or within a region, move invasions past their losses, or swap the losses of two steps.

    Each kind is its own reverse, and its reach d has P(d >= n) = 1 / n. Returns the range of the steps that change.
    """
    first = _below(chain.random, gap.invasions - 1)
    reach = min(1 / next_uniform(chain.random), gap.invasions)
    kind = _below(chain.random, 3) if gap.losses else 0
    region = _region(timeline, chain, gap, first)
    count = 0
    for turn in range(first, gap.invasions):
        if kind == 0 or _region(timeline, chain, gap, turn) == region:
            space.chosen[count] = turn
            count += 1
            if count + 1 > reach + 1:
                break
    if count + 1 <= reach + 1:
        return 0, 0
    last = space.chosen[count - 1]
    if kind < 2:
        _rotate(chain, space, gap, count, 2 - kind)
    elif space.saved_path[first, LOST] == space.saved_path[last, LOST]:
        return 0, 0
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
    region = timeline.regions[gap.node + lost]
    made = free = 0
    maker = NONE
    for turn in range(gap.invasions):
        present = chain.path[gap.step + turn, LOST]
        if present == lost:
            maker = turn
        elif present != NONE:
            made += 1
        if present in (lost, NONE) and _region(timeline, chain, gap, turn) == region:
            space.chosen[free] = turn
            free += 1
    if free == 0:
        return gap.invasions, 0.0
    log_odds = beta * (_log_refund(law, gap, made) + np.log(free))
    if maker != NONE:
        chain.path[gap.step + maker, LOST] = NONE
        return maker, -log_odds
    maker = space.chosen[_below(chain.random, free)]
    chain.path[gap.step + maker, LOST] = lost
    return maker, log_odds


@inline
def _copy_path(source: np.ndarray, target: np.ndarray, first: int, stop: int) -> None:
    for turn in range(first, stop):
        target[turn, INVADED], target[turn, LOST] = source[turn, INVADED], source[turn, LOST]


@inline
def shifts_in_a_visit(gap: Any) -> int:
    return (gap.invasions - 1) * (3 if gap.losses else 1)


@inline
def toggles_in_a_visit(timeline: Timeline, gap: Any) -> int:
    return min(gap.losses, _TOGGLES) if timeline.strays else 0


@routine
def visit(timeline: Timeline, law: Law, chain: Chain, space: Workspace, gap: Any, beta: float, moving: bool) -> None:
    """Try some changes to the gap's path, if `moving`. Then work its steps out afresh."""
    take_up(timeline, chain, space, gap)
    path = chain.path[gap.step : gap.step + gap.invasions]
    shifts = shifts_in_a_visit(gap) * moving
    proposals = shifts + toggles_in_a_visit(timeline, gap) * moving
    # The first trial evaluates the path as it is, and the last records it. One call keeps the inlined code small.
    for trial in range(-1 if proposals else 0, proposals + 1):
        first, stop, log_odds = 0, gap.invasions, np.inf
        if 0 <= trial < proposals and next_uniform(chain.random) * proposals < shifts:
            first, stop = _propose_shift(timeline, chain, space, gap)
            log_odds = 0.0
        elif 0 <= trial < proposals:
            first, log_odds = _propose_toggle(timeline, law, chain, space, gap, beta)
        if first == stop:
            continue
        log_odds += evaluate(timeline, law, chain, space, gap, first, stop, beta, trial == proposals)
        for turn in range(first, stop):
            log_odds -= space.log_weights[KEPT, turn]
        if log_odds >= 0 or next_uniform(chain.random) < np.exp(log_odds):
            keep(space, gap, first, stop)
            _copy_path(path, space.saved_path, first, stop)
        else:
            _copy_path(space.saved_path, path, first, stop)

    made, log_ratio = _count_losses(timeline, law, chain, space, gap)
    unexplained = 0 if timeline.strays else gap.losses - made
    chain.steps[FAULTS, gap.step] += unexplained
    chain.steps[CONSTANT, gap.step] += gap.log_paths + log_ratio
    chain.steps[LOG_WEIGHT, gap.step] += log_ratio  # the losses' refunds, and counts that no setting changes
