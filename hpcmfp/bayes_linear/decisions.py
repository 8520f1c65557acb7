"""Expected losses of choices that act only on the future, and which of them can be told apart."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpcmfp.bayes_linear.adjustment import whitener
from hpcmfp.bayes_linear.implausibility import Predictions, Target, error_correlation

_DRAWS = 8000


class Risk(NamedTuple):
    """The loss under one choice."""

    losses: np.ndarray  # (draw,); draw i is the same world under every choice
    emulator_sd: float  # how far the emulators' errors could move their mean


class Ranking(NamedTuple):
    best: int
    tied: np.ndarray  # marks of the choices that cannot be told from it, and of itself
    chance_better: np.ndarray  # that each choice would turn out to lose less than the best


def _root(correlation: np.ndarray) -> np.ndarray:
    """The symmetric square root, which changes little when the correlation does."""
    values, vectors = np.linalg.eigh(correlation)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


def adjusted_draws(targets: Sequence[Target], predicted: Predictions, correlation: np.ndarray) -> np.ndarray:
    """(draw, target): values of the system, with the expectation and variance that `forecast` gives.

    Each is drawn with normal errors at one of the points, observed with error, and then adjusted by the difference
    between the real observations and its own. The random numbers are the same in every call.
    """
    rows = np.resize(np.arange(len(predicted.expectation)), _DRAWS // 2)
    expectation, *variances = (np.tile(part[rows], (2, 1)) for part in predicted)
    half = np.random.default_rng(0).standard_normal((4, len(rows), len(targets)))
    *normals, errors = np.concatenate([half, -half], axis=1)
    correlations = error_correlation([target.emulator for target in targets]), correlation, np.eye(len(targets))
    system = expectation.copy()
    for variance, normal, among in zip(variances, normals, correlations, strict=True):
        system += np.sqrt(variance) * (normal @ _root(among))
    observed = np.array([target.observed for target in targets])
    seen = np.isfinite(observed)
    gauged = (system + errors * np.sqrt([target.error_variance for target in targets]))[:, seen]
    centred = gauged - gauged.mean(axis=0)
    root = whitener(centred.T @ centred)
    return system + (observed[seen] - gauged) @ root @ (centred @ root).T.dot(system - system.mean(axis=0))


def risk(
    targets: Sequence[Target],
    x: np.ndarray,
    predicted: Predictions,
    correlation: np.ndarray,
    loss: Callable[[np.ndarray], np.ndarray],
) -> Risk:
    """For a sample x of the region, whose decision inputs are set to one choice. `loss` takes (draw, target)."""
    draws = adjusted_draws(targets, predicted, correlation)
    emulator_sds = []
    for index, target in enumerate(targets):
        if np.isnan(target.observed):  # at worst, its emulator errs the same way all over the region
            of_mean = predicted.emulator_variance[:, index] - target.emulator.run_variance(target.inputs(x))
            shift = np.eye(len(targets))[index] * np.sqrt(of_mean.mean())
            emulator_sds.append(np.mean(loss(draws + shift) - loss(draws - shift)) / 2)
    return Risk(loss(draws), float(np.linalg.norm(emulator_sds)))


def rank(risks: Sequence[Risk]) -> Ranking:
    """A choice is tied if its expected loss is within 2 sd of the least, counting emulator and sampling error."""
    losses = np.array([one.losses for one in risks])
    emulator_sds = np.array([one.emulator_sd for one in risks])
    best = int(losses.mean(axis=1).argmin())
    excess = losses - losses[best]
    independent = losses.shape[1] / 4  # draws share their points, and come in opposite pairs
    sd = np.sqrt(emulator_sds**2 + emulator_sds[best] ** 2 + excess.var(axis=1) / independent)
    return Ranking(best, excess.mean(axis=1) <= 2 * sd, np.mean(excess < 0, axis=1))
