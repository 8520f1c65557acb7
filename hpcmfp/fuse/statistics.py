"""The amounts and signatures that summarise flow over a window, along the last axis. Flow is in mm/day."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LEAST_AMOUNT = 1e-9  # keeps the logarithm of a dry river finite

_RECESSION, _PASSES, _REFLECTED_DAYS = 0.925, 3, 30  # the standard filter of Ladson et al. (2013)


class Steps(NamedTuple):
    """Those that a statistic is of. They need not follow one another."""

    numbers: np.ndarray  # their indices in the record
    step_days: float
    rain: np.ndarray


def flow_quantile(flow: np.ndarray, _: Steps, exceedance: float) -> np.ndarray:
    return np.quantile(flow, 1 - exceedance, axis=-1)


def unbroken_starts(steps: Steps, days: float) -> tuple[np.ndarray, int]:
    """Where a stretch of that many days with no gap starts, and its length in steps."""
    length = max(round(days / steps.step_days), 1)
    last = steps.numbers[length - 1 :]
    return np.flatnonzero(last - steps.numbers[: len(last)] == length - 1), length


def low_flow(flow: np.ndarray, steps: Steps, days: float) -> np.ndarray:
    """The lowest mean over that many days in a row."""
    starts, length = unbroken_starts(steps, days)
    passed = np.insert(flow.cumsum(axis=-1), 0, 0.0, axis=-1)
    return (passed[..., starts + length] - passed[..., starts]).min(axis=-1) / length


def baseflow_index(flow: np.ndarray, steps: Steps) -> np.ndarray:
    """By the filter of Lyne and Hollick (1979), on daily means. A dry river has no baseflow."""
    from scipy.signal import lfilter

    day = np.floor((steps.numbers - steps.numbers[0] + 0.5) * steps.step_days)
    _, starts, counts = np.unique(day, return_index=True, return_counts=True)
    daily = np.add.reduceat(flow, starts, axis=-1) / counts
    base = np.pad(daily, [(0, 0)] * (daily.ndim - 1) + [(_REFLECTED_DAYS,) * 2], "reflect")
    for _ in range(_PASSES):
        rise = (1 + _RECESSION) / 2 * np.diff(base, axis=-1, prepend=base[..., :1])
        quick = lfilter([1.0], [1.0, -_RECESSION], rise, axis=-1)
        base = (base - np.maximum(quick, 0))[..., ::-1]
    kept = base[..., _REFLECTED_DAYS:-_REFLECTED_DAYS]
    return kept.sum(axis=-1) / np.maximum(daily.sum(axis=-1), LEAST_AMOUNT)


def half_flow_day(flow: np.ndarray, steps: Steps) -> np.ndarray:
    """The days from the first step's start until half of the flow has passed."""
    flow = flow + LEAST_AMOUNT
    passed = flow.cumsum(axis=-1)
    half = passed[..., -1:] / 2
    at = (passed < half).sum(axis=-1, keepdims=True)
    overshoot = (np.take_along_axis(passed, at, -1) - half) / np.take_along_axis(flow, at, -1)
    return (steps.numbers[at] - steps.numbers[0] + 1 - overshoot)[..., 0] * steps.step_days


class Amount(NamedTuple):
    function: Callable[..., np.ndarray]  # of the flow, its `Steps`, and the setting if there is one
    units: str
    setting: str | None = None
    proportional: bool = True  # to the flow, so that its errors are best told as ratios


def _logarithm(amount: Amount) -> Amount:
    def function(*arguments: object) -> np.ndarray:
        return np.log(np.maximum(amount.function(*arguments), LEAST_AMOUNT))

    return amount._replace(function=function, units=f"ln {amount.units}")


_OF_FLOW = {
    "max": Amount(lambda flow, _: flow.max(axis=-1), "mm/day"),
    "mean": Amount(lambda flow, _: flow.mean(axis=-1), "mm/day"),
    "total": Amount(lambda flow, steps: flow.sum(axis=-1) * steps.step_days, "mm"),
    "quantile": Amount(flow_quantile, "mm/day", "exceedance"),
    "low_flow": Amount(low_flow, "mm/day", "days"),
}
AMOUNTS = {
    **_OF_FLOW,
    **{f"log_{name}": _logarithm(amount) for name, amount in _OF_FLOW.items()},
    "runoff_ratio": Amount(lambda flow, steps: flow.sum(axis=-1) / steps.rain.sum(), "share of rain"),
    "baseflow_index": Amount(baseflow_index, "share of flow", proportional=False),
    "half_flow_day": Amount(half_flow_day, "days", proportional=False),
}
