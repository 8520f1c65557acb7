"""Readings over intervals, and how they are shared between a study's steps."""

from dataclasses import dataclass

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.tables.files import MAX_ROWS

_CLOCK_CHANGE = ' If the clock changed for daylight saving then, set timezone, such as timezone = "Europe/London".'


def name_time(seconds: int) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(":00").removesuffix(" 00:00")


def clock_change_advice(seconds: int, jump: int) -> str:
    """Clocks change by an hour, around a weekend's night in spring or autumn."""
    when = np.datetime64(int(seconds), "s").item()
    is_likely = jump == 3600 and when.month in (2, 3, 4, 9, 10, 11) and when.weekday() >= 4 and not 3 < when.hour < 23
    return _CLOCK_CHANGE if is_likely else ""


@dataclass(frozen=True)
class Grid:
    """Equal steps. Times here are seconds since 1970 on the forcing's clock."""

    start: int
    step: int
    size: int

    def __post_init__(self) -> None:
        if self.size > MAX_ROWS:
            raise InputError(
                f"The forcing is over the limit of {MAX_ROWS:,} steps. Check its dates, start, end and step."
            )

    @property
    def edges(self) -> np.ndarray:
        return self.start + self.step * np.arange(self.size + 1)

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.start + self.step * self.size


@dataclass(frozen=True)
class Readings:
    """Means over ascending intervals that do not overlap."""

    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray
    step: int | None  # None at irregular times
    min_coverage: float = 1

    def share(self, grid: Grid) -> np.ndarray:
        """Each step's mean, a reading counting in proportion to its overlap. NaN if too little is covered."""
        known = ~np.isnan(self.values)
        starts = self.starts[known]
        ends = self.ends[known]
        values = self.values[known]
        edges = grid.edges
        if not known.any():
            return np.full(grid.size, np.nan)
        cuts = np.sort(np.concatenate([edges, starts, ends]).clip(*grid.span), kind="stable")
        lefts = cuts[:-1]
        lengths = np.diff(cuts)
        reading = np.searchsorted(starts, lefts, side="right") - 1
        inside = (lengths > 0) & (reading >= 0) & (lefts < ends[reading])
        step = (lefts[inside] - grid.start) // grid.step
        reading = reading[inside]
        lengths = lengths[inside]
        covered = np.bincount(step, lengths, grid.size)
        means = np.bincount(step, values[reading] * (lengths / covered[step]), grid.size)
        return np.where(covered >= self.min_coverage * grid.step, means, np.nan)
