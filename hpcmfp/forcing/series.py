"""Rain, potential evaporation, temperature and observed flow on equal steps, from a config's [forcing]."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.forcing.climate import check_climate
from hpcmfp.forcing.config import WEATHER, ForcingSection
from hpcmfp.forcing.gauges import areal_rain, catchment_outline
from hpcmfp.forcing.periods import first_second, last_second, name_duration
from hpcmfp.forcing.readings import Grid, Readings, clock_change_advice, name_time
from hpcmfp.forcing.rows import Rows
from hpcmfp.forcing.units import DAY, FLOW, PET, RAIN, TEMPERATURE

__all__ = ["Forcing", "ForcingSection", "load_forcing"]

MAX_GAUGE_STEPS = 10**8


@dataclass(frozen=True, eq=False)
class Forcing:
    """Step means, of water in mm/day. Only `flow` has gaps, as NaN."""

    time: np.ndarray  # datetime64[s], the start of each step
    step_days: float
    rain: np.ndarray
    pet: np.ndarray
    flow: np.ndarray | None
    temperature: np.ndarray | None = None  # of the air, in degrees C
    sha256: str = ""  # of what was read, whatever files it came from


class _Derived(NamedTuple):
    """A series, with the readings and settings that it was computed from."""

    values: np.ndarray
    readings: Sequence[np.ndarray]
    settings: Any = None


def _as_read(values: np.ndarray) -> _Derived:
    return _Derived(values, [values])


def _checksum(grid: Grid, series: Sequence[_Derived]) -> str:
    """Kriged rain and computed PET differ in their last bits between processors, so their inputs stand for them.

    Readings have only been scaled and averaged in a fixed order, which gives the same bits everywhere.
    """
    digest = hashlib.sha256(f"{np.datetime64(grid.start, 's')} {grid.step / DAY} {grid.size}".encode())
    for each in series:
        for values in each.readings:
            digest.update(np.nan_to_num(values, nan=-1).astype("<f8").tobytes())
        if each.settings:
            digest.update(json.dumps(each.settings, sort_keys=True).encode())
    return digest.hexdigest()


def _span(section: ForcingSection) -> tuple[float, float]:
    return (
        int(first_second(section.start).astype(int)) if section.start else -math.inf,
        int(last_second(section.end).astype(int)) + 1 if section.end else math.inf,
    )


def _grid(section: ForcingSection, gauges: Sequence[Readings], others: Sequence[Readings]) -> Grid:
    """The steps of the period or, where it is left open, of the time that rain and evaporation both cover."""
    steps = {gauge.step for gauge in gauges}
    step = int(section.step.total_seconds()) if section.step else gauges[0].step
    if not step or (len(steps) > 1 and not section.step):
        raise InputError('The rain has no single time step. Set the study\'s, such as forcing.step = "1 h".')
    earliest, latest = _span(section)
    first = max(min(gauge.starts[0] for gauge in gauges), *(other.starts[0] for other in others))
    last = min(max(gauge.ends[-1] for gauge in gauges), *(other.ends[-1] for other in others))
    origin = earliest if section.start else first - first % DAY
    if steps == {step}:
        origin = gauges[0].starts[0]
    # A record may begin or end part of the way through a day that is given as a date.
    if section.start:
        first = earliest if isinstance(section.start, datetime) or first >= earliest + DAY else max(first, earliest)
    stop = (last - origin) // step
    if section.end:
        asked = -((origin - latest) // step)
        stop = asked if isinstance(section.end, datetime) or last <= latest - DAY else min(stop, asked)
    start = -((origin - first) // step)
    if stop <= start:
        raise InputError("Rain and evaporation have no whole step in common. Check their dates, start, end and step.")
    return Grid(int(origin + start * step), step, int(stop - start))


def _whole(values: np.ndarray, grid: Grid, name: str) -> np.ndarray:
    is_gap = np.isnan(values)
    if not is_gap.any():
        return values
    firsts, stops = np.flatnonzero(np.diff(is_gap, prepend=False, append=False)).reshape(-1, 2).T
    times = grid.edges

    def name_steps(first: int, stop: int) -> str:
        return " to ".join(dict.fromkeys([name_time(times[first]), name_time(times[stop - 1])]))

    shown = ", ".join(map(name_steps, firsts[:3], stops[:3])) + f" and {len(firsts) - 3:,} more" * (len(firsts) > 3)
    advice = "Check its column and dates"
    if not is_gap.all():
        whole_firsts = np.append(0, stops)
        whole_stops = np.append(firsts, grid.size)
        best = (whole_stops - whole_firsts).argmax()
        longest = name_steps(whole_firsts[best], whole_stops[best])
        advice = f"Fill the gaps, or set start and end to avoid them: the longest whole stretch is {longest}"
    clock = clock_change_advice(times[firsts[0]], (stops[0] - firsts[0]) * grid.step)
    raise InputError(f"{name} has no value for {shown} ({is_gap.sum():,} of {grid.size:,} steps). {advice}.{clock}")


def _on_grid(rows: Rows, grid: Grid, section: ForcingSection) -> np.ndarray:
    readings = rows.readings(grid.span, section.area_km2)
    if readings.step == grid.step and ((readings.starts[:1] - grid.start) % grid.step).any() and not section.step:
        raise rows.error(
            f"has a step that starts at {name_time(readings.starts[0])}, out of line with the rain's at "
            f"{name_time(grid.start)}. Correct its times, or set forcing.step to share readings between steps."
        )
    if rows.quantity is FLOW and readings.step and readings.step > grid.step:
        coarse = name_duration(readings.step)
        raise rows.error(
            f'has steps of {coarse}, too long to compare with the study\'s. Set forcing.step = "{coarse}".'
        )
    return readings.share(grid)


def _extents(rows: Sequence[Rows], section: ForcingSection) -> list[Readings]:
    """Of the series that reach into the period. The last step may run past its end."""
    earliest, latest = _span(section)
    latest += section.step.total_seconds() - 1 if section.step else 0
    extents = [extent for each in rows if len((extent := each.intervals((earliest, latest))).starts)]
    if not extents:
        raise rows[0].outside_error()
    return extents


def _complete(rows: Rows, grid: Grid, section: ForcingSection) -> np.ndarray:
    return _whole(_on_grid(rows, grid, section), grid, rows.name)


def _rain(gauges: Sequence[Rows], grid: Grid, section: ForcingSection) -> _Derived:
    rain = section.rain
    if not rain.gauges:
        return _as_read(_complete(gauges[0], grid, section))
    if len(gauges) * grid.size > MAX_GAUGE_STEPS:
        raise InputError(f"The rain is over the limit of {MAX_GAUGE_STEPS:,} gauges times steps. Set a longer step.")
    readings = [_on_grid(gauge, grid, section) for gauge in gauges]
    settings: list[Any] = [(gauge.weight, gauge.x, gauge.y) for gauge in rain.gauges]
    if kriging := rain.kriging:
        settings += [kriging.variogram, kriging.range, kriging.nugget, catchment_outline(kriging).tolist()]
    areal = _whole(areal_rain(np.column_stack(readings), rain), grid, "Every gauge of forcing.rain")
    return _Derived(areal, readings, settings)


def _from_weather(rows: Mapping[str, Rows], grid: Grid, section: ForcingSection) -> tuple[_Derived, np.ndarray]:
    """PET and the mean temperature. Both are worked out on the weather's own steps, and then shared."""
    from hpcmfp.forcing.evaporation import evaporation_step, mean_temperature, penman_monteith

    assert section.weather
    extents = {name: each.intervals(grid.span) for name, each in rows.items()}
    step = evaporation_step(grid.step, extents)
    origin = next((int(e.starts[0]) for e in extents.values() if e.step == step and len(e.starts)), grid.start)
    start = grid.start - (grid.start - origin) % step
    own = Grid(start, step, -((start - grid.span[1]) // step))

    def shared(values: np.ndarray) -> np.ndarray:
        return Readings(own.edges[:-1], own.edges[1:], values, step).share(grid)

    series = {name: _whole(each.readings(own.span).share(own), own, each.name) for name, each in rows.items()}
    pet = shared(penman_monteith(series, own, section.weather, section.utc_offset))
    site = section.weather.model_dump(include={"latitude", "longitude", "elevation", "wind_height", "wind_speed"})
    settings = [list(series), site, section.utc_offset, own.span]
    return _Derived(pet, list(series.values()), settings), shared(mean_temperature(series))


def _flow(rows: Rows, grid: Grid, section: ForcingSection) -> np.ndarray:
    flow = _on_grid(rows, grid, section)
    if np.isnan(flow).all():
        period = " to ".join(map(name_time, grid.span))
        raise rows.error(f"covers no whole step from {period}. Check its dates, or leave flow out.")
    return flow


def load_forcing(section: ForcingSection) -> Forcing:
    from hpcmfp.forcing.files import read_rows

    rain_section = section.rain.within(section)
    weather = section.weather and section.weather.within(section)
    wanted = {
        f"forcing.rain.gauges[{number}]" if rain_section.gauges else "forcing.rain": (series, RAIN)
        for number, series in enumerate(rain_section.series(), 1)
    }
    for name, quantity in ("pet", PET), ("flow", FLOW), ("temperature", TEMPERATURE):
        if series := getattr(section, name):
            wanted[f"forcing.{name}"] = series.within(section), quantity
    for name, series in weather.series().items() if weather else ():
        wanted[f"forcing.weather.{name}"] = series, WEATHER[name]
    rows = read_rows(wanted, section.utc_offset)
    gauges = [each for each in rows.values() if each.quantity is RAIN]
    drivers = [each for each in rows.values() if each.quantity not in (RAIN, FLOW)]
    grid = _grid(section, _extents(gauges, section), [_extents([each], section)[0] for each in drivers])
    rain = _rain(gauges, grid, section)
    flow = temperature = None
    if weather:
        weather_rows = {name: rows[f"forcing.weather.{name}"] for name in weather.series()}
        pet, temperature = _from_weather(weather_rows, grid, section)
    else:
        pet = _as_read(_complete(rows["forcing.pet"], grid, section))
    hashed = [rain, pet]
    if section.flow:
        flow = _flow(rows["forcing.flow"], grid, section)
        hashed.append(_as_read(flow))
    if section.temperature:
        temperature = _complete(rows["forcing.temperature"], grid, section)
        hashed.append(_Derived(temperature, [temperature], "temperature"))
    time = grid.edges[:-1].astype("M8[s]")
    if section.check_climate:
        check_climate(grid.step / DAY, rain.values, pet.values, flow, temperature, "weather" if weather else "pet")
    return Forcing(time, grid.step / DAY, rain.values, pet.values, flow, temperature, _checksum(grid, hashed))
