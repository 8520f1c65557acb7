"""Bands for the river's flow at each step: a central run, corrected and widened by how it has erred in the past.

The error of the logarithm has a mean and a size that depend on the season and on the flow. Both are regressions. The
bands' quantiles come from errors that those regressions did not see, so that a short record gives wide bands.
"""

from collections.abc import Sequence

import numpy as np

FEWEST_DAYS = 60  # of observed flow

_OFFSET = 0.02  # of the mean flow, so that a river may run dry
_CENTRAL_SHARE = 0.1  # of the runs
_FOLDS = 5
_RIDGE_DAYS = 30.0  # a term counts for half once it rests on this many days
_LEAST_SIZE = 0.4  # of the mean size of the errors


def misfit(discharge: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Each run's mean square error in the logarithm of the flow."""
    offset = _OFFSET * observed.mean() or 1.0
    return np.square(np.log((discharge + offset) / (observed + offset))).mean(axis=-1)


def _terms(time: np.ndarray, centre: np.ndarray, past: np.ndarray, step_days: float) -> np.ndarray:
    """(step, term), a constant first. A flow beyond any in the past errs as the nearest one did."""
    level = np.clip(centre, centre[past].min(), centre[past].max())
    terms = [np.ones(len(time)), (level - level[past].mean()) / (level[past].std() or 1.0)]
    if len(past) * step_days > 300:
        angle = 2 * np.pi * (time - time[0]) / np.timedelta64(1, "D") / 365.25
        terms += [wave(cycles * angle) for cycles in (1, 2) for wave in (np.cos, np.sin)]
    return np.column_stack(terms)


def _error_model(terms: np.ndarray, errors: np.ndarray, seen: np.ndarray, step_days: float) -> np.ndarray:
    """The error's mean and mean size at every step, from the steps that are `seen`."""
    known = terms[seen]
    ridge = np.diag([0.0] + [_RIDGE_DAYS / step_days] * (terms.shape[1] - 1))
    smoother = np.linalg.solve(known.T @ known + ridge, known.T)
    mean = terms @ (smoother @ errors[seen])
    sizes = np.abs(errors - mean)[seen]
    return np.array([mean, np.maximum(terms @ (smoother @ sizes), _LEAST_SIZE * sizes.mean() + 1e-12)])


def flow_bands(
    discharge: np.ndarray, observed: np.ndarray, time: np.ndarray, step_days: float, quantiles: Sequence[float]
) -> np.ndarray:
    """(quantile, time), from runs as (run, time). `observed` is NaN wherever it may not be learnt from."""
    past = np.flatnonzero(~np.isnan(observed))
    offset = _OFFSET * observed[past].mean()
    ranked = np.argsort(misfit(discharge[:, past], observed[past]))
    central = discharge[ranked[: max(round(_CENTRAL_SHARE * len(discharge)), 1)]]
    centre = np.log(central + offset).mean(axis=0)
    terms = _terms(time, centre, past, step_days)
    errors = np.log(observed + offset) - centre
    unseen = []
    for fold in np.array_split(past, _FOLDS):
        mean, size = _error_model(terms, errors, np.setdiff1d(past, fold), step_days)
        unseen.append(((errors - mean) / size)[fold])
    mean, size = _error_model(terms, errors, past, step_days)
    # Errors last for months, so the folds are more like a sample of that size than of many steps.
    spread = np.sqrt(1 + 1 / _FOLDS) * np.quantile(np.concatenate(unseen), quantiles)[:, None] * size
    return np.maximum(np.exp(centre + mean + spread) - offset, 0.0)
