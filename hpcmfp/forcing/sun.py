"""Where the sun stands, and what it sends. Equations are numbered as in FAO-56 (Allen et al. 1998)."""

import numpy as np

_SOLAR_CONSTANT = 0.0820 * 1440  # MJ/m2/day


class Sun:
    """Seen from `latitude`, in degrees north, on the days of `time`. Hour angles are radians from solar noon."""

    def __init__(self, time: np.ndarray, latitude: float) -> None:
        self._time = time
        self._day = (time.astype("M8[D]") - time.astype("M8[Y]")).astype(int) + 1
        year_angle = 2 * np.pi * self._day / 365
        self._irradiance = _SOLAR_CONSTANT * (1 + 0.033 * np.cos(year_angle))  # Eq. 23
        declination = 0.409 * np.sin(year_angle - 1.39)  # Eq. 24
        # The sine of the sun's height is level + swing * cos(hour angle).
        self._level = np.sin(np.radians(latitude)) * np.sin(declination)
        self._swing = np.cos(np.radians(latitude)) * np.cos(declination)
        self._sunset = np.arccos(np.clip(-self._level / self._swing, -1, 1))  # Eq. 25

    @property
    def daylight_hours(self) -> np.ndarray:
        return 24 / np.pi * self._sunset  # Eq. 34

    def hour_angle(self, longitude: float, utc_offset: float) -> np.ndarray:
        season = 2 * np.pi * (self._day - 81) / 364
        correction = 0.1645 * np.sin(2 * season) - 0.1255 * np.cos(season) - 0.025 * np.sin(season)  # Eq. 32
        clock = (self._time - self._time.astype("M8[D]")) / np.timedelta64(1, "h")
        return np.pi / 12 * ((clock + longitude / 15 - utc_offset + correction) % 24 - 12)  # Eq. 31

    def height(self, hour_angle: np.ndarray) -> np.ndarray:
        """In radians above the horizon."""
        return np.arcsin(np.clip(self._level + self._swing * np.cos(hour_angle), -1, 1))

    def radiation(self, hour_angle: np.ndarray | float = 0.0, hours: float = 24) -> np.ndarray:
        """Above the atmosphere, in MJ/m2/day, over that many hours about the hour angle (Eqs. 21 and 28)."""
        half_step = np.pi * hours / 24
        total = np.zeros(len(self._time))
        for turn in -2 * np.pi, 0, 2 * np.pi:  # a step can cross midnight
            first = np.clip(hour_angle + turn - half_step, -self._sunset, self._sunset)
            last = np.clip(hour_angle + turn + half_step, -self._sunset, self._sunset)
            total += (last - first) * self._level + self._swing * (np.sin(last) - np.sin(first))
        return self._irradiance * total / (2 * half_step)
