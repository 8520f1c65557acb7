"""Metropolis moves of one block's entry pressure, which touch only the steps that the block bears on."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, kernel, routine, unsigned, whole
from hpcmfp.numerics.lanes import (
    LANES,
    Lanes,
    both,
    flagged,
    lane_bits,
    lane_sum,
    lanes_between,
    load,
    load_at,
    mask_of,
    splat,
    store,
    store_at,
    where,
)
from hpcmfp.numerics.vector_math import exp, ln, minimum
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
    sum_below,
)
from hpcmfp.percolation.fields import deviate_of

_FACTORS_IN_A_PRODUCT = 24  # before its logarithm is taken, to stay within the range of a float
_STEP, _ROW, _VALUE, _TERM = range(4)
DEVIATE, _PRESSURE, _FIRST_BAR, _SECOND_BAR, _ANGLE, _VISIT, PROPOSAL_ROWS = range(7)


class Prior(NamedTuple):
    """P_e = scale exp(spread deviate), with a normal deviate if `noisy`, and else an exponential one."""

    scale: np.ndarray
    spread: float
    noisy: bool
    water: np.ndarray
    alpha: float
    floor: float  # below any threshold, so a smaller sum is a rounding residue
    visits: np.ndarray  # the share of sweeps in which each block gets a proposal
    # Annealing starts from, and proposals come from, the *base*: the prior, mixed with a copy of it that is
    # shifted and scaled for each block to resemble the posterior.
    guided_share: float
    centres: np.ndarray
    widths: np.ndarray


class Room(NamedTuple):
    """For the changes that a proposal would make."""

    tiles: np.ndarray  # a tile's number, then a bit for each of its steps that changes
    sums: np.ndarray
    pending: np.ndarray


@inline
def set_threshold(course: Course, chain: Chain, row: int, value: float) -> None:
    chain.thresholds[row] = value
    for run in range(course.run_starts[row], course.run_starts[row + 1]):
        chain.run_values[course.runs[run, RUN_PLACE]] = value


@inline
def _bounds(course: Course, run: int) -> tuple[int, int, int]:
    """A run's first step, its end, and the offset from a step to its flag."""
    run = unsigned(run)
    first = course.runs[run, RUN_STEP]
    return first, first + course.runs[run, RUN_LENGTH], course.runs[run, RUN_FLAGS] - first


@inline
def _counting(chain: Chain, first: int, end: int, to_flag: int, step: int, bit: int) -> Lanes:
    """Which of the LANES steps from this one on are in the run, and flagged."""
    if first <= step and step + LANES <= end:
        return flagged(chain.flags, step + to_flag, bit)
    return both(flagged(chain.flags, step + to_flag, bit), lanes_between(first - step, end - step))


