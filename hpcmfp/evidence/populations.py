"""Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006) for a user's Markov model.

A *population* of parameter values takes in the data in batches. It is reweighted, resampled and moved, and the product
of its mean weights estimates the evidence. Taking the transitions in the order of time follows a narrow mode as it
forms. Taking them all at once, by a rising power, is not misled by the first few. Each is a check on the other.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from hpcmfp.evidence.markov import MarkovScorer
from hpcmfp.evidence.trace import adding_up_to
from hpcmfp.numerics.log_mean_exp import log_mean_exp

KEPT_DRAWS = 512  # from each population's posterior

# Of the gaps so far. A batch has a fixed cost, but shares its evidence out only roughly if it teaches much.
_BATCH_SHARE = 0.005
_KEPT_SHARE = 0.5  # of the effective sample size, before the population is resampled
_MOVES_EACH = 2.0  # accepted, on average, after each resampling
_DIMENSIONS_FOR_A_FURTHER_FIT = 6  # in each cycle of proposals, as local moves achieve less in more dimensions
_TAIL_FREEDOM = 7  # of the Student's t that is fitted to the population


def _quantiles(scores: np.ndarray) -> np.ndarray:
    return np.clip(ndtr(scores), 1e-300, 1 - 2**-53)


def _effective_size(log_weights: np.ndarray) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


class _Population:
    """Members are the normal scores of the parameters' quantiles, so that their prior is standard normal."""

    def __init__(self, scorer: MarkovScorer, size: int, random: np.random.Generator) -> None:
        self.scorer = scorer
        self.size = size
        self.random = random
        self.scores = random.standard_normal((size, len(scorer.model.prior)))
        self.parameters = scorer.model.parameters(_quantiles(self.scores))
        self.log_weights = np.zeros(size)  # their mean weight is 1
        self.counts = np.zeros((2, scorer.transitions))  # of each transition: in earlier batches, and in this one
        self.log_likelihoods = np.zeros((2, size))  # of those
        self.power = 0.0  # of this batch
        self.variance = 0.0  # of the estimate, if the moves mix well
        self.evaluations = 0

    def _resampled(self, count: int) -> np.ndarray:
        cumulative = np.cumsum(np.exp(self.log_weights))
        return cumulative.searchsorted((np.arange(count) + self.random.random()) / count * cumulative[-1])

    def _proposals(self) -> Iterator[tuple[np.ndarray, np.ndarray | float, float]]:
        """Scores, ln of the reverse proposal's density over the forward one's, and the worth of an accepted move."""
        random = self.random
        size, dimensions = self.scores.shape
        centre = self.scores.mean(axis=0)
        covariance = np.atleast_2d(np.cov(self.scores.T))
        root = np.linalg.cholesky(covariance + np.diag(1e-9 * covariance.diagonal() + 1e-24))
        inverse = np.linalg.inv(root)

        def log_density(scores: np.ndarray) -> np.ndarray:
            squares = (((scores - centre) @ inverse.T) ** 2).sum(axis=1)
            return -(_TAIL_FREEDOM + dimensions) / 2 * np.log1p(squares / _TAIL_FREEDOM)

        def from_the_fit() -> tuple[np.ndarray, np.ndarray, float]:
            stretch = np.sqrt(_TAIL_FREEDOM / random.chisquare(_TAIL_FREEDOM, (size, 1)))
            fitted = centre + stretch * random.standard_normal((size, dimensions)) @ root.T
            return fitted, log_density(self.scores) - log_density(fitted), 1.0

        while True:
            for _ in range(1 + dimensions // _DIMENSIONS_FOR_A_FURTHER_FIT):
                yield from_the_fit()
            # Differential evolution (ter Braak 2006): a whole difference jumps between modes, and a part stays in one.
            differences = self.scores[random.permutation(size)] - self.scores[random.permutation(size)]
            lengths = np.minimum(10 ** random.uniform(-0.7, 0.3, (size, 1)) / np.sqrt(dimensions), 1)
            yield self.scores + np.where(random.random((size, 1)) < 0.15, 1, lengths) * differences, 0.0, 1 / dimensions
            steps = 10 ** random.uniform(-5, 0, (size, 1))  # for modes that few members hold
            yield self.scores + steps * random.standard_normal((size, dimensions)), 0.0, 0.0

    def _log_posterior(self, scores: np.ndarray, log_likelihoods: np.ndarray) -> np.ndarray:
        return log_likelihoods[0] + self.power * log_likelihoods[1] - (scores**2).sum(axis=1) / 2

    def _refresh(self) -> None:
        self.variance += 1 / _effective_size(self.log_weights) - 1 / self.size
        chosen = self._resampled(self.size)
        self.scores = self.scores[chosen]
        self.log_likelihoods = self.log_likelihoods[:, chosen]
        self.log_weights = np.zeros(self.size)
        moves = 0.0
        for _, (scores, log_odds, worth) in zip(range(9 + 6 * self.scores.shape[1]), self._proposals(), strict=False):
            log_likelihoods = self.scorer.sums(_quantiles(scores), self.counts)
            self.evaluations += int(self.counts.any(axis=0).sum())
            log_odds += self._log_posterior(scores, log_likelihoods)
            log_odds -= self._log_posterior(self.scores, self.log_likelihoods)
            accepted = log_odds > -self.random.exponential(size=self.size)
            self.scores[accepted] = scores[accepted]
            self.log_likelihoods[:, accepted] = log_likelihoods[:, accepted]
            moves += worth * accepted.mean()
            if moves >= _MOVES_EACH:
                break
        self.parameters = self.scorer.model.parameters(_quantiles(self.scores))

    def _affordable_rise(self) -> float:
        """In the batch's power. Members that it makes impossible are lost at any rise."""
        batch = self.log_likelihoods[1]
        wanted = _KEPT_SHARE * min(np.isfinite(self.log_weights + batch).sum(), self.size)
        rise = 1 - self.power
        if _effective_size(self.log_weights + rise * batch) >= wanted:
            return rise
        low = -40.0
        high = np.log(rise)
        for _ in range(12):
            middle = (low + high) / 2
            if _effective_size(self.log_weights + np.exp(middle) * batch) >= wanted:
                low = middle
            else:
                high = middle
        return float(np.exp(high))

    def take_in(self, pairs: np.ndarray) -> np.ndarray:
        """Add a batch of transitions. Returns their shares of ln P(batch | earlier ones)."""
        self.counts[1] = np.bincount(pairs, minlength=self.scorer.transitions)
        self.log_likelihoods[1] = 0
        predictions = np.empty(self.scorer.transitions)
        for pair in np.flatnonzero(self.counts[1]).tolist():
            terms = self.scorer.log_transition(pair, self.parameters, self.size)
            self.log_likelihoods[1] += self.counts[1, pair] * terms
            predictions[pair] = log_mean_exp(self.log_weights + terms)
            self.evaluations += 1
        if np.isneginf(self.log_weights + self.log_likelihoods[1]).all():
            return np.append(predictions[pairs[:-1]], -np.inf)
        self.power = total = 0.0
        while self.power < 1:
            rise = self._affordable_rise()
            self.power = 1.0 if rise == 1 - self.power else self.power + rise
            self.log_weights += rise * self.log_likelihoods[1]
            gain = log_mean_exp(self.log_weights)
            self.log_weights -= gain
            total += gain
            if self.power < 1 or _effective_size(self.log_weights) < _KEPT_SHARE * self.size:
                self._refresh()
        self.counts[0] += self.counts[1]
        self.log_likelihoods[0] += self.log_likelihoods[1]
        return adding_up_to(total, predictions[pairs], np.ones(len(pairs)))

    def draws(self) -> np.ndarray:
        """Of the quantiles."""
        self.variance += 1 / _effective_size(self.log_weights) - 1 / self.size
        return _quantiles(self.scores[self._resampled(KEPT_DRAWS)])


def run_population(
    scorer: MarkovScorer, size: int, in_time: bool, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """`gains` sum to ln of the estimate. If the data are taken `in_time`, each is that of its own gap."""
    population = _Population(scorer, size, random)
    gaps = len(scorer.pair_of_gap)
    gains = np.full(gaps, -np.inf)
    ends = np.geomspace(gaps, 1, 1 + int(np.log(gaps) / _BATCH_SHARE) if in_time else 1)
    for start, stop in pairwise(np.union1d(0, ends.round().astype(int))):
        gains[start:stop] = population.take_in(scorer.pair_of_gap[start:stop])
        if gains[start:stop].sum() == -np.inf:
            break
    draws = population.draws()
    return {"gains": gains, "draws": draws, "effort": np.array([population.variance, population.evaluations])}


class Verdict(NamedTuple):
    log_evidence: float
    uncertainty: float
    populations: np.ndarray  # those that it rests on


def _pooled(log_weights: np.ndarray, variances: np.ndarray, populations: np.ndarray) -> Verdict:
    value = log_mean_exp(log_weights[populations])
    if not np.isfinite(log_weights[populations]).all():
        return Verdict(value, np.inf, populations)
    count = len(populations)
    seen = log_weights[populations].var(ddof=1)
    error = max(stdtrit(count - 1, 0.975) * np.sqrt(seen), 3 * np.sqrt(variances[populations].mean()))
    return Verdict(value, float(error / np.sqrt(count) + seen / 2), populations)


def judge(log_weights: np.ndarray, variances: np.ndarray, in_time: np.ndarray) -> Verdict:
    """A missed mode only ever lowers an estimate. So if one way of taking the data is precise and the other is not
    above it, that way stands alone."""
    ways = [_pooled(log_weights, variances, np.flatnonzero(way)) for way in (in_time, ~in_time)]
    unbeaten = [
        way
        for way, other in zip(ways, ways[::-1], strict=True)
        if other.log_evidence <= way.log_evidence + way.uncertainty
    ]
    together = _pooled(log_weights, variances, np.arange(len(log_weights)))
    return min([together, *unbeaten], key=lambda verdict: verdict.uncertainty)
