"""The linear algebra of a prior that is adjusted by runs.

It works in units of the prior's residual sd, with beta = E(beta) + F gamma and H = G F. Each gamma_j is vague or has
unit variance, so known, uncertain and vague coefficients share one formula. The runs' residuals have variance
C = L L', and A^-1 = H' C^-1 H + gamma's prior precision.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, qr, solve_triangular

from hpcmfp.bayes_linear.correlation import Centres
from hpcmfp.bayes_linear.prior import Prior
from hpcmfp.errors import InputError

ANCHORS = 256
_OVERSTATED = 0.9  # the share of the runs at which a summary's variance is at least the exact one


class Summary(NamedTuple):
    """All that predictions need of n runs, in memory of order n."""

    order: np.ndarray  # the runs, the most informative first
    beta: np.ndarray
    weights: np.ndarray  # of the runs' correlations, in that order
    spread: np.ndarray  # F S, with S S' = A
    explained: np.ndarray  # L^-1 H S, at the anchors
    precision: np.ndarray  # Q_ii, where Q is the inverse of the runs' variance
    power: np.ndarray  # one number; see `Summarised`


class _Stage(NamedTuple):
    """What the variance needs of the first so many runs."""

    whiten: np.ndarray  # L^-1
    spread: np.ndarray
    explained: np.ndarray


def _run_variance(prior: Prior, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    total = Centres(points, prior.rough).correlation(points)
    total *= 1 - prior.nugget
    np.fill_diagonal(total, 1.0 + noise)
    return total.T


class Adjusted:
    """Variances are shares of the prior's, so they hold however it is widened. Points are from `Prior.features`."""

    beta: np.ndarray
    _order: np.ndarray
    _weights: np.ndarray
    _centres: Centres
    _smooth: float  # the share of the variance that is not nugget
    _precision: np.ndarray

    def expectation(self, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        return terms @ self.beta + self._smooth * self._centres.weighted_sum(points, self._weights)

    def _smooth_share(self, stage: _Stage, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        near = self._centres.correlation(points, len(stage.whiten))
        white = blas.dtrmm(self._smooth, stage.whiten, near.T, lower=True, overwrite_b=True).T
        unknown = terms @ stage.spread - white @ stage.explained
        share = self._smooth - np.einsum("ij,ij->i", white, white) + np.einsum("ij,ij->i", unknown, unknown)
        return np.maximum(share, 0.0)

    def share(self, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The adjusted variance, without the nugget."""
        raise NotImplementedError

    def share_bound(self, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        """At least `share`, and far cheaper."""
        return np.full(len(terms), np.inf)

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's error and whole variance when it is predicted from the others: w_i / Q_ii and 1 / Q_ii."""
        places = np.argsort(self._order)
        return (self._weights / self._precision)[places], (1 / self._precision)[places]


class Exact(Adjusted):
    """Holds a matrix of n^2 numbers. `noise` is each run's further variance."""

    def __init__(self, prior: Prior, x: np.ndarray, y: np.ndarray, noise: np.ndarray) -> None:
        terms, points = prior.features(x)
        # Pivoting puts the most informative runs first, so that a few of them bound the variance well.
        root, pivots, rank, _ = lapack.dpstrf(_run_variance(prior, points, noise), lower=True, overwrite_a=True)
        if rank < len(y):
            raise InputError("These runs are too close together for the correlation lengths. Give a larger nugget.")
        self._order = order = pivots - 1
        self._smooth = 1 - prior.nugget
        self._runs = terms[order], points[order], noise[order]
        self._centres = Centres(points[order], prior.rough)
        whiten = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        for column in range(1, len(y)):
            whiten[:column, column] = 0.0
        self._factor, self._prior_rows = self._coefficients(prior, terms)
        self._white_terms = blas.dtrmm(1.0, whiten, terms[order] @ self._factor, lower=True)
        self._whole, self._held = self._stage(whiten)
        white = whiten @ (y - terms @ prior.beta_expectation)[order]
        shift = white @ self._whole.explained
        self.beta = prior.beta_expectation + self._whole.spread @ shift
        self._weights = (white - self._whole.explained @ shift) @ whiten

    @staticmethod
    def _coefficients(prior: Prior, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F, and the rows that hold gamma's prior precision."""
        vague = np.isinf(np.diag(prior.beta_variance))
        values, vectors = np.linalg.eigh(prior.beta_variance[np.ix_(~vague, ~vague)] / (prior.variance or 1.0))
        factor = np.zeros((len(vague), len(vague)))
        sizes = np.abs(terms[:, vague]).max(axis=0)
        factor[np.ix_(~vague, ~vague)] = vectors * np.sqrt(np.maximum(values, 0))
        factor[vague, vague] = 1 / np.where(sizes > 0, sizes, 1.0)
        # A trace of precision keeps a term that the runs cannot identify finite, and its variance enormous.
        return factor, np.diag(np.where(vague, 1e-12, 1.0))

    def _stage(self, whiten: np.ndarray) -> tuple[_Stage, np.ndarray]:
        """With the prior's rows of the orthogonal factor."""
        runs = len(whiten)
        directions, triangle = qr(np.vstack([self._white_terms[:runs], self._prior_rows]), mode="economic")
        spread = self._factor @ solve_triangular(triangle, np.eye(len(triangle)))
        return _Stage(np.asfortranarray(whiten), spread, directions[:runs]), directions[runs:]

    @cached_property
    def _part(self) -> _Stage | None:
        few = max(len(self._order) // 4, 2 * len(self.beta))
        return self._stage(self._whole.whiten[:few, :few])[0] if 2 * few <= len(self._order) else None

    def share(self, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._smooth_share(self._whole, terms, points)

    def share_bound(self, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        """From a quarter of the runs, for a sixteenth of the cost: fewer runs can only leave more."""
        if self._part is None:
            return super().share_bound(terms, points)
        return self._smooth_share(self._part, terms, points) * (1 + 1e-6) + 1e-9

    @cached_property
    def _precision(self) -> np.ndarray:  # type: ignore[override]
        whiten, _, explained = self._whole
        along = explained.T @ whiten
        whole = np.einsum("ij,ij->j", whiten, whiten)
        precision = whole - np.einsum("ij,ij->j", along, along)
        # Where a run alone fixes a term, that difference is all rounding. These sums of squares are equal to it.
        lone = precision < 1e-6 * whole
        left = whiten[:, lone] - explained @ along[:, lone]
        precision[lone] = np.sum(left**2, axis=0) + np.sum((self._held @ along[:, lone]) ** 2, axis=0)
        return precision + 1e-300

    def summary(self) -> Summary:
        whiten, spread, explained = self._whole
        power = 1.0
        if len(whiten) > 1.5 * ANCHORS:
            explained = explained[:ANCHORS].copy()
            others = slice(ANCHORS, None, len(whiten) // 500 + 1)
            terms, points, noise = (part[others] for part in self._runs)
            anchors = _Stage(np.asfortranarray(whiten[:ANCHORS, :ANCHORS]), spread, explained)
            exact = 1 / self._precision[others] - noise - (1 - self._smooth)
            logs = np.log(np.clip([exact, self._smooth_share(anchors, terms, points)], 1e-14, 0.99))
            power = max(float(np.quantile(logs[0] / logs[1], 1 - _OVERSTATED)), 1.0)
        return Summary(self._order, self.beta, self._weights, spread, explained, self._precision, np.array(power))


class Summarised(Adjusted):
    """The expectation is exact. So is the variance, unless there are many more runs than ANCHORS.

    It is then the share that the most informative runs leave, to a power that matches it to the exact share at the
    other runs. So it is small among the runs, and still the whole of the prior's far from them.
    """

    def __init__(self, prior: Prior, x: np.ndarray, noise: np.ndarray, summary: Summary) -> None:
        self._order = order = summary.order.astype(int)
        self.beta = summary.beta
        self._weights = summary.weights
        self._precision = summary.precision
        self._power = float(summary.power)
        self._smooth = 1 - prior.nugget
        points = prior.residual_points(prior.box.to_unit(x[order]))
        self._centres = Centres(points, prior.rough)
        count = len(summary.explained)
        root = lapack.dpotrf(_run_variance(prior, points[:count], noise[order[:count]]), lower=True)[0]
        self._anchors = _Stage(lapack.dtrtri(root, lower=True)[0], summary.spread, summary.explained)

    def share(self, terms: np.ndarray, points: np.ndarray) -> np.ndarray:
        share = self._smooth_share(self._anchors, terms, points)
        return share * np.minimum(share, 1.0) ** (self._power - 1)
