"""A temperature-index store of snow in each elevation band (Henn et al. 2015), in front of the soil."""

import numpy as np

from hpcmfp.fuse.stores import ROW
from hpcmfp.numerics.jit import inline, routine
from hpcmfp.numerics.lanes import Lanes, load, splat, store, where
from hpcmfp.numerics.vector_math import maximum, minimum

# A table has these rows for each band. The last two say how its weather differs from the forcing.
BAND_ROWS = 5
_SHARE, _HEIGHT, _WATER, _WARMER, _WETTER = range(BAND_ROWS)


def describe_bands(table: np.ndarray, bands: np.ndarray) -> None:
    table[_SHARE::BAND_ROWS] = bands[:, :1]
    table[_HEIGHT::BAND_ROWS] = bands[:, 1:]


@inline
def clear(table: np.ndarray) -> None:
    for band in range(0, len(table), BAND_ROWS):
        store(table, band + _WATER, 0.0)


@routine
def set_heights(table: np.ndarray, values: np.ndarray) -> None:
    for band in range(0, len(table), BAND_ROWS):
        height = table[band + _HEIGHT, 0]
        gain = 1.0 + load(values, ROW.opg) * abs(height)
        store(table, band + _WARMER, load(values, ROW.lapse) * height)
        store(table, band + _WETTER, gain if height > 0 else 1.0 / gain)


@routine
def water(table: np.ndarray) -> Lanes:
    """In mm over the whole catchment."""
    held = splat(0.0)
    for band in range(0, len(table), BAND_ROWS):
        held += load(table, band + _SHARE) * load(table, band + _WATER)
    return held


@routine
def multiply(table: np.ndarray, factor: Lanes) -> Lanes:
    """Scale every band's snow, and give the water that this adds."""
    added = (factor - 1.0) * water(table)
    for band in range(0, len(table), BAND_ROWS):
        store(table, band + _WATER, factor * load(table, band + _WATER))
    return added


@inline
def advance(
    table: np.ndarray, values: np.ndarray, gauged: Lanes, air: float, summer: float, step_days: float
) -> tuple[Lanes, Lanes, Lanes]:
    """One step. `summer` runs from 0 at the winter solstice to 1 at the summer one.

    Gives the precipitation and the liquid water in mm/day, and the temperature above which the snow that is left melts.
    """
    fallen = liquid = none = splat(0.0)
    thaw_point = splat(np.inf)
    base = load(values, ROW.mbase)
    least = load(values, ROW.mfmin)
    melt_factor = least + summer * (load(values, ROW.mfmax) - least)
    corrected = gauged * load(values, ROW.rferr_mlt)
    for band in range(0, len(table), BAND_ROWS):
        share = load(table, band + _SHARE)
        held = load(table, band + _WATER)
        warmer = load(table, band + _WARMER)
        precipitation = maximum(corrected * load(table, band + _WETTER) + load(values, ROW.rferr_add), none)
        snowfall = where(air + warmer < load(values, ROW.pxtemp), precipitation, 0.0)
        available = held + step_days * snowfall
        melts_above = base - warmer
        melt = where(held > 0.0, minimum(step_days * melt_factor * maximum(air - melts_above, none), available), 0.0)
        held = available - melt
        store(table, band + _WATER, held)
        fallen += share * precipitation
        liquid += share * ((precipitation - snowfall) + melt * (1 / step_days))
        thaw_point = where(held > 0.0, minimum(thaw_point, melts_above), thaw_point)
    return fallen, liquid, thaw_point
