"""Columns of text as times. The order of day and month is settled by the whole column or by a setting."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from hpcmfp.readers.tables.layout import fold
from hpcmfp.readers.tables.numbers import CellError

DAY_OF_YEAR = "yday", "doy", "jday", "day of year", "dayofyear", "julian day"

_FLOAT = re.compile(r"\d+\.\d*([eE][+-]?\d\d?)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
_CLOCK = re.compile(
    r"(?:^|[ t_,]+)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_COMPACT = re.compile(r"^(\d{4})-?(\d\d)-?(\d\d)(?:[t _]?(\d\d)(\d\d)?(\d\d)?(z?))?$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ORDERS = {"ymd": "year first", "dmy": "day first", "mdy": "month first"}


def _split(cell: str) -> tuple[str, float, float]:
    """The date's text, the seconds since midnight, and the offset from UTC in seconds or NaN."""
    text = " ".join(cell.lower().lstrip("'").split())[:80]
    if compact := _COMPACT.match(text):
        text = "{}-{}-{} {}:{}:{}".format(*compact.groups("00")) + (compact[7] or "")
    if not (clock := _CLOCK.search(text)):
        return text, 0, np.nan
    hour, minute, second = (float((clock[part] or "0").replace(",", ".")) for part in ("hour", "minute", "second"))
    if clock["half"] and hour <= 12:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    seconds = 3600 * hour + 60 * minute + second
    offset = 0 if clock["zone"] else np.nan
    if clock["sign"]:
        offset = int(clock["sign"] + "1") * (3600 * int(clock["hours"]) + 60 * int(clock["minutes"] or 0))
    return (text[: clock.start()] if seconds <= 86400 and max(minute, second) < 60 else ""), seconds, offset


def _day(text: str, order: str) -> str:
    """In ISO form, or empty if the text cannot be in that order."""
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text)))
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3 or ":" in text:
        return ""
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if month[:3] in _MONTHS:
        month = str(_MONTHS.index(month[:3]) + 1)
    if len(year) == 2:
        year = ("19" if year >= "40" else "20") + year
    return f"{year}-{month:0>2}-{day:0>2}" if len(year) == 4 and len(day) <= 2 else ""


def _days(name: str, texts: Sequence[str], order: str | None) -> np.ndarray:
    rows, distinct = pd.factorize(np.array(texts, object))
    has_year_first = bool(re.match(r"\d{4}", distinct[0]))
    readings = {
        each: pd.to_datetime([_day(text, each) for text in distinct], format="%Y-%m-%d", errors="coerce").to_numpy()
        for each in (["ymd"] if has_year_first else [order] if order else _ORDERS)
    }
    fits = {each: days for each, days in readings.items() if not np.isnat(days).any()}
    if not fits:
        each = min(readings, key=lambda each: np.isnat(readings[each]).sum())
        unread = np.isnat(readings[each])[rows]
        fault = f"is not a date with the {_ORDERS[each]}, as others are. Correct it"
        if unread.all():
            fault = f"is not a date with the {_ORDERS[order]}" if order else "is not a date such as 2008-12-31 09:00"
            fault += ". Correct it, or set time to the columns of the date, or time_format to its spelling"
        if re.fullmatch(r"\d{5}([.,]\d+)?", texts[unread.argmax()]):
            fault = "looks like a spreadsheet's count of days. Format the column as dates, and save it again"
        raise CellError(name, unread.argmax(), fault)
    if len(fits) > 1 and len(distinct) > 31:  # two-digit years can pass for days, but not for a month of days in a row
        fits = {
            each: days for each, days in fits.items() if np.ptp(days).astype("m8[D]").astype(int) < len(days)
        } or fits
    first, *others = fits.values()
    for days in others:
        if (days != first).any():
            row = (days != first)[rows].argmax()
            choices = " or ".join(f'"{each}" for {days[rows[row]].astype("M8[D]")}' for each, days in fits.items())
            raise CellError(name, row, f"could be read in more than one way. Set date_order = {choices}")
    return first.astype("M8[s]")[rows]


def _whole(cell: str) -> str:
    """Without the decimals or the exponent that a program gave a whole number."""
    text = cell.strip()
    if _FLOAT.fullmatch(text) and float(text).is_integer():
        return f"{float(text):.0f}"
    return text


def _counts_days_of_year(columns: Mapping[str, Sequence[str]]) -> bool:
    (_, years), (name, days), *_ = columns.items()
    if not (re.fullmatch(r"\d{4}", years[0]) and all(re.fullmatch(r"\d{1,3}", day) for day in set(days))):
        return False
    return fold(name) in DAY_OF_YEAR or max(map(int, set(days))) > 31


