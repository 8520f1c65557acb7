"""Metropolis moves of one block's entry pressure, which touch only the steps that the block bears on."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, routine, unsigned, whole
from hpcmfp.numerics.lanes import (
    LANES,
    Lanes,
    lane_bits,
    lane_sum,
    lanes_between,
    load_at,
    load_bytes,
    nonzero_bytes,
    splat,
    store_at,
    where,
)
from hpcmfp.numerics.vector_math import ln
from hpcmfp.percolation.chain.base import Base, Prior, draw, log_density, to_pressures
from hpcmfp.percolation.chain.state import (
    BELOW,
    HIGHEST,
    LOWEST,
    MISS,
    NO_SLACK,
    NONE,
    OWN,
    PLACE,
    RELEASED,
    RELEASING,
    RULE_GAIN,
    SELECTING,
    TOTAL,
    Chain,
    Law,
    Stretch,
    extreme,
    log_selection,
    rule_miss,
    rule_term,
    sum_below,
)
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.rules import entry_threshold, terminal_threshold

_FACTORS_IN_A_PRODUCT = 16  # before its logarithm is taken, to stay within the range of a float
_IN_EACH_BYTE = 0x0101010101010101
_ALL_FLAGS = _IN_EACH_BYTE << SELECTING | _IN_EACH_BYTE << RELEASING

# A step's new BELOW and TOTAL, if `row` is OWN; or else its new value in that row, and its new RELEASED.
UPDATE = np.dtype([("step", np.int64), ("row", np.int64), ("value", float), ("other", float)])


class Proposals(NamedTuple):
    """For the blocks of one sweep."""

    blocks: np.ndarray
    quantiles: np.ndarray
    pressures: np.ndarray
    bars: np.ndarray  # (2, proposal): the gains in annealed ln P that its two tests ask for
    updates: np.ndarray  # those that one proposal would make


class _Shift(NamedTuple):
    """Of one block's T_e."""

    old: float
    new: float
    floor: float  # the prior's


@inline
def _runs(timeline: Timeline, row: int) -> range:
    return range(timeline.run_starts[unsigned(row)], timeline.run_starts[unsigned(row + 1)])


@inline
def _set_threshold(timeline: Timeline, chain: Chain, row: int, value: float, stop: int) -> None:
    chain.thresholds[row] = value
    for number in _runs(timeline, row):
        run = timeline.runs[unsigned(number)]
        if run.first >= stop:
            break
        chain.run_values[unsigned(run.place)] = value


@inline
def _counting(chain: Chain, run: Any, first: int, stop: int, step: int, which: int) -> Lanes:
    """Which of the LANES steps from this one on are in first:stop, and have the run's entry in that set."""
    flags = load_bytes(chain.flags, step + run.flags) & (_IN_EACH_BYTE << which)
    flags &= -1 << 8 * max(first - step, 0)
    flags &= _ALL_FLAGS >> 8 * max(step + LANES - stop, 0)
    return nonzero_bytes(flags)


@inline
def _pass_over(
    timeline: Timeline, law: Law, chain: Chain, block: int, shift: _Shift, start: int, stop: int, applying: bool
) -> float:
    """Go through those of the steps start:stop that pass the block over. Derived from `log_selection`.

    Returns the change in ln P from their sums below. If `applying`, it changes their sums instead, and returns the
    change in ln P from their totals.
    """
    owns = chain.steps[OWN]
    belows = chain.steps[BELOW]
    places = chain.steps[PLACE]
    totals = chain.steps[TOTAL]
    change = splat(0.0)
    before = after = splat(1.0)
    factors = 0
    for number in _runs(timeline, block):
        run = timeline.runs[unsigned(number)]
        if run.first >= stop:
            break
        first = max(run.first, start)
        end = min(run.stop, stop)
        for step in range(first & -LANES, end if first < end else 0, LANES):
            passing = _counting(chain, run, first, end, step, SELECTING)
            own = where(passing, load_at(owns, step), 0.0)
            below = load_at(belows, step)
            moved = below - where(own > shift.old, shift.old, 0.0) + where(own > shift.new, shift.new, 0.0)
            if applying:
                store_at(belows, step, where(moved > shift.floor, moved, 0.0))
                total = load_at(totals, step)
                before *= total
                total += where(own > 0.0, shift.new - shift.old, 0.0)
                after *= total
                store_at(totals, step, total)
            else:
                own = load_at(owns, step)
                within = load_at(places, step) * own
                before *= where(below > 0.0, below + within, law.first_place * own)
                after *= where(moved > shift.floor, moved + within, law.first_place * own)
            factors += 1
            if factors % _FACTORS_IN_A_PRODUCT == 0:
                change += ln(after / before)
                before = after = splat(1.0)
    if factors == 0:
        return 0.0
    return (-law.inverse_c if applying else law.inverse_c - 1) * lane_sum(change + ln(after / before))


