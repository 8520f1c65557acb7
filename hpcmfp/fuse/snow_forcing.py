"""What the snow model needs beside the rain: temperatures, the season, and elevation bands."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from hpcmfp.errors import InputError

Hemisphere = Literal["north", "south"]

MOST_BANDS = 100
MOST_HEIGHT_M = 6000
_AIR = -95.0, 65.0  # °C, beyond the records
_UNDATED_START = np.datetime64("2000-01-01", "s")
_WARMTH_LAG = 0.5  # radians of the year by which temperature follows the sun
_DAYS_TO_TELL = 90  # a shorter record's weather can hide its seasons
_CLEAR_SEASONS = 3.0  # °C of amplitude


class Band(NamedTuple):
    """An elevation band of the snow model.

    Args:
        area: In any unit, as only the bands' proportions count.
        height_m: Above the level that the rain and the temperature are for.
    """

    area: float
    height_m: float


ONE_BAND = (Band(1.0, 0.0),)


class SnowForcing(NamedTuple):
    temperature: np.ndarray
    summer: np.ndarray  # for each step: 0 at the winter solstice, and 1 at the summer one
    bands: np.ndarray  # (band, 2): the share of the area, and the height in km


def _year_angle(time: np.ndarray) -> np.ndarray:
    """From the March equinox."""
    year = time.astype("M8[Y]")
    day = (time.astype("M8[D]") - year).astype(int) + 1
    length = ((year + np.timedelta64(1, "Y")).astype("M8[D]") - year).astype(int)
    equinox = 80 + (length - 365)
    return 2 * np.pi * (day - equinox) / length


def _band_table(bands: Sequence[Band]) -> np.ndarray:
    try:
        area, height = np.array(bands, float).T
        valid = 0 < len(area) <= MOST_BANDS and ((area > 0) & (area < np.inf) & (abs(height) <= MOST_HEIGHT_M)).all()
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(
            f"Give 1 to {MOST_BANDS} bands as Band(area, height_m), with areas above 0, "
            f"and heights within {MOST_HEIGHT_M:,} m of the forcing's."
        )
    return np.column_stack([area / area.sum(), height / 1000])


def _check_new_year_start(temperature: np.ndarray, angle: np.ndarray) -> None:
    wave = 2 * np.mean((temperature - temperature.mean()) * np.exp(1j * (angle - _WARMTH_LAG)))
    if abs(wave) > _CLEAR_SEASONS and abs(wave.real) > 0.6 * abs(wave.imag):
        raise InputError(
            "Series without dates are taken to start on 1 January, but this temperature peaks in neither July nor "
            "January. Give it as a pandas Series with dates, so that the melt follows the seasons."
        )


def snow_forcing(
    temperature: np.ndarray,
    time: np.ndarray | None,
    step_days: float,
    bands: Sequence[Band] = ONE_BAND,
    hemisphere: Hemisphere | None = None,
) -> SnowForcing:
    if (bad := np.flatnonzero(~((temperature > _AIR[0]) & (temperature < _AIR[1])))).size:
        raise InputError(
            f"temperature is {temperature[bad[0]]} at step {bad[0]}, the first of {bad.size} that are missing or "
            "impossible. Give it in °C, without gaps."
        )
    if hemisphere not in (None, "north", "south"):
        raise InputError(f'hemisphere is "north" or "south", not {hemisphere!r}.')
    days = len(temperature) * step_days
    if time is None:
        seconds = np.round(np.arange(len(temperature)) * step_days * 86400).astype("m8[s]")
        angle = _year_angle(_UNDATED_START + seconds)
        if days >= 365:
            _check_new_year_start(temperature, angle)
    else:
        angle = _year_angle(time)
    if hemisphere is None and days >= _DAYS_TO_TELL:
        agreement = np.mean((temperature - temperature.mean()) * np.sin(angle - _WARMTH_LAG))
        hemisphere = "south" if agreement < -1e-9 else "north"
    sun = -np.sin(angle) if hemisphere == "south" else np.sin(angle)
    return SnowForcing(temperature, (1 + sun) / 2, _band_table(bands))
