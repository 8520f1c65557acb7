"""Sobol indices: the share of an output's variance that each input causes, alone and with all its interactions."""

from typing import NamedTuple

import numpy as np

_RESAMPLES = 400  # of the bootstrap, which leaves ten beyond each end of the interval
_INTERVAL = 0.025, 0.975


class SobolIndices(NamedTuple):
    """Each is (input, 3): the estimate, and the ends of its 95% bootstrap interval."""

    first_order: np.ndarray
    total: np.ndarray


def saltelli_design(count: int, inputs: int, rng: np.random.Generator) -> np.ndarray:
    """count * (inputs + 2) points of the unit cube: a block A, a block B, then A with each input in turn from B."""
    from scipy.stats import qmc

    a, b = np.hsplit(qmc.Sobol(2 * inputs, seed=rng).random(count), 2)
    return np.concatenate([a, b, *(np.where(np.arange(inputs) == one, b, a) for one in range(inputs))])


def sobol_indices(y: np.ndarray, inputs: int, rng: np.random.Generator) -> SobolIndices:
    """From an output at a `saltelli_design`, by estimators (b) and (f) of Saltelli et al. (2010), table 2.

    A row of A counts only if none of its runs failed. A constant output has NaN indices.
    """
    blocks = y.reshape(inputs + 2, -1)
    blocks = blocks[:, np.isfinite(blocks).all(axis=0)]
    count = blocks.shape[1]
    if count < 2 or not np.ptp(blocks[:2]):
        return SobolIndices(*np.full((2, inputs, 3), np.nan))
    a, b, *mixed = blocks - blocks.mean()
    change = np.array(mixed) - a
    terms = np.vstack([(a + b) / 2, (a**2 + b**2) / 2, b * change, change**2 / 2])
    resampled = [terms @ np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)]
    means = np.array([terms.sum(axis=1), *resampled]) / count
    variance = means[:, 1:2] - means[:, :1] ** 2
    shares = means[:, 2:] / np.where(variance > 0, variance, np.nan)
    table = np.column_stack([shares[0], *np.nanquantile(shares[1:], _INTERVAL, axis=0)])
    return SobolIndices(table[:inputs], table[inputs:])
