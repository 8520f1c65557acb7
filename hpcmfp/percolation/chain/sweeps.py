"""Sweep a chain while a stretch of the movie is annealed. Moves go mostly to what happened lately."""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, kernel, routine, unsigned, whole
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation.chain.base import Base, Prior, log_density
from hpcmfp.percolation.chain.orderings import shifts_in_a_visit, toggles_in_a_visit, visit
from hpcmfp.percolation.chain.pressures import Proposals, move_places, move_pressures, propose
from hpcmfp.percolation.chain.state import (
    NONE,
    Chain,
    Law,
    Stretch,
    fault_cost,
    fault_count,
    log_ratio,
    rule_terms,
    slack_at,
)
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.chain.workspace import Workspace

# Work is counted in moves of about 0.1 microseconds, by a fit to timings.
_RUN_WORK = 0.1  # for each run that a moved block bears on
_STEP_WORK = 0.02  # and each step
_CHEAP_MOVE = 8.0  # a block that costs more to move, for each of its events, is visited less often
_IDLE_WORTH = 0.2  # in events, of a block that only waits
_PATH_SHARE = 0.5  # of the sweeps that visit a gap. Both 0.12 and 2 gave more lag for the work
_STALE_STEPS = 8  # while a movie grows, the rate of a block that it does not touch is worked out this often
_OPTION_SHARE = 0.2  # of the sweeps that visit a gap whose path cannot change, to draw its options anew


class Activity(NamedTuple):
    """What the gaps that count so far say of each block."""

    gaps: np.ndarray  # their count, as an array of one
    changed: np.ndarray  # the last step at which the block was invaded or lost
    events: np.ndarray  # how often it was
    changed_before: np.ndarray  # by event: what that was for its block, before its gap counted
    runs: np.ndarray  # by row: the count of runs that have begun
    reach: np.ndarray  # the steps in those runs, to their ends
    touched: np.ndarray  # whether any of this has changed since the block's rate was worked out


class Pace(NamedTuple):
    memory: float  # the steps before a stretch that count as recent
    field: float  # visits to each block in a sweep, 1 or 0
    fades_fast: bool  # a waiting block's rate is the share of its steps that are recent, which this squares


@routine
def _count_gap(timeline: Timeline, chain: Chain, activity: Activity, gap: Any, following: Any) -> None:
    blocks = len(chain.quantiles)
    for row, place in timeline.new_runs[gap.run : following.run]:
        chain.run_values[place] = chain.thresholds[row]
        run = timeline.runs[timeline.run_starts[row] + activity.runs[row]]
        activity.runs[row] += 1
        activity.reach[row % blocks] += run.stop - run.first
        activity.touched[row % blocks] = True
    for event in range(gap.event, following.event):
        block = timeline.event_rows[event] % blocks
        activity.changed_before[event] = activity.changed[block]
        activity.changed[block] = following.step - 1
        activity.events[block] += 1
        activity.touched[block] = True


@routine
def _forget_gap(timeline: Timeline, chain: Chain, activity: Activity, gap: Any, following: Any) -> None:
    """Undo `_count_gap`."""
    blocks = len(chain.quantiles)
    for row, _ in timeline.new_runs[gap.run : following.run]:
        activity.runs[row] -= 1
        run = timeline.runs[timeline.run_starts[row] + activity.runs[row]]
        activity.reach[row % blocks] -= run.stop - run.first
        activity.touched[row % blocks] = True
    for event in range(gap.event, following.event):
        block = timeline.event_rows[event] % blocks
        activity.changed[block] = activity.changed_before[event]
        activity.events[block] -= 1
        activity.touched[block] = True
        chain.invasion_steps[event] = NONE


@inline
def _recency(age: int, memory: float) -> float:
    return (memory / age) ** 2 if age > memory else 1.0


@inline
def _steps_borne(timeline: Timeline, activity: Activity, block: int, since: float, stop: int) -> tuple[float, int]:
    """Of the steps before `stop`, how many the block bears on: from `since` on, and in all."""
    recent = 0.0
    total = activity.reach[block]
    for row in block, block + len(activity.reach):
        first = timeline.run_starts[row]
        for number in range(first + activity.runs[row] - 1, first - 1, -1):
            run = timeline.runs[number]
            if run.stop <= since:
                break
            total -= max(run.stop - stop, 0)
            recent += min(run.stop, stop) - max(run.first, since)
    return recent, total