@inline
def _passing_change(
    timeline: Timeline, law: Law, chain: Chain, stretch: Stretch, block: int, shift: _Shift, applying: bool
) -> float:
    """`_pass_over` for all steps, in annealed ln P."""
    change = 0.0
    for annealed in range(2):
        start, stop, power = (stretch.first, stretch.stop, stretch.beta) if annealed else (0, stretch.first, 1.0)
        change += power * _pass_over(timeline, law, chain, block, shift, start, stop, applying)
    return change


@inline
def _rule_change(
    timeline: Timeline,
    chain: Chain,
    stretch: Stretch,
    source: int,
    row: int,
    new: float,
    updates: np.ndarray,
    count: int,
) -> tuple[float, int]:
    """The change in annealed ln P of steps whose LOWEST, HIGHEST or RELEASED is or would be the threshold `source`.

    It lists their updates, and leaves the threshold at its new value if a step had to be searched afresh.
    """
    steps = chain.steps
    sign = 1.0 if row == LOWEST else -1.0
    old = chain.thresholds[source]
    reach = min(sign * old, sign * new)
    change = 0.0
    for number in _runs(timeline, source):
        run = timeline.runs[unsigned(number)]
        if run.first >= stretch.stop:
            break
        end = min(run.stop, stretch.stop)
        for tile in range(run.first & -LANES, end, LANES):
            counts = _counting(chain, run, run.first, end, tile, RELEASING)
            unmoved = lane_bits(sign * load_at(steps[row], tile) < reach)
            if row == HIGHEST:
                unmoved &= ~lane_bits(load_at(steps[RELEASED], tile) == old)
            lanes = lane_bits(counts) & ~unmoved
            if lanes and chain.thresholds[source] != new:
                _set_threshold(timeline, chain, source, new, stretch.stop)
            while lanes:
                step = tile + trailing_zeros(lanes)
                lanes &= lanes - 1
                value = new if sign * new <= sign * steps[row, step] else extreme(timeline, chain, step, row)
                lowest = value if row == LOWEST else steps[LOWEST, step]
                highest = steps[HIGHEST, step] if row == LOWEST else value
                released = new if row == HIGHEST and steps[RELEASED, step] == old else steps[RELEASED, step]
                miss = rule_miss(lowest, highest, released)
                power, slack = (1.0, NO_SLACK) if step < stretch.first else (stretch.beta, stretch.slack)
                gain = power * steps[RULE_GAIN, step]
                change += rule_term(gain, miss, slack) - rule_term(gain, steps[MISS, step], slack)
                update = updates[count]
                update.step = step
                update.row = row
                update.value = value
                update.other = released
                count += 1
    return change, count


@inline
def _own_change(
    timeline: Timeline, law: Law, chain: Chain, stretch: Stretch, block: int, new: float, updates: np.ndarray
) -> tuple[float, int]:
    """The change in annealed ln P of the steps that invade the block. It lists their new BELOW and TOTAL."""
    steps = chain.steps
    change = 0.0
    count = 0
    for index in range(timeline.invasion_starts[block], timeline.invasion_starts[block + 1]):
        step = chain.invasion_steps[timeline.invasions[index]]
        if step != NONE:
            stays_lowest = steps[BELOW, step] == 0 and new <= steps[OWN, step]
            below = 0.0 if stays_lowest else sum_below(timeline, chain, step, new)
            total = steps[TOTAL, step] - steps[OWN, step] + new
            gain = log_selection(law, new, below, total, steps[PLACE, step])
            gain -= log_selection(law, steps[OWN, step], steps[BELOW, step], steps[TOTAL, step], steps[PLACE, step])
            change += gain * (1.0 if step < stretch.first else stretch.beta)
            update = updates[count]
            update.step = step
            update.row = OWN
            update.value = below
            update.other = total
            count += 1
    return change, count


