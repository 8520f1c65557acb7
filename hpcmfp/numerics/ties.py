"""Make equal numbers unequal, so that comparisons alone give a strict order."""

import numpy as np


def break_ties(values: np.ndarray, descending: bool) -> np.ndarray:
    """Part equal positive values by their last bits, so that the lower index comes first in that order."""
    if np.diff(np.sort(values)).all():  # far quicker than the stable sort
        return values
    sign = -1 if descending else 1
    bits = sign * values.view(np.int64)
    order = np.argsort(bits, kind="stable")
    steps = np.arange(len(values))
    bits[order] = np.maximum.accumulate(bits[order] - steps) + steps
    return (sign * bits).view(np.float64)