@inline
def _block_rate(
    timeline: Timeline, activity: Activity, stretch: Stretch, pace: Pace, block: int
) -> tuple[float, float]:
    """The visits that a sweep pays to the block, and their work.

    A block matters to the stretch if it changed lately, or if much of what is known of it was learnt lately.
    """
    recent, steps = _steps_borne(timeline, activity, block, stretch.first - pace.memory, stretch.stop)
    runs = activity.runs[block] + activity.runs[block + len(activity.reach)]
    cost = 2.5 + (runs * _RUN_WORK + steps * _STEP_WORK) * (1 + timeline.reinvasion)
    rate = _recency(stretch.first - activity.changed[block], pace.memory)
    share = recent / max(steps, 1)
    rate = max(rate, share * share if pace.fades_fast else share)
    rate *= pace.field * np.sqrt(min(_CHEAP_MOVE * (_IDLE_WORTH + activity.events[block]) / cost, 1.0))
    return rate, rate * cost


@routine
def _block_visits(
    timeline: Timeline,
    activity: Activity,
    stretch: Stretch,
    pace: Pace,
    all_stale: bool,
    rates: np.ndarray,
    visits: np.ndarray,
) -> float:
    """The running sum of the visits that a sweep pays to the blocks, in the order of birth. Returns their work."""
    total = work = 0.0
    for index in range(len(visits)):
        block = unsigned(timeline.by_birth[index])
        if all_stale or activity.touched[block]:
            rates[index, 0], rates[index, 1] = _block_rate(timeline, activity, stretch, pace, whole(block))
            activity.touched[block] = False
        total += rates[index, 0]
        work += rates[index, 1]
        visits[index] = total
    return work


@inline
def _gap_rate(timeline: Timeline, pace: Pace, gap: Any) -> tuple[float, float]:
    """The visits that a sweep pays to the gap while it is recent, and their work."""
    rate = _PATH_SHARE if pace.field else 1.0
    if not shifts_in_a_visit(gap) + toggles_in_a_visit(timeline, gap):
        rate = _OPTION_SHARE * (timeline.strays or timeline.mobility)
    evaluated = (2 + toggles_in_a_visit(timeline, gap) / 2) * gap.invasions
    evaluated += shifts_in_a_visit(gap) * np.log(gap.invasions)
    return rate, rate * (5 + evaluated * (1.4 + gap.words / 6))


@routine
def _gap_visits(timeline: Timeline, stretch: Stretch, pace: Pace, rates: np.ndarray, visits: np.ndarray) -> float:
    total = work = 0.0
    for index in range(len(visits)):
        if rates[index, 0]:
            recency = _recency(stretch.first - timeline.gaps[index].step, pace.memory)
            total += recency * rates[index, 0]
            work += recency * rates[index, 1]
        visits[index] = total
    return work


@routine
def _choose(visits: np.ndarray, random: np.ndarray, chosen: np.ndarray) -> int:
    """A systematic sample of indices, in ascending order, from the running sum of their rates. Returns its size."""
    point = next_uniform(random)
    count = index = 0
    while len(visits) and point < visits[len(visits) - 1]:
        stride = 1
        while visits[index] <= point:  # gallop
            if index + stride < len(visits) and visits[index + stride] <= point:
                index += stride
                stride *= 2
            elif stride > 1:
                stride //= 2
            else:
                index += 1
        if count == 0 or chosen[count - 1] != index:
            chosen[count] = index
            count += 1
        point += 1
    return count


@inline
def _born_before(timeline: Timeline, step: int) -> int:
    low = 0
    high = len(timeline.births)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if timeline.births[middle] < step else (low, middle)
    return low


@inline
def _gain(law: Law, base: Base, chain: Chain, stretch: Stretch, newborn: np.ndarray, earlier_beta: float) -> float:
    """The incremental log weight, from the earlier beta to the stretch's."""
    ratio = log_ratio(law, chain.steps, stretch.first, stretch.stop)
    for block in newborn:
        ratio -= log_density(base, block, chain.quantiles[block])
    dearer = stretch.beta * fault_cost(law, stretch.beta) - earlier_beta * fault_cost(law, earlier_beta)
    gain = (stretch.beta - earlier_beta) * ratio - dearer * fault_count(chain.steps, stretch.first, stretch.stop)
    gain += stretch.beta * rule_terms(chain.steps, stretch.first, stretch.stop, stretch.slack)
    return gain - earlier_beta * rule_terms(chain.steps, stretch.first, stretch.stop, slack_at(law, earlier_beta))


