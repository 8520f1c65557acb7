"""A table of finished runs as the simulator."""

from collections.abc import Collection, Iterator

import numpy as np

from hpcmfp.bayes_linear.runs import FEWEST_RUNS, equal_rows, levels
from hpcmfp.errors import InputError
from hpcmfp.studies.history.config import Choices, OwnSimulatorConfig, box_of
from hpcmfp.studies.history.simulator import without_diverged

_FALSE_ALARM = 1e-3  # the chance that a check refuses a table of uniform draws
_END = 0.2  # the share of an input's range at each end in which some run must lie
_CORNER = 0.4  # the same for each corner of a pair of inputs
_GAP = 0.55  # and one that must not lie empty between runs. Three levels leave a half, and show a curve


def _holes(unit: np.ndarray, names: list[str], listed: Collection[str] = ()) -> Iterator[str]:
    """Parts of the unit box that the runs miss, where chance would not. `listed` inputs have only a few values."""
    runs, inputs = unit.shape
    moved = np.transpose([column != np.median(column) for column in unit.T]).astype(np.float32)
    for one, other in sorted(np.argwhere(moved.T @ moved == 0).tolist(), key=lambda pair: pair[0] != pair[1]):
        yield (
            f"{names[one]} never changes" if one == other else f"{names[one]} and {names[other]} never change together"
        )
    end = max(_END, 1 - (_FALSE_ALARM / (2 * inputs)) ** (1 / runs))
    for side, distances in ("low", unit.min(axis=0)), ("high", 1 - unit.max(axis=0)):
        yield from (f"none has a {side} {names[one]}" for one in np.flatnonzero(distances > end))
    gaps = np.diff(np.sort(unit, axis=0), axis=0).max(axis=0)
    for index in np.flatnonzero(gaps > max(_GAP, 1 - (_FALSE_ALARM / (runs * inputs)) ** (1 / runs))):
        if names[index] not in listed:
            yield f"none has {names[index]} in the middle of its range"
    for name, column in zip(names, unit.T, strict=True):
        if name not in listed and levels(column).max() == 1:
            yield f"{name} was run at only two values"
    if 2 * inputs**2 * (1 - _CORNER**2) ** runs < _FALSE_ALARM:
        sides = np.hstack([unit <= _CORNER, unit >= 1 - _CORNER]).astype(np.float32)
        labels = [f"a {side} {name}" for side in ("low", "high") for name in names]
        for one, other in np.argwhere(sides.T @ sides == 0):
            if one % inputs != other % inputs:
                yield f"none has both {labels[one]} and {labels[other]}"


def read_finished(config: OwnSimulatorConfig) -> tuple[np.ndarray, np.ndarray]:
    """Emulators cannot be validated where no run lies, so the runs must spread over the box."""
    path = config.simulator.path
    box = box_of(config.settable.values())
    lower, upper = box.bounds.T
    columns = config.simulator.read([*config.settable, *config.outputs], gaps=list(config.outputs))
    x, y = (np.column_stack([columns[name] for name in names]) for names in (config.settable, config.outputs))
    inside = (x >= lower) & (x <= upper)
    usable = x[inside.all(axis=1)]
    distinct = usable[equal_rows(usable)[0]]
    if len(distinct) < FEWEST_RUNS:
        name = list(config.settable)[inside.sum(axis=0).argmin()]
        raise InputError(
            f"Fewer than {FEWEST_RUNS} of the {len(x)} runs in {path} are distinct and have every input in its "
            f"range, and fewest have {name} so. Add runs, or correct inputs.{name}."
        )
    listed = [name for name, one in config.decisions.items() if isinstance(one, Choices)]
    if hole := next(_holes(box.to_unit(distinct), list(config.settable), listed), None):
        raise InputError(
            f"The runs in {path} do not cover the ranges in [inputs]: {hole}. The best input could be ruled out where "
            "nothing was run. Narrow the ranges to the runs, or add runs that vary all inputs over the whole of them."
        )
    return x, without_diverged(y)
