"""Tasks that run a model forwards from its posterior: from the first frame, to check its fit, and from the last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcmfp.percolation import Fields, Model, Movie, Simulator
from hpcmfp.percolation.chain.base import entry_pressures
from hpcmfp.percolation.chain.sampler import Sampler, Target
from hpcmfp.percolation.patterns import pattern
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.rules.model import RuleModel

RUNS_SHOWN = 3
FIELDS_IN_A_TASK, RUNS_ON_A_FIELD = 16, 4  # of a prediction
_WORK_BETWEEN_FIELDS = 1e5  # moves


class PosteriorField(NamedTuple):
    """Where one chain's draws of the entry pressures come from."""

    target: Target
    blocks: np.ndarray  # the plan's
    read_state: Callable[[], np.ndarray]
    random: np.ndarray

    def draws(self, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """The blocks that bear on some step, and draws of their pressures. The others keep their prior."""
        target = self.target
        born = target.born_in(0, target.gaps)
        sampler = Sampler(target, self.read_state(), self.random.copy())
        sweeps = int(np.clip(_WORK_BETWEEN_FIELDS / sampler.sweep_work(0, target.gaps), 2, 32))
        draws = []
        for _ in range(count):
            sampler.anneal(0, target.gaps, np.ones(sweeps + 1))
            draws.append(entry_pressures(target.prior, sampler.chain.quantiles)[born])
        return self.blocks[born], draws


@dataclass(frozen=True)
class ForwardRuns:
    """Run number n has its own field, its own seed and its own draw of the parameters."""

    rule: RuleModel | None  # or else the SIP model of the settings
    settings: Model
    parameters: dict[str, np.ndarray]
    replicates: Replicates
    fields: Fields

    def _parameters(self, run: int) -> dict[str, float]:
        share = run * (np.sqrt(5) - 1) / 2 % 1  # spread evenly over the draws, for any count of runs
        return {name: float(draws[int(share * len(draws))]) for name, draws in self.parameters.items()}

    def _seed(self, number: int) -> int:
        return ((self.fields.seed + 1) << 32) + number  # not one that made a simulated movie

    def _field(self, movie: int, run: int) -> np.ndarray:
        member = run * len(self.replicates) + (0 if self.replicates.one_field else movie)
        return self.fields.member(self.settings.medium, self.replicates.lattices[movie], member)

    def _simulator(
        self, movie: int, run: int, field: np.ndarray, from_the_end: bool
    ) -> Callable[[list[int], int], Movie]:
        """From the steps of each gap and a seed, to a movie that goes on from this one's first or last frame."""
        filmed = self.replicates.movies[movie]
        frame = filmed.last_frame() if from_the_end else next(filmed.frames())
        parameters = self._parameters(run)
        if self.rule:
            initial = frame if from_the_end else None
            return partial(self.rule.simulate, movie, parameters, initial=initial, entry_pressure=field)
        simulator = Simulator(self.replicates.lattices[movie], self.settings.model_copy(update=parameters), field)
        return partial(simulator.run, initial=frame)

    def _repeated(self, movie: int, run: int) -> Movie:
        simulate = self._simulator(movie, run, self._field(movie, run), from_the_end=False)
        steps = self.replicates.movies[movie].counts(True).tolist()
        return simulate(steps, self._seed(run * len(self.replicates) + movie))

    def repeat(self, runs: Sequence[int]) -> tuple[np.ndarray, list[list[Movie]]]:
        """Repeat the experiments on new fields. Returns (run, movie, statistic), and the movies of the first runs."""
        patterns = []
        shown = []
        for run in runs:
            made = [self._repeated(movie, run) for movie in range(len(self.replicates))]
            patterns.append(list(map(pattern, made, self.replicates.lattices)))
            if run < RUNS_SHOWN:
                shown.append(made)
        return np.array(patterns), shown

    def predict(self, task: int, steps: list[int], posterior: PosteriorField | None) -> np.ndarray:
        """Go on from the last movie's last frame. Returns the share of this task's runs that invade each block."""
        last = len(self.replicates) - 1
        counts = np.zeros(self.replicates.lattices[last].shape, np.float32)
        blocks, draws = posterior.draws(FIELDS_IN_A_TASK) if posterior else (np.empty(0, int), [])
        blocks = blocks - self.replicates.first_blocks[last]  # those of earlier fields fall below 0
        for number in range(FIELDS_IN_A_TASK):
            run = task * FIELDS_IN_A_TASK + number
            field = self._field(last, run)
            if posterior:
                field.flat[blocks[blocks >= 0]] = draws[number][blocks >= 0]
            simulate = self._simulator(last, run, field, from_the_end=True)
            for repeat in range(RUNS_ON_A_FIELD):
                movie = simulate(steps, self._seed(2**31 + run * RUNS_ON_A_FIELD + repeat))
                counts.flat[np.unique(movie.blocks[movie.invades])] += 1
        return counts / (FIELDS_IN_A_TASK * RUNS_ON_A_FIELD)
