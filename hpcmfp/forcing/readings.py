"""One series: its rows as checked readings over intervals, and those shared between a study's steps."""

from dataclasses import dataclass, replace

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.forcing.config import Series
from hpcmfp.forcing.periods import name_duration
from hpcmfp.forcing.units import DAY, Quantity
from hpcmfp.readers.tables.files import MAX_ROWS
from hpcmfp.readers.tables.numbers import is_code

_NEGATIVE_CODES = {-99, -99.9, -99.99}
_DOUBTFUL_CODES = {99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 32767, 65535}
_NEW_STEP = 10  # long intervals in a row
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
        starts, ends, values, edges = self.starts[known], self.ends[known], self.values[known], grid.edges
        if not known.any():
            return np.full(grid.size, np.nan)
        cuts = np.sort(np.concatenate([edges, starts, ends]).clip(*grid.span), kind="stable")
        lefts, lengths = cuts[:-1], np.diff(cuts)
        reading = np.searchsorted(starts, lefts, side="right") - 1
        inside = (lengths > 0) & (reading >= 0) & (lefts < ends[reading])
        step, reading, lengths = (lefts[inside] - grid.start) // grid.step, reading[inside], lengths[inside]
        covered = np.bincount(step, lengths, grid.size)
        means = np.bincount(step, values[reading] * (lengths / covered[step]), grid.size)
        return np.where(covered >= self.min_coverage * grid.step, means, np.nan)


