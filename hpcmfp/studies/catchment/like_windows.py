"""The windows of the past that are like a forecast's, and the scale on which their errors are alike."""

from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
import pandas

from hpcmfp.forcing.series import Forcing
from hpcmfp.fuse.statistics import AMOUNTS, LEAST_AMOUNT
from hpcmfp.studies.catchment.windows import Window

_MOST_WINDOWS = 96
_LEAST_OBSERVED = 0.9  # of a window's steps
_OFFSET = 0.01  # of the mean observed amount, so that a run or the river may dry up
_NORMAL_POINTS, _NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(41)


def like_windows(window: Window, forcing: Forcing, past: np.ndarray) -> tuple[list[Window], np.ndarray]:
    """The window moved back by whole months, so that its copies tile each year, with only their `past` steps.

    Gives the latest that are nearly whole, in order of time, and how many years each lies from the window itself.
    """
    first = int(window.steps[0])
    length = max(round((window.steps[-1] - first + 1) * forcing.step_days / 30.44), 1)
    stride = next((months for months in (1, 2, 3, 4, 6) if months >= length), -(-length // 12) * 12)
    start = pandas.Timestamp(forcing.time[first])
    found: dict[float, Window] = {}
    for months in count(stride, stride):
        moved = start - pandas.DateOffset(months=months)
        steps = window.steps - round((start - moved) / pandas.Timedelta(days=forcing.step_days))
        if steps[-1] < 0 or len(found) == _MOST_WINDOWS:
            break
        steps = steps[(steps >= 0) & (steps < first)]
        like = Window(window.output, steps[past[steps]])
        if len(like.steps) >= _LEAST_OBSERVED * len(window.steps) and not like.lacks(forcing):
            found[-months / 12] = like
    return list(found.values())[::-1], np.array(list(found)[::-1])


@dataclass(frozen=True)
class ErrorScale:
    """The logarithm of an amount that grows with the flow. Any other statistic is left as it is."""

    proportional: bool
    logged: bool  # whether the statistic is a logarithm already
    typical: float  # the mean observed amount

    @classmethod
    def of(cls, statistic: str, observed: np.ndarray) -> Self:
        logged = statistic.startswith("log_")
        typical = np.mean(np.exp(observed) if logged else observed)
        return cls(AMOUNTS[statistic].proportional, logged, max(float(typical), LEAST_AMOUNT))

    def onto(self, values: np.ndarray) -> np.ndarray:
        if not self.proportional:
            return values
        return np.log((np.exp(values) if self.logged else np.maximum(values, 0)) + _OFFSET * self.typical)

    def back(self, scaled: np.ndarray) -> np.ndarray:
        if not self.proportional:
            return scaled
        offset = _OFFSET * self.typical
        amounts = np.exp(scaled) - offset
        return np.log(np.maximum(amounts, offset / 10)) if self.logged else np.maximum(amounts, 0)

    def sd_onto(self, sd: float) -> float:
        """From one in the statistic's units, for a typical value of it."""
        return sd / self.typical if self.proportional and not self.logged else sd

    def moments_back(self, mean: float, variance: float) -> tuple[float, float]:
        """The statistic's mean and sd, if it is normal on this scale."""
        values = self.back(mean + np.sqrt(variance) * _NORMAL_POINTS)
        expectation = np.average(values, weights=_NORMAL_WEIGHTS)
        return float(expectation), float(np.sqrt(np.average((values - expectation) ** 2, weights=_NORMAL_WEIGHTS)))
