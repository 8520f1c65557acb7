"""What a chain knows about each step, and its log probability.

Eq. 20 is written as an integral over a place y in (0, 1) within the invaded block's own threshold T:

    ((B + T)^a - B^a) / total^a  =  integral of  a T (B + y T)^(a - 1) / total^a  dy,     a = 1 / c

The chain carries y, so a change to the sums B below needs a product over steps but no power. Where B = 0 the
integral is done instead. Impossible steps get a finite cost, and a chain that ends with one has weight zero.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import inline, routine, unsigned
from hpcmfp.numerics.lanes import LANES, Lanes, both, lane_min, lane_sum, lanes_between, load_at, splat, where
from hpcmfp.numerics.vector_math import ln, minimum
from hpcmfp.percolation.chain.course import END_RUN, ENTRY, FIRST_RUN, FLAGS, POSITION, SINGLES, SLOTS, STEP, Course

SELECTING, RELEASING = 1, 2  # flags: the entry counts when the step invades, and when it may lose a block

# Rows of `steps`. A stray has OWN = TOTAL = 1 and BELOW = 0.
OWN, BELOW, TOTAL, PLACE = range(4)
LOWEST, HIGHEST, RULE_GAIN, RULE_TERM = range(4, 8)  # RULE_TERM is RULE_GAIN where the step follows the rule, else 0
CONSTANT, LOG_PROPOSAL, OPTIONS, STEP_ROWS = range(8, 12)

# Columns of `path`. OPTION says which of the clusters beside the invaded block took it.
INVADED, OPTION, LOST = range(3)
NONE = -1  # no loss; as an option, a stray


class Law(NamedTuple):
    inverse_c: float
    log_inverse_c: float
    log_rule: float
    log_against_rule: float
    log_weights: np.ndarray  # rows as in `laws.law`


class Chain(NamedTuple):
    path: np.ndarray  # for each step, events of its gap
    steps: np.ndarray
    thresholds: np.ndarray  # T_e of each block, then T_t
    run_values: np.ndarray
    flags: np.ndarray
    event_steps: np.ndarray  # the step of each event; NONE for a loss that no step makes


@inline
def _members(course: Course, entry: np.ndarray, run: int) -> Lanes:
    """Which of the LANES runs from this place on belong to the entry."""
    return both(load_at(course.run_stops, run) > entry[POSITION], lanes_between(0, entry[END_RUN] - run))


@inline
def _add_below(chain: Chain, run: int, members: Lanes, limit: float, running: Lanes) -> Lanes:
    values = load_at(chain.run_values, run)
    return where(both(members, values < limit), running + values, running)


@inline
def sum_below(course: Course, chain: Chain, step: int, limit: float) -> float:
    """The sum of the thresholds under the limit on the step's frontier, less its invaded block."""
    gap, below, other, singles = course.gaps[course.step_gaps[step]], splat(0.0), splat(0.0), 0.0
    for index in range(gap[ENTRY], gap[ENTRY] + gap[SINGLES]):
        entry = course.entries[unsigned(index)]
        value, flag = (
            chain.run_values[unsigned(entry[FIRST_RUN])],
            chain.flags[unsigned(entry[FLAGS] + step - gap[STEP])],
        )
        singles += value * ((value < limit) & flag & SELECTING)
    for index in range(gap[ENTRY] + gap[SINGLES], gap[ENTRY] + gap[SINGLES] + gap[SLOTS]):
        entry = course.entries[index]
        if chain.flags[entry[FLAGS] + step - gap[STEP]] & SELECTING:
            run, end, position = entry[FIRST_RUN], entry[END_RUN], splat(entry[POSITION])
            while run + 2 * LANES <= end:  # two sums at a time, as each addition waits for the one before
                below = _add_below(chain, run, load_at(course.run_stops, run) > position, limit, below)
                other = _add_below(chain, run + LANES, load_at(course.run_stops, run + LANES) > position, limit, other)
                run += 2 * LANES
            while run < end:
                below, run = _add_below(chain, run, _members(course, entry, run), limit, below), run + LANES
    return lane_sum(below + other) + singles


@routine
def extreme(course: Course, chain: Chain, step: int, row: int) -> float:
    """After the step's invasion: the LOWEST T_e on its frontier, or the HIGHEST T_t of its old blocks."""
    number = course.step_gaps[step]
    gap = course.gaps[number]
    first_old = gap[ENTRY] + gap[SINGLES] + gap[SLOTS]
    first, end = (gap[ENTRY], first_old) if row == LOWEST else (first_old, course.gaps[number + 1, ENTRY])
    sign, least = (1.0, splat(np.inf)) if row == LOWEST else (-1.0, splat(0.0))
    for index in range(first, end):
        entry = course.entries[index]
        if chain.flags[entry[FLAGS] + step - gap[STEP]] & RELEASING:
            for run in range(entry[FIRST_RUN], entry[END_RUN], LANES):
                least = where(
                    _members(course, entry, run), minimum(least, sign * load_at(chain.run_values, run)), least
                )
    return sign * lane_min(least)


@inline
def follows_rule(lowest: float, highest: float, lost_threshold: float) -> bool:
    """Eq. 18. `lost_threshold` is 0 if nothing is lost, and `lowest` is 0 in a detached cluster."""
    return lost_threshold >= highest > lowest if lost_threshold else highest <= lowest


@inline
def log_selection(law: Law, own: float, below: float, total: float, place: float) -> float:
    if below == 0:
        return law.inverse_c * np.log(own / total)
    reach = below + place * own
    return law.log_inverse_c + np.log(own / reach) + law.inverse_c * np.log(reach / total)


@routine
def log_ratio(law: Law, steps: np.ndarray, count: int) -> float:
    """ln P(path) - ln q(path): what annealing raises from the power 0 to 1."""
    total = splat(0.0)
    for step in range(0, count, LANES):
        own, below = load_at(steps[OWN], step), load_at(steps[BELOW], step)
        reach = where(below > 0.0, below + load_at(steps[PLACE], step) * own, own)
        term = where(below > 0.0, law.log_inverse_c + ln(own / reach), 0.0)
        term += law.inverse_c * ln(reach / load_at(steps[TOTAL], step)) + load_at(steps[RULE_TERM], step)
        term += load_at(steps[CONSTANT], step) - load_at(steps[LOG_PROPOSAL], step)
        total += where(lanes_between(0, count - step), term, 0.0)
    return lane_sum(total)