@kernel
def anneal(
    timeline: Timeline,
    law: Law,
    prior: Prior,
    base: Base,
    chain: Chain,
    activity: Activity,
    space: Workspace,
    proposals: Proposals,
    pace: Pace,
    stretches: np.ndarray,
    beta_starts: np.ndarray,
    betas: np.ndarray,
    watched: np.ndarray,
    draws: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Anneal each (first gap, stop gap) of `stretches` in turn, through betas[beta_starts[i]:beta_starts[i + 1]].

    The chain is taken to be at a stretch's first beta, and makes a sweep at each of the others. Returns the log weight
    gained on the way to each beta, and the work. `draws` gets the watched blocks' quantiles at evenly spaced sweeps.
    A gap that is first reached at beta = 0 draws its path from the base.
    """
    gains = np.zeros(len(betas))
    block_rates = np.zeros((len(chain.quantiles), 2))
    block_visits = np.empty(len(chain.quantiles))
    gap_rates = np.empty((max(stretches[0, 1], stretches[-1, 1]), 2))
    for number in range(len(gap_rates)):
        gap_rates[number, 0], gap_rates[number, 1] = _gap_rate(timeline, pace, timeline.gaps[number])
    gap_visits = np.empty(len(timeline.gaps))
    chosen_gaps = np.empty(len(timeline.gaps), np.int64)
    uniforms = np.empty(2 * LANES)
    fresh = Stretch(0, 0, 0.0, 0.0)  # the latest for which all blocks' rates were worked out
    work = 0.0
    for part in range(len(stretches)):
        first_gap, stop_gap = stretches[part]
        first = timeline.gaps[first_gap].step
        stop = timeline.gaps[stop_gap].step
        stretch = Stretch(first, stop, betas[beta_starts[part]], slack_at(law, betas[beta_starts[part]]))
        counted = activity.gaps[0]
        activity.gaps[0] = stop_gap
        for number in range(counted - 1, stop_gap - 1, -1):
            _forget_gap(timeline, chain, activity, timeline.gaps[number], timeline.gaps[number + 1])
        for number in range(counted, stop_gap):
            gap = timeline.gaps[number]
            _count_gap(timeline, chain, activity, gap, timeline.gaps[number + 1])
            visit(timeline, law, chain, space, gap, 1.0 if number < first_gap else stretch.beta, False)
        newborn = _born_before(timeline, first)
        born = _born_before(timeline, stop)
        all_stale = part == 0 or max(abs(first - fresh.first), abs(stop - fresh.stop)) >= _STALE_STEPS
        if all_stale:
            fresh = stretch
        sweep_work = 10 + _block_visits(timeline, activity, stretch, pace, all_stale, block_rates, block_visits[:born])
        sweep_work += _gap_visits(timeline, stretch, pace, gap_rates, gap_visits[:stop_gap])

        for sweep in range(beta_starts[part] + 1, beta_starts[part + 1]):
            stretch = Stretch(first, stop, betas[sweep], slack_at(law, betas[sweep]))
            if betas[sweep] != betas[sweep - 1]:
                gains[sweep] = _gain(law, base, chain, stretch, timeline.by_birth[newborn:born], betas[sweep - 1])

            count = _choose(block_visits[:born], chain.random, proposals.blocks)
            older = whole(0)
            for index in range(count):
                older += proposals.blocks[index] < newborn
                proposals.blocks[index] = timeline.by_birth[proposals.blocks[index]]
            propose(prior, base, chain, proposals, count, older, stretch.beta)
            move_pressures(timeline, law, prior, chain, stretch, proposals, count)
            move_places(law, chain, stretch, whole(max(first - pace.memory, 0.0)), uniforms)
            for number in chosen_gaps[: _choose(gap_visits[:stop_gap], chain.random, chosen_gaps)]:
                beta = 1.0 if number < first_gap else stretch.beta
                visit(timeline, law, chain, space, timeline.gaps[number], beta, True)
            work += sweep_work

            for index in range(len(watched)):
                draws[(sweep - 1) * len(draws) // (len(betas) - 1), index] = chain.quantiles[watched[index]]
    return gains, work