@inline
def _rank_change(
    course: Course, law: Law, chain: Chain, block: int, old: float, new: float, floor: float, room: Room
) -> tuple[float, int]:
    """The change in ln P from the sums below, over steps that pass this block over. Lists the tiles of LANES steps
    that change, with their new sums, and returns their count too."""
    owns, belows, places, tiles = chain.steps[OWN], chain.steps[BELOW], chain.steps[PLACE], room.tiles
    least, count = min(old, new), 0
    for index in range(course.run_starts[block], course.run_starts[block + 1]):
        first, end, to_flag = _bounds(course, index)
        for tile in range(first // LANES, (end + LANES - 1) // LANES):
            counts = _counting(chain, first, end, to_flag, tile * LANES, SELECTING)
            lanes = lane_bits(both(counts, load(owns, tile) > least))
            tiles[unsigned(count)] = tile << LANES | lanes
            count += lanes != 0
    change, outranked = splat(0.0), splat(0.0)
    for start in range(0, count, _FACTORS_IN_A_PRODUCT):
        before = after = splat(1.0)
        for i in range(start, min(start + _FACTORS_IN_A_PRODUCT, count)):
            tile, counts = tiles[unsigned(i)] >> LANES, mask_of(tiles[unsigned(i)])
            own, below, place = load(owns, tile), load(belows, tile), load(places, tile)
            moved = where(both(counts, own > old), below - old, below)
            moved = where(both(counts, own > new), moved + new, moved)
            before *= where(below > 0.0, below + place * own, own)
            after *= where(moved > floor, moved + place * own, own)
            outranked = where(moved > floor, outranked + 1.0, outranked)
            outranked = where(below > 0.0, outranked - 1.0, outranked)
            store(room.sums, i, where(moved > floor, moved, 0.0) - below)
        change += ln(after / before)
    return lane_sum((law.inverse_c - 1) * change + law.log_inverse_c * outranked), count


@inline
def _shift_totals(course: Course, chain: Chain, block: int, shift: float) -> float:
    """Add to the total of each frontier that passes this block over. Returns the change in the sum of ln(total)."""
    totals, change, before, after, factors = chain.steps[TOTAL], splat(0.0), splat(1.0), splat(1.0), 0
    for index in range(course.run_starts[block], course.run_starts[block + 1]):
        first, end, to_flag = _bounds(course, index)
        for tile in range(first // LANES, (end + LANES - 1) // LANES):
            total = load(totals, tile)
            moved = where(_counting(chain, first, end, to_flag, tile * LANES, SELECTING), total + shift, total)
            store(totals, tile, moved)
            before, after, factors = before * total, after * moved, factors + 1
            if factors == _FACTORS_IN_A_PRODUCT:
                change, before, after, factors = change + ln(after / before), splat(1.0), splat(1.0), 0
    return lane_sum(change + ln(after / before))


@routine
def _rule_change(
    course: Course, chain: Chain, threshold_row: int, row: int, old: float, pending: np.ndarray, count: int
) -> tuple[float, int]:
    """The change in ln P of steps whose LOWEST or HIGHEST this threshold was or has become. Lists their updates."""
    steps, new, change = chain.steps, chain.thresholds[threshold_row], 0.0
    sign = 1.0 if row == LOWEST else -1.0
    for index in range(course.run_starts[threshold_row], course.run_starts[threshold_row + 1]):
        first, end, to_flag = _bounds(course, index)
        for tile in range(first - first % LANES, end, LANES):
            counts = _counting(chain, first, end, to_flag, tile, RELEASING)
            aside = sign * load_at(steps[row], tile) < min(sign * old, sign * new)
            lanes = lane_bits(counts) & ~lane_bits(aside)
            while lanes:
                step = tile + trailing_zeros(lanes)
                lanes &= lanes - 1
                value = new if sign * new <= sign * steps[row, step] else extreme(course, chain, step, row)
                lowest, highest = (value, steps[HIGHEST, step]) if row == LOWEST else (steps[LOWEST, step], value)
                term = steps[RULE_GAIN, step] * follows_rule(lowest, highest, lost_threshold(course, chain, step))
                change += term - steps[RULE_TERM, step]
                pending[count, _STEP], pending[count, _ROW], pending[count, _VALUE] = step, row, value
                pending[count, _TERM] = term
                count += 1
    return change, count


@inline
def _log_tilt(prior: Prior, deviate: Lanes, centre: Lanes, width: Lanes) -> Lanes:
    """ln(base / prior)."""
    unit = (deviate - centre) / width
    exponent = 0.5 * (deviate * deviate - unit * unit) if prior.noisy else where(unit < 0.0, -np.inf, deviate - unit)
    return ln(1 - prior.guided_share + prior.guided_share * exp(minimum(exponent, splat(600.0))) / width)


@kernel
def propose(prior: Prior, deviates: np.ndarray, proposals: np.ndarray, draws: np.ndarray, beta: float) -> float:
    """For each block: a deviate from the base, its pressure, and the gains in annealed ln P that its two tests ask
    for. Returns ln(base / prior) of the present deviates."""
    for row in range(PROPOSAL_ROWS):
        for block in range(proposals.shape[1]):
            proposals[row, block] = next_uniform(draws)
    total = splat(0.0)
    for tile in range(proposals.shape[1] // LANES):
        centre, width = load(prior.centres, tile), load(prior.widths, tile)
        unit = deviate_of(load(proposals[DEVIATE], tile), load(proposals[_ANGLE], tile), prior.noisy)
        deviate = where(load(proposals[_PRESSURE], tile) < prior.guided_share, centre + width * unit, unit)
        present = _log_tilt(prior, load(deviates, tile), centre, width)
        odds = beta * (_log_tilt(prior, deviate, centre, width) - present)
        store(proposals[DEVIATE], tile, deviate)
        store(proposals[_PRESSURE], tile, load(prior.scale, tile) * exp(prior.spread * deviate))
        store(proposals[_FIRST_BAR], tile, ln(load(proposals[_FIRST_BAR], tile)) + odds)
        store(proposals[_SECOND_BAR], tile, ln(load(proposals[_SECOND_BAR], tile)))
        total += present
    return lane_sum(total)


@routine
def move_pressures(
    course: Course,
    law: Law,
    prior: Prior,
    chain: Chain,
    deviates: np.ndarray,
    proposals: np.ndarray,
    room: Room,
    beta: float,
) -> None:
    """Try each block's proposal in turn."""
    steps, blocks, pending = chain.steps, len(course.invasion_starts) - 1, room.pending
    for block in range(blocks):
        if proposals[_VISIT, block] > prior.visits[block]:
            continue
        old, new = chain.thresholds[block], proposals[_PRESSURE, block] + prior.water[block]
        (change, tiles), own_steps = _rank_change(course, law, chain, block, old, new, prior.floor, room), 0
        for i in range(course.invasion_starts[block], course.invasion_starts[block + 1]):
            step = chain.event_steps[course.invasions[i]]
            if chain.path[step, OPTION] != NONE:
                others, below = steps[TOTAL, step] - old, sum_below(course, chain, step, new)
                change += log_selection(law, new, below, others + new, steps[PLACE, step])
                change -= log_selection(law, old, steps[BELOW, step], others + old, steps[PLACE, step])
                pending[own_steps, _STEP], pending[own_steps, _VALUE], pending[own_steps, _TERM] = step, below, others
                own_steps += 1
        count, old_terminal = own_steps, chain.thresholds[blocks + block]
        if course.reinvasion:
            set_threshold(course, chain, block, new)
            set_threshold(course, chain, blocks + block, prior.alpha * proposals[_PRESSURE, block] + prior.water[block])
            for threshold_row, row, was in (block, whole(LOWEST), old), (blocks + block, whole(HIGHEST), old_terminal):
                gain, count = _rule_change(course, chain, threshold_row, row, was, pending, count)
                change += gain
        accepted = beta * change > proposals[_FIRST_BAR, block]
        # The totals seldom decide, so they are a second test (delayed acceptance) that few proposals need.
        if (
            accepted
            and -beta * law.inverse_c * _shift_totals(course, chain, block, new - old) < proposals[_SECOND_BAR, block]
        ):
            _shift_totals(course, chain, block, old - new)
            accepted = False
        if accepted:
            deviates[block] = proposals[DEVIATE, block]
            set_threshold(course, chain, block, new)
            for i in range(tiles):
                tile = room.tiles[unsigned(i)] >> LANES
                store(steps[BELOW], tile, load(steps[BELOW], tile) + load(room.sums, i))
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
