"""The probability of the steps of one gap under a path, and their record in the chain.

Which cluster invades a block, or whether it is a stray, changes nothing that follows. So these *options* are summed
while paths are compared, and one is drawn when a path is recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import any_member, copy, has, pop
from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import inline
from hpcmfp.percolation.chain.clusters import holds, invade, lose, scene_words
from hpcmfp.percolation.chain.path_base import invasion_chance, loss_chance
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
    entry_of,
    fault_cost,
    first_word,
    log_selection,
    rule_miss,
    rule_term,
    slack_at,
)
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.chain.workspace import KEPT, TRIED, Workspace, frontier_sums, lowest_on, old_bits, old_blocks
from hpcmfp.percolation.laws import CERTAIN, KIND_WEIGHTS, MOBILE, SOURCE, STRAY
from hpcmfp.percolation.rules import DETACHED

SCREENING, SCORING, RECORDING, DRAWING = range(4)  # what `evaluate` does with a path. DRAWING records it too

_SCREEN = 1.0  # nats for each further step that is blocked. Any price is valid, but 3 kept paths from crossing faults

# At beta = 0, options have these weights, which are near their usual shares of the posterior.
_BASE_WEIGHTS = 1.0, 0.1, 0.01  # SOURCE, MOBILE, STRAY
_LOG_BASE_WEIGHTS = tuple(np.log(_BASE_WEIGHTS))


class _Step(NamedTuple):
    """What the gas makes of one step's events."""

    turn: int  # counted from the gap's start
    block: int
    lost: int
    takers: int
    attached: bool  # whether the source's cluster is one of them
    detached: int  # clusters that could have grown
    kind_rows: int  # where the weights of the kinds of step start, in `laws.law`
    misplaced: bool  # whether it loses a block that its cluster does not hold


class _Loss(NamedTuple):
    """What the rule makes of a step's loss, or of none. It is the same for every taker, as they have merged."""

    old: float  # the cluster's old blocks. If it has none, the rest is 0
    lowest: float
    highest: float
    released: float
    miss: float
    log_against: float  # ln P if it is against the rule
    rule_gain: float


@inline
def _loss_of(timeline: Timeline, law: Law, space: Workspace, gap: Any, step: _Step) -> _Loss:
    old = lowest = highest = released = miss = log_against = rule_gain = 0.0
    if step.takers and timeline.reinvasion:
        old, highest = old_blocks(timeline, space, gap, space.graphs.merged)
    if old:
        lowest = lowest_on(space, gap, space.graphs.merged) if step.attached else DETACHED
        released = 0.0 if step.lost == NONE or step.misplaced else space.highest[step.lost]
        miss = rule_miss(lowest, highest, released)
        log_against = law.log_against_rule - np.log(old)  # derived from `rules.against_rule_probability`
        rule_gain = law.log_rule - log_against
    return _Loss(old, lowest, highest, released, miss, log_against, rule_gain)


@inline
def _option_count(timeline: Timeline, step: _Step) -> int:
    """Its takers, and then a stray. Without strays, that stands for a fault."""
    return step.takers + (timeline.strays or step.takers == 0)


@inline
def _list_options(
    timeline: Timeline, law: Law, space: Workspace, gap: Any, step: _Step, loss: _Loss, beta: float, slack: float
) -> float:
    """Give each its annealed log weight. Returns the sum of their weights in the base."""
    own = space.totals[step.block]
    base_total = 0.0
    for index in range(_option_count(timeline, step)):
        option = space.options[index]
        kind = STRAY if index == step.takers else SOURCE if step.attached and index == 0 else MOBILE
        option.kind = kind
        option.constant = -_LOG_BASE_WEIGHTS[kind]
        base_total += _BASE_WEIGHTS[kind]
        if kind == STRAY:
            option.below = 0.0
            option.total = 1.0
            option.faults = np.int64(step.lost != NONE) + (not timeline.strays)
            if timeline.strays:
                option.constant += law.log_weights[step.kind_rows + STRAY] - np.log(gap.water - step.turn)
            log_ratio = 0.0
        else:
            option.below, option.total = frontier_sums(space, gap, space.graphs.takers[index], step.block)
            option.faults = step.misplaced
            option.constant += law.log_weights[step.kind_rows + kind] + loss.log_against
            if kind == MOBILE:
                option.constant -= np.log(step.detached)
            log_ratio = log_selection(law, own, option.below, option.total, space.places[step.block])
            log_ratio += rule_term(loss.rule_gain, loss.miss, slack)
        log_ratio += option.constant - fault_cost(law, beta) * option.faults
        option.weight = _LOG_BASE_WEIGHTS[kind] + beta * log_ratio
    return base_total


@inline
def _sum_options(options: np.ndarray, count: int) -> tuple[float, float]:
    """Turn their log weights into weights, beside the first's. Returns the sum of those, and ln of the true sum."""
    first = options[0].weight
    options[0].weight = total = 1.0
    if count == 1:
        return total, first
    for index in range(1, count):
        options[index].weight = np.exp(options[index].weight - first)
        total += options[index].weight
    return total, first + np.log(total)


@inline
def _option_at(options: np.ndarray, count: int, mass: float) -> int:
    index = 0
    while index < count - 1 and mass >= options[index].weight:
        mass -= options[index].weight
        index += 1
    return index