@dataclass(frozen=True)
class Rows:
    """A series as its file has it."""

    key: str  # its place in the config
    series: Series
    quantity: Quantity
    time: np.ndarray
    values: np.ndarray
    stated_units: str

    @property
    def name(self) -> str:
        return f"{self.key} (column {self.series.column} of {self.series.path})"

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.name} {fault}")

    def intervals(self, span: tuple[float, float]) -> Readings:
        """The rows that overlap the span, with their values unchecked. Faults in other rows do not matter."""
        if len(self.time) < 2:
            raise self.error("has one row, which does not show its time step. Give at least two.")
        readings = self._irregular(span) if self.series.max_interval else self._regular(span)
        return replace(readings, min_coverage=self.series.min_coverage or 1)

    def outside_error(self) -> InputError:
        extent = f"{name_time(self.time.min())} to {name_time(self.time.max())}"
        return self.error(f"runs from {extent}, which is outside the study's period. Check start and end.")

    def readings(self, span: tuple[float, float], area_km2: float | None = None) -> Readings:
        raw = self.intervals(span)
        stamps = raw.ends if self.series.stamp == "end" else raw.starts
        values = self._converted(self._without_codes(raw.values, stamps), stamps, raw.ends - raw.starts, area_km2)
        return replace(raw, values=values)

    def _regular(self, span: tuple[float, float]) -> Readings:
        order = np.argsort(self.time, kind="stable")
        time, values = self.time[order], self.values[order]
        jumps = np.diff(time[(time >= span[0]) & (time <= span[1])])
        jumps = jumps if np.count_nonzero(jumps) > 1 else np.diff(time)
        lengths, counts = np.unique(jumps[jumps > 0], return_counts=True)
        step = int(lengths[counts.argmax()]) if len(lengths) else DAY
        starts = time - step * (self.series.stamp == "end")
        keep = (starts + step > span[0]) & (starts < span[1])
        time, jumps = time[keep], np.diff(time[keep])
        if (jumps == 0).any():
            when = time[(jumps == 0).argmax()]
            advice = clock_change_advice(when, 3600) if (jumps == 0).mean() < 0.4 else ""
            advice = advice or " Keep one, set select for a station, or list in time all the columns of the time."
            raise self.error(f"has more than one row for {name_time(when)}.{advice}")
        is_irregular = jumps % step > 0
        if len(jumps) >= _NEW_STEP:  # absent rows are gaps, unless they make up a longer step
            runs = np.lib.stride_tricks.sliding_window_view(jumps != step, _NEW_STEP).all(axis=1)
            is_irregular[np.flatnonzero(runs)] = True
        if is_irregular.any():
            row = is_irregular.argmax()
            raise self.error(
                f"has an irregular step: {name_time(time[row])} is followed by {name_time(time[row + 1])}, and the "
                f"usual step is {name_duration(step)}. Correct the time, or set max_interval and stamp for readings "
                f"at irregular times.{clock_change_advice(time[row + 1], abs(jumps[row] - step))}"
            )
        return Readings(starts[keep], starts[keep] + step, values[keep], step)

    def _irregular(self, span: tuple[float, float]) -> Readings:
        assert self.series.max_interval
        if not self.series.stamp:
            raise self.error(
                'has irregular times. Set stamp = "end" or "start": the end of its interval that a time marks.'
            )
        forwards = slice(None, None, 1 if self.time[0] <= self.time[-1] else -1)
        time, values = self.time[forwards], self.values[forwards]
        starts, ends, values = time[:-1], time[1:], values[1:] if self.series.stamp == "end" else values[:-1]
        keep = (np.maximum(starts, ends) > span[0]) & (np.minimum(starts, ends) < span[1])
        if (backwards := keep & (ends <= starts)).any():
            before, after = starts[backwards.argmax()], ends[backwards.argmax()]
            advice = clock_change_advice(after, 3600) or " Sort the rows, and keep one for each time."
            raise self.error(f"is out of order: {name_time(before)} is followed by {name_time(after)}.{advice}")
        values = np.where(ends - starts > self.series.max_interval.total_seconds(), np.nan, values)
        return Readings(starts[keep], ends[keep], values[keep], None)

    def _without_codes(self, values: np.ndarray, stamps: np.ndarray) -> np.ndarray:
        """A positive code could be a reading, so one that stands out from its neighbours needs a setting."""
        genuine = set(self.series.not_missing or ())
        values = np.where(is_code(values, _NEGATIVE_CODES - genuine) | (np.abs(values) > 1e19), np.nan, values)
        known = np.flatnonzero(~np.isnan(values))
        changes = np.flatnonzero(np.diff(values[known], prepend=np.nan) != 0)
        levels, repeats = values[known[changes]], np.diff(changes, append=len(known))
        around = np.pad(levels, 1)
        stands_out = (levels > 2 * np.maximum(around[:-2], around[2:])) | ((repeats > 2) & (levels > 999))
        doubtful = stands_out & is_code(levels, _DOUBTFUL_CODES - genuine)
        if doubtful.any():
            code, when = f"{levels[doubtful.argmax()]:g}", name_time(stamps[known[changes[doubtful.argmax()]]])
            raise self.error(
                f"is {code} at {when}, which looks like a missing-value code. "
                f"Set missing = [{code}] if it is one, or not_missing = [{code}] if it is a reading."
            )
        return values

    def _converted(self, raw: np.ndarray, stamps: np.ndarray, seconds: np.ndarray, area: float | None) -> np.ndarray:
        quantity, unit = self.quantity, self.quantity.unit(self.series.units)
        assert unit
        if stated := quantity.unit(self.stated_units):
            probe = np.ones(len(raw))
            if not np.allclose(stated.convert(probe, seconds, area), unit.convert(probe, seconds, area), atol=0):
                raise self.error(
                    f"is in {self.stated_units}, says the file, and not in {self.series.units}. Correct one."
                )
        values = unit.convert(raw, seconds, area)
        is_negative = (values < 0) & (quantity.lowest == 0)
        is_slight = is_negative & (np.minimum(raw, values) > -9)  # anything lower is no dew and no drift
        if self.series.negative == "gap":
            values[is_negative] = np.nan
        elif self.series.negative == "zero":
            values[is_slight] = 0
        for impossible, fault in (values < quantity.lowest, "below"), (values > quantity.ceiling(seconds), "above"):
            if impossible.any():
                row = impossible.argmax()
                advice = (
                    f"Check the units{' and area_km2' * unit.per_area}, or set missing = [{raw[row]:g}] for a code."
                )
                if is_slight[row]:
                    advice += ' negative = "zero" raises small negative values to 0, and negative = "gap" drops them.'
                raise self.error(
                    f"is {raw[row]:g} {self.series.units} at {name_time(stamps[row])}, {fault} what is possible "
                    f"({impossible.sum():,} of {len(raw):,} readings are). {advice}"
                )
        return values + 0.0  # no negative zeros
