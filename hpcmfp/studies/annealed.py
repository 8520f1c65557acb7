"""The default estimator: ever longer rounds of annealed chains, until the tolerance is met or the budget is spent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpcmfp.batch.checkpoint import Checkpoint
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.progress import say
from hpcmfp.batch.store import Output, Round, Store
from hpcmfp.errors import InputError
from hpcmfp.evidence import annealing
from hpcmfp.evidence.annealing import FIRST_SWEEPS, STAGES, Annealer, Outcome, Trace
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.studies import plain
from hpcmfp.studies.problem import EvidenceProblem
from hpcmfp.studies.summary import Finding

_USUAL_BUDGET = 6e9
_GIVE_UP_SWEEPS = 5000  # if chains this long all have weight zero
_TASK_WORK = 3e6  # shorter chains share a task
_USUAL_GROWTH = 4  # of chains from round to round


def _uncertain_models(problem: EvidenceProblem) -> list[int]:
    return [model for model in range(len(problem.labels)) if not problem.is_exact(model)]


def prepare(problem: EvidenceProblem) -> None:
    """Fill in the default tolerance, chains and budget, and refuse what cannot be annealed."""
    estimator = problem.estimator
    # Chance alone moves a sum over events by the order of the root of their count. This is a ninth of that.
    estimator.tolerance = estimator.tolerance or round(max(math.sqrt(problem.events.sum() / 75), 0.5), 1)
    least = 0.0
    for annealer in map(problem.annealer, _uncertain_models(problem)):
        together = annealer.chains_together
        estimator.chains = math.ceil((estimator.chains or annealer.chains) / together) * together
        least = max(least, FIRST_SWEEPS * annealer.sweep_work * estimator.chains)
    estimator.budget = estimator.budget or max(_USUAL_BUDGET, 5 * least)  # two rounds, which an uncertainty needs
    if least > estimator.budget:
        raise InputError(f"The shortest chains take {least:.2g} moves. Raise estimator.budget well above that.")


def _run(
    annealer: Annealer, keys: np.ndarray, schedule: np.ndarray, sweeps: int, rows: range, checkpoint: Checkpoint
) -> dict[str, np.ndarray]:
    """Rows of one round. Only a task of one long chain, or one vector of them, needs the checkpoint."""
    parts = np.split(keys[rows.start : rows.stop], len(rows) // annealer.chains_together)

    def save(state: annealing.State) -> None:
        checkpoint.offer(state, min(float(state["sweeps_done"]) / sweeps, 0.99))

    resume = (checkpoint.load(), save) if len(parts) == 1 else ()
    results = [annealing.run_chains(annealer, part, schedule, sweeps, *resume) for part in parts]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0] if results[0][name].size}


@dataclass
class _Ladder:
    """One model's rounds so far."""

    problem: EvidenceProblem
    model: int
    annealer: Annealer
    tolerance: float
    budget: float
    schedule: np.ndarray = field(default_factory=annealing.first_schedule)
    latest: Outcome | None = None
    estimate: Estimate = Estimate(-math.inf, None, False, 0.0)  # noqa: RUF009
    spent: float = 0.0

    @property
    def chains(self) -> int:
        return self.problem.estimator.chains or self.annealer.chains

    def __str__(self) -> str:
        uncertainty = "?" if self.estimate.uncertainty is None else f"{self.estimate.uncertainty:.1f}"
        return f"{self.problem.labels[self.model]['label']}: {self.estimate.log_evidence:.1f} +/- {uncertainty}"

    def _group(self, sweeps: object) -> str:
        return f"model{self.model}_sweeps{sweeps}"

    def next_sweeps(self, store: Store) -> int | None:
        """A round that the store has begun always comes first, whatever tolerance or budget it was begun under."""
        done, prefix = self.latest.sweeps if self.latest else 0, self._group("")
        begun = [int(group.removeprefix(prefix)) for group in store.attributes["rounds"] if group.startswith(prefix)]
        if later := [sweeps for sweeps in begun if sweeps > done]:
            return min(later)
        sweeps = annealing.next_sweeps(done, self.estimate.uncertainty, self.tolerance) if done else FIRST_SWEEPS
        affordable = self.spent + sweeps * self.chains * self.annealer.sweep_work <= self.budget
        hopeless = done > _GIVE_UP_SWEEPS and self.estimate.log_evidence == -math.inf
        return sweeps if affordable and not (self.estimate.converged or hopeless) else None

    def round(self, sweeps: int) -> Round:
        annealer, gaps = self.annealer, len(self.problem.frames)
        seed_key = stream_key(self.problem.identity["seed"], Stream.CHAINS)
        keys = member_keys(member_keys(seed_key, np.array([sweeps]))[0], np.arange(self.chains))
        outputs = {
            "log_weight": Output(("chain",), (), "ln of an unbiased estimate of the evidence"),
            "gains": Output(("chain", "stage"), (STAGES,), "ln weight gained in each stage of the schedule"),
            "trace": Output(("chain", "score", "gap"), (2, gaps), "ln P and strays of each gap, at the last state"),
        }
        if annealer.posterior_size:
            shape = 2, annealer.posterior_size
            outputs["moments"] = Output(("chain", "power", "value"), shape, "posterior means of values and squares")
        sharing = max(int(_TASK_WORK / (sweeps * annealer.sweep_work * annealer.chains_together)), 1)
        chunk_rows = min(sharing * annealer.chains_together, self.chains)
        return Round(
            self._group(sweeps), self.chains, chunk_rows, outputs, partial(_run, annealer, keys, self.schedule, sweeps)
        )

    def bounds(self) -> Iterator[Bound]:
        """Rounds that would spend the whole budget. Each is timed by one task of fairly short chains."""
        annealer, left = self.annealer, self.budget / (self.chains * self.annealer.sweep_work)
        affordable = 4 * _TASK_WORK / (annealer.sweep_work * annealer.chains_together)
        timed = STAGES * int(np.clip(affordable / STAGES, 1, max(left / STAGES, 1)))
        sample, sweeps = self.round(timed).compute, FIRST_SWEEPS
        while left >= sweeps:
            sweeps = sweeps if left >= (1 + _USUAL_GROWTH) * sweeps else int(left)
            work = self.round(sweeps)
            yield Bound(
                work.group, work.rows, work.chunk_rows, work.outputs, sample, annealer.chains_together, sweeps / timed
            )
            left, sweeps = left - sweeps, sweeps * _USUAL_GROWTH

    def learn(self, store: Store, work: Round, sweeps: int) -> None:
        arrays = {name: np.asarray(store.array(work.group, name)[:]) for name in work.outputs}
        outcome = Outcome(sweeps, **{"moments": np.empty(0)} | arrays)
        self.estimate = annealing.judge(outcome, self.latest, self.tolerance, self.annealer.log_constant)
        self.latest, self.spent = outcome, self.spent + sweeps * self.chains * self.annealer.sweep_work
        self.schedule = annealing.next_schedule(self.schedule, outcome.gains)
        if outcome.alive and self.annealer.posterior_size:
            self.annealer = self.annealer.guided_by(*outcome.posterior())

    def finding(self) -> Finding:
        assert self.latest is not None
        effort = {"chains": self.chains, "sweeps": self.latest.sweeps, "moves": round(self.spent)}
        posterior = self.latest.posterior() if self.latest.alive and self.annealer.posterior_size else None
        return Finding(self.estimate, self.latest.mean_trace(), effort, posterior)


