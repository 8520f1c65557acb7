"""A chain over a model's inferred settings too. Sweeps of the field and paths take turns with Metropolis moves."""

from typing import NamedTuple

import numpy as np

from hpcmfp.percolation.chain.base import Base
from hpcmfp.percolation.chain.sampler import Sampler, Target
from hpcmfp.percolation.ranges import Candidate

SWEEPS_IN_A_TURN = 8  # they cost about as much as the moves of one setting
_MOVES_IN_A_TURN = 2  # of each setting
_BEST_ACCEPTANCE = 0.44  # of a random walk in one dimension (Gelman, Roberts and Gilks 1996)
_CALL_WORK, _SCORING_WORK = 4000, 10.0  # moves, once and for each step, to score a state under other settings


class Place(NamedTuple):
    """Where a chain is."""

    state: np.ndarray
    scores: np.ndarray
    strides: np.ndarray  # the sd of each score's random walk


def first_strides(target: Target, candidate: Candidate) -> np.ndarray:
    return np.full(len(candidate.ranges), min(3 / np.sqrt(target.steps), 1.0))


def turn_work(target: Target, candidate: Candidate, sweep_work: float) -> float:
    scorings = 1 + _MOVES_IN_A_TURN * len(candidate.ranges)
    return SWEEPS_IN_A_TURN * sweep_work + scorings * (_CALL_WORK + _SCORING_WORK * target.steps)


class SettingsChain:
    """Its posterior is that given the gaps before `stop_gap`."""

    def __init__(self, target: Target, candidate: Candidate, stop_gap: int, place: Place, random: np.ndarray) -> None:
        self._target = target
        self._candidate = candidate
        self._stop_gap = stop_gap
        self._random = random
        self._generator = np.random.default_rng(random)
        self._base = Base.prior(target.blocks)
        self.place = place

    def _scored(self, scores: np.ndarray) -> tuple[Sampler, float]:
        """A sampler at the chain's state under these settings, and ln of their posterior density given the state."""
        target = self._target.under(self._candidate.at(scores))
        sampler = Sampler(target, self.place.state, self._random, self._base)
        return sampler, sampler.log_likelihood(self._stop_gap) - scores @ scores / 2

    def _turn(self, tuning: float) -> float:
        """Returns the work of a sweep."""
        scores = self.place.scores
        strides = self.place.strides.copy()
        sampler, log_density = self._scored(scores)
        for setting in np.tile(np.arange(len(scores)), _MOVES_IN_A_TURN):
            proposed = scores.copy()
            proposed[setting] += strides[setting] * self._generator.standard_normal()
            trial, trial_density = self._scored(proposed)
            chance = np.exp(min(trial_density - log_density, 0.0))
            strides[setting] *= np.exp(tuning * (chance - _BEST_ACCEPTANCE))
            if self._generator.random() < chance:
                scores = proposed
                sampler = trial
                log_density = trial_density
        sampler.anneal(0, self._stop_gap, np.ones(SWEEPS_IN_A_TURN + 1))
        self.place = Place(sampler.state, scores, strides)
        return sampler.work / SWEEPS_IN_A_TURN

    def run(self, settling: int, turns: int) -> tuple[np.ndarray, float]:
        """Returns the scores after each turn, and the work of a sweep. The strides are tuned only while it settles."""
        for turn in range(settling):
            self._turn(tuning=1 / np.sqrt(1 + turn / 4))
        draws = np.empty((turns, len(self.place.scores)))
        sweep_work = 0.0
        for turn in range(turns):
            sweep_work = self._turn(tuning=0.0)
            draws[turn] = self.place.scores
        return draws, sweep_work
