"""Where a movie is cut into windows.

A window is annealed with the earlier frames held in full. That is quick only if it says little about the blocks that
came before it, since those get no fitted base, and are dear to move.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcmfp.percolation.chain.sampler import Target

_STEPS_OF_GROWTH = 200  # in a window. Its cuts then add about 15% to the work
# With losses, the same blocks change again and again, and every window pays for their whole past. Windows of 400 steps
# took two to three times the work.
_STEPS_WITH_LOSSES = 1200
_STEPS_OF_A_FIXED_FIELD = 100  # whose gaps are independent, so that cuts cost nothing
_MOST_WINDOWS = 256  # each of which stores states of the whole movie
# A model with c above the first of these is cut as if it had the second. Even c = 5 explains the filling of a space by
# one long rise of the thresholds, which windows cannot build: they came out 800 nats low on 6,000 steps. A larger c has
# many modes, which short windows sort out one by one, in under half the time.
_FORGETFUL_C, _USUAL_C = 1.5, 15
# Of a window's steps. A rising plume stays below this, and gas that fills a space is above it. A window that has grown
# long is allowed less, since it holds up the run whether or not it is cut from the one before.
_MOST_EXCESS = 0.15


class Marks(NamedTuple):
    """Gaps, as the plan counts them, at which the evidence so far must be measured with care."""

    movie_starts: Sequence[int] = ()  # of the replicates after the first
    held_out: int = 0  # the first gap that is scored as a prediction; 0 for none


def evenly(target: Target, steps: float, given: Sequence[int] | np.ndarray = ()) -> np.ndarray:
    """Bounds of stretches of gaps with about equal steps. A gap of a third as many or more stands alone."""
    ends = target.timeline.gaps["step"]
    parts = pairwise(ends[np.unique([0, *given, target.gaps])])
    marks = np.concatenate([np.linspace(*part, max(round(np.ptp(part) / steps), 1) + 1) for part in parts])
    large = np.flatnonzero(np.diff(ends) >= steps / 3)
    return np.unique(np.concatenate([ends.searchsorted(marks), large, large + 1]))


class _Frontier:
    """Through one part of the movie, from the step `start` on."""

    def __init__(self, target: Target, start: int) -> None:
        timeline = target.timeline
        self._c = target.model.c if target.model.c <= _FORGETFUL_C else _USUAL_C
        runs = timeline.runs[: timeline.run_starts[target.blocks]]
        blocks = np.repeat(np.arange(target.blocks), np.diff(timeline.run_starts[: target.blocks + 1]))
        own = runs["joined"] >= start
        joined = np.full(target.blocks, target.steps)
        np.minimum.at(joined, blocks[own], runs["first"][own])
        self._runs = runs[own]
        self._run_joined = joined[blocks[own]]
        invaded = timeline.event_rows[timeline.event_rows < target.blocks]
        first_steps = start + np.unique(invaded[start:], return_index=True)[1]
        self._invaded_joined = np.full(target.steps, target.steps)  # by step, for a block's first invasion
        self._invaded_joined[first_steps] = joined[invaded[first_steps]]

    def _sizes(self, runs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of the frontier that these runs make up, with the block that each step invades."""
        begun = np.sort(runs["first"]).searchsorted(steps, "right")
        ended = np.sort(runs["stop"]).searchsorted(steps, "right")
        return 1 + begun - ended

    def excess(self, start: int, stop: int) -> float:
        """The share of these steps that take a block from before them, less that which the model expects out of turn.

        If such blocks rank above all the later ones, Eq. 20 picks one with probability 1 - (later / all)^(1/c). Each
        further one was taken in its turn, which pins its threshold between those of others.
        """
        steps = np.arange(start, stop)
        later = self._sizes(self._runs[self._run_joined >= start], steps) / self._sizes(self._runs, steps)
        return float(np.mean(self._invaded_joined[steps] < start) - np.mean(1 - later ** (1 / self._c)))


def window_bounds(target: Target, movie_starts: Sequence[int] = ()) -> np.ndarray:
    """The gaps at which windows start, and the last one's end. One starts with each of several movies."""
    gaps = target.timeline.gaps
    marked = np.unique([0, *gaps["number"].searchsorted(movie_starts), target.gaps])
    steps = _STEPS_WITH_LOSSES if target.timeline.reinvasion else _STEPS_OF_GROWTH
    if target.known is not None:
        steps = _STEPS_OF_A_FIXED_FIELD
    even = evenly(target, max(steps, target.steps / _MOST_WINDOWS), marked)
    if target.known is not None:
        return even
    kept = marked.tolist()
    for first, stop in pairwise(marked):
        frontier = _Frontier(target, gaps["step"][first])
        for cut in even[(even > first) & (even < stop)][::-1]:
            start, end = gaps["step"][[cut, stop]]
            if frontier.excess(start, end) <= _MOST_EXCESS * min(np.sqrt(steps / (end - start)), 1.0):
                kept.append(cut)
                stop = cut
    return np.sort(kept)
