"""The probability of the steps of one gap under a path, and their record in the chain.

Which cluster invades a block, or whether it is a stray, changes nothing that follows. So these *options* are summed
while paths are compared, and one is drawn when a path is recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import any_member, clear, copy, first_bits, has, pop
from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline, unsigned
from hpcmfp.numerics.lanes import LANES, lane_min, lane_sum, load_at, mask_of, splat, where
from hpcmfp.numerics.vector_math import minimum
from hpcmfp.percolation.chain.clusters import Graphs, holds, invade, lose, scene_words, set_first_scene
from hpcmfp.percolation.chain.path_base import Offers, invasion_chance, loss_chance
from hpcmfp.percolation.chain.state import (
    BELOW,
    CONSTANT,
    FAULTS,
    HIGHEST,
    INVADED,
    LOG_WEIGHT,
    LOST,
    LOWEST,
    MISS,
    NONE,
    OWN,
    PLACE,
    RELEASED,
    RELEASING,
    RULE_GAIN,
    SELECTING,
    TOTAL,
    WEIGHT_ROW,
    Chain,
    Law,
    bulk_below,
    entry_of,
    fault_cost,
    first_word,
    least,
    log_selection,
    rule_miss,
    rule_term,
    slack_at,
)
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.laws import CERTAIN, KIND_WEIGHTS, MOBILE, SOURCE, STRAY
from hpcmfp.percolation.rules import DETACHED

KEPT, TRIED = range(2)  # the chain's own path, and a proposal
SCREENING, SCORING, RECORDING, DRAWING = range(4)  # what `evaluate` does with a path. DRAWING records it too

_SCREEN = 3.0  # nats for each further step that is blocked. Any price is valid, and this is below the usual cost

# At beta = 0, options have these weights, which are near their usual shares of the posterior.
_BASE_WEIGHTS = 1.0, 0.1, 0.01  # SOURCE, MOBILE, STRAY
_LOG_BASE_WEIGHTS = tuple(np.log(_BASE_WEIGHTS))

OPTION = np.dtype([(name, float) for name in ("below", "total", "constant", "weight", "kind", "faults")])


class Workspace(NamedTuple):
    """For the one gap that is being worked on."""

    graphs: Graphs
    offers: Offers
    totals: np.ndarray  # by cell: the sum of its T_e
    lowest: np.ndarray
    bulk_below: np.ndarray  # by invasion and bulk. A bulk whose total is below counts as a single does, and is 0 here
    highest: np.ndarray  # by node: T_t
    places: np.ndarray  # by invasion
    scenes: np.ndarray  # (KEPT or TRIED, step, word): before each step
    log_weights: np.ndarray  # (KEPT or TRIED, step)
    blocked: np.ndarray  # likewise: whether no cluster can make the step's events
    options: np.ndarray
    saved_path: np.ndarray
    chosen: np.ndarray  # steps


@inline
def take_up(timeline: Timeline, chain: Chain, space: Workspace, gap: Any) -> None:
    """Gather what the field says of the gap."""
    bulks = gap.cells - gap.singles
    for cell in range(gap.singles):
        space.totals[cell] = space.lowest[cell] = chain.thresholds[timeline.entries[gap.entry + cell].row]
    for bulk in range(bulks):
        entry = timeline.entries[gap.entry + gap.singles + bulk]
        space.totals[gap.singles + bulk] = total = bulk_below(timeline, chain, entry, np.inf)
        for block in range(gap.invasions):
            own = space.totals[block]
            space.bulk_below[block * bulks + bulk] = 0.0 if total < own else bulk_below(timeline, chain, entry, own)
        if timeline.reinvasion:
            space.lowest[gap.singles + bulk] = least(timeline, chain, entry, 1.0)
    for node in range(gap.invasions, gap.nodes if timeline.reinvasion else 0):
        space.highest[node] = -least(timeline, chain, entry_of(timeline, gap, 64 * gap.cell_words + node), -1.0)
    for step in range(gap.step, gap.step + gap.invasions):
        space.places[chain.path[step, INVADED]] = chain.steps[PLACE, step]
    set_first_scene(space.graphs, gap, timeline.mobility, space.scenes[KEPT, 0])


@inline
def _frontier_sums(space: Workspace, gap: Any, cluster: np.ndarray, block: int) -> tuple[float, float]:
    """Of the thresholds below the block's own, and of all."""
    own = space.totals[unsigned(block)]
    belows = totals = splat(0.0)
    for index in range(gap.cell_words):
        word = unsigned(cluster[unsigned(index)])
        cell = 64 * index
        while word:
            values = where(mask_of(word), load_at(space.totals, cell), 0.0)
            totals += values
            belows += where(values < own, values, 0.0)
            word >>= LANES
            cell += LANES
    below = lane_sum(belows)
    bulks = gap.cells - gap.singles
    for bulk in range(bulks):
        below += has(cluster, gap.singles + bulk) * space.bulk_below[unsigned(block * bulks + bulk)]
    return below, lane_sum(totals)


