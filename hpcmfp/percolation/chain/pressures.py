"""Metropolis moves of one block's entry pressure, which touch only the steps that the block bears on."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, routine, unsigned, whole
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
from hpcmfp.numerics.vector_math import ln
from hpcmfp.percolation.chain.base import Base, Prior, draw, log_density, to_pressures
from hpcmfp.percolation.chain.state import (
    BELOW,
    HIGHEST,
    LOWEST,
    NONE,
    OWN,
    PLACE,
    RELEASING,
    RULE_GAIN,
    RULE_TERM,
    SELECTING,
    TOTAL,
    Chain,
    Law,
    Stretch,
    extreme,
    log_selection,
    lost_threshold,
    sum_below,
)
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.rules import entry_threshold, follows_rule, terminal_threshold

_FACTORS_IN_A_PRODUCT = 24  # before its logarithm is taken, to stay within the range of a float

UPDATE = np.dtype([("step", np.int64), ("row", np.int64), ("value", float), ("term", float)])


class Proposals(NamedTuple):
    """For the blocks of one sweep."""

    blocks: np.ndarray
    quantiles: np.ndarray
    pressures: np.ndarray
    bars: np.ndarray  # (2, proposal): the gains in annealed ln P that its two tests ask for
    # The changes that one proposal would make:
    tiles: np.ndarray  # the number of a tile of LANES steps, then a bit for each of its steps that changes
    sums: np.ndarray  # the change in BELOW, for each of those
    updates: np.ndarray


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
    if first <= step and step + LANES <= stop:
        return flagged(chain.flags, step + run.flags, 1 << which)
    return both(flagged(chain.flags, step + run.flags, 1 << which), lanes_between(first - step, stop - step))


@inline
def _list_tiles(timeline: Timeline, chain: Chain, block: int, least: float, stop: int, tiles: np.ndarray) -> int:
    """The steps that pass the block over for one above `least`, in the order of time. Returns the count of tiles."""
    owns = chain.steps[OWN]
    count = 0
    for number in _runs(timeline, block):
        run = timeline.runs[unsigned(number)]
        if run.first >= stop:
            break
        end = min(run.stop, stop)
        for tile in range(run.first >> 3, (end + LANES - 1) >> 3):
            counts = _counting(chain, run, run.first, end, tile * LANES, SELECTING)
            lanes = lane_bits(both(counts, load(owns, tile) > least))
            tiles[unsigned(count)] = tile << LANES | lanes
            count += lanes != 0
    return count


@inline
def _rank_change(
    law: Law, chain: Chain, stretch: Stretch, old: float, new: float, floor: float, proposals: Proposals, count: int
) -> float:
    """The change in annealed ln P from the sums below, in the listed tiles. Derived from `log_selection`."""
    owns = chain.steps[OWN]
    belows = chain.steps[BELOW]
    places = chain.steps[PLACE]
    change = splat(0.0)
    index = 0
    while index < count:
        # The steps of one product share a power: one tile can straddle the stretch's start, and stands alone.
        first_tile = proposals.tiles[unsigned(index)] >> LANES
        power = where(lanes_between(0, stretch.first - first_tile * LANES), 1.0, stretch.beta)
        boundary = stretch.first >> 3
        end_tile = boundary if first_tile < boundary else boundary + 1 if first_tile == boundary else stretch.stop
        end = min(index + _FACTORS_IN_A_PRODUCT, count)
        before = after = splat(1.0)
        outranked = splat(0.0)
        while index < end and proposals.tiles[unsigned(index)] >> LANES < end_tile:
            tile = proposals.tiles[unsigned(index)] >> LANES
            counts = mask_of(proposals.tiles[unsigned(index)])
            own = load(owns, tile)
            below = load(belows, tile)
            place = load(places, tile)
            moved = where(both(counts, own > old), below - old, below)
            moved = where(both(counts, own > new), moved + new, moved)
            before *= where(below > 0.0, below + place * own, own)
            after *= where(moved > floor, moved + place * own, own)
            outranked = where(moved > floor, outranked + 1.0, outranked)
            outranked = where(below > 0.0, outranked - 1.0, outranked)
            store(proposals.sums, index, where(moved > floor, moved, 0.0) - below)
            index += 1
        change += power * ((law.inverse_c - 1) * ln(after / before) + law.log_inverse_c * outranked)
    return lane_sum(change)


@inline
def _shift_totals(timeline: Timeline, chain: Chain, block: int, shift: float, start: int, stop: int) -> float:
    """Add to the total of each of these steps that passes the block over. Returns the sum of the changes in its ln."""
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
        for tile in range(first >> 3, (end + LANES - 1) >> 3 if first < end else 0):
            total = load(totals, tile)
            moved = where(_counting(chain, run, first, end, tile * LANES, SELECTING), total + shift, total)
            store(totals, tile, moved)
            before *= total
            after *= moved
            factors += 1
            if factors % _FACTORS_IN_A_PRODUCT == 0:
                change += ln(after / before)
                before = after = splat(1.0)
    return lane_sum(change + ln(after / before)) if factors else 0.0


@inline
def _totals_change(timeline: Timeline, chain: Chain, stretch: Stretch, block: int, shift: float) -> float:
    change = 0.0
    for annealed in range(2):
        start, stop = (stretch.first, stretch.stop) if annealed else (0, stretch.first)
        change += (stretch.beta if annealed else 1.0) * _shift_totals(timeline, chain, block, shift, start, stop)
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
    """The change in annealed ln P of steps whose LOWEST or HIGHEST the threshold `source` was or would become.

    It lists their updates, and leaves the threshold at its new value if a step had to be searched afresh.
    """
    steps = chain.steps
    sign = 1.0 if row == LOWEST else -1.0
    reach = min(sign * chain.thresholds[source], sign * new)
    change = 0.0
    for number in _runs(timeline, source):
        run = timeline.runs[unsigned(number)]
        if run.first >= stretch.stop:
            break
        end = min(run.stop, stretch.stop)
        for tile in range(run.first & -LANES, end, LANES):
            counts = _counting(chain, run, run.first, end, tile, RELEASING)
            lanes = lane_bits(counts) & ~lane_bits(sign * load_at(steps[row], tile) < reach)
            if lanes and chain.thresholds[source] != new:
                _set_threshold(timeline, chain, source, new, stretch.stop)
            while lanes:
                step = tile + trailing_zeros(lanes)
                lanes &= lanes - 1
                value = new if sign * new <= sign * steps[row, step] else extreme(timeline, chain, step, row)
                lowest = value if row == LOWEST else steps[LOWEST, step]
                highest = steps[HIGHEST, step] if row == LOWEST else value
                term = steps[RULE_GAIN, step] * follows_rule(lowest, highest, lost_threshold(timeline, chain, step))
                change += (term - steps[RULE_TERM, step]) * (1.0 if step < stretch.first else stretch.beta)
                update = updates[count]
                update.step = step
                update.row = row
                update.value = value
                update.term = term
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
            update.term = total
            count += 1
    return change, count


@inline
def _accept(chain: Chain, new: float, proposals: Proposals, tiles: int, updates: int) -> None:
    steps = chain.steps
    for index in range(tiles):
        tile = proposals.tiles[unsigned(index)] >> LANES
        store(steps[BELOW], tile, load(steps[BELOW], tile) + load(proposals.sums, index))
    for update in proposals.updates[:updates]:
        if update.row == OWN:
            steps[OWN, update.step] = new
            steps[BELOW, update.step] = update.value
            steps[TOTAL, update.step] = update.term
        else:
            steps[update.row, update.step] = update.value
            steps[RULE_TERM, update.step] = update.term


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

        tiles = _list_tiles(timeline, chain, block, min(old[0], new[0]), stretch.stop, proposals.tiles)
        change = _rank_change(law, chain, stretch, old[0], new[0], prior.floor, proposals, tiles)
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
            for shift in new[0] - old[0], old[0] - new[0]:  # the second undoes the first
                change = -law.inverse_c * _totals_change(timeline, chain, stretch, block, shift)
                accepted &= change > proposals.bars[1, index]
                if accepted:
                    break
        if accepted:
            chain.quantiles[block] = proposals.quantiles[index]
            _accept(chain, new[0], proposals, tiles, updates)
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
