"""The sweeps of one pass through a window, cut into legs between which it can be saved."""

import math
from typing import NamedTuple

import numpy as np

from hpcmfp.evidence.brackets import STAGES

PASS_COST = 1.17  # sweeps in all, for each that gains weight
SETTLING_DRAWS = 32

_WORK_IN_A_CALL = 2e7  # moves: a second or two


class Course(NamedTuple):
    """Of one pass."""

    upward: bool
    schedule: np.ndarray  # beta at the ends of the stages
    sweeps: int
    pieces: int = 1  # calls, between which it can be saved

    @property
    def betas(self) -> np.ndarray:
        """Rising, at the start and after each sweep."""
        return np.interp(np.arange(self.sweeps + 1), np.linspace(0, self.sweeps, STAGES + 1), self.schedule)


class Leg(NamedTuple):
    """Some sweeps of a pass."""

    betas: np.ndarray
    stages: np.ndarray | None = None  # of each sweep, if it gains weight
    draws: slice | None = None  # if it stays at the posterior


def legs_of(course: Course) -> list[Leg]:
    """A chain settles before it goes up or down. At the posterior, which is last on the way up, it makes its draws."""
    sweeps = course.sweeps
    betas = course.betas
    stages = np.arange(sweeps) * STAGES // sweeps
    parts = np.array_split(np.arange(sweeps), min(course.pieces, sweeps))
    climbs = [(betas[part[0] : part[-1] + 2], stages[part]) for part in parts]
    spacing = max(sweeps // (8 * SETTLING_DRAWS), 1)
    batches = np.array_split(np.arange(SETTLING_DRAWS), min(math.ceil(course.pieces / 8), SETTLING_DRAWS))
    drawing = [Leg(np.ones(spacing * len(batch) + 1), draws=slice(batch[0], batch[-1] + 1)) for batch in batches]
    if not course.upward:
        return [*drawing, *(Leg(own[::-1], numbers[::-1]) for own, numbers in reversed(climbs))]
    settling = [Leg(np.zeros(spacing * len(batch) // 2 + 1)) for batch in batches]
    return [*settling, *(Leg(*climb) for climb in climbs), *drawing]


def pieces_for(sweeps: int, sweep_work: float) -> int:
    """Into how many calls a pass is cut."""
    return math.ceil(sweeps * sweep_work / _WORK_IN_A_CALL)