def _without_annealing(problem: EvidenceProblem, engine: Engine) -> dict[int, Finding]:
    """A plain mean for every model, where that may suffice; else just the exact models."""
    if problem.plain_may_suffice:
        return dict(enumerate(plain.estimate(problem, engine, problem.usual_members)))
    exact = [model for model in range(len(problem.labels)) if problem.is_exact(model)]
    traces = {model: Trace(*(values[0] for values in problem.trace(model, np.arange(1)))) for model in exact}
    totals = {model: np.nansum(trace.log_probability) for model, trace in traces.items()}
    return {model: Finding(Estimate.exact(float(totals[model])), traces[model], {}) for model in exact}


def outline(problem: EvidenceProblem) -> list[Round]:
    """Chains stop at the tolerance, which cannot be foreseen, so only their budget bounds the work."""
    tolerance, budget = problem.estimator.tolerance, problem.estimator.budget
    assert tolerance is not None and budget is not None
    rounds = [plain.scoring_round(problem, problem.usual_members)] if problem.plain_may_suffice else []
    for model in _uncertain_models(problem):
        rounds += _Ladder(problem, model, problem.annealer(model), tolerance, budget).bounds()
    return rounds


def estimate(problem: EvidenceProblem, engine: Engine) -> list[Finding]:
    tolerance, budget = problem.estimator.tolerance, problem.estimator.budget
    assert tolerance is not None and budget is not None
    findings, begun = _without_annealing(problem, engine), engine.store.attributes["rounds"]
    errors = {model: found.estimate.uncertainty for model, found in findings.items()}
    settled = {model for model, error in errors.items() if error is not None and error <= tolerance}
    ladders = [
        _Ladder(problem, model, problem.annealer(model), tolerance, budget)
        for model in _uncertain_models(problem)
        if model not in settled or f"model{model}_sweeps{FIRST_SWEEPS}" in begun
    ]
    for number in range(1, 100):
        # The longest first, so that no worker is left with one at the end.
        climbing = [(ladder, sweeps) for ladder in ladders if (sweeps := ladder.next_sweeps(engine.store))]
        climbing.sort(key=lambda pair: -pair[1] * pair[0].annealer.sweep_work)
        if not climbing:
            break
        rounds = [ladder.round(sweeps) for ladder, sweeps in climbing]
        engine.fill(f"annealing round {number}", rounds)
        for (ladder, sweeps), work in zip(climbing, rounds, strict=True):
            ladder.learn(engine.store, work, sweeps)
            say(f"  {ladder}")
    for ladder in ladders:  # a plain mean stays if it is possible where the chains found nothing
        if (
            ladder.model not in findings
            or findings[ladder.model].estimate.log_evidence == -math.inf
            or ladder.estimate.uncertainty is not None
        ):
            findings[ladder.model] = ladder.finding()
    return [findings[model] for model in range(len(problem.labels))]
