"""Running totals: those of a logger's counter, and those that a reanalysis restarts each day."""

import numpy as np

from hpcmfp.forcing.units import DAY


def _scheduled_restarts(time: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The rows at those times of day at which the total usually collapses.

    A restart does not always show, since the first step can bring more than the whole day before.
    """
    clock = np.unique(time % DAY, return_inverse=True)[1]
    is_trial = (sizes[:-1] > 1e-3 * np.nanmax(sizes, initial=0)) & ~np.isnan(sizes[1:])  # beyond the noise of packing
    is_collapse = is_trial & (sizes[1:] < 0.8 * sizes[:-1])
    trials, collapses = (np.bincount(clock[1:], rows, clock.max() + 1) for rows in (is_trial, is_collapse))
    is_usual = (collapses >= 2) & (collapses > trials / 2)
    return is_usual[clock]


def amounts(time: np.ndarray, totals: np.ndarray, is_regular: bool) -> np.ndarray:
    """What was added up to each of the ascending times since the one before. It is NaN where that is not known."""
    sizes = np.abs(totals)
    restarts = _scheduled_restarts(time, sizes)
    if not restarts.any():  # a gauge was emptied, or a year began
        restarts[1:] = sizes[1:] < sizes[:-1] / 2
    added = np.diff(totals, prepend=np.nan)
    added[(added * np.sign(totals) < 0) & (np.abs(added) < 1e-6 * sizes)] = 0  # rounding, in single precision
    if is_regular and len(time) > 1:
        added[1:][np.diff(time) > np.median(np.diff(time))] = np.nan  # rows are absent
    return np.where(restarts, totals, added)


def sign_of_total(time: np.ndarray, sizes: np.ndarray, is_rain: bool) -> str | None:
    """Why a series that was given as amounts looks like a running total, if it does."""
    if len(sizes) < 3:
        return None
    steps = np.diff(sizes)
    noise = 1e-4 * np.nanmax(sizes, initial=0)
    is_rise = steps > noise
    is_fall = steps < -noise
    restarts = _scheduled_restarts(time, sizes)[1:]
    # Over a few long steps, evaporation and sunlight also rise all day and then collapse.
    if 0 < restarts.mean() <= (1 / 3 if is_rain else 1 / 16):
        rises = steps[is_rise & ~restarts].sum()
        falls = -steps[is_fall & ~restarts].sum()
        hours_of_rises = len(np.unique(time[1:][is_rise & ~restarts] % DAY))
        if hours_of_rises >= 3 and falls < rises / 20:
            return "it falls only at the same times each day"
    # Rain itself falls back as often as it rises. Its total stands still in dry weather.
    stands_still = ((steps == 0) & (sizes[1:] > 0)).any()
    if is_rain and stands_still and (steps > 0).sum() >= max(20, 5 * is_fall.sum()):
        return f"it rises {(steps > 0).sum():,} times, and falls {is_fall.sum():,} times"
    return None