@inline
def _accept(chain: Chain, new: float, proposals: Proposals, updates: int) -> None:
    steps = chain.steps
    for update in proposals.updates[:updates]:
        if update.row == OWN:
            steps[OWN, update.step] = new
            steps[BELOW, update.step] = update.value
            steps[TOTAL, update.step] = update.other
        else:
            steps[update.row, update.step] = update.value
            steps[RELEASED, update.step] = update.other
            steps[MISS, update.step] = rule_miss(steps[LOWEST, update.step], steps[HIGHEST, update.step], update.other)


@routine
def propose(
    prior: Prior, base: Base, chain: Chain, proposals: Proposals, count: int, newborn: int, beta: float
) -> None:
    """Draw from the base for the first `count` blocks. Those from index `newborn` on bear only on the stretch."""
    for index in range(count):
        proposals.pressures[index] = proposals.quantiles[index] = draw(base, proposals.blocks[index], chain.random)
        proposals.bars[0, index] = next_uniform(chain.random)
        proposals.bars[1, index] = next_uniform(chain.random)
    to_pressures(prior, proposals.blocks, proposals.pressures, count)
    for index in range(0, count, LANES):
        for test in range(2):
            store_at(proposals.bars[test], index, ln(load_at(proposals.bars[test], index)))
    for index in range(count):
        block = proposals.blocks[index]
        tilt = log_density(base, block, proposals.quantiles[index]) - log_density(base, block, chain.quantiles[block])
        proposals.bars[0, index] += tilt * (1.0 if index < newborn else beta)


@routine
def move_pressures(
    timeline: Timeline, law: Law, prior: Prior, chain: Chain, stretch: Stretch, proposals: Proposals, count: int
) -> None:
    """Try each proposal in turn."""
    blocks = len(chain.quantiles)
    for index in range(count):
        block = proposals.blocks[index]
        pressure = proposals.pressures[index]
        old = chain.thresholds[block], chain.thresholds[blocks + block]
        water = prior.water[block]
        new = entry_threshold(pressure, water), terminal_threshold(pressure, water, prior.alpha)

        shift = _Shift(old[0], new[0], prior.floor)
        change = _passing_change(timeline, law, chain, stretch, block, shift, False)
        gain, updates = _own_change(timeline, law, chain, stretch, block, new[0], proposals.updates)
        change += gain
        for terminal in range(2 if timeline.reinvasion else 0):
            row = whole(HIGHEST if terminal else LOWEST)
            source = block + terminal * blocks
            gain, updates = _rule_change(
                timeline, chain, stretch, source, row, new[terminal], proposals.updates, updates
            )
            change += gain
        accepted = change > proposals.bars[0, index]
        if accepted:  # The totals seldom decide, so they are a second test (delayed acceptance).
            for applied in shift, _Shift(shift.new, shift.old, shift.floor):  # the second undoes the first
                change = _passing_change(timeline, law, chain, stretch, block, applied, True)
                accepted &= change > proposals.bars[1, index]
                if accepted:
                    break
        if accepted:
            chain.quantiles[block] = proposals.quantiles[index]
            _accept(chain, new[0], proposals, updates)
        for terminal in range(2):
            value = new[terminal] if accepted else old[terminal]
            if chain.thresholds[block + terminal * blocks] != value:
                _set_threshold(timeline, chain, block + terminal * blocks, value, stretch.stop)


@routine
def move_places(law: Law, chain: Chain, stretch: Stretch, start: int, uniforms: np.ndarray) -> None:
    """Try a fresh place within the invaded block, for each step from `start` on."""
    steps = chain.steps
    for step in range(start, stretch.stop, LANES):
        for index in range(2 * LANES):
            uniforms[index] = next_uniform(chain.random)
        own = load_at(steps[OWN], step)
        below = load_at(steps[BELOW], step)
        place = load_at(steps[PLACE], step)
        fresh = load_at(uniforms, 0)
        change = where(below > 0.0, (law.inverse_c - 1) * ln((below + fresh * own) / (below + place * own)), 0.0)
        change *= where(lanes_between(0, stretch.first - step), 1.0, stretch.beta)
        store_at(steps[PLACE], step, where(change > ln(load_at(uniforms, LANES)), fresh, place))