@inline
def _lowest(space: Workspace, gap: Any, cluster: np.ndarray) -> float:
    lowest = splat(np.inf)
    for index in range(gap.cell_words):
        word = unsigned(cluster[unsigned(index)])
        cell = 64 * index
        while word:
            lowest = minimum(lowest, where(mask_of(word), load_at(space.lowest, cell), np.inf))
            word >>= LANES
            cell += LANES
    return lane_min(lowest)


@inline
def _old_bits(gap: Any, cluster: np.ndarray, index: int) -> int:
    """One word of the cluster's entries: its cells, and those of its nodes that are no invasions."""
    invasions = gap.invasions - 64 * (index - gap.cell_words) if index >= gap.cell_words else 0
    return cluster[unsigned(index)] & ~first_bits(invasions)


@inline
def _old_blocks(timeline: Timeline, space: Workspace, gap: Any, cluster: np.ndarray) -> tuple[float, float]:
    """Their count, and their highest T_t."""
    count = highest = 0.0
    for index in range(gap.cell_words, gap.words):
        word = _old_bits(gap, cluster, index)
        while word:
            node, word = pop(word, index - gap.cell_words)
            count += timeline.old_counts[unsigned(gap.node + node)]
            highest = max(highest, space.highest[unsigned(node)])
    return count, highest


@inline
def _record_set(timeline: Timeline, chain: Chain, gap: Any, step: int, which: int, index: int, word: int) -> None:
    recorded = chain.sets[which, first_word(gap, step) :]
    changes = recorded[index] ^ word
    recorded[index] = word
    while changes:
        member, changes = pop(changes, index)
        chain.flags[entry_of(timeline, gap, member).flags + step] ^= 1 << which


