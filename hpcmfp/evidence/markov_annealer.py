"""Annealed chains for a user's own Markov model, vectorised over chains since each call to the model is slow."""

import copy
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from hpcmfp.evidence.annealing import State, Trace
from hpcmfp.evidence.markov import MarkovScorer
from hpcmfp.numerics.counter_random import uniform_table

_SMALLEST_STEP = 1e-4


class MarkovAnnealer:
    """A chain holds the normal scores of its parameters' quantiles, and moves one of them at a time.

    A move is a Crank-Nicolson step, which keeps the prior. Its size is random: on any scale at first, and about the
    posterior sd once a round has measured that.
    """

    chains, chains_together, log_constant = 256, 64, 0.0

    def __init__(self, scorer: MarkovScorer) -> None:
        self.scorer, self.posterior_size = scorer, len(scorer.model.prior)
        call_work = 500 * self.posterior_size + 200 * scorer.transitions
        self.sweep_work = self.posterior_size * call_work / self.chains_together
        self._smallest_steps = np.full(self.posterior_size, _SMALLEST_STEP)

    def guided_by(self, mean: np.ndarray, sd: np.ndarray) -> Self:
        guided = copy.copy(self)
        guided._smallest_steps = np.clip(sd / 4, 1e-9, 1)
        return guided

    def guesses(self) -> list[Self]:
        return []

    def _quantiles(self, scores: np.ndarray) -> np.ndarray:
        return np.clip(ndtr(scores), 1e-300, 1 - 2**-53)

    def _uniforms(self, state: State, count: int) -> np.ndarray:
        """As (count, chain)."""
        state["calls"] = state["calls"] + np.uint64(1)
        return uniform_table(np.uint64(state["calls"].item()), state["keys"].view(np.int64), count).T

    def start(self, keys: np.ndarray, sweeps: int) -> tuple[State, np.ndarray]:
        state = {"keys": keys, "calls": np.array(0, np.uint64)}
        state["scores"] = ndtri(self._uniforms(state, self.posterior_size)).T.copy()
        state["log_likelihood"] = self.scorer.log_likelihood(self._quantiles(state["scores"]))
        return state, np.zeros(len(keys))

    def advance(self, state: State, betas: np.ndarray) -> np.ndarray:
        scores, current, gains = state["scores"], state["log_likelihood"], []
        for rise, beta in zip(np.diff(betas), betas[1:], strict=True):
            gains.append(rise * current if rise else np.zeros(len(current)))
            for parameter, smallest in enumerate(self._smallest_steps):
                size, noise, bar = self._uniforms(state, 3)
                step, proposal = smallest**size, scores.copy()
                proposal[:, parameter] = np.sqrt(1 - step**2) * scores[:, parameter] + step * ndtri(noise)
                proposed = self.scorer.log_likelihood(self._quantiles(proposal))
                accepted = proposed > current + np.log(bar) / beta
                scores[accepted], current[accepted] = proposal[accepted], proposed[accepted]
        return np.transpose(gains)

    def possible(self, state: State) -> np.ndarray:
        return state["log_likelihood"] > -np.inf

    def posterior_values(self, state: State) -> np.ndarray:
        return state["scores"]

    def trace(self, state: State) -> Trace:
        terms = self.scorer.by_gap(self._quantiles(state["scores"]))
        return Trace(terms, np.zeros_like(terms))