@inline
def _record_set(timeline: Timeline, chain: Chain, gap: Any, step: int, which: int, index: int, word: int) -> None:
    recorded = chain.sets[which, first_word(gap, step) :]
    changes = recorded[index] ^ word
    recorded[index] = word
    while changes:
        member, changes = pop(changes, index)
        chain.flags[entry_of(timeline, gap, member).flags + step] ^= 1 << which


@inline
def _record(
    timeline: Timeline,
    chain: Chain,
    space: Workspace,
    gap: Any,
    step: _Step,
    loss: _Loss,
    drawn: int,
    log_chance: float,
) -> None:
    """Enter the step in the chain, with the option that was drawn for it."""
    number = gap.step + step.turn
    steps = chain.steps
    option = space.options[drawn]
    taken = drawn < step.takers
    steps[OWN, number] = space.totals[step.block] if taken else 1.0
    steps[BELOW, number] = option.below
    steps[TOTAL, number] = option.total
    steps[PLACE, number] = space.places[step.block]
    steps[LOWEST, number] = loss.lowest if taken else 0.0
    steps[HIGHEST, number] = loss.highest * taken
    steps[RELEASED, number] = loss.released * taken
    steps[RULE_GAIN, number] = loss.rule_gain * taken
    steps[MISS, number] = loss.miss if taken else 0.0
    steps[CONSTANT, number] = option.constant - log_chance
    steps[WEIGHT_ROW, number] = step.kind_rows + option.kind if taken or timeline.strays else CERTAIN
    steps[FAULTS, number] = option.faults
    steps[LOG_WEIGHT, number] = space.log_weights[TRIED, step.turn]
    chain.invasion_steps[gap.event + step.block] = number if taken else NONE
    for index in range(gap.words):
        passed_over = space.graphs.takers[drawn, index] if taken and index < gap.cell_words else 0
        if index == step.block >> 6:
            passed_over &= ~(1 << (step.block & 63))
        _record_set(timeline, chain, gap, number, SELECTING, index, passed_over)
        counts = taken and loss.old > 0 and (step.attached or index >= gap.cell_words)
        releasing = old_bits(gap, space.graphs.merged, index) if counts else 0
        _record_set(timeline, chain, gap, number, RELEASING, index, releasing)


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

    Most proposals block a step. SCREENING gives up early on most of those, and returns -inf. It makes up for
    that in the weight of the others (delayed acceptance).
    """
    graphs = space.graphs
    slack = slack_at(law, beta)
    needs_base = (beta < 1 or task >= RECORDING) and gap.invasions + gap.losses > 1
    drawing = task == DRAWING
    log_weight = 0.0
    newly_blocked = 0
    for turn in range(first, stop):
        newly_blocked -= space.blocked[KEPT, turn]
    for turn in range(first, stop):
        number = gap.step + turn
        scene = space.scenes[TRIED, turn + 1]
        copy(space.scenes[KEPT if turn == first else TRIED, turn], scene, scene_words(gap))
        chance = 1.0
        if needs_base:
            chance = invasion_chance(timeline, law, chain, space.offers, gap, scene, number, drawing)
        block = chain.path[number, INVADED]
        attached = has(scene, block)
        detached = scene[scene_words(gap) - 1]
        kind_rows = KIND_WEIGHTS + 3 * (any_member(scene, gap.cell_words) + 2 * (detached > 0))
        takers = invade(graphs, gap, timeline.mobility, scene, block)

        if needs_base and gap.losses:
            chance *= loss_chance(timeline, law, chain, space.offers, gap, scene, graphs.merged, number, drawing)
        lost = chain.path[number, LOST]
        misplaced = lost != NONE and not holds(gap, graphs.merged, lost)
        space.blocked[TRIED, turn] = misplaced or takers == 0
        if space.blocked[TRIED, turn]:
            newly_blocked += 1
            if task == SCREENING and newly_blocked > 0 and next_uniform(chain.random) > np.exp(-_SCREEN):
                return -np.inf

        step = _Step(turn, block, lost, takers, attached, detached, kind_rows, misplaced)
        loss = _loss_of(timeline, law, space, gap, step)
        chance /= _list_options(timeline, law, space, gap, step, loss, beta, slack)
        total, step_weight = _sum_options(space.options, _option_count(timeline, step))
        log_chance = np.log(chance) if chance > 0 and chance != 1 else 0.0  # only a filler has no chance
        space.log_weights[TRIED, turn] = step_weight + (1 - beta) * log_chance
        log_weight += space.log_weights[TRIED, turn]
        if task >= RECORDING:
            drawn = _option_at(space.options, _option_count(timeline, step), next_uniform(chain.random) * total)
            _record(timeline, chain, space, gap, step, loss, drawn, log_chance)
        if lost != NONE and turn + 1 < stop:
            lose(graphs, gap, timeline.mobility, scene, lost)
    return log_weight + _SCREEN * newly_blocked


@inline
def keep(space: Workspace, gap: Any, first: int, stop: int) -> None:
    """Make the steps that were tried the kept ones. The same events leave the same scene, so the last is as it was."""
    for turn in range(first, stop):
        if turn > first:
            copy(space.scenes[TRIED, turn], space.scenes[KEPT, turn], scene_words(gap))
        space.log_weights[KEPT, turn] = space.log_weights[TRIED, turn]
        space.blocked[KEPT, turn] = space.blocked[TRIED, turn]