@inline
def evaluate(
    timeline: Timeline,
    law: Law,
    chain: Chain,
    space: Workspace,
    gap: Any,
    first: int,
    stop: int,
    beta: float,
    task: int,
) -> float:
    """The annealed log weight of the gap's steps first:stop, counted from its start. It fills the TRIED rows.

    Most proposals block a step. SCREENING gives up at once on nearly all of those, and returns -inf. It makes up for
    that in the weight of the others (delayed acceptance).
    """
    graphs = space.graphs
    options = space.options
    steps = chain.steps
    cost = fault_cost(law, beta)
    slack = slack_at(law, beta)
    needs_base = (beta < 1 or task >= RECORDING) and gap.invasions + gap.losses > 1
    drawing = task == DRAWING
    log_weight = 0.0
    newly_blocked = 0
    for turn in range(first, stop):
        newly_blocked -= space.blocked[KEPT, turn]
    for turn in range(first, stop):
        step = gap.step + turn
        scene = space.scenes[TRIED, turn + 1]
        copy(space.scenes[KEPT if turn == first else TRIED, turn], scene, scene_words(gap))
        chance = 1.0
        if needs_base:
            chance = invasion_chance(timeline, law, chain, space.offers, gap, scene, step, drawing)
        block = chain.path[step, INVADED]
        attached = has(scene, block)
        detached = scene[scene_words(gap) - 1]
        kind_rows = KIND_WEIGHTS + 3 * (any_member(scene, gap.cell_words) + 2 * (detached > 0))
        takers = invade(graphs, gap, timeline.mobility, scene, block)
        if takers == 0:
            clear(graphs.merged, gap.words)

        if needs_base and gap.losses:
            chance *= loss_chance(timeline, law, chain, space.offers, gap, scene, graphs.merged, step, drawing)
        lost = chain.path[step, LOST]
        misplaced = lost != NONE and not holds(gap, graphs.merged, lost)
        space.blocked[TRIED, turn] = misplaced or takers == 0
        if space.blocked[TRIED, turn]:
            newly_blocked += 1
            if task == SCREENING and newly_blocked > 0 and next_uniform(chain.random) > np.exp(-_SCREEN):
                return -np.inf

        # The loss is the same for every taker, as they have merged.
        old = lowest = highest = released = release = rule_gain = miss = 0.0
        if takers and timeline.reinvasion:
            old, highest = _old_blocks(timeline, space, gap, graphs.merged)
        if old:
            lowest = _lowest(space, gap, graphs.merged) if attached else DETACHED
            release = law.log_against_rule - np.log(old)  # derived from `rules.against_rule_probability`
            rule_gain = law.log_rule - release
            released = 0.0 if lost == NONE or misplaced else space.highest[lost]
            miss = rule_miss(lowest, highest, released)

        count = takers + (timeline.strays or takers == 0)
        base_total = 0.0
        for index in range(count):
            option = options[index]
            kind = STRAY if index == takers else SOURCE if attached and index == 0 else MOBILE
            option.kind = kind
            base_total += _BASE_WEIGHTS[kind]
            if kind == STRAY:
                option.below = 0.0
                option.total = 1.0
                option.faults = np.int64(lost != NONE) + (not timeline.strays)
                option.constant = 0.0
                if timeline.strays:
                    option.constant = law.log_weights[kind_rows + STRAY] - np.log(gap.water - turn)
                log_ratio = 0.0
            else:
                option.below, option.total = _frontier_sums(space, gap, graphs.takers[index], block)
                option.constant = law.log_weights[kind_rows + kind] + release
                option.faults = misplaced
                if kind == MOBILE:
                    option.constant -= np.log(detached)
                log_ratio = log_selection(law, space.totals[block], option.below, option.total, space.places[block])
                log_ratio += rule_term(rule_gain, miss, slack)
            option.constant -= _LOG_BASE_WEIGHTS[kind]
            option.weight = _LOG_BASE_WEIGHTS[kind] + beta * (option.constant + log_ratio - cost * option.faults)

        step_weight = options[0].weight
        options[0].weight = total = 1.0
        if count > 1:
            for index in range(1, count):
                options[index].weight = np.exp(options[index].weight - step_weight)
                total += options[index].weight
            step_weight += np.log(total)
        log_chance = np.log(chance / base_total) if chance > 0 and chance != base_total else 0.0
        step_weight += (1 - beta) * log_chance
        space.log_weights[TRIED, turn] = step_weight
        log_weight += step_weight

        if task >= RECORDING:
            drawn = 0
            mass = next_uniform(chain.random) * total
            while drawn < count - 1 and mass >= options[drawn].weight:
                mass -= options[drawn].weight
                drawn += 1
            option = options[drawn]
            taken = drawn < takers
            unexplained = not (taken or timeline.strays)
            steps[OWN, step] = space.totals[block] if taken else 1.0
            steps[BELOW, step] = option.below
            steps[TOTAL, step] = option.total
            steps[PLACE, step] = space.places[block]
            steps[LOWEST, step] = lowest if taken else 0.0
            steps[HIGHEST, step] = highest if taken else 0.0
            steps[RULE_GAIN, step] = rule_gain * taken
            steps[RELEASED, step] = released * taken
            steps[MISS, step] = miss * taken
            steps[CONSTANT, step] = option.constant - log_chance
            steps[WEIGHT_ROW, step] = CERTAIN if unexplained else kind_rows + option.kind
            steps[FAULTS, step] = option.faults
            steps[LOG_WEIGHT, step] = step_weight
            chain.invasion_steps[gap.event + block] = step if taken else NONE
            for index in range(gap.words):
                passed_over = graphs.takers[drawn, index] if taken and index < gap.cell_words else 0
                if index == block >> 6:
                    passed_over &= ~(1 << (block & 63))
                _record_set(timeline, chain, gap, step, SELECTING, index, passed_over)
                counts = taken and old > 0 and (attached or index >= gap.cell_words)
                releasing = _old_bits(gap, graphs.merged, index) if counts else 0
                _record_set(timeline, chain, gap, step, RELEASING, index, releasing)
        if lost != NONE and turn + 1 < stop:
            lose(graphs, gap, timeline.mobility, scene, lost)
    return log_weight + _SCREEN * newly_blocked


@inline
def keep(space: Workspace, gap: Any, first: int, stop: int) -> None:
    """Make the steps that were tried the kept ones."""
    for turn in range(first, stop):
        if turn > first:
            copy(space.scenes[TRIED, turn], space.scenes[KEPT, turn], scene_words(gap))
        space.log_weights[KEPT, turn] = space.log_weights[TRIED, turn]
        space.blocked[KEPT, turn] = space.blocked[TRIED, turn]
