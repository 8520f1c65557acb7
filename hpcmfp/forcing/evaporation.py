"""Penman-Monteith reference evaporation for grass. Equations are numbered as in FAO-56 (Allen et al. 1998)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hpcmfp.errors import InputError
from hpcmfp.forcing.config import Weather
from hpcmfp.forcing.readings import Grid, Readings
from hpcmfp.forcing.sun import Sun
from hpcmfp.forcing.units import DAY

_ALBEDO = 0.23
_STEFAN_BOLTZMANN = 4.903e-9  # MJ/K4/m2/day
_LOWEST_SUN = 0.3  # radians. Below it, radiation says little about cloud
_DAILY_ONLY = "max_temperature", "max_humidity", "sunshine", "daylight"


Means = Mapping[str, np.ndarray]  # of each series of [forcing.weather], in the first units of its quantity


def _saturation(temperature: np.ndarray) -> np.ndarray:
    """The saturation vapour pressure in kPa (Eq. 11)."""
    return 0.6108 * np.exp(17.27 * temperature / (temperature + 237.3))


def _temperatures(series: Means) -> np.ndarray:
    """The extremes of each step, or its mean alone, along the first axis."""
    return np.array([series[name] for name in ("temperature", "max_temperature", "min_temperature") if name in series])


def mean_temperature(series: Means) -> np.ndarray:
    if "max_temperature" in series and (series["max_temperature"] < series["min_temperature"]).mean() > 0.5:
        raise InputError("forcing.weather: max_temperature is below min_temperature. Swap their columns.")
    return _temperatures(series).mean(axis=0)  # Eq. 9


def _vapour_pressure(series: Means) -> np.ndarray:
    """In kPa."""
    if "vapour_pressure" in series:
        return series["vapour_pressure"]
    if "dew_point" in series:
        return _saturation(series["dew_point"])  # Eq. 14
    names = ["humidity"] if "humidity" in series else ["min_humidity", "max_humidity"]
    for name in names:
        if series[name].max() <= 1.1:
            raise InputError(f'forcing.weather.{name} never passes 1.1%. Set its units to "fraction".')
    humidities = np.array([series[name] for name in names]) / 100
    return (humidities * _saturation(_temperatures(series))).mean(axis=0)  # Eqs. 17, 19 and 54


def _sunlight(series: Means, grid: Grid, weather: Weather, utc_offset: float | None) -> tuple[np.ndarray, np.ndarray]:
    """What reaches the ground in MJ/m2/day, and that as a share of what a clear sky lets through."""
    sun = Sun((grid.edges[:-1] + grid.step // 2).astype("M8[s]"), weather.latitude)
    if grid.step == DAY:
        above = sun.radiation()
        is_bright = above > 1
        suspects = "daylight, if it is a mean over the daylight hours"
    elif weather.longitude is None or utc_offset is None:
        raise InputError(
            "Evaporation within the day needs the sun's position. Set forcing.weather.longitude (degrees east) and "
            "forcing.utc_offset (the hours by which the forcing's clock is ahead of UTC)."
        )
    else:
        hour_angle = sun.hour_angle(weather.longitude, utc_offset)
        above = sun.radiation(hour_angle, grid.step / 3600)
        is_bright = sun.height(hour_angle) > _LOWEST_SUN
        suspects = "longitude, utc_offset and stamp"
    if weather.sunshine:
        solar = (0.25 + 0.5 * series["sunshine"] / np.maximum(sun.daylight_hours, 1e-9)) * above  # Eq. 35
    else:
        solar = series["radiation"].clip(0) * series.get("daylight", 24) / 24
    if (solar - above).clip(0).sum() > 0.02 * solar.sum() + 0.3 * len(solar):  # allowing for twilight
        raise InputError(
            "forcing.weather: more sunlight is measured than reaches the top of the atmosphere at those times. "
            f"Check its units, latitude and {suspects}."
        )
    clear_sky = np.where(is_bright, (0.75 + 2e-5 * weather.elevation) * above, np.nan)  # Eq. 37
    # Night takes the last clearness seen with the sun well up.
    return solar, pd.Series(solar / clear_sky).ffill().bfill().fillna(0.8).to_numpy()


def _net_radiation(series: Means, grid: Grid, weather: Weather, utc_offset: float | None) -> np.ndarray:
    """In MJ/m2/day."""
    if weather.net_radiation:
        return series["net_radiation"]
    solar, clearness = _sunlight(series, grid, weather, utc_offset)
    emitted = _STEFAN_BOLTZMANN * ((_temperatures(series) + 273.16) ** 4).mean(axis=0)
    emissivity = 0.34 - 0.14 * np.sqrt(_vapour_pressure(series))
    cloud_factor = 1.35 * clearness.clip(0.3, 1) - 0.35
    return (1 - _ALBEDO) * solar - emitted * emissivity * cloud_factor  # Eqs. 38 to 40


def evaporation_step(study_step: int, weather: Mapping[str, Readings]) -> int:
    """A day for daily weather. Otherwise the weather's step, or up to an hour if the study's is longer."""
    longest = min(study_step, 3600)
    for name, readings in weather.items():
        usual = readings.step or (np.median(readings.ends - readings.starts) if len(readings.starts) else DAY)
        if usual > DAY / 4:
            longest = DAY
        elif name in _DAILY_ONLY:
            raise InputError(f"forcing.weather.{name} is for daily records. Use temperature, humidity and radiation.")
        else:
            longest = max(longest, readings.step or 3600)
    return longest


def penman_monteith(series: Means, grid: Grid, weather: Weather, utc_offset: float | None) -> np.ndarray:
    """In mm/day (Eqs. 6 and 53). Dew counts as no evaporation."""
    temperature = mean_temperature(series)
    deficit = _saturation(_temperatures(series)).mean(axis=0) - _vapour_pressure(series)
    slope = 4098 * _saturation(temperature) / (temperature + 237.3) ** 2  # Eq. 13
    pressure = 101.3 * (1 - 0.0065 * weather.elevation / 293) ** 5.26  # Eq. 7
    psychrometric = 0.665e-3 * pressure  # Eq. 8
    wind = series["wind"] if weather.wind else np.array(weather.wind_speed)
    if weather.wind_height and weather.wind_height != 2:
        wind = wind * 4.87 / np.log(67.8 * weather.wind_height - 5.42)  # Eq. 47
    energy = _net_radiation(series, grid, weather, utc_offset)
    if grid.step < DAY:
        energy = energy * np.where(energy > 0, 0.9, 0.5)  # the rest heats the soil (Eqs. 45 and 46)
    transfer = (900 if grid.step == DAY else 37 * 24) / (temperature + 273)
    numerator = 0.408 * slope * energy + psychrometric * transfer * wind * deficit
    return (numerator / (slope + psychrometric * (1 + 0.34 * wind))).clip(0)
