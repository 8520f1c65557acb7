"""One model's ever longer rounds of annealed chains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.evidence import annealing
from hpcmfp.evidence.annealing import FIRST_SWEEPS, STAGES, Annealer, Outcome
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.summary import Finding

_GIVE_UP_SWEEPS = 5000  # if chains this long all have weight zero
_TASK_WORK = 3e6  # shorter chains share a task
_USUAL_GROWTH = 4  # of chains from round to round
_NEAR = 1.4  # tolerances. From there, more chains of the same length are cheaper than longer ones
_FAR = 20.0  # nats. A second round this uncertain has guesses tried, and one of them must beat it by as much


def _run(
    annealers: list[Annealer], keys: np.ndarray, schedule: np.ndarray, sweeps: int, rows: range, checkpoint: Checkpoint
) -> dict[str, np.ndarray]:
    """Rows of one round. Only a task of one long chain, or one vector of them, needs the checkpoint."""
    together = annealers[0].chains_together

    def save(state: annealing.State) -> None:
        checkpoint.offer(state, min(float(state["sweeps_done"]) / sweeps, 0.99))

    resume = (checkpoint.load(), save) if len(rows) == together else ()
    results = [
        annealing.run_chains(annealers[row // together], keys[row : row + together], schedule, sweeps, *resume)
        for row in rows[::together]
    ]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0] if results[0][name].size}


@dataclass
class Ladder:
    problem: EvidenceProblem
    model: int
    annealer: Annealer  # it and the schedule are those of the latest round, whose further chains must share them
    tolerance: float
    budget: float
    schedule: np.ndarray = field(default_factory=annealing.first_schedule)
    earlier: Outcome | None = None
    latest: Outcome | None = None
    estimate: Estimate = Estimate(-math.inf, None, False, 0.0)  # noqa: RUF009
    spent: float = 0.0
    lengths: int = 0  # that have been tried
    sweeps: int = 0  # of the round that is under way
    guesses: list[Annealer] = field(default_factory=list)  # that are due to be tried
    mode_spread: float | None = None  # of the best guesses, once chains start from one

    @property
    def chains(self) -> int:
        return self.problem.estimator.chains or self.annealer.chains

    @property
    def _latest_chains(self) -> int:
        return len(self.latest.log_weight) if self.latest else 0

    @property
    def limited_by_modes(self) -> bool:
        """Whether the chains have done their part, and what remains is doubt about where they start."""
        spread, uncertainty = self.mode_spread or 0.0, self.estimate.uncertainty or math.inf
        return self.tolerance <= spread and uncertainty <= 2 * spread

    def __str__(self) -> str:
        uncertainty = "?" if self.estimate.uncertainty is None else f"{self.estimate.uncertainty:.1f}"
        return f"{self.problem.labels[self.model]['label']}: {self.estimate.log_evidence:.1f} +/- {uncertainty}"

    def _work(self, sweeps: int, chains: int) -> float:
        return sweeps * chains * self.annealer.sweep_work

    def next_round(self, store: Store) -> Round | None:
        """A round that the store has begun always comes first, whatever tolerance or budget it was begun under."""
        begun, done = store.attributes["rounds"], self.latest.sweeps if self.latest else 0
        prefix, uncertainty = f"model{self.model}_sweeps", self.estimate.uncertainty
        lengths = (int(group.removeprefix(prefix)) for group in begun if group.startswith(prefix))
        longer = min((sweeps for sweeps in lengths if sweeps > done), default=None)
        near = self._latest_chains < 2 * self.chains and (uncertainty or math.inf) <= _NEAR * self.tolerance
        if self.guesses:
            work = self._round(f"model{self.model}_guesses", self.guesses, annealing.first_schedule(guessed=True), done)
        elif (more := f"model{self.model}_more{done}_{self._latest_chains}") in begun or (near and not longer):
            annealers = [self.annealer] * math.ceil(self.chains / 2 / self.annealer.chains_together)
            work = self._round(more, annealers, self.schedule, done, self._latest_chains)
        else:
            wanted = annealing.next_sweeps(done, uncertainty, self.tolerance) if done else FIRST_SWEEPS
            self.sweeps = longer or wanted
            work = self._longer_round(self.sweeps)
        hopeless = done > _GIVE_UP_SWEEPS and self.estimate.log_evidence == -math.inf
        finished = not self.guesses and (self.estimate.converged or hopeless or self.limited_by_modes)
        affordable = self.spent + self._work(self.sweeps, work.rows) <= self.budget
        return work if work.group in begun or (affordable and not finished) else None

    def _improved(self) -> tuple[Annealer, np.ndarray]:
        """The annealer and the schedule, as the latest round suggests them."""
        latest, guessed = self.latest, self.mode_spread is not None
        if latest is None or (guessed and self.estimate.uncertainty is None):
            return self.annealer, self.schedule
        # A fit to the posterior is too loose to hold chains in a guessed mode.
        refit = latest.alive and self.annealer.posterior_size and not guessed
        annealer = self.annealer.guided_by(*latest.posterior()) if refit else self.annealer
        return annealer, annealing.next_schedule(self.schedule, latest.gains)

    def _longer_round(self, sweeps: int) -> Round:
        annealer, schedule = self._improved()
        annealers = [annealer] * (self.chains // annealer.chains_together)
        return self._round(f"model{self.model}_sweeps{sweeps}", annealers, schedule, sweeps)

    def _round(self, group: str, annealers: list[Annealer], schedule: np.ndarray, sweeps: int, first: int = 0) -> Round:
        together, gaps = self.annealer.chains_together, len(self.problem.frames)
        chains, seed_key = len(annealers) * together, stream_key(self.problem.identity["seed"], Stream.CHAINS)
        keys = member_keys(member_keys(seed_key, np.array([sweeps]))[0], first + np.arange(chains))
        outputs = {
            "log_weight": Output(("chain",), (), "ln of an unbiased estimate of the evidence"),
            "gains": Output(("chain", "stage"), (STAGES,), "ln weight gained in each stage of the schedule"),
            "trace": Output(("chain", "score", "gap"), (2, gaps), "ln P and strays of each gap, at the last state"),
        }
        if self.annealer.posterior_size:
            shape = 2, self.annealer.posterior_size
            outputs["moments"] = Output(("chain", "power", "value"), shape, "posterior means of values and squares")
        chunk_rows = min(max(int(_TASK_WORK / self._work(sweeps, together)), 1) * together, chains)
        return Round(group, chains, chunk_rows, outputs, partial(_run, annealers, keys, schedule, sweeps))

    def bounds(self) -> Iterator[Bound]:
        """Rounds that would spend the whole budget. Each is timed by one task of fairly short chains."""
        together, left = self.annealer.chains_together, self.budget / self._work(1, self.chains)
        timed = STAGES * int(np.clip(4 * _TASK_WORK / self._work(STAGES, together), 1, max(left / STAGES, 1)))
        sample, sweeps = self._longer_round(timed).compute, FIRST_SWEEPS
        while left >= sweeps:
            sweeps = sweeps if left >= (1 + _USUAL_GROWTH) * sweeps else int(left)
            work = self._longer_round(sweeps)
            yield Bound(work.group, work.rows, work.chunk_rows, work.outputs, sample, together, sweeps / timed)
            left, sweeps = left - sweeps, sweeps * _USUAL_GROWTH

    def learn(self, store: Store, work: Round) -> None:
        arrays = {name: store.read(work.group, name) for name in work.outputs}
        outcome = Outcome(self.sweeps, **{"moments": np.empty((work.rows, 0))} | arrays)
        self.spent += self._work(self.sweeps, work.rows)
        if self.guesses:
            self._weigh_guesses(outcome)
        elif self.latest and self.latest.sweeps == self.sweeps:
            self._judge(self.latest.joined(outcome))
        else:
            self.annealer, self.schedule = self._improved()
            self.earlier, self.lengths = self.latest, self.lengths + 1
            self._judge(outcome)
            if self.lengths == 2 and (self.estimate.uncertainty or 0.0) > _FAR:
                self.guesses = list(self.annealer.guesses())

    def _judge(self, latest: Outcome) -> None:
        constant, spread = self.annealer.log_constant, self.mode_spread or 0.0
        self.latest, self.estimate = latest, annealing.judge(latest, self.earlier, self.tolerance, constant, spread)

    def _weigh_guesses(self, outcome: Outcome) -> None:
        assert self.latest is not None
        guesses, self.guesses, best = self.guesses, [], outcome.best(min(max(len(self.guesses) // 4, 2), outcome.alive))
        if best.alive and best.log_weight[0] > self.latest.log_weight.max() + _FAR:
            self.annealer = guesses[outcome.log_weight.argmax() // self.annealer.chains_together]
            self.latest, self.mode_spread = best, float(np.ptp(best.log_weight))
            self.schedule = annealing.first_schedule(guessed=True)
            self.estimate = Estimate(float(LogMeanExp.of(outcome.log_weight[:, None]).value[0]), None, False, 1.0)

    def finding(self) -> Finding:
        assert self.latest is not None
        effort = {"chains": self._latest_chains, "sweeps": self.latest.sweeps, "moves": round(self.spent)}
        modes = {"mode_spread": self.mode_spread, "limited_by_modes": self.limited_by_modes}
        posterior = self.latest.posterior() if self.latest.alive and self.annealer.posterior_size else None
        return Finding(self.estimate, self.latest.mean_trace(), effort | modes, posterior)
