"""Metropolis moves of one block's entry pressure, which touch only the steps that the block bears on."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, routine, whole
from hpcmfp.numerics.lanes import (
    LANES,
    Lanes,
    both,
    first_lanes,
    flagged,
    lane_bits,
    lane_sum,
    load_at,
    splat,
    store_at,
    where,
)
from hpcmfp.numerics.vector_math import exp, ln
from hpcmfp.percolation.chain.course import RUN_FLAGS, RUN_LENGTH, RUN_PLACE, RUN_STEP, Course
from hpcmfp.percolation.chain.orderings import lost_threshold
from hpcmfp.percolation.chain.state import (
    BELOW,
    HIGHEST,
    LOWEST,
    NONE,
    OPTION,
    OWN,
    PLACE,
    RELEASING,
    RULE_GAIN,
    RULE_TERM,
    SELECTING,
    TOTAL,
    Chain,
    Law,
    extreme,
    follows_rule,
    log_selection,
    sums,
)
from hpcmfp.percolation.fields import deviate_of

_FACTORS_IN_A_PRODUCT = 24  # before its logarithm is taken, to stay within the range of a float
_STEP, _ROW, _VALUE, _TERM = range(4)
WALK = 3.0


class Prior(NamedTuple):
    """P_e = scale exp(spread deviate), with a normal deviate if `noisy`, and else an exponential one."""

    scale: np.ndarray
    spread: float
    noisy: bool
    water: np.ndarray
    alpha: float
    floor: float  # below any threshold, so a smaller sum is a rounding residue
    walk_shares: np.ndarray  # how often each block's proposal is a random walk, and not a fresh draw


@inline
def set_threshold(course: Course, chain: Chain, row: int, value: float) -> None:
    chain.thresholds[row] = value
    for run in range(course.run_starts[row], course.run_starts[row + 1]):
        chain.run_values[course.runs[run, RUN_PLACE]] = value


@inline
def _moved_below(below: Lanes, own: Lanes, counts: Lanes, old: float, new: float, floor: float) -> Lanes:
    moved = below + (where(own > new, new, 0.0) - where(own > old, old, 0.0))
    return where(counts, where(moved > floor, moved, 0.0), below)


@inline
def _frontier_change(course: Course, law: Law, chain: Chain, block: int, old: float, new: float, floor: float) -> float:
    """The change in ln P of the steps that pass this block over."""
    owns, belows, totals, places = chain.steps[OWN], chain.steps[BELOW], chain.steps[TOTAL], chain.steps[PLACE]
    change = outranked = splat(0.0)
    reach_before = reach_after = total_before = total_after = splat(1.0)
    factors = 0
    for index in range(course.run_starts[block], course.run_starts[block + 1]):
        first_flag, first, length = course.runs[index, RUN_FLAGS], course.runs[index, RUN_STEP], course.runs[index, RUN_LENGTH]
        for i in range(0, length, LANES):
            counts = both(flagged(chain.flags, first_flag + i, SELECTING), first_lanes(length - i))
            own, below, total = load_at(owns, first + i), load_at(belows, first + i), load_at(totals, first + i)
            moved, offset = _moved_below(below, own, counts, old, new, floor), load_at(places, first + i) * own
            reach_before *= where(below > 0.0, below + offset, own)
            reach_after *= where(moved > 0.0, moved + offset, own)
            outranked += where(moved > 0.0, 1.0, 0.0) - where(below > 0.0, 1.0, 0.0)
            total_before *= total
            total_after *= where(counts, total + (new - old), total)
            factors += 1
            if factors == _FACTORS_IN_A_PRODUCT:
                change += (law.inverse_c - 1) * ln(reach_after / reach_before)
                change -= law.inverse_c * ln(total_after / total_before)
                reach_before = reach_after = total_before = total_after = splat(1.0)
                factors = 0
    change += (law.inverse_c - 1) * ln(reach_after / reach_before) - law.inverse_c * ln(total_after / total_before)
    return lane_sum(change + law.log_inverse_c * outranked)


@inline
def _update_frontiers(course: Course, chain: Chain, block: int, old: float, new: float, floor: float) -> None:
    owns, belows, totals = chain.steps[OWN], chain.steps[BELOW], chain.steps[TOTAL]
    for index in range(course.run_starts[block], course.run_starts[block + 1]):
        first_flag, first, length = course.runs[index, RUN_FLAGS], course.runs[index, RUN_STEP], course.runs[index, RUN_LENGTH]
        for i in range(0, length, LANES):
            counts, step = both(flagged(chain.flags, first_flag + i, SELECTING), first_lanes(length - i)), first + i
            store_at(belows, step, _moved_below(load_at(belows, step), load_at(owns, step), counts, old, new, floor))
            store_at(totals, step, load_at(totals, step) + where(counts, new - old, 0.0))


@routine
def _rule_change(
    course: Course, chain: Chain, threshold_row: int, row: int, old: float, pending: np.ndarray, count: int
) -> tuple[float, int]:
    """The change in ln P of steps whose LOWEST or HIGHEST this threshold was or has become. Lists their updates."""
    steps, new, change = chain.steps, chain.thresholds[threshold_row], 0.0
    sign = 1.0 if row == LOWEST else -1.0
    for index in range(course.run_starts[threshold_row], course.run_starts[threshold_row + 1]):
        run = course.runs[index]
        for i in range(0, run[RUN_LENGTH], LANES):
            counts = both(flagged(chain.flags, run[RUN_FLAGS] + i, RELEASING), first_lanes(run[RUN_LENGTH] - i))
            aside = sign * load_at(steps[row], run[RUN_STEP] + i) < min(sign * old, sign * new)
            lanes = lane_bits(counts) & ~lane_bits(aside)
            while lanes:
                step = run[RUN_STEP] + i + trailing_zeros(lanes)
                lanes &= lanes - 1
                value = new if sign * new <= sign * steps[row, step] else extreme(course, chain, step, row)
                lowest, highest = (value, steps[HIGHEST, step]) if row == LOWEST else (steps[LOWEST, step], value)
                term = steps[RULE_GAIN, step] * follows_rule(lowest, highest, lost_threshold(course, chain, step))
                change += term - steps[RULE_TERM, step]
                pending[count, _STEP], pending[count, _ROW], pending[count, _VALUE] = step, row, value
                pending[count, _TERM] = term
                count += 1
    return change, count


@routine
def propose(prior: Prior, deviates: np.ndarray, proposals: np.ndarray, draws: np.ndarray) -> None:
    """For each block: a new deviate, its pressure, and the least gain in annealed ln P that gets it accepted."""
    for block in range(proposals.shape[1]):
        for row in range(4):
            proposals[row, block] = next_uniform(draws)
    for block in range(0, proposals.shape[1], LANES):
        now, uniform = load_at(deviates, block), load_at(proposals[0], block)
        walks = load_at(proposals[1], block) < load_at(prior.walk_shares, block)
        stride = (uniform - 0.5) * WALK
        if prior.noisy:
            walked = now + stride
            log_prior_ratio = 0.5 * (now * now - walked * walked)
        else:
            walked = now * exp(stride)
            log_prior_ratio = stride + now - walked
        deviate = where(walks, walked, deviate_of(uniform, load_at(proposals[3], block), prior.noisy))
        store_at(proposals[0], block, deviate)
        store_at(proposals[1], block, load_at(prior.scale, block) * exp(prior.spread * deviate))
        store_at(proposals[2], block, ln(load_at(proposals[2], block)) - where(walks, log_prior_ratio, 0.0))


@routine
def move_pressures(
    course: Course,
    law: Law,
    prior: Prior,
    chain: Chain,
    deviates: np.ndarray,
    proposals: np.ndarray,
    pending: np.ndarray,
    beta: float,
) -> None:
    """Try each block's proposal in turn."""
    steps, blocks = chain.steps, len(course.invasion_starts) - 1
    for block in range(blocks):
        old, new = chain.thresholds[block], proposals[1, block] + prior.water[block]
        change, own_steps = _frontier_change(course, law, chain, block, old, new, prior.floor), 0
        for i in range(course.invasion_starts[block], course.invasion_starts[block + 1]):
            step = chain.event_steps[course.invasions[i]]
            if chain.path[step, OPTION] != NONE:
                others, below = sums(course, chain, step, new)
                change += log_selection(law, new, below, others + new, steps[PLACE, step])
                change -= log_selection(law, old, steps[BELOW, step], steps[TOTAL, step], steps[PLACE, step])
                pending[own_steps, _STEP], pending[own_steps, _VALUE], pending[own_steps, _TERM] = step, below, others
                own_steps += 1
        count, old_terminal = own_steps, chain.thresholds[blocks + block]
        if course.reinvasion:
            set_threshold(course, chain, block, new)
            set_threshold(course, chain, blocks + block, prior.alpha * proposals[1, block] + prior.water[block])
            for threshold_row, row, was in (block, whole(LOWEST), old), (blocks + block, whole(HIGHEST), old_terminal):
                gain, count = _rule_change(course, chain, threshold_row, row, was, pending, count)
                change += gain
        if beta * change > proposals[2, block]:
            deviates[block] = proposals[0, block]
            set_threshold(course, chain, block, new)
            _update_frontiers(course, chain, block, old, new, prior.floor)
            for i in range(count):
                step = int(pending[i, _STEP])
                if i < own_steps:
                    steps[OWN, step], steps[BELOW, step] = new, pending[i, _VALUE]
                    steps[TOTAL, step] = new + pending[i, _TERM]
                else:
                    steps[int(pending[i, _ROW]), step], steps[RULE_TERM, step] = pending[i, _VALUE], pending[i, _TERM]
        elif course.reinvasion:
            set_threshold(course, chain, block, old)
            set_threshold(course, chain, blocks + block, old_terminal)


@routine
def move_places(law: Law, steps: np.ndarray, count: int, uniforms: np.ndarray, draws: np.ndarray, beta: float) -> None:
    """Try a fresh place within the invaded block for each step."""
    for step in range(0, count, LANES):
        for i in range(2 * LANES):
            uniforms[i] = next_uniform(draws)
        own, below, place = load_at(steps[OWN], step), load_at(steps[BELOW], step), load_at(steps[PLACE], step)
        fresh = load_at(uniforms, 0)
        change = where(below > 0.0, (law.inverse_c - 1) * ln((below + fresh * own) / (below + place * own)), 0.0)
        store_at(steps[PLACE], step, where(beta * change > ln(load_at(uniforms, LANES)), fresh, place))
