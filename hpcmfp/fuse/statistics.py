"""Summaries of flow over a window, along the last axis. Flow is in mm/day."""

from collections.abc import Callable

import numpy as np


def nash_sutcliffe(flow: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return 1 - np.square(flow - observed).mean(axis=-1) / observed.var()


def kling_gupta(flow: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Gupta et al. (2009). A constant flow counts as uncorrelated."""
    mean, sd = flow.mean(axis=-1), flow.std(axis=-1)
    covariance = ((flow - mean[..., None]) * (observed - observed.mean())).mean(axis=-1)
    correlation = covariance / (np.where(sd == 0, 1.0, sd) * observed.std())
    return 1 - np.sqrt((correlation - 1) ** 2 + (sd / observed.std() - 1) ** 2 + (mean / observed.mean() - 1) ** 2)


_LEAST_FLOW = 1e-9  # keeps the logarithm of a dry river finite

# Of (flow, step_days).
AMOUNTS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "log_max": lambda flow, _: np.log(np.maximum(flow.max(axis=-1), _LEAST_FLOW)),
    "max": lambda flow, _: flow.max(axis=-1),
    "mean": lambda flow, _: flow.mean(axis=-1),
    "total": lambda flow, step_days: flow.sum(axis=-1) * step_days,
    "log_total": lambda flow, step_days: np.log(np.maximum(flow.sum(axis=-1) * step_days, _LEAST_FLOW)),
}
EFFICIENCIES = {"nse": nash_sutcliffe, "kge": kling_gupta}

UNITS = {"log_max": "ln mm/day", "max": "mm/day", "mean": "mm/day", "total": "mm", "log_total": "ln mm"}
