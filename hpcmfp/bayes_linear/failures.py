"""Where a simulator fails, judged from the nearest runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from hpcmfp.bayes_linear.box import Box

_FEWEST_FAILED = 3  # fewer show no pattern
_FEWEST_NEIGHBOURS = 4  # that must all have failed to rule an input out
_MOST_NEIGHBOURS = 50  # that are searched for a streak of failures
_MOST_DIRECTIONS = 5  # in more, no run is near another
_MOST_RUNS_TO_CHOOSE = 1000  # the directions from, which bounds the cost
_VOTERS = 3
_PATTERN = 0.75  # of the squared error of guessing the failure rate. Failures with no pattern have 4 / 3


def _other_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """(point, count): the nearest points but itself, which need not come first among equals."""
    found = KDTree(points).query(points, count + 1)[1]
    itself = found == np.arange(len(points))[:, None]
    return np.take_along_axis(found, np.argsort(itself, axis=1, kind="stable")[:, :count], axis=1)


def _directions(unit: np.ndarray, failed: np.ndarray) -> np.ndarray | None:
    """(input, direction): those inputs, or a combination of them, in which neighbours best foretell failure."""
    runs, inputs = unit.shape
    candidates = np.eye(inputs)
    if 1 < inputs <= runs / 10:
        slope = np.linalg.lstsq(unit - unit.mean(axis=0), failed - failed.mean())[0]
        candidates = np.column_stack([candidates, slope / (np.linalg.norm(slope) or 1.0)])

    def error(columns: list[int]) -> float:
        votes = failed[_other_neighbours(unit @ candidates[:, columns], _VOTERS)]
        return np.mean((votes.mean(axis=1) - failed) ** 2)

    path: list[list[int]] = [[]]
    for _ in range(min(_MOST_DIRECTIONS, inputs)):
        longer = [[*path[-1], column] for column in range(candidates.shape[1]) if column not in path[-1]]
        path.append(min(longer, key=error))
    best = min(path[1:], key=error)
    return candidates[:, best] if error(best) < _PATTERN * failed.var() else None


@dataclass(frozen=True)
class Failures:
    """Where a simulator fails, as judged from the nearest runs. Make one with `Failures.fit`."""

    box: Box
    directions: np.ndarray  # (input, direction)
    places: np.ndarray  # (run, direction)
    failed: np.ndarray  # (run,)
    neighbours: int  # so many failed runs are nearer than any other only where none has worked

    @classmethod
    def fit(cls, x: np.ndarray, failed: np.ndarray, box: Box) -> Self | None:
        """Look for a pattern in the failures.

        Args:
            x: The runs' inputs, of shape (run, input).
            failed: Whether each run failed.
            box: The inputs' ranges and scales, such as a region's `box`.

        Returns:
            None if the failures are too few to show a pattern, or have none, as when nodes fail at random.
        """
        if failed.sum() < _FEWEST_FAILED or failed.all():
            return None
        unit = box.to_unit(x)
        some = np.random.default_rng(0).permutation(len(x))[:_MOST_RUNS_TO_CHOOSE]
        if (directions := _directions(unit[some], failed[some])) is None:
            return None
        places = unit @ directions
        around = failed[_other_neighbours(places, min(_MOST_NEIGHBOURS, len(x) - 1))][~failed]
        longest = np.cumprod(around, axis=1).sum(axis=1).max()
        return cls(box, directions, places, failed, min(max(int(longest) + 2, _FEWEST_NEIGHBOURS), len(x)))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.places)

    def _nearest_failed(self, x: np.ndarray, count: int) -> np.ndarray:
        places = self.box.to_unit(x[:, : len(self.box)]) @ self.directions
        return self.failed[self._tree.query(places, range(1, count + 1))[1]]

    def likely(self, x: np.ndarray) -> np.ndarray:
        """Whether the run nearest to each row of `x` failed. Designs and forecasts avoid such points."""
        return self._nearest_failed(x, 1)[:, 0]

    def certain(self, x: np.ndarray) -> np.ndarray:
        """Whether so many of the runs nearest to each row of `x` failed that it can be ruled out."""
        return np.logical_and.reduce(self._nearest_failed(x, self.neighbours), axis=1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {name: getattr(self, name) for name in ("directions", "places", "failed", "neighbours")}
        return {name: np.asarray(value, float) for name, value in (own | vars(self.box)).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        box = Box(arrays["bounds"], arrays["log"])
        return cls(box, arrays["directions"], arrays["places"], arrays["failed"] > 0, int(arrays["neighbours"]))
