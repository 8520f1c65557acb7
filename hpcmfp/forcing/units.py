"""The units that a series may have, and the values that it can take."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

DAY = 86400


class Unit(NamedTuple):
    scale: float
    offset: float = 0
    per_step: bool = False  # an amount in the reading's interval, not a rate
    per_area: bool = False  # a volume, to be spread over the catchment

    def convert(self, values: np.ndarray, seconds: np.ndarray, area_km2: float | None) -> np.ndarray:
        values = values * self.scale + self.offset
        if self.per_step:
            values = values * (DAY / seconds)
        return values / area_km2 if self.per_area and area_km2 else values


_MULTIPLE = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d\d?)?) ?([a-z°%].*)")
_SPELLINGS = {
    r"³": "3",
    r"²": "2",
    r"[\[\]{}]|^\((?=.*\)$)|(?<=[^(])\)$": "",
    r"\*\*|\^|°|deg(rees?)?[ _]?": "",
    r"_": " ",
    r" ?\b(of )?(liquid )?(water( equivalent)?|h2o|w\.?e\.?)(?=$|[ /])": "",
    r"\bmillimet(re|er)s?\b": "mm",
    r"\bcentimet(re|er)s?\b": "cm",
    r"\bmet(re|er)s?\b": "m",
    r"[ .*]?\b([a-z]+)-([12])\b": r"/\1\2",
    r"(?<=[a-z])1\b": "",
    r" per ": "/",
    r" ": "",
    r"\bd(ays)?\b": "day",
    r"\b(hr|hours?)\b": "h",
    r"\bsec(onds?)?\b": "s",
    r"\binch(es)?\b": "in",
    r"/(time)?step$": "",
    r"^kg/m2": "mm",
    r"^cumecs?$": "m3/s",
    r"^ft3/s$": "cfs",
    r"^celsius$": "c",
    r"^kelvin$": "k",
    r"^fahrenheit$": "f",
    r"^percent$": "%",
    r"^(1|0-1)$": "fraction",
    r"^mb$": "mbar",
}


@dataclass(frozen=True)
class Quantity:
    examples: str  # for messages; the first is what values are converted to
    units: dict[str, Unit]
    lowest: float
    highest: float | None  # None for the heaviest rain on record

    def unit(self, spelling: str) -> Unit | None:
        """A number may come first, as in "0.1 mm"."""
        factor = 1.0
        spelling = spelling.strip().lower()
        if multiple := _MULTIPLE.fullmatch(spelling):
            factor = float(multiple[1])
            spelling = multiple[2]
        for pattern, replacement in _SPELLINGS.items():
            spelling = re.sub(pattern, replacement, spelling)
        unit = self.units.get(spelling)
        return unit._replace(scale=unit.scale * factor) if unit and factor else None

    def ceiling(self, seconds: np.ndarray) -> np.ndarray | float:
        # World records lie below 500 mm times the square root of the hours.
        return 500 * np.sqrt(seconds / 3600) * DAY / seconds if self.highest is None else self.highest


def _amounts(scales: dict[str, float]) -> dict[str, Unit]:
    per_day = {"s": DAY, "min": 1440, "h": 24, "3h": 8, "3hr": 8, "6h": 4, "6hr": 4, "day": 1}
    rates = {f"{name}/{time}": Unit(scale * n) for name, scale in scales.items() for time, n in per_day.items()}
    return rates | {name: Unit(scale, per_step=True) for name, scale in scales.items()}


def _scaled(scales: dict[str, float]) -> dict[str, Unit]:
    return {name: Unit(scale) for name, scale in scales.items()}


_DEPTHS = _amounts({"mm": 1, "cm": 10, "m": 1000, "in": 25.4})
_CUBIC_METRES_A_DAY = {"l/s": DAY / 1000, "m3/s": DAY, "cfs": DAY * 0.3048**3, "m3/h": 24, "m3/day": 1, "ml/day": 1000}
_VOLUMES = {name: Unit(scale / 1000, per_area=True) for name, scale in _CUBIC_METRES_A_DAY.items()}
_ENERGIES = _amounts({"mj/m2": 1, "kj/m2": 1e-3, "j/m2": 1e-6, "j/cm2": 1e-2}) | {"w/m2": Unit(DAY / 1e6)}
_DEGREES = {"c": Unit(1), "k": Unit(1, -273.15), "f": Unit(5 / 9, -160 / 9)}
_SPEEDS = _scaled({"m/s": 1, "km/h": 1 / 3.6, "km/day": 1 / 86.4, "knots": 1852 / 3600, "mph": 0.44704})

RAIN = Quantity("mm/day, mm/h, mm/step, in/day, kg/m2/s", _DEPTHS, 0, None)
PET = Quantity(RAIN.examples, _DEPTHS, 0, 99)
FLOW = Quantity("mm/day, mm/h, mm/step, l/s, m3/s, cfs, ML/day", _DEPTHS | _VOLUMES, 0, None)
TEMPERATURE = Quantity("degC, K, degF", _DEGREES, -90, 60)
HUMIDITY = Quantity("%, fraction", _scaled({"%": 1, "fraction": 100}), 0, 110)
PRESSURE = Quantity("kPa, hPa, Pa", _scaled({"kpa": 1, "hpa": 0.1, "mbar": 0.1, "pa": 1e-3}), 0, 10)
WIND = Quantity("m/s, km/h, km/day, knots, mph", _SPEEDS, 0, 75)
RADIATION = Quantity("MJ/m2/day, W/m2, MJ/m2/h, MJ/m2/step, J/m2/step", _ENERGIES, -2, 140)  # sensors dip at night
NET_RADIATION = Quantity(RADIATION.examples, _ENERGIES, -25, 140)
HOURS = Quantity("h, min, s", _scaled({"h": 1, "min": 1 / 60, "s": 1 / 3600}), 0, 24.001)
