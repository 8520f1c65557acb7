"""What a chain knows about each step, and its log probability.

Eq. 20 is written as an integral over a place y in (0, 1) within the invaded block's own threshold T:

    ((B + T)^a - B^a) / total^a  =  integral of  a T (B + y T)^(a - 1) / total^a  dy,     a = 1 / c

The chain carries y, so a change to the sums B below needs a product over steps but no power. Where B = 0 the
integral is done instead. What the model forbids is a *fault*: it has a finite cost, so chains can pass through it.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import pop
from hpcmfp.numerics.jit import inline, unsigned
from hpcmfp.numerics.lanes import LANES, Lanes, both, lane_min, lane_sum, lanes_between, load_at, splat, where
from hpcmfp.numerics.vector_math import ln, minimum
from hpcmfp.percolation.chain.timeline import Timeline

FAULT_COST = 30.0  # nats
NO_SLACK = 1e-100
_JUST_OVER = 1 + 2.0**-52

# A step's two sets of entries: those that count when it invades, and when it may lose a block. Set i is flag 1 << i.
SELECTING, RELEASING = range(2)

# Rows of `steps`. A stray has OWN = TOTAL = 1 and BELOW = 0.
OWN, BELOW, TOTAL, PLACE = range(4)
LOWEST, HIGHEST, RELEASED = range(4, 7)  # RELEASED is T_t of the block that the step loses, or 0
RULE_GAIN, MISS = range(7, 9)  # in ln P, if the step follows the rule; and by how much its thresholds fail to
CONSTANT = 9  # the part of ln P - ln base that no threshold changes
WEIGHT_ROW, FAULTS = range(10, 12)  # its kind, as a row of `laws.law`; and its events that cannot happen
LOG_WEIGHT, STEP_ROWS = range(12, 14)  # at its gap's last visit: ln P summed over its options, if beta was 1

INVADED, LOST = range(2)  # columns of `path`
NONE = -1


class Law(NamedTuple):
    inverse_c: float
    log_inverse_c: float
    first_place: float  # where B = 0, the integrand at this y equals the integral
    log_rule: float
    log_against_rule: float
    log_weights: np.ndarray  # rows as in `laws.law`
    early_fault_cost: float
    early_slack: float  # a difference of thresholds
    blocked_weight: float  # in the base of paths: of a gap's impossible events together, where a possible one has 1


class Chain(NamedTuple):
    path: np.ndarray  # for each step, events of its gap
    steps: np.ndarray
    quantiles: np.ndarray  # of each block's entry pressure, under its prior
    thresholds: np.ndarray  # by row
    run_values: np.ndarray  # by place
    sets: np.ndarray  # (SELECTING or RELEASING, word): each step's entries as a cluster's bit set
    flags: np.ndarray  # the same, by entry
    invasion_steps: np.ndarray  # by event
    random: np.ndarray  # the state of the random numbers


class Stretch(NamedTuple):
    """Steps before `first` count in full, those up to `stop` to the power `beta`, and later ones not at all."""

    first: int
    stop: int
    beta: float
    slack: float  # at that power


@inline
def fault_cost(law: Law, beta: float) -> float:
    """It may stay low until late, so that paths can still cross between orderings that no small change connects."""
    return law.early_fault_cost + (FAULT_COST - law.early_fault_cost) * beta**16


@inline
def slack_at(law: Law, beta: float) -> float:
    """The miss of the rule that gets half of the credit of the nearest miss. It shrinks to nothing as beta rises.

    A step follows the rule only if every old block allows it. Without slack, a chain gains nothing by mending one of
    two blocks that are in the way, and is caught in disorder long after that has become unlikely.
    """
    return law.early_slack * (1 - beta) ** 4 + NO_SLACK


@inline
def rule_miss(lowest: float, highest: float, released: float) -> float:
    """How far a threshold would have to move for the step to follow the rule. Derived from `rules.follows_rule`."""
    if released == 0:
        return max(highest - lowest, 0.0)
    return max(highest, lowest * _JUST_OVER) - released


@inline
def rule_term(gain: Any, miss: Any, slack: float) -> Any:
    """The nearest miss gets half of the gain. With all of it, thresholds would tie, to be credited for either order."""
    return gain / 2 * (slack / (slack + miss) + NO_SLACK / (NO_SLACK + miss))


@inline
def first_word(gap: Any, step: int) -> int:
    """Where the step's sets start."""
    return gap.word + (step - gap.step) * gap.words


@inline
def entry_of(timeline: Timeline, gap: Any, member: int) -> Any:
    """The entry for a member of a cluster's bit set: a cell, or a node that is no invasion."""
    node = member - 64 * gap.cell_words
    return timeline.entries[unsigned(gap.entry + (member if node < 0 else gap.cells + node - gap.invasions))]


