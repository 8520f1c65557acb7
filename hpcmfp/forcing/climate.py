"""Wrong units or a poor product can give possible readings, but over time they give an impossible climate.

The limits, in mm/day, lie beyond any real catchment's long-run mean of rain, or of the reference evaporation of grass.
"""

from collections.abc import Iterator

import numpy as np

from hpcmfp.errors import InputError

_YEAR = 365  # days
_MONTH = 28
_RAIN = 0.02, 40.0  # the wettest stations average about 33
_UNCONFIRMED_RAIN = 20.0  # with no flow to bear it out. Half of that if the readings are whole, as tenths are
_PET_IN_A_DAY = 25.0
_SUMMER = 1.5  # PET over less than a year may be this much higher than over a whole one
_MOST_RUNOFF = 1.5  # of rain. Gauges miss some snow, and glaciers give a little
_LEAST_RUNOFF = 1e-5  # of rain
_LEAST_OF_SURPLUS = 0.2  # of the rain beyond PET, which cannot evaporate. Groundwater may carry off the rest
_WARMEST = 35.0  # degrees C

_UNITS = "Check the units of every series. If one is in tenths of a millimetre, give it scale = 0.1."
_PET_SOURCE = (
    "ERA5-Land's own PET, which is Caravan's potential_evaporation_sum, is often several times too high: use "
    "Caravan's potential_evaporation_sum_FAO_PENMAN_MONTEITH, or compute PET with [forcing.weather]."
)


def _yearly(mean: float) -> str:
    return f"{_YEAR * mean:,.{0 if mean > 0.1 else 2}f} mm a year"


def _pet_limits(rain: float, temperature: float | None) -> tuple[float, float]:
    """Only hot deserts pass 7 mm/day: rain brings cloud and damp air, and cold air takes up little water."""
    highest = max(11 - 1.5 * rain, 7)
    if temperature is None:
        return 0.1, highest
    warmth = max(temperature, 0)
    return 0.1 + 0.03 * warmth, min(highest, 4 + 0.22 * warmth)


def _of_rain(rain: np.ndarray, step_days: float, has_flow: bool) -> Iterator[str]:
    if not _RAIN[0] <= rain.mean() <= _RAIN[1]:
        yield f"forcing.rain comes to {_yearly(rain.mean())}, which no place has. {_UNITS}"
    is_whole = np.allclose(rain * step_days, np.rint(rain * step_days))
    if not has_flow and rain.mean() > _UNCONFIRMED_RAIN / (2 if is_whole else 1):
        yield f"forcing.rain comes to {_yearly(rain.mean())}, which hardly any catchment has. {_UNITS}"


def _of_temperature(temperature: np.ndarray) -> Iterator[str]:
    if temperature.max() < 0 or temperature.mean() > _WARMEST:
        extent = f"averages {temperature.mean():.1f} °C and reaches {temperature.max():.1f} °C"
        yield f"The temperature {extent}, which no catchment has. Check its units."


def _of_pet(pet: np.ndarray, step_days: float, rain: float, temperature: float | None, key: str) -> Iterator[str]:
    days = len(pet) * step_days
    advice = f"{_UNITS} {_PET_SOURCE}" if key == "pet" else "Check the units of each of its series."
    lowest, highest = _pet_limits(rain, temperature)
    place = f"{rain:.3g} mm/day of rain" + ("" if temperature is None else f" and a mean of {temperature:.1f} °C")
    if days >= _MONTH and pet.mean() > highest * (1 if days >= _YEAR else _SUMMER):
        yield f"forcing.{key} gives a mean PET of {pet.mean():.3g} mm/day, which no place has with {place}. {advice}"
    if days >= _YEAR and pet.mean() < lowest:
        yield f"forcing.{key} gives a PET of {_yearly(pet.mean())}, which no place has. Check its units and scale."
    steps = max(round(1 / step_days), 1)
    daily = pet[: len(pet) // steps * steps].reshape(-1, steps).mean(axis=1)
    if days >= _MONTH and daily.max() > _PET_IN_A_DAY:
        day = daily.argmax() * steps * step_days + 1
        yield (
            f"forcing.{key} gives a PET of {daily.max():.3g} mm on day {day:,.0f} of the forcing, "
            f"which no weather can evaporate. Check that it is the right column. {advice}"
        )


def _of_balance(rain: float, pet: float, flow: float) -> Iterator[str]:
    means = f"The mean flow is {flow:.3g} mm/day, against {rain:.3g} of rain and {pet:.3g} of PET"
    advice = "Check the units and scale of each, and forcing.area_km2."
    if flow > _MOST_RUNOFF * rain:
        yield f"{means}: far more water leaves the catchment than falls on it. {advice}"
    if 0 < flow < _LEAST_RUNOFF * rain or flow < _LEAST_OF_SURPLUS * (rain - pet):
        yield f"{means}: far more water goes missing than can evaporate. {advice}"
    if pet > max(2 * rain, 5) and flow > 0.4 * rain:  # Budyko's curve gives under a tenth
        yield f"{means}: no catchment that is so dry sheds so much of its rain. {_PET_SOURCE}"


def check_climate(
    step_days: float,
    rain: np.ndarray,
    pet: np.ndarray,
    flow: np.ndarray | None,
    temperature: np.ndarray | None,
    pet_key: str,
) -> None:
    """All but the highest PET needs a year to show. `pet_key` is the key of [forcing] that PET came from."""
    year = _YEAR / step_days - 1e-6
    faults: list[str] = []
    if len(rain) >= year:
        faults += _of_rain(rain, step_days, flow is not None)
        faults += () if temperature is None else _of_temperature(temperature)
    faults += _of_pet(pet, step_days, rain.mean(), None if temperature is None else temperature.mean(), pet_key)
    if flow is not None and (seen := ~np.isnan(flow)).sum() >= year:
        faults += _of_balance(rain[seen].mean(), pet[seen].mean(), flow[seen].mean())
    if faults:
        raise InputError(f"{faults[0]} If the numbers are meant as they are, set forcing.check_climate = false.")
