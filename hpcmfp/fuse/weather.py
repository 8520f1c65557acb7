"""Made-up weather of a wet temperate upland, for examples and twin experiments."""

import numpy as np

_DAYS_BETWEEN_STORMS = 2.2
_STORM_DAYS = 0.4
_STORM_MM = 9.0
_MEAN_PET = 1.4  # mm/day


def generate_weather(steps: int, step_days: float = 1 / 24, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Make up the weather of a wet temperate upland, from midnight on 1 January. Storms arrive at random.

    Args:
        steps: The length of the series.
        step_days: The length of a step.
        seed: Fixes the storms.

    Returns:
        Rain and potential evaporation, in mm/day.
    """
    random = np.random.default_rng(seed)
    edges = np.arange(steps + 1) * step_days
    storms = random.poisson(edges[-1] / _DAYS_BETWEEN_STORMS)
    starts = random.uniform(0, edges[-1], storms)
    lengths = random.exponential(_STORM_DAYS, storms) + 1 / 24
    depths = random.gamma(2.0, _STORM_MM / 2, storms) * np.sqrt(lengths / _STORM_DAYS)
    rain = np.zeros(steps)
    for start, length, depth in zip(starts, lengths, depths, strict=True):
        first = int(start / step_days)
        last = min(int((start + length) / step_days) + 1, steps)
        fallen = (1 - np.cos(np.pi * np.clip((edges[first : last + 1] - start) / length, 0, 1))) / 2
        rain[first:last] += depth * np.diff(fallen) / step_days
    season = 1 - 0.8 * np.cos(2 * np.pi * (edges[:-1] + step_days / 2) / 365.25)
    daylight = np.diff(edges - np.sin(2 * np.pi * edges) / (2 * np.pi)) / step_days
    return rain, _MEAN_PET * season * daylight
