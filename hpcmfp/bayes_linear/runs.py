"""Runs as users give them: checked, and with the replicates at each input taken together."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.bayes_linear.box import Box
from hpcmfp.errors import InputError

FEWEST_RUNS = 8  # with fewer, none can be held out to validate a fit
MOST_RUNS = 10_000  # their variance matrix takes 800 MB
MOST_INPUTS = 200
LARGEST_OUTPUT = 1e140  # a variance must be a float too

_SAME_INPUT = 1e-6  # of its range
_SAME_LEVEL = 1e-3  # of the runs' span


def as_points(x: ArrayLike, inputs: int) -> np.ndarray:
    points = np.asarray(x)
    if points.ndim == 1 and (inputs == 1 or len(points) == inputs):
        points = points.reshape(-1, inputs)
    if points.ndim != 2 or points.shape[1] != inputs:
        raise InputError(f"x has shape {points.shape}. Give one row for each point, with {inputs} inputs.")
    return points


def finished_runs(x: ArrayLike, y: ArrayLike, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Without those that failed."""
    points = as_points(x, inputs).astype(float) + 0.0
    values = np.asarray(y, float)
    if values.shape not in ((len(points),), (len(points), 1)):
        raise InputError(f"y has shape {values.shape}. Give one number for each of the {len(points)} runs.")
    whole = np.isfinite(points).all(axis=1) & np.isfinite(values.ravel())
    return points[whole], values.ravel()[whole] + 0.0


def equal_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, and each row's kind. Kinds are numbered in the order in which they appear."""
    numbers: dict[bytes, int] = {}
    kinds = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in table + 0.0], int)
    return np.unique(kinds, return_index=True)[1], kinds


def refuse_too_many(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"{runs:,} runs are over an emulator's limit of {MOST_RUNS:,}. Give a subset.")


class Replicated(NamedTuple):
    """One row for each distinct input."""

    x: np.ndarray
    mean: np.ndarray
    replicates: np.ndarray
    variance: np.ndarray  # between the replicates; 0 if there is only one

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, box: Box, active: np.ndarray) -> Self:
        firsts, kinds = equal_rows(np.round(box.to_unit(x)[:, active] / _SAME_INPUT))
        refuse_too_many(len(firsts))
        counts = np.bincount(kinds)
        shifted = y - y[firsts][kinds]  # so that equal replicates have a variance of exactly 0
        mean = np.bincount(kinds, shifted) / counts
        variance = np.bincount(kinds, (shifted - mean[kinds]) ** 2) / np.maximum(counts - 1, 1)
        return cls(x[firsts], y[firsts] + mean, counts, variance)


def levels(column: np.ndarray) -> np.ndarray:
    """Each run's level of one input, numbered from the lowest."""
    steps = np.round((column - column.min()) / (np.ptp(column) or 1.0) / _SAME_LEVEL)
    return np.unique(steps, return_inverse=True)[1]


def _check_spread(x: np.ndarray, box: Box, active: np.ndarray, names: Sequence[Any]) -> None:
    """Validation cannot reveal what an input does where it was never run."""
    for index, column in enumerate(box.to_unit(x).T):
        name = f"Input {names[index]!r}" if names else f"Input {index}"
        if not -_SAME_INPUT <= column.min() <= column.max() <= 1 + _SAME_INPUT:
            raise InputError(
                f"{name} was run from {x[:, index].min():g} to {x[:, index].max():g}, which is outside its bounds, "
                f"{box.bounds[index].tolist()}. Correct the bounds, or leave those runs out."
            )
        if active[index] and (top := levels(column).max()) < 2:
            fault = "was run at only two values" if top else "never varies between the runs"
            raise InputError(
                f"{name} {fault}, so its effect elsewhere in its bounds is unknown. Add runs at other values of it, "
                "or mark it False in `active`."
            )


def checked_inputs(bounds: ArrayLike, log: ArrayLike, active: ArrayLike | None) -> tuple[Box, np.ndarray]:
    """The box, and marks of the active inputs."""
    ends = np.atleast_2d(np.asarray(bounds, float))
    if ends.shape[1:] != (2,) or len(ends) > MOST_INPUTS or not (np.isfinite(ends).all() and (np.diff(ends) > 0).all()):
        raise InputError(f"bounds needs a row of (lower, upper), with lower < upper, for 1 to {MOST_INPUTS} inputs.")
    box = Box(ends, log)
    marks = np.ones(len(box), bool) if active is None else np.asarray(active)
    if marks.dtype != bool or marks.shape != (len(box),) or not marks.any():
        raise InputError(f"active needs True or False for each of the {len(box)} inputs, and True for one or more.")
    return box, marks


def checked_runs(x: ArrayLike, y: ArrayLike, box: Box, marks: np.ndarray, names: Sequence[Any]) -> Replicated:
    points, values = finished_runs(x, y, len(box))
    if len(values) and (np.abs(values).max() > LARGEST_OUTPUT or 0 < np.ptp(values) < 1 / LARGEST_OUTPUT):
        raise InputError("An output is too large or small for its variance to be held. Emulate its logarithm.")
    runs = Replicated.of(points, values, box, marks)
    if len(runs.x) < FEWEST_RUNS:
        raise InputError(f"An emulator needs at least {FEWEST_RUNS} distinct runs that did not fail.")
    _check_spread(points, box, marks, names)
    return runs
