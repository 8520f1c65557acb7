"""Whether observed statistics could be one more of the simulated ones."""

from typing import NamedTuple

import numpy as np

_TAIL = 0.05


class Comparison(NamedTuple):
    deviations: np.ndarray  # of each observed statistic from the median, in units of its 5% or 95% point's distance
    p_value: float  # the share of all the sets, the observed one too, whose worst deviation is as large as its own


def compare(observed: np.ndarray, simulated: np.ndarray) -> Comparison:
    """A global envelope test with directional quantiles (Myllymäki et al. 2017). `simulated` is (run, statistic).

    All sets are treated alike, so the p-value allows for the count of statistics and for their correlation.
    """
    sets = np.vstack([observed, simulated])
    low, middle, high = np.quantile(sets, [_TAIL, 0.5, 1 - _TAIL], axis=0)
    reach = np.where(sets < middle, middle - low, high - middle)
    reach = np.maximum(reach, sets.std(axis=0))  # a statistic may have one value in most runs
    deviations = (sets - middle) / np.maximum(reach, 1e-9)
    worst = np.abs(deviations).max(axis=1)
    return Comparison(deviations[0], float(np.mean(worst >= worst[0] - 1e-6)))
