"""Internal discrepancy: how a simulator's outputs spread when its forcing, start and parameters are perturbed."""

from typing import NamedTuple

import numpy as np


class Discrepancy(NamedTuple):
    sd: np.ndarray  # (..., output)
    correlation: np.ndarray  # (..., output, output)


def internal_discrepancy(outputs: np.ndarray) -> Discrepancy:
    """From (..., perturbation, output). A run with an output that is not finite is left out.

    With fewer than two runs left, all is NaN. An output that never changes is uncorrelated with the others.
    """
    whole = np.isfinite(outputs).all(axis=-1, keepdims=True)
    count = whole.sum(axis=-2, keepdims=True)
    first = np.take_along_axis(outputs, whole.argmax(axis=-2, keepdims=True), axis=-2)
    with np.errstate(invalid="ignore", divide="ignore"):
        shifted = np.where(whole, outputs - first, 0.0)  # so that a constant's sd is exactly 0
        centred = np.where(whole, shifted - shifted.sum(axis=-2, keepdims=True) / count, 0.0)
        covariance = np.einsum("...pi,...pj->...ij", centred, centred) / np.where(count > 1, count - 1, np.nan)
        sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        scale = sd[..., :, None] * sd[..., None, :]
        return Discrepancy(sd, np.where(scale == 0, np.eye(sd.shape[-1]), covariance / scale))
