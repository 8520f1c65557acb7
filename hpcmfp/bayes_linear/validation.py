"""Which runs to hold out, so that they are as hard to predict as a new input is."""

from collections.abc import Iterator

import numpy as np

from hpcmfp.bayes_linear.runs import FEWEST_RUNS, equal_rows, levels

_HELD_OUT = 100  # runs, of which five may lie beyond 2 sd
_FOLDS = 5  # of a small design, so that each fit keeps four fifths of it
_CELLS = 200  # along each input. Runs that share a cell would give one another away
_MOST_LEVELS = 12


def shuffled_folds(unit: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """A random order of the runs, and marks in that order of each fold: as many as hold 100 runs or all."""
    firsts, cells = equal_rows(np.round(unit * _CELLS))
    if len(firsts) < FEWEST_RUNS:
        firsts = cells = np.arange(len(unit))
    count = len(firsts)
    ranks = np.argsort(np.random.default_rng(0).permutation(count))[cells]
    order = np.argsort(ranks, kind="stable")
    size = max(min(-(-count // _FOLDS), _HELD_OUT), count // 10)
    return order, [ranks[order] // size == fold for fold in range(-(-min(count, _HELD_OUT) // size))]


def middle_levels(unit: np.ndarray) -> Iterator[np.ndarray]:
    """For each input that was run at a few levels only, as in a grid, marks of the runs at its middle one."""
    for column in unit.T:
        level = levels(column)
        count = level.max() + 1
        held = level == count // 2
        if 2 <= count <= min(_MOST_LEVELS, len(unit) / 2) and np.count_nonzero(~held) >= FEWEST_RUNS // 2:
            yield held
