"""Each model's probabilities as a column of numbers, which is how kernels read them."""

import numpy as np
from scipy.special import gammaln

from hpcmfp.percolation.model import Model

INVERSE_C, RULE_PROBABILITY, LOSS_REFUND, CERTAIN, KIND_WEIGHTS = range(5)
SOURCE, MOBILE, STRAY = range(3)  # the kinds of step
LAW_ROWS = KIND_WEIGHTS + 4 * 3


def law(model: Model, stray_tilt: float = 0.0) -> np.ndarray:
    """The kinds' weights are at KIND_WEIGHTS + 3 (source possible + 2 mobile possible) + kind.

    Every stray event is weighted by exp(stray_tilt), so that the slope of ln P in it counts them.
    """
    stray = model.stray_rate
    tilt = np.exp(stray_tilt)
    possible = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]])
    weights = possible * [(1 - stray) * (1 - model.mobility), (1 - stray) * model.mobility, stray]
    totals = weights.sum(axis=1, keepdims=True)
    weights = weights / np.where(totals > 0, totals, 1) * [1, 1, tilt]
    return np.concatenate([[1 / model.c, model.rule_probability, 1 / (stray * tilt) if stray else 1, 1], *weights])


def log_stray_losses(model: Model, lost: np.ndarray, old: np.ndarray, stray_tilt: float = 0.0) -> np.ndarray:
    """ln P that each gap ends by losing a given j of its n old blocks: (1 - s) s^j / C(n, j), or s^n if j = n.

    All of a gap's losses are charged here. One that a step makes instead gets n / (j s) back (LOSS_REFUND), which
    keeps the states of a layer within the range of a float.
    """
    if not model.stray_rate:
        return np.zeros(len(lost))
    log_choices = gammaln(old + 1) - gammaln(lost + 1) - gammaln(old - lost + 1)
    return lost * (np.log(model.stray_rate) + stray_tilt) - log_choices + (lost < old) * np.log1p(-model.stray_rate)
