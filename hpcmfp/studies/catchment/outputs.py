"""The config of an output: a statistic of the flow, in a window that may repeat."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
import pandas
from pydantic import Field, field_validator, model_validator

from hpcmfp.config import AnyCase, AsList
from hpcmfp.forcing.periods import Period, first_second, last_second
from hpcmfp.fuse.efficiency import EFFICIENCIES
from hpcmfp.fuse.statistics import AMOUNTS

_MONTHS_IN = {"year": 12, "season": 3, "quarter": 3, "month": 1}
_USUAL_LOW_FLOW_DAYS = 7.0
_SECOND = pandas.Timedelta(seconds=1)


class OutputSection(Period):
    statistic: Annotated[str, AnyCase]
    exceedance: float | None = Field(default=None, gt=0, lt=1)
    days: float | None = Field(default=None, gt=0, le=366)
    transform: Annotated[Literal["sqrt", "log", "inverse"], AnyCase] | None = None
    months: Annotated[list[Annotated[int, Field(ge=1, le=12)]], AsList, Field(min_length=1)] | None = None
    every: Annotated[Literal["year", "season", "quarter", "month"], AnyCase] | None = None

    @field_validator("statistic")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (*AMOUNTS, *EFFICIENCIES):
            raise ValueError(f"use one of {', '.join([*AMOUNTS, *EFFICIENCIES])}")
        return name

    @model_validator(mode="after")
    def _has_its_setting(self) -> Self:
        own = AMOUNTS[self.statistic].setting if self.statistic in AMOUNTS else "transform"
        for key in "exceedance", "days", "transform":
            if key != own and getattr(self, key) is not None:
                raise ValueError(f"{key} has no meaning for {self.statistic}. Remove it")
        if own == "exceedance" and self.exceedance is None:
            raise ValueError("give exceedance, the share of the time with a higher flow: 0.95 for the low flow Q95")
        if own == "days" and self.days is None:
            self.days = _USUAL_LOW_FLOW_DAYS
        return self

    def _origin(self, first: pandas.Timestamp) -> pandas.Timestamp:
        """The start of a repeat at or before `first`."""
        if self.every == "year" and self.months:
            opening = next((month for month in self.months if (month - 2) % 12 + 1 not in self.months), self.months[0])
            return pandas.Timestamp(first.year - 1, opening, 1)
        if self.every == "year" and self.start:
            return first
        return pandas.Timestamp(first.year - 1, 12 if self.every == "season" else 1, 1)

    def repeats(self, earliest: np.datetime64, latest: np.datetime64) -> Iterator[tuple[str, Self]]:
        """Each whole repeat from `start` to `end`, or else between those times, with the suffix of its name."""
        assert self.every
        first = pandas.Timestamp(first_second(self.start) if self.start else earliest)
        stop = pandas.Timestamp(last_second(self.end)) + _SECOND if self.end else pandas.Timestamp(latest)
        origin = self._origin(first)
        length = _MONTHS_IN[self.every]
        for offset in range(0, 12 * (stop.year - origin.year + 1), length):
            begin = origin + pandas.DateOffset(months=offset)
            months = [(begin.month - 1 + later) % 12 + 1 for later in range(length)]
            counted = [later for later, month in enumerate(months) if month in (self.months or months)]
            if not counted:
                continue
            end = origin + pandas.DateOffset(months=offset + counted[-1] + 1)
            if first <= begin + pandas.DateOffset(months=counted[0]) and end <= stop:
                window = {"start": max(begin, first).to_pydatetime(), "end": (end - _SECOND).to_pydatetime()}
                suffix = f"{begin:%Y}" if self.every == "year" else f"{begin:%Y_%m}"
                yield suffix, self.model_copy(update=window | {"every": None})
