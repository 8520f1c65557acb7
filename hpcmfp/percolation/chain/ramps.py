"""Guesses at the field under a front that grows evenly.

A large c explains such growth only by thresholds that rise in the order of invasion, in a few long *ramps*. Moves of
one block form too many ramps and can hardly join them, so chains do far better if they start from the right ones.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from hpcmfp.percolation.chain.course import EVENT, RUN_STEP, STEP, Course

_PLACES = 128  # at which a ramp may end
_COSTS = np.arange(-1, 7, 0.5)  # of an invasion out of turn, in nats beyond the logarithm of the frontier's size


def _least(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of each block's values; inf if it has none."""
    least = np.full(len(starts) - 1, np.inf)
    np.minimum.at(least, np.repeat(np.arange(len(least)), np.diff(starts)), values[: starts[-1]])
    return least


def _waits(course: Course) -> tuple[np.ndarray, np.ndarray]:
    """For each block, the step from which it is on a frontier, and the middle of the gap that first invades it."""
    gaps = course.gaps[:, EVENT].searchsorted(course.invasions, "right") - 1
    invaded = _least((course.gaps[gaps, STEP] + course.gaps[gaps + 1, STEP] - 1) / 2, course.invasion_starts)
    joined = _least(course.runs[:, RUN_STEP], course.run_starts[: len(course.invasion_starts)])
    return np.minimum(joined, invaded), invaded


def _ramp_ends(joined: np.ndarray, invaded: np.ndarray, steps: int, cost: float) -> tuple[float, ...]:
    """The cheapest ramps. Each pays for sorting the blocks that join and are invaded in it, and `cost` for each that
    joins in it and is invaded later."""
    edges = np.unique(np.linspace(0, steps, _PLACES + 1).round())
    counts = np.histogram2d(joined, np.minimum(invaded, steps), [edges, np.append(edges, steps + 1)])[0]
    before = np.pad(counts.cumsum(axis=0).cumsum(axis=1), (1, 0))  # joined before one edge, and invaded before another
    least, previous = np.zeros(len(edges)), np.zeros(len(edges), int)
    for end in range(1, len(edges)):
        in_turn, ever, everyone = (before[end, column] - before[:end, column] for column in (end, -2, -1))
        totals = least[:end] + gammaln(everyone + 1) - gammaln(everyone - in_turn + 1) + cost * (ever - in_turn)
        least[end], previous[end] = totals.min(), totals.argmin()
    ends = [len(edges) - 1]
    while previous[ends[-1]]:
        ends.append(previous[ends[-1]])
    return tuple(edges[ends[::-1]])


def ramps(course: Course, draws: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Layouts from many ramps to few, given prior draws of T_e as (block, draw).

    Each gives a threshold for every block, and how many blocks share its ramp. Where that count is 0, the block is
    not invaded in its ramp, and lies anywhere above that threshold.
    """
    (joined, invaded), steps = _waits(course), len(course.step_gaps)
    frontier = np.maximum(np.minimum(invaded, steps) - joined, 0).sum() / steps + 1
    for ends in dict.fromkeys(_ramp_ends(joined, invaded, steps, np.log(frontier) + cost) for cost in _COSTS):
        levels, sizes, ramp_of = np.zeros(len(draws)), np.zeros(len(draws)), np.searchsorted(ends, joined, "right")
        for ramp in np.unique(ramp_of[ramp_of < len(ends)]):
            blocks = np.flatnonzero(ramp_of == ramp)
            blocks = blocks[np.argsort(invaded[blocks], kind="stable")]
            in_turn = invaded[blocks] < ends[ramp]
            places = np.minimum(np.arange(len(blocks)), in_turn.sum()) + 0.5
            levels[blocks], sizes[blocks] = np.quantile(draws[blocks], places / len(blocks)), in_turn * len(blocks)
        yield levels, sizes
