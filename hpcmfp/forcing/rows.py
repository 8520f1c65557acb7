"""A series as its file has it, and how its rows become checked readings."""

from dataclasses import dataclass, replace

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.forcing import totals
from hpcmfp.forcing.config import Series
from hpcmfp.forcing.periods import name_duration
from hpcmfp.forcing.readings import Readings, clock_change_advice, name_time
from hpcmfp.forcing.units import DAY, FLOW, RAIN, TEMPERATURE, Quantity, Unit
from hpcmfp.readers.tables.numbers import is_code

_NEGATIVE_CODES = {-99, -99.9, -99.99}
_DOUBTFUL_CODES = {99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 32767, 65535}
_NO_UNITS = "", "-", "1", "none", "unknown", "n/a", "nan"
_COLDEST_CATCHMENT = -60  # degrees C
_NEW_STEP = 10  # long intervals in a row


@dataclass(frozen=True)
class Rows:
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

    def as_amounts(self) -> "Rows":
        """With what each row adds, if the series is a running total."""
        if not self.series.accumulated:
            return self
        order = np.argsort(self.time, kind="stable")
        time = self.time[order]
        values = self._without_codes(self.values[order], time)
        amounts = totals.amounts(time, values, is_regular=not self.series.max_interval)
        known = slice(int(np.isnan(amounts[0]) and not self.series.max_interval), None)  # the first may only be a start
        series = self.series.model_copy(update={"not_missing": [*_NEGATIVE_CODES, *_DOUBTFUL_CODES]})
        return replace(self, series=series, time=time[known], values=amounts[known])

    def _refuse_running_total(self, stamps: np.ndarray, values: np.ndarray) -> None:
        is_amount = self.quantity.unit("mm") or self.quantity.unit("J/m2")
        if self.series.accumulated is not None or not is_amount or self.quantity is FLOW:
            return
        if sign := totals.sign_of_total(stamps, np.abs(values), self.quantity is RAIN):
            raise self.error(
                f"looks like a running total: {sign}. Set accumulated = true if it is one, with the units of an "
                'amount, such as "mm". Otherwise set accumulated = false.'
            )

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
        values = self._without_codes(raw.values, stamps)
        self._refuse_running_total(stamps, values)
        return replace(raw, values=self._converted(values, stamps, raw.ends - raw.starts, area_km2))

    def _regular(self, span: tuple[float, float]) -> Readings:
        order = np.argsort(self.time, kind="stable")
        time = self.time[order]
        values = self.values[order]
        jumps = np.diff(time[(time >= span[0]) & (time <= span[1])])
        jumps = jumps if np.count_nonzero(jumps) > 1 else np.diff(time)
        lengths, counts = np.unique(jumps[jumps > 0], return_counts=True)
        step = int(lengths[counts.argmax()]) if len(lengths) else DAY
        starts = time - step * (self.series.stamp == "end")
        keep = (starts + step > span[0]) & (starts < span[1])
        time = time[keep]
        jumps = np.diff(time)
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
        time = self.time[forwards]
        values = self.values[forwards]
        starts = time[:-1]
        ends = time[1:]
        values = values[1:] if self.series.stamp == "end" else values[:-1]
        keep = (np.maximum(starts, ends) > span[0]) & (np.minimum(starts, ends) < span[1])
        if (backwards := keep & (ends <= starts)).any():
            before = starts[backwards.argmax()]
            after = ends[backwards.argmax()]
            advice = clock_change_advice(after, 3600) or " Sort the rows, and keep one for each time."
            raise self.error(f"is out of order: {name_time(before)} is followed by {name_time(after)}.{advice}")
        values = np.where(ends - starts > self.series.max_interval.total_seconds(), np.nan, values)
        return Readings(starts[keep], ends[keep], values[keep], None)

    def _without_codes(self, values: np.ndarray, stamps: np.ndarray) -> np.ndarray:
        """A positive code could be a reading, so one that stands out from its neighbours needs a setting."""
        genuine = set(self.series.not_missing or ())
        # In tenths of a degree, -99 is a temperature.
        possible = {code for code in _NEGATIVE_CODES if self.quantity is TEMPERATURE and self._is_possible(code)}
        is_missing = is_code(values, _NEGATIVE_CODES - possible - genuine) | (np.abs(values) > 1e19)
        values = np.where(is_missing, np.nan, values)
        known = np.flatnonzero(~np.isnan(values))
        changes = np.flatnonzero(np.diff(values[known], prepend=np.nan) != 0)
        levels = values[known[changes]]
        repeats = np.diff(changes, append=len(known))
        around = np.pad(levels, 1)
        stands_out = (levels > 2 * np.maximum(around[:-2], around[2:])) | ((repeats > 2) & (levels > 999))
        doubtful = (stands_out & is_code(levels, _DOUBTFUL_CODES - genuine)) | is_code(levels, possible - genuine)
        if doubtful.any():
            code = f"{levels[doubtful.argmax()]:g}"
            when = name_time(stamps[known[changes[doubtful.argmax()]]])
            raise self.error(
                f"is {code} at {when}, which looks like a missing-value code. "
                f"Set missing = [{code}] if it is one, or not_missing = [{code}] if it is a reading."
            )
        return values

    @property
    def _unit(self) -> Unit:
        """That of the file's numbers."""
        unit = self.quantity.unit(self.series.units)
        assert unit
        return unit._replace(scale=unit.scale * (self.series.scale or 1))

    def _is_possible(self, degrees: float) -> bool:
        return degrees * self._unit.scale + self._unit.offset > _COLDEST_CATCHMENT

    def _check_stated_units(self, seconds: np.ndarray, area: float | None) -> None:
        """They must be the config's, before or after its scale."""
        said = self.stated_units.strip()
        stated = self.quantity.unit(said)
        given = self.quantity.unit(self.series.units)
        assert given
        if not stated:
            if said.lower() in _NO_UNITS or self.series.scale:
                return
            raise self.error(
                f"is in {said}, says the file, which is no known unit of this series. Check the column. If it is "
                f"right, set scale to the factor that turns {said} into {self.series.units}, even if that is 1."
            )
        probe = np.ones(len(seconds))
        expected = stated.convert(probe, seconds, area)
        options = given, self._unit._replace(scale=abs(self._unit.scale))
        if not any(np.allclose(unit.convert(probe, seconds, area), expected, atol=0) for unit in options):
            raise self.error(f"is in {said}, says the file, and not in {self.series.units}. Correct one.")

    def _check_sign(self, values: np.ndarray) -> None:
        """Before negative values are raised or dropped, which would leave nothing. A code is one value."""
        negative = values[values < 0]
        positive = values[values > 0]
        is_outweighed = len(negative) > len(positive) and -negative.sum() > 2 * positive.sum()
        if is_outweighed and (np.ptp(negative) > 0 or not len(positive)):
            raise self.error(
                f"is negative in {len(negative):,} of {len(values):,} readings. If it is stored with the opposite "
                f"sign, as ERA5 stores evaporation, set scale = {-(self.series.scale or 1):g}. "
                "If the negative values are codes, list them in missing."
            )
        if self.series.accumulated and -negative.sum() > positive.sum() / 2:
            raise self.error("falls nearly as much as it rises, so it is no running total. Remove accumulated.")

    def _converted(self, raw: np.ndarray, stamps: np.ndarray, seconds: np.ndarray, area: float | None) -> np.ndarray:
        quantity = self.quantity
        unit = self._unit
        self._check_stated_units(seconds, area)
        values = unit.convert(raw, seconds, area)
        if quantity.lowest == 0:
            self._check_sign(values)
        is_negative = (values < 0) & (quantity.lowest == 0)
        is_slight = is_negative & (np.abs(raw) < 9) & (values > -9)  # anything lower is no dew and no drift
        if self.series.negative == "gap":
            values[is_negative] = np.nan
        elif self.series.negative == "zero":
            values[is_slight] = 0
        # Values that are too high come first: they point to wrong units, which no other advice must hide.
        for impossible, fault in (values > quantity.ceiling(seconds), "above"), (values < quantity.lowest, "below"):
            if impossible.any():
                row = impossible.argmax()
                advice = f"Check the units{' and area_km2' * unit.per_area}"
                advice += " (for tenths, set scale = 0.1)" * (fault == "above")
                advice += f", or set missing = [{raw[row]:g}] for a code."
                if is_slight[row]:
                    advice += ' negative = "zero" raises small negative values to 0, and negative = "gap" drops them.'
                raise self.error(
                    f"is {raw[row]:g} {self.series.units} at {name_time(stamps[row])}, {fault} what is possible "
                    f"({impossible.sum():,} of {len(raw):,} readings are). {advice}"
                )
        return values + 0.0  # no negative zeros
