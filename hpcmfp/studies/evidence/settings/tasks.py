"""The tasks that sample a model's inferred settings, each with one chain on the whole movie."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.settings import Place, SettingsChain, first_strides, turn_work
from hpcmfp.percolation.chain.windows import sketch
from hpcmfp.percolation.ranges import Candidate
from hpcmfp.studies.evidence.windows.tasks import Reader, Rows, as_round, outputs_for, random_state, read_rows

SETTLING_TURNS, LEAST_TURNS = 8, 32
_SKETCHES, _CHAINS = 100, 101  # streams of random numbers, beside those of the windows' tasks

Start = Callable[[Reader], Place]


def from_windows(read_state: Callable[[], np.ndarray], centre: np.ndarray, strides: np.ndarray, _: Reader) -> Place:
    return Place(read_state(), centre, strides)


def _from_a_run(rows: Rows, chain: int, scores: np.ndarray, strides: np.ndarray, read: Reader) -> Place:
    return Place(read(rows, "state")[chain], scores, strides)


class Run(NamedTuple):
    """One round of chains."""

    rows: Rows  # of their last states
    scores: np.ndarray  # (chain, turn, setting)
    strides: np.ndarray  # (chain, setting)
    turn_work: float

    @classmethod
    def read(cls, store: Store, group: str) -> Self:
        scores = store.read(group, "scores")
        rows = Rows(group, 0, len(scores), tuple(range(len(scores))))
        return cls(rows, scores, store.read(group, "strides"), float(store.read(group, "turn_work").mean()))

    @property
    def work(self) -> float:
        return math.prod(self.scores.shape[:2]) * self.turn_work

    def end(self, chain: int) -> Start:
        return partial(_from_a_run, self.rows, chain, self.scores[chain, -1], self.strides[chain])


@dataclass(frozen=True, eq=False)
class SettingsTasks:
    """A task's `counters` choose its random numbers."""

    target: Target
    candidate: Candidate
    seed: int
    chains: int

    def target_at(self, scores: np.ndarray) -> Target:
        return self.target.under(self.candidate.at(scores))

    def from_a_sketch(self, chain: int, _: Reader | None = None) -> Place:
        """The chains' starts are spread evenly over each setting's prior."""
        ranks = (chain + np.arange(len(self.candidate.ranges))) % self.chains
        scores = ndtri((ranks + 0.5) / self.chains)
        state = sketch(self.target_at(scores), random_state(self.seed, _SKETCHES, chain))
        return Place(state, scores, first_strides(self.target, self.candidate))

    def run(
        self, place: Place, settling: int, turns: int, counters: Sequence[int], stop_gap: int | None = None
    ) -> dict[str, np.ndarray]:
        random = random_state(self.seed, _CHAINS, *counters)
        chain = SettingsChain(self.target, self.candidate, stop_gap or self.target.gaps, place, random)
        scores, sweep_work = chain.run(settling, turns)
        return {
            "state": self.target.stored(chain.place.state),
            "scores": scores,
            "strides": chain.place.strides,
            "turn_work": np.array([turn_work(self.target, self.candidate, sweep_work)]),
        }

    def _sample(
        self, start: Start, settling: int, turns: int, counters: Sequence[int], read: Reader, _: object
    ) -> dict[str, np.ndarray]:
        return self.run(start(read), settling, turns, counters)

    def earlier_scores(
        self, stop_gap: int, turns: int, store: Store, start: Start, counters: Sequence[int]
    ) -> np.ndarray:
        """From the posterior given only the gaps before this one."""
        place = start(partial(read_rows, store))
        return self.run(place, SETTLING_TURNS, turns, counters, stop_gap)["scores"]

    def outputs(self, turns: int) -> dict[str, Output]:
        settings = len(self.candidate.ranges)
        return outputs_for(self.target) | {
            "scores": Output(("task", "turn", "setting"), (turns, settings), "normal scores of the prior's quantiles"),
            "strides": Output(("task", "setting"), (settings,), "the sd of each score's random walk"),
            "turn_work": Output(("task", "figure"), (1,), "moves"),
        }

    def round(
        self, store: Store, group: str, starts: Sequence[Start], settling: int, turns: int, counters: Sequence[int]
    ) -> Round:
        rows = [partial(self._sample, start, settling, turns, (*counters, chain)) for chain, start in enumerate(starts)]
        return as_round(store, group, rows, self.outputs(turns), math.inf)
