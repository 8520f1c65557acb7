"""The [forcing] section of a config."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from hpcmfp.config import AnyCase, AsList, FilePath
from hpcmfp.forcing import units
from hpcmfp.forcing.periods import Duration, Period
from hpcmfp.readers.tables.section import TableSettings

MAX_GAUGES = 200

_Name = Annotated[str, Field(min_length=1)]
_Positive = Annotated[float, Field(gt=0)]
_OF_ONE_FILE = "time", "time_format", "names", "sheet", "select"


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError('give the name of a time zone, such as "Europe/London"') from None


def _time_format(spelling: str) -> str:
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(spelling), spelling)
    except (ValueError, re.error):
        spelling = ""
    if "%y" not in spelling.lower():
        raise ValueError('give the codes of Python\'s strptime, with a year, such as "%d/%m/%Y %H:%M"')
    return spelling


def _not_zero(scale: float) -> float:
    if not scale:
        raise ValueError("give the factor that turns the file's numbers into the units, such as 0.1 or -1")
    return scale


_Scale = Annotated[float, Field(ge=-1e12, le=1e12), AfterValidator(_not_zero)]


class Source(TableSettings):
    """Where readings are, and how to take them. What is not set comes from the enclosing section."""

    time: Annotated[list[str], AsList, Field(min_length=1, max_length=6)] | None = None
    names: list[str] | None = None
    select: dict[str, str | int | float] | None = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], AnyCase] | None = None
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    not_missing: Annotated[list[float], AsList] | None = None
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    stamp: Annotated[Literal["start", "end"], AnyCase] | None = None
    max_interval: Duration | None = None
    min_coverage: Annotated[float, Field(gt=0, le=1)] | None = None

    def within(self, outer: "Source") -> Self:
        unset = [key for key in Source.model_fields if getattr(self, key) is None]
        is_elsewhere = self.path not in (None, outer.path)
        inherited = {key: getattr(outer, key) for key in unset if not (is_elsewhere and key in _OF_ONE_FILE)}
        return self.model_copy(update=inherited)


class Series(Source):
    column: _Name
    units: str
    scale: _Scale | None = None
    accumulated: bool | None = None
    negative: Annotated[Literal["refuse", "zero", "gap"], AnyCase] = "refuse"


def _measuring(quantity: units.Quantity) -> Callable[[Any], Any]:
    def check(series: Any) -> Any:
        if not (unit := quantity.unit(series.units)):
            raise ValueError(f"the units {series.units!r} are not known for this series. Use {quantity.examples}")
        if series.accumulated and not unit.per_step:
            raise ValueError('a running total is an amount, so accumulated needs units such as "mm", and not a rate')
        return series

    return check


class Gauge(Source):
    column: _Name
    units: str | None = None
    scale: _Scale | None = None
    accumulated: bool | None = None
    weight: _Positive | None = None
    x: float | None = None
    y: float | None = None


class Kriging(TableSettings):
    outline: Annotated[list[tuple[float, float]], Field(min_length=3)] | None = None
    variogram: Annotated[Literal["linear", "exponential", "spherical"], AnyCase] = "linear"
    range: _Positive | None = None
    nugget: Annotated[float, Field(ge=0, le=1)] = 0

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.outline) == bool(self.path):
            raise ValueError(
                "give the catchment either as outline = [[x, y], ...] or as the path of a table of x and y"
            )
        if not self.range and (self.variogram != "linear" or self.nugget):
            raise ValueError("this variogram needs a range, in the unit of x and y")
        return self


class Rain(Series):
    column: str = ""
    gauges: list[Gauge] = Field([], max_length=MAX_GAUGES)
    kriging: Kriging | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.column) == bool(self.gauges) or (self.kriging and self.column):
            raise ValueError("give either one column, or gauges with weights or kriging")
        for gauge in self.gauges:
            given = gauge.weight is not None, gauge.x is not None, gauge.y is not None
            if given != (not self.kriging, bool(self.kriging), bool(self.kriging)):
                raise ValueError(
                    f"gauge {gauge.column!r} needs either a weight, or x and y with [forcing.rain.kriging]"
                )
            if gauge.units:
                _measuring(units.RAIN)(gauge)
        if self.kriging and len({(gauge.x, gauge.y) for gauge in self.gauges}) < len(self.gauges):
            raise ValueError("two gauges have the same x and y. Correct one, or leave it out")
        return self

    def series(self) -> list[Series]:
        shared = self.model_dump(include={"units", "scale", "accumulated", "negative"})
        own = [gauge.within(self).model_dump(exclude={"weight", "x", "y"}, exclude_none=True) for gauge in self.gauges]
        return [Series.model_validate(shared | keys) for keys in own] or [self]


WEATHER = {
    "temperature": units.TEMPERATURE,
    "max_temperature": units.TEMPERATURE,
    "min_temperature": units.TEMPERATURE,
    "humidity": units.HUMIDITY,
    "max_humidity": units.HUMIDITY,
    "min_humidity": units.HUMIDITY,
    "dew_point": units.TEMPERATURE,
    "vapour_pressure": units.PRESSURE,
    "radiation": units.RADIATION,
    "net_radiation": units.NET_RADIATION,
    "sunshine": units.HOURS,
    "daylight": units.HOURS,
    "wind": units.WIND,
}
_ALTERNATIVES = (
    ("temperature", "max_temperature and min_temperature"),
    ("humidity", "max_humidity and min_humidity", "dew_point", "vapour_pressure"),
    ("radiation", "radiation and daylight", "net_radiation", "sunshine"),
    ("wind", "wind_speed"),
)


class Weather(Source):
    latitude: Annotated[float, Field(ge=-90, le=90)]
    elevation: Annotated[float, Field(ge=-450, le=9000)]
    longitude: Annotated[float, Field(ge=-180, le=360)] | None = None
    wind_height: Annotated[float, Field(ge=0.5, le=100)] | None = None
    wind_speed: Annotated[float, Field(ge=0, le=75)] | None = None
    temperature: Series | None = None
    max_temperature: Series | None = None
    min_temperature: Series | None = None
    humidity: Series | None = None
    max_humidity: Series | None = None
    min_humidity: Series | None = None
    dew_point: Series | None = None
    vapour_pressure: Series | None = None
    radiation: Series | None = None
    net_radiation: Series | None = None
    sunshine: Series | None = None
    daylight: Series | None = None
    wind: Series | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for options in _ALTERNATIVES:
            sets = [set(option.split(" and ")) for option in options]
            if {key for keys in sets for key in keys if getattr(self, key) is not None} not in sets:
                raise ValueError(f"give exactly one of: {'; '.join(options)}")
        if self.max_humidity and self.temperature:
            raise ValueError("max_humidity and min_humidity need max_temperature and min_temperature")
        if bool(self.wind) != bool(self.wind_height):
            raise ValueError("wind and wind_height (in metres, usually 2 or 10) go together")
        for name, series in self.series().items():
            _measuring(WEATHER[name])(series)
        return self

    def series(self) -> dict[str, Series]:
        return {name: series.within(self) for name in WEATHER if (series := getattr(self, name))}


class ForcingSection(Period, Source):
    path: FilePath
    step: Duration | None = None
    area_km2: _Positive | None = None
    utc_offset: Annotated[float, Field(ge=-12, le=14)] | None = None
    check_climate: bool = True
    rain: Annotated[Rain, AfterValidator(_measuring(units.RAIN))]
    pet: Annotated[Series, AfterValidator(_measuring(units.PET))] | None = None
    flow: Annotated[Series, AfterValidator(_measuring(units.FLOW))] | None = None
    temperature: Annotated[Series, AfterValidator(_measuring(units.TEMPERATURE))] | None = None
    weather: Weather | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.pet) == bool(self.weather):
            raise ValueError("give either pet, or [forcing.weather] to compute it from")
        if self.flow and (unit := units.FLOW.unit(self.flow.units)) and unit.per_area and not self.area_km2:
            raise ValueError(f"flow in {self.flow.units} needs the catchment's area. Set area_km2")
        return self
