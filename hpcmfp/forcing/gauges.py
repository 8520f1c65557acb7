"""Rain over a catchment from several gauges, by fixed weights or by block kriging."""

from collections.abc import Callable

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.forcing.config import Kriging, Rain

_POINTS_A_SIDE = 64
_VARIOGRAMS = {  # of distance over range, with a sill of 1
    "linear": lambda h: h,
    "exponential": lambda h: 1 - np.exp(-3 * h),
    "spherical": lambda h: np.where(h < 1, 1.5 * h - 0.5 * h**3, 1),
}

Weights = Callable[[np.ndarray], np.ndarray]  # of the gauges that have a reading, given as a mask


def catchment_outline(kriging: Kriging) -> np.ndarray:
    """As (corner, x and y)."""
    return np.column_stack(list(kriging.read(["x", "y"]).values())) if kriging.path else np.array(kriging.outline)


def catchment_points(kriging: Kriging) -> np.ndarray:
    """The centres of a grid's cells that lie inside the outline."""
    from matplotlib.path import Path

    outline = catchment_outline(kriging)
    centres = np.linspace(outline.min(axis=0), outline.max(axis=0), 2 * _POINTS_A_SIDE + 1)[1::2]
    points = np.stack(np.meshgrid(*centres.T), axis=-1).reshape(-1, 2)
    points = points[Path(outline).contains_points(points)]
    if len(points) <= _POINTS_A_SIDE or not np.ptp(outline, axis=0).all():
        raise InputError("forcing.rain.kriging: the outline encloses no area. List its corners in order.")
    return points


def _kriging_weights(sites: np.ndarray, kriging: Kriging) -> Weights:
    """Ordinary kriging of the mean over the catchment. The weights do not depend on the variogram's sill."""
    points = catchment_points(kriging)
    between, to_points = (np.linalg.norm(sites[:, None] - others, axis=-1) for others in (sites, points))
    if to_points.min() > 20 * np.ptp(points, axis=0).max():
        raise InputError("forcing.rain.kriging: every gauge is far from the outline. Give both the same coordinates.")
    reach = kriging.range or to_points.max()

    def variogram(distance: np.ndarray) -> np.ndarray:
        return kriging.nugget + (1 - kriging.nugget) * _VARIOGRAMS[kriging.variogram](distance / reach)

    system = np.pad(variogram(between), (0, 1), constant_values=1)
    np.fill_diagonal(system, 0)
    target = np.append(variogram(to_points).mean(axis=1), 1)

    def weights(working: np.ndarray) -> np.ndarray:
        kept = np.append(working, True)
        return np.linalg.solve(system[np.ix_(kept, kept)], target[kept])[:-1]

    return weights


def areal_rain(readings: np.ndarray, rain: Rain) -> np.ndarray:
    """From (step, gauge). Each step uses the gauges that have a reading, and is NaN if none has."""
    weights: Weights
    if rain.kriging:
        weights = _kriging_weights(np.array([(gauge.x, gauge.y) for gauge in rain.gauges]), rain.kriging)
    else:
        weights = np.array([gauge.weight for gauge in rain.gauges]).__getitem__
    is_working = ~np.isnan(readings)
    packed = np.ascontiguousarray(np.packbits(is_working, axis=1))
    patterns = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
    areal = np.full(len(readings), np.nan)
    for steps in np.split(np.argsort(patterns), np.bincount(patterns).cumsum()[:-1]):
        if (working := is_working[steps[0]]).any():
            shares = weights(working)
            areal[steps] = (readings[np.ix_(steps, working)] * (shares / shares.sum())).sum(axis=1)
    return np.maximum(areal, 0)  # kriging's weights can be negative
