"""Test functions of the emulation literature, on the unit cube."""

import numpy as np


def _spread(unit, *ranges):
    return (low + (high - low) * column for column, (low, high) in zip(unit.T, ranges, strict=False))


def borehole(unit):
    """Eight inputs."""
    ranges = (
        (0.05, 0.15),
        (100, 5e4),
        (63070, 115600),
        (990, 1110),
        (63.1, 116),
        (700, 820),
        (1120, 1680),
        (9855, 12045),
    )
    well, reach, upper, upper_head, lower, lower_head, length, conductivity = _spread(unit, *ranges)
    ratio = np.log(reach / well)
    resistance = 1 + 2 * length * upper / (ratio * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (ratio * resistance)


def ishigami(unit):
    """Three inputs."""
    a, b, c = _spread(unit, *[(-np.pi, np.pi)] * 3)
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def friedman(unit):
    """Five inputs."""
    a, b, c, d, e = unit.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def ridge(unit):
    """Four inputs, with a kink and a logarithmic end."""
    a, b, c, d = unit.T[:4]
    return np.log(0.01 + a) * (1 + b) + 3 * np.abs(c - d)


def fading(unit):
    """Any count of inputs. All of them act, each less than the one before."""
    weights = 1 / (1 + np.arange(unit.shape[1]) / 3)
    bump = np.exp(-2 * (unit - 0.3) ** 2 @ weights**2)
    return 2 + np.sin(1.2 * (unit - 0.5) @ weights) + 0.5 * bump + 0.3 * unit[:, 0] * unit[:, -1]
