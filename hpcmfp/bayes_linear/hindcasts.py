"""Learn the external discrepancy of a forecast from hindcasts: the same output in like windows of the past.

    observation = run at the best input + internal discrepancy + external discrepancy + measurement error

The external discrepancy has a part that lasts, one that returns with the season, one that fades within a year or so,
one that follows the runs' own departure from the season's mean, and a part of each window's own. Given their sizes, one
Bayes linear adjustment by the past observations gives both the best input's run and the discrepancy. The sizes are
averaged over a grid, by how well each explains the past, under a prior about the user's sd.
"""

from typing import NamedTuple

import numpy as np

_SIZES = np.exp(np.linspace(-2.5, 5.0, 16))  # of the discrepancy, over the user's sd
_SHARED = 0.2, 0.5, 0.8, 0.95  # how much of its variance is shared between windows
_LASTING = 0.3  # the weights of the shared parts
_SEASONAL = 0.5
_FADING = 0.2
_FOLLOWING = 0.2
_FADING_YEARS = 1.0
_SEASON_YEARS = 0.12  # the width of the correlation between times of year
_PRIOR_SCALE = 0.7  # of a t distribution for the logarithm of the size: a factor of two
_PRIOR_FREEDOM = 3  # its long tails let the record overrule a poor judgement
_POOLED_WINDOWS = 2.0  # a season's own errors are joined by this many of the usual size


class Hindcasts(NamedTuple):
    """Windows are in order of time, and the last is the forecast's."""

    runs: np.ndarray  # (run, window), at inputs that may be the best
    internal_mean: np.ndarray  # (window,)
    internal_variance: np.ndarray
    years: np.ndarray  # each window's time
    observed: np.ndarray  # in all but the last


class Moments(NamedTuple):
    mean: float
    variance: float


class Learnt(NamedTuple):
    """In the forecast's window."""

    system: Moments
    discrepancy: Moments  # the external one


def _same_season(years: np.ndarray) -> np.ndarray:
    """(window, window), from 1 for the same time of year to about 0 for a quarter apart."""
    return np.exp(-0.5 * (np.sin(np.pi * (years[:, None] - years)) / (np.pi * _SEASON_YEARS)) ** 2)


def _by_season(years: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """For each window, the mean of the past's squares in its season, drawn towards that of all seasons."""
    near = _same_season(years)[:, :-1]
    return (near @ squares + _POOLED_WINDOWS * squares.mean()) / (near.sum(axis=1) + _POOLED_WINDOWS)


def _shared_part(years: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    season = _same_season(years)
    fading = np.exp(-np.abs(years[:, None] - years) / _FADING_YEARS)
    departure = simulated - season @ simulated / season.sum(axis=1)
    departure /= departure.std() or 1.0
    return _LASTING + _SEASONAL * season + _FADING * fading + _FOLLOWING * np.outer(departure, departure)


class _Adjustment:
    """For every size and share on the grid, which is the first axis. `own` scales each window's own variance."""

    def __init__(self, past: Hindcasts, prior_sd: float, measurement_sd: float, own: np.ndarray) -> None:
        self.years = past.years[:-1]
        self.mean = past.runs.mean(axis=0) + past.internal_mean
        shared = _shared_part(past.years, self.mean)
        shapes = np.array([share * shared + (1 - share) * np.diag(own) for share in _SHARED])
        sizes = np.repeat(_SIZES, len(_SHARED))
        self.external = (prior_sd * sizes[:, None, None]) ** 2 * np.tile(shapes, (len(_SIZES), 1, 1))
        self.system = self.external + np.cov(past.runs.T) + np.diag(past.internal_variance)

        errors = past.observed - self.mean[:-1]
        observed = self.system[:, :-1, :-1] + measurement_sd**2 * np.eye(len(errors))
        self.precision = np.linalg.inv(observed)
        self.pull = self.precision @ errors
        log_prior = -(_PRIOR_FREEDOM + 1) / 2 * np.log1p((np.log(sizes) / _PRIOR_SCALE) ** 2 / _PRIOR_FREEDOM)
        log_weight = log_prior - (self.pull @ errors + np.linalg.slogdet(observed)[1]) / 2
        self.weight = np.exp(log_weight - log_weight.max())
        self.weight /= self.weight.sum()

    def moments(self, mean: float, variance: np.ndarray, widening: float) -> Moments:
        """Of a quantity in the last window, whose `variance` over the windows is a part of the observations'."""
        covariance = variance[:, -1, :-1]
        shifts = np.einsum("gw,gw->g", covariance, self.pull)
        left = variance[:, -1, -1] - np.einsum("gv,gvw,gw->g", covariance, self.precision, covariance)
        shift = self.weight @ shifts
        spread = self.weight @ (np.maximum(left, 0) + (shifts - shift) ** 2)
        return Moments(float(mean + shift), float(widening * spread))

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each past window's error and its variance, when its whole year is predicted from the other years."""
        best = self.weight.argmax()
        year = np.floor(self.years[-1] - self.years + 0.01)
        variance = np.linalg.inv(self.precision[best] * (year[:, None] == year))
        return variance @ self.pull[best], np.diag(variance)


def learn(past: Hindcasts, prior_sd: float, measurement_sd: float) -> Learnt:
    """`prior_sd`, the user's external sd, must be above zero.

    A first pass shows in which seasons the errors are large. After the second, years that are left out may still show
    that the result is too sure of itself, and it is then widened.
    """
    squares = _Adjustment(past, prior_sd, measurement_sd, np.ones(len(past.years))).left_out()[0] ** 2
    found = _Adjustment(past, prior_sd, measurement_sd, _by_season(past.years, squares) / (squares.mean() or 1.0))
    errors, variances = found.left_out()
    widening = max(_by_season(past.years, errors**2 / variances)[-1], 1.0)
    return Learnt(found.moments(found.mean[-1], found.system, widening), found.moments(0.0, found.external, widening))
