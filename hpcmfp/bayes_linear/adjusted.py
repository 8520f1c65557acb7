"""The linear algebra of a prior that is adjusted by runs."""

from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack, qr, solve_triangular

from hpcmfp.bayes_linear.prior import Prior
from hpcmfp.bayes_linear.residual import correlation
from hpcmfp.errors import InputError


class _Stage(NamedTuple):
    """What the variance needs of the first so many runs. With C = L L' and A^-1 = H' C^-1 H + the prior precision:"""

    whiten: np.ndarray  # L^-1
    spread: np.ndarray  # S, with S S' = A
    explained: np.ndarray  # L^-1 H S


class Adjusted:
    """Works in units of the prior's residual sd, with beta = E(beta) + F gamma and H = G F.

    Each gamma_j is vague or has unit variance, so known, uncertain and vague coefficients share one formula.
    """

    def __init__(self, prior: Prior, x: np.ndarray, y: np.ndarray) -> None:
        self.prior, self._unit = prior, prior.variance or 1.0
        terms, points = prior.features(x)
        total = (1 - prior.nugget) * correlation(points, points)
        np.fill_diagonal(total, 1.0)
        # Pivoting puts the most informative runs first, so that a few of them bound the variance well.
        root, pivots, rank, _ = lapack.dpstrf(total.T, lower=True, overwrite_a=True)
        if rank < len(y):
            raise InputError("These runs are too close together for the correlation lengths. Give a larger nugget.")
        order = pivots - 1
        self._points, self._places = points[order], np.argsort(order)
        whiten = lapack.dtrtri(np.asfortranarray(np.tril(root)), lower=True, overwrite_c=True)[0]
        self._factor, self._precision = self._coefficients(terms)
        white_terms = whiten @ (terms[order] @ self._factor)
        self._whole = self._stage(whiten, white_terms, len(y))
        few = max(len(y) // 4, 2 * terms.shape[1])
        self._part = self._stage(whiten, white_terms, few) if 2 * few <= len(y) else None
        white = whiten @ (y - terms @ prior.beta_expectation)[order]
        shift = white @ self._whole.explained
        self.beta_expectation = prior.beta_expectation + self._factor @ self._whole.spread @ shift
        self._weights = (white - self._whole.explained @ shift) @ whiten

    def _coefficients(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F, and the rows that hold gamma's prior precision."""
        vague = np.isinf(np.diag(self.prior.beta_variance))
        values, vectors = np.linalg.eigh(self.prior.beta_variance[np.ix_(~vague, ~vague)] / self._unit)
        factor, sizes = np.zeros((len(vague), len(vague))), np.abs(terms[:, vague]).max(axis=0)
        factor[np.ix_(~vague, ~vague)] = vectors * np.sqrt(np.maximum(values, 0))
        factor[vague, vague] = 1 / np.where(sizes > 0, sizes, 1.0)
        # A trace of precision keeps a term that the runs cannot identify finite, and its variance enormous.
        return factor, np.diag(np.where(vague, 1e-12, 1.0))

    def _stage(self, whiten: np.ndarray, white_terms: np.ndarray, runs: int) -> _Stage:
        directions, triangle = qr(np.vstack([white_terms[:runs], self._precision]), mode="economic")
        spread = solve_triangular(triangle, np.eye(len(triangle)))
        return _Stage(np.asfortranarray(whiten[:runs, :runs]), spread, directions[:runs])

    def rescaled(self, prior: Prior) -> Self:
        """For this prior widened, which in these units changes no factor."""
        other = copy(self)
        other.prior = prior
        return other

    def features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The trend's terms, and the smooth part's correlation with each run."""
        terms, points = self.prior.features(x)
        return terms, correlation(points, self._points)

    def expectation(self, terms: np.ndarray, near: np.ndarray) -> np.ndarray:
        return terms @ self.beta_expectation + (1 - self.prior.nugget) * (near @ self._weights)

    def _variance(self, stage: _Stage, terms: np.ndarray, near: np.ndarray) -> np.ndarray:
        prior = self.prior
        white = blas.dtrmm(1 - prior.nugget, stage.whiten, near[:, : len(stage.whiten)].T, lower=True).T
        unknown = terms @ self._factor @ stage.spread - white @ stage.explained
        share = 1 - np.einsum("ij,ij->i", white, white) + np.einsum("ij,ij->i", unknown, unknown)
        return prior.variance * np.maximum(share, prior.nugget)

    def variance(self, terms: np.ndarray, near: np.ndarray) -> np.ndarray:
        return self._variance(self._whole, terms, near)

    def variance_bound(self, terms: np.ndarray, near: np.ndarray) -> np.ndarray:
        """At least the variance, for a sixteenth of its cost: fewer runs can only leave more."""
        if self._part is None:
            return np.full(len(terms), np.inf)
        return self._variance(self._part, terms, near) * (1 + 1e-6) + 1e-9 * self.prior.variance

    @cached_property
    def _run_precision(self) -> np.ndarray:
        """Q_ii, where Q is the inverse of the runs' variance."""
        whiten, _, explained = self._whole
        left = whiten - explained @ (explained.T @ whiten)
        held = (self._precision @ self._whole.spread) @ (explained.T @ whiten)
        return np.einsum("ij,ij->j", left, left) + np.einsum("ij,ij->j", held, held) + 1e-300

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's error and variance when it is predicted from the others: w_i / Q_ii and 1 / Q_ii."""
        precision = self._run_precision
        return (self._weights / precision)[self._places], (self.prior.variance / precision)[self._places]
