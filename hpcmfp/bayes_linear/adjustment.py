"""The Bayes linear adjustment of expectations and variances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.errors import InputError

_NEGLIGIBLE = 1e-12  # an eigenvalue of a correlation matrix


class Beliefs(NamedTuple):
    """What is believed about n quantities.

    Attributes:
        expectation: Their expectations, of shape (n,).
        variance: Their variance matrix, of shape (n, n).
    """

    expectation: np.ndarray
    variance: np.ndarray

    @property
    def sd(self) -> np.ndarray:
        """Their standard deviations."""
        return np.sqrt(np.maximum(np.diag(self.variance), 0.0))


def _as_correlation(variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sd = np.sqrt(np.abs(np.diagonal(variance, axis1=-2, axis2=-1)))
    sd = np.where(sd > 0, sd, 1.0)
    return variance / sd[..., None] / sd[..., None, :], sd


def whitener(variance: np.ndarray) -> np.ndarray:
    """W such that W W' is a generalised inverse of each matrix. Units do not affect which directions are null."""
    correlation, sd = _as_correlation(variance)
    values, vectors = np.linalg.eigh(correlation)
    return vectors / sd[..., None] / np.sqrt(np.where(values > _NEGLIGIBLE, values, np.inf))[..., None, :]


def adjust(expectation: ArrayLike, variance: ArrayLike, observed: ArrayLike) -> Beliefs:
    """Adjust beliefs about some quantities y by observing some of them, z.

    The adjusted expectation is E(y) + Cov(y, z) Var(z)⁻¹ (z - E(z)), and the adjusted variance is
    Var(y) - Cov(y, z) Var(z)⁻¹ Cov(z, y). Var(z) may be singular.

    Args:
        expectation: The prior expectation of each of the n quantities.
        variance: Their n by n variance matrix.
        observed: The value of each, with NaN for those that are not observed.

    Returns:
        The adjusted beliefs about all n.
    """
    mean, joint, values = (np.asarray(array, float) for array in (expectation, variance, observed))
    if mean.ndim != 1 or values.shape != mean.shape or joint.shape != mean.shape * 2:
        raise InputError("Give n expectations, an n x n variance, and n observations with NaN for those not made.")
    correlation = _as_correlation(joint)[0]
    if not np.allclose(correlation, correlation.T) or np.linalg.eigvalsh(correlation)[0] < -1e-8:
        raise InputError("A variance matrix must be symmetric, with no negative eigenvalue.")
    seen = ~np.isnan(values)
    root = whitener(joint[np.ix_(seen, seen)])
    gain = joint[:, seen] @ root
    return Beliefs(mean + gain @ ((values - mean)[seen] @ root), joint - gain @ gain.T)
