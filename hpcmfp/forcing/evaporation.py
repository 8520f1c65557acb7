"""Penman-Monteith reference evaporation for grass. Equations are numbered as in FAO-56 (Allen et al. 1998)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyet

from hpcmfp.errors import InputError
from hpcmfp.forcing.config import Weather
from hpcmfp.forcing.readings import Grid, Readings
from hpcmfp.forcing.units import DAY

_ALBEDO = 0.23
_LOWEST_SUN = 0.3  # radians. Below it, radiation says little about cloud
_DAILY_ONLY = "max_temperature", "max_humidity", "sunshine", "daylight"


def _sun(time: pd.DatetimeIndex, hours: float, weather: Weather, utc_offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Radiation above the atmosphere in MJ/m2/day (Eq. 28), and the sun's height, for steps centred on `time`."""
    assert weather.longitude is not None
    day, latitude = time.dayofyear.to_numpy(), np.radians(weather.latitude)
    declination, season = pyet.solar_declination(day), 2 * np.pi * (day - 81) / 364
    correction = 0.1645 * np.sin(2 * season) - 0.1255 * np.cos(season) - 0.025 * np.sin(season)  # Eq. 32
    clock = (time - time.normalize()).total_seconds().to_numpy() / 3600
    angle = np.pi / 12 * ((clock + weather.longitude / 15 - utc_offset + correction) % 24 - 12)  # Eq. 31
    level, swing = np.sin(latitude) * np.sin(declination), np.cos(latitude) * np.cos(declination)
    sunset, half_step, total = pyet.sunset_angle(declination, latitude), np.pi * hours / 24, 0
    for turn in -2 * np.pi, 0, 2 * np.pi:  # a step can cross midnight
        first, last = (np.clip(angle + turn + side, -sunset, sunset) for side in (-half_step, half_step))
        total += (last - first) * level + swing * (np.sin(last) - np.sin(first))
    above = 0.0820 * 1440 * pyet.relative_distance(day) * total / (2 * half_step)
    return above, np.arcsin(np.clip(level + swing * np.cos(angle), -1, 1))


def _net_radiation(data: pd.DataFrame, hours: float, weather: Weather, utc_offset: float | None) -> pd.Series:
    if weather.net_radiation:
        return data["net_radiation"]
    time, latitude = pd.DatetimeIndex(data.index), np.radians(weather.latitude)
    if hours == 24:
        above = pyet.extraterrestrial_r(time, latitude).to_numpy()
        is_bright = above > 1
    elif weather.longitude is None or utc_offset is None:
        raise InputError(
            "Evaporation within the day needs the sun's position. Set forcing.weather.longitude (degrees east) and "
            "forcing.utc_offset (the hours by which the forcing's clock is ahead of UTC)."
        )
    else:
        above, height = _sun(time, hours, weather, utc_offset)
        is_bright = height > _LOWEST_SUN
    if weather.sunshine:
        solar = (
            0.25 + 0.5 * data["sunshine"] / np.maximum(pyet.daylight_hours(time, latitude), 1e-9)
        ) * above  # Eq. 35
    else:
        solar = data["radiation"].clip(lower=0) * data.get("daylight", 24) / 24
    if (solar - above).clip(lower=0).sum() > 0.02 * solar.sum() + 0.3 * len(solar):  # allowing for twilight
        cause = (
            "daylight, if it is a mean over the daylight hours" if hours == 24 else "longitude, utc_offset and stamp"
        )
        raise InputError(
            "forcing.weather: more sunlight is measured than reaches the top of the atmosphere at those times. "
            f"Check its units, latitude and {cause}."
        )
    # Night takes the last clearness seen with the sun well up.
    clearness = (solar / pyet.calc_rso(above, weather.elevation)).where(is_bright).ffill().bfill().fillna(0.8)
    extremes = {"tmax": data.get("max_temperature"), "tmin": data.get("min_temperature")}
    lost = pyet.calc_rad_long(clearness, data["temperature"], rso=pd.Series(1.0, time), ea=data["vapour"], **extremes)
    return (1 - _ALBEDO) * solar - lost


def _vapour_pressure(data: pd.DataFrame) -> pd.Series:
    if "dew_point" in data:
        return pyet.calc_e0(data["dew_point"])
    if "humidity" in data and data["humidity"].max() <= 1.1:
        raise InputError('forcing.weather.humidity never passes 1.1%. Set its units to "fraction".')
    names = "temperature", "max_temperature", "min_temperature", "max_humidity", "min_humidity", "humidity"
    return pyet.calc_ea(*map(data.get, names), ea=data.get("vapour_pressure"))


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


def penman_monteith(
    series: Mapping[str, np.ndarray], grid: Grid, weather: Weather, utc_offset: float | None
) -> np.ndarray:
    """In mm/day, from step means in the first units of each quantity. Dew counts as no evaporation."""
    data = pd.DataFrame(series, index=pd.DatetimeIndex((grid.edges[:-1] + grid.step // 2).astype("M8[s]")))
    hours = grid.step / 3600
    if not weather.temperature:
        if (data["max_temperature"] < data["min_temperature"]).mean() > 0.5:
            raise InputError("forcing.weather: max_temperature is below min_temperature. Swap their columns.")
        data["temperature"] = (data["max_temperature"] + data["min_temperature"]) / 2
    data["vapour"] = _vapour_pressure(data)
    wind = weather.wind_speed
    if weather.wind_height:
        wind = data["wind"] * (1 if weather.wind_height == 2 else 4.87 / np.log(67.8 * weather.wind_height - 5.42))
    net = _net_radiation(data, hours, weather, utc_offset) / 24  # an hour's worth, as Eq. 53 has it
    hourly = pyet.pm_asce(
        data["temperature"],
        wind,
        rn=net,
        g=0 if hours == 24 else net * np.where(net > 0, 0.1, 0.5),  # Eqs. 42, 45 and 46
        tmax=data.get("max_temperature"),
        tmin=data.get("min_temperature"),
        ea=data["vapour"],
        elevation=weather.elevation,
        cn=900 / 24 if hours == 24 else 37,  # Eqs. 6 and 53
    )
    return 24 * hourly.to_numpy()