def _from_days_of_year(name: str, years: Sequence[str], days: Sequence[str]) -> list[str]:
    dates = pd.to_datetime(
        [f"{year} {day}" for year, day in zip(years, days, strict=True)], format="%Y %j", errors="coerce"
    )
    is_wrong = dates.isna() | (dates.day_of_year != np.array(days, int))  # day 366 of a short year runs on to the next
    if is_wrong.any():
        raise CellError(name, is_wrong.argmax(), "is not a day of that row's year, counted from 1. Correct it")
    return dates.strftime("%Y-%m-%d").tolist()


def _has_year_month_day(columns: Mapping[str, Sequence[str]]) -> bool:
    """And not a whole date that is followed by the hour and the minute."""
    first = next(iter(columns.values()))
    return len(columns) > 2 and first[0].isdigit() and len(first[0]) <= 4


def _joined(columns: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """From the columns of a date, and then those of a time of day. A date is one column, or two or three numbers."""
    names = list(columns)
    cells = list(columns.values())
    if len(cells) > 1 and _counts_days_of_year(columns):
        dates = _from_days_of_year(names[1], *cells[:2])
        clocks = cells[2:]
    elif _has_year_month_day(columns):
        dates = list(map("-".join, zip(*cells[:3], strict=True)))
        clocks = cells[3:]
    else:
        dates = list(cells[0])
        clocks = cells[1:]
    if not clocks:
        return dates
    has_minutes = len(clocks) == 1 and any(re.fullmatch(r"\d{3,4}", cell) for cell in clocks[0])
    texts = []
    for date, *parts in zip(dates, *clocks, strict=True):
        clock = ":".join(part.zfill(2) if part else "?" for part in parts)
        if clock.isdigit():
            clock = f"{clock[:-2] or 0}:{clock[-2:]}" if has_minutes else f"{clock}:00"
        texts.append(f"{date} {clock}")
    return texts


def _as_formatted(name: str, columns: Iterable[Sequence[str]], time_format: str) -> tuple[np.ndarray, bool]:
    texts = [" ".join(map(str.strip, cells)) for cells in zip(*columns, strict=True)]
    is_utc = "%z" in time_format.lower()
    times = pd.to_datetime(texts, format=time_format, errors="coerce", utc=is_utc)
    if times.hasnans:
        row = times.isna().argmax()
        raise CellError(name, row, f"gives the time {texts[row][:60]!r}, which does not fit time_format. Correct one")
    return (times.tz_convert(None) if is_utc else times).round("s").to_numpy("M8[s]"), is_utc


def _refuse_swapped(name: str, times: np.ndarray) -> None:
    """A spreadsheet set for another country swaps day and month where it can. Sorting would hide that."""
    if (falls := np.diff(times) < np.timedelta64(0, "s")).any():
        index = pd.DatetimeIndex(times)
        month, day = (np.where(index.day <= 12, *pair) for pair in ((index.day, index.month), (index.month, index.day)))
        if (np.diff((index.year * 12 + month) * 31 + day) >= 0).all() and (
            np.diff(index.normalize()).min() < np.timedelta64(0, "s")
        ):
            fault = "is out of order, as day and month are swapped in some rows. Export the dates again, year first"
            raise CellError(name, falls.argmax() + 1, fault)


def read_times(
    columns: Mapping[str, Sequence[str]], order: str | None, time_format: str | None = None
) -> tuple[np.ndarray, bool]:
    """Times to the second, and whether they had offsets, in which case they are now in UTC."""
    name = next(iter(columns))
    if len(columns) > 1 or _FLOAT.fullmatch(columns[name][0].strip()):
        columns = {key: list(map(_whole, cells)) for key, cells in columns.items()}
    if time_format:
        times, is_utc = _as_formatted(name, columns.values(), time_format)
    else:
        times, is_utc = _times(name, _joined(columns), "ymd" if _has_year_month_day(columns) else order)
    _refuse_swapped(name, times)
    return times, is_utc


def _times(name: str, cells: Sequence[str], order: str | None) -> tuple[np.ndarray, bool]:
    if all(map(_ISO.fullmatch, cells)):
        with suppress(ValueError):
            return np.array(cells, "M8[s]"), False
    texts, seconds, offsets = zip(*map(_split, cells), strict=True)
    times = _days(name, texts, order) + np.rint(seconds).astype("m8[s]")
    has_offset = ~np.isnan(offsets)
    if not (has_offset.any() and any(seconds)):  # midnights are dates, whatever their offsets
        return times, False
    if not has_offset.all():
        raise CellError(name, has_offset.argmin(), "has no offset from UTC, as others have. Add it")
    return times - np.array(offsets).astype("m8[s]"), True
