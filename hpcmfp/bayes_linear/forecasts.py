"""Forecasts: the system's future values, adjusted by observations of its past."""

from collections.abc import Sequence

import numpy as np

from hpcmfp.bayes_linear.adjustment import Beliefs, adjust
from hpcmfp.bayes_linear.implausibility import Predictions, Target, error_correlation, predictions
from hpcmfp.errors import InputError


def system_beliefs(targets: Sequence[Target], predicted: Predictions, correlation: np.ndarray | None = None) -> Beliefs:
    """Of y = f(x*) + discrepancy, where x* is any of the predicted points. `correlation` is the discrepancies'."""
    expectation, own, correlated, rest = predicted

    def mean_covariance(variances: np.ndarray, among: np.ndarray) -> np.ndarray:
        return np.sqrt(variances).T @ np.sqrt(variances) / len(variances) * among

    within = mean_covariance(own, error_correlation([target.emulator for target in targets]))
    within += mean_covariance(correlated, np.eye(len(targets)) if correlation is None else correlation)
    return Beliefs(expectation.mean(axis=0), within + np.diag(rest.mean(axis=0)) + np.cov(expectation.T, bias=True))


def forecast(targets: Sequence[Target], x: np.ndarray, correlation: np.ndarray | None = None) -> Beliefs:
    """Forecast the real system's outputs, adjusted by those that have been observed.

    Args:
        targets: The outputs of the past, with their observations, and those to forecast.
        x: A sample of the region, of shape (point, input).
        correlation: The correlation matrix of the targets' internal discrepancies. By default they have none.

    Returns:
        Beliefs about every target, in the order given. They include the discrepancy, but no measurement error.
    """
    if not (x := np.atleast_2d(np.asarray(x, float))).size:
        raise InputError("A forecast needs points of the region. If that is empty, there is none to make.")
    return adjusted(targets, system_beliefs(targets, predictions(targets, x), correlation))


def adjusted(targets: Sequence[Target], system: Beliefs) -> Beliefs:
    expectation, variance = system
    errors = np.diag([target.error_variance for target in targets])
    count = len(targets)
    observed = np.r_[np.full(count, np.nan), [target.observed for target in targets]]
    joint = adjust(np.tile(expectation, 2), np.block([[variance, variance], [variance, variance + errors]]), observed)
    return Beliefs(joint.expectation[:count], joint.variance[:count, :count])