@inline
def _members(timeline: Timeline, entry: Any, run: int) -> Lanes:
    """Which of the LANES runs from this place on belong to the entry."""
    return both(load_at(timeline.run_stops, run) > entry.position, lanes_between(0, entry.end_run - run))


@inline
def _add_below(chain: Chain, run: int, members: Lanes, limit: float, running: Lanes) -> Lanes:
    values = where(members, load_at(chain.run_values, run), 0.0)
    return running + where(values < limit, values, 0.0)


@inline
def bulk_below(timeline: Timeline, chain: Chain, entry: Any, limit: float) -> float:
    """The sum of the bulk's thresholds that are under the limit."""
    below = other = splat(0.0)
    position = splat(entry.position)
    run = entry.first_run
    while run + 2 * LANES <= entry.end_run:  # two sums at a time, as each addition waits for the one before
        below = _add_below(chain, run, load_at(timeline.run_stops, run) > position, limit, below)
        other = _add_below(chain, run + LANES, load_at(timeline.run_stops, run + LANES) > position, limit, other)
        run += 2 * LANES
    while run < entry.end_run:
        below = _add_below(chain, run, _members(timeline, entry, run), limit, below)
        run += LANES
    return lane_sum(below + other)


@inline
def least(timeline: Timeline, chain: Chain, entry: Any, sign: float) -> float:
    """The least of sign x threshold in the entry; inf if it is empty."""
    if entry.row >= 0:
        return sign * chain.thresholds[unsigned(entry.row)]
    found = splat(np.inf)
    for run in range(entry.first_run, entry.end_run, LANES):
        found = where(_members(timeline, entry, run), minimum(found, sign * load_at(chain.run_values, run)), found)
    return lane_min(found)


@inline
def sum_below(timeline: Timeline, chain: Chain, step: int, limit: float) -> float:
    """The sum of the thresholds under the limit on the step's frontier, less its invaded block."""
    gap = timeline.gaps[timeline.step_gaps[step]]
    frontier = chain.sets[SELECTING, first_word(gap, step) :]
    below = 0.0
    for index in range(gap.cell_words):
        word = frontier[index]
        while word:
            cell, word = pop(word, index)
            entry = timeline.entries[unsigned(gap.entry + cell)]
            if cell < gap.singles:
                value = chain.thresholds[unsigned(entry.row)]
                below += value * (value < limit)
            else:
                below += bulk_below(timeline, chain, entry, limit)
    return below


@inline
def extreme(timeline: Timeline, chain: Chain, step: int, row: int) -> float:
    """After the step's invasion: the LOWEST T_e on its frontier, or the HIGHEST T_t of its old blocks."""
    gap = timeline.gaps[timeline.step_gaps[step]]
    cluster = chain.sets[RELEASING, first_word(gap, step) :]
    sign = 1.0 if row == LOWEST else -1.0
    found = np.inf
    for index in range(0, gap.cell_words) if row == LOWEST else range(gap.cell_words, gap.words):
        word = cluster[index]
        while word:
            member, word = pop(word, index)
            found = min(found, least(timeline, chain, entry_of(timeline, gap, member), sign))
    return sign * found


@inline
def log_selection(law: Law, own: float, below: float, total: float, place: float) -> float:
    """Derived from `rules.selection_probability`, as above."""
    if below == 0:
        return law.inverse_c * np.log(own / total)
    reach = below + place * own
    return law.log_inverse_c + np.log(own / reach) + law.inverse_c * np.log(reach / total)


@inline
def fault_count(steps: np.ndarray, first: int, stop: int) -> float:
    total = splat(0.0)
    for step in range(first, stop, LANES):
        total += where(lanes_between(0, stop - step), load_at(steps[FAULTS], step), 0.0)
    return lane_sum(total)


@inline
def rule_terms(steps: np.ndarray, first: int, stop: int, slack: float) -> float:
    total = splat(0.0)
    for step in range(first, stop, LANES):
        terms = rule_term(load_at(steps[RULE_GAIN], step), load_at(steps[MISS], step), slack)
        total += where(lanes_between(0, stop - step), terms, 0.0)
    return lane_sum(total)


@inline
def log_ratio(law: Law, steps: np.ndarray, first: int, stop: int) -> float:
    """ln P - ln base of these steps' path, apart from faults and the rule: what annealing raises from the power 0 to 1.

    Derived from `log_selection`.
    """
    total = splat(0.0)
    for step in range(first, stop, LANES):
        own = load_at(steps[OWN], step)
        below = load_at(steps[BELOW], step)
        reach = where(below > 0.0, below + load_at(steps[PLACE], step) * own, own)
        term = where(below > 0.0, law.log_inverse_c + ln(own / reach), 0.0)
        term += law.inverse_c * ln(reach / load_at(steps[TOTAL], step))
        term += load_at(steps[CONSTANT], step)
        total += where(lanes_between(0, stop - step), term, 0.0)
    return lane_sum(total)
