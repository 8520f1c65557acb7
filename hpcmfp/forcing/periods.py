"""Dates and durations in configs."""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, PlainValidator, model_validator

from hpcmfp.config import Section

_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(d|days?|h|hrs?|hours?|mins?|minutes?|s|seconds?)")


def _date(value: Any) -> date:
    if isinstance(value, str | np.datetime64):
        text = str(value).strip().replace("/", "-")
        try:
            value = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        except ValueError:
            value = None
    if not isinstance(value, date):
        raise ValueError("give a date with the year first, such as 2008-12-31 or 2008-12-31T09:00:00")
    if isinstance(value, datetime) and value.tzinfo:
        raise ValueError("give the time on the forcing's clock, with no Z or offset")
    return value


def _duration(value: Any) -> timedelta:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.strip().lower())):
        unit = next(seconds for name, seconds in _SECONDS.items() if name[0] == match[2][0])
        value = timedelta(seconds=round(float(match[1]) * unit))
    if not isinstance(value, timedelta) or value < timedelta(seconds=1):
        raise ValueError('give a length of time with its unit, such as "15 min", "1 h" or "1 day"')
    return value


def name_duration(seconds: float) -> str:
    name, unit = next((name, unit) for name, unit in _SECONDS.items() if int(seconds) % unit == 0)
    return f"{int(seconds) // unit} {name}{'s' * (seconds != unit)}"


# A day or a moment, from a TOML date or datetime or from a string. It is dumped as an ISO string.
Date = Annotated[date, PlainValidator(_date), PlainSerializer(lambda value: value.isoformat())]
Duration = Annotated[
    timedelta, BeforeValidator(_duration), PlainSerializer(lambda value: name_duration(value.total_seconds()))
]


def first_second(when: date) -> np.datetime64:
    return np.datetime64(when, "s")


def last_second(when: date) -> np.datetime64:
    return first_second(when) + np.timedelta64(0 if isinstance(when, datetime) else 86399, "s")


class Period(Section):
    """The steps that start from `start` to `end`, both included. A date as `end` includes that whole day."""

    start: Date | None = None
    end: Date | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and first_second(self.start) > last_second(self.end):
            raise ValueError(f"start ({self.start}) is after end ({self.end})")
        return self

    def steps(self, time: np.ndarray) -> slice:
        """Those of the ascending `time` that lie in the period, which may be none."""
        first = np.searchsorted(time, first_second(self.start)) if self.start else 0
        stop = np.searchsorted(time, last_second(self.end), side="right") if self.end else len(time)
        return slice(int(first), int(stop))
