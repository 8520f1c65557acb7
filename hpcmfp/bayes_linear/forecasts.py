"""Forecasts: the system's future values, adjusted by observations of its past."""

from collections.abc import Sequence

import numpy as np

from hpcmfp.bayes_linear.adjustment import Beliefs, adjust
from hpcmfp.bayes_linear.implausibility import Target, error_correlation, joint_moments, pieces
from hpcmfp.errors import InputError


def system_beliefs(targets: Sequence[Target], x: np.ndarray, correlation: np.ndarray | None = None) -> Beliefs:
    """Of y = f(x*) + discrepancy, where x* is any of the points x. `correlation` is that of the discrepancies."""
    if not (x := np.atleast_2d(np.asarray(x, float))).size:
        raise InputError("A forecast needs points of the region. If that is empty, there is none to make.")
    correlations = (
        error_correlation([target.emulator for target in targets]),
        np.eye(len(targets)) if correlation is None else correlation,
    )
    expectations, within = [], np.zeros((len(targets), len(targets)))
    for piece in pieces(x, len(targets)):
        expectation, variance = joint_moments(targets, piece, *correlations)
        expectations.append(expectation)
        within += variance.sum(axis=0) / len(x)
    given = np.concatenate(expectations)
    return Beliefs(given.mean(axis=0), within + np.cov(given.T, bias=True))


def forecast(targets: Sequence[Target], x: np.ndarray, correlation: np.ndarray | None = None) -> Beliefs:
    """`system_beliefs`, adjusted by the targets that have an observation. x is a sample of the remaining region."""
    expectation, variance = system_beliefs(targets, x, correlation)
    errors, count = np.diag([target.measurement_sd**2 for target in targets]), len(targets)
    observed = np.r_[np.full(count, np.nan), [target.observed for target in targets]]
    joint = adjust(np.tile(expectation, 2), np.block([[variance, variance], [variance, variance + errors]]), observed)
    return Beliefs(joint.expectation[:count], joint.variance[:count, :count])
