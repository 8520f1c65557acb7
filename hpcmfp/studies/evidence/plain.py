"""The paper's estimator: the mean of the likelihood over members drawn from the prior (Eq. 2)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.evidence.ranking import Estimate, plain_estimates
from hpcmfp.evidence.trace import Trace, adding_up_to, mean_increments
from hpcmfp.numerics.lanes import LANES
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.refinement import Finding

_TASK_SECONDS = 2.0
_FEWEST_CHUNKS, _MOST_CHUNKS = 16, 4096
_MOST_VALUES_IN_A_CHUNK = 2**20
_TRACE_SECONDS, _MOST_TRACED = 0.5, 64
_POSTERIOR_DRAWS = 2048


def _group(problem: EvidenceProblem) -> str:
    return problem.group.removesuffix("/")


def _chunk_size(problem: EvidenceProblem, members: int) -> int:
    affordable = min(_TASK_SECONDS / problem.member_seconds, _MOST_VALUES_IN_A_CHUNK / len(problem.labels))
    size = math.ceil(max(min(affordable, members / _FEWEST_CHUNKS), members / _MOST_CHUNKS))
    if size >= LANES or problem.member_seconds * LANES < _TASK_SECONDS:
        size = math.ceil(size / LANES) * LANES
    return min(problem.estimator.chunk_size or size, members)


@dataclass
class _ScoreMembers:
    problem: EvidenceProblem

    def __call__(self, members: range, _: Checkpoint) -> dict[str, np.ndarray]:
        return {"log_evidence": self.problem.log_likelihood(np.arange(members.start, members.stop))}


@dataclass
class _TraceMembers:
    """The heavy members count for themselves, and the first few for all the others."""

    problem: EvidenceProblem
    members: int

    def __call__(self, task: tuple[int, np.ndarray, float]) -> Trace:
        model, drawn, log_evidence = task
        heavy, repeats = np.unique(drawn, return_counts=True)
        others = np.setdiff1d(np.arange(min(len(heavy) + len(drawn), self.members)), heavy)
        scores = self.problem.trace(model, np.append(heavy, others))
        if np.isnan(scores.log_probability).any():  # the model cannot follow the movie at all
            return Trace(*(values[0] for values in scores))
        counts = np.append(np.ones(len(heavy)), np.full(len(others), (self.members - len(heavy)) / max(len(others), 1)))
        increments = mean_increments(scores.log_probability, counts / self.members)
        increments = adding_up_to(log_evidence, increments, self.problem.events)
        return Trace(increments, np.average(scores.strays[: len(heavy)], axis=0, weights=repeats))


def _stored(store: Store, group: str) -> Iterator[np.ndarray]:
    """With each model's members side by side in memory, which NumPy reduces much faster."""
    return map(np.asfortranarray, store.blocks(group, "log_evidence"))


def _resample(store: Store, group: str, sums: LogMeanExp, count: int) -> list[np.ndarray]:
    """For each model, `count` members at evenly spaced quantiles of their weight; or the first, if it has none."""
    quantiles = (np.arange(count) + 0.5) / count
    reached, passed = np.zeros(len(sums.total)), np.zeros((len(sums.total), count), np.int64)
    for block in _stored(store, group):
        cumulative = reached + np.cumsum(np.exp(block - np.where(sums.total > 0, sums.peak, 0.0)), axis=0)
        for model, total in enumerate(sums.total):
            passed[model] += cumulative[:, model].searchsorted(quantiles * total)
        reached = cumulative[-1]
    return [
        row if total > 0 else np.arange(min(count, sums.count)) for row, total in zip(passed, sums.total, strict=True)
    ]


def scoring_round(problem: EvidenceProblem, members: int) -> Round:
    output = Output(("member", "model"), (len(problem.labels),), "ln P(data | member, model), summed over orderings")
    size = _chunk_size(problem, members)
    grain = None if problem.estimator.chunk_size else math.gcd(size, LANES) if size >= LANES else 1
    return Round(_group(problem), members, size, {"log_evidence": output}, _ScoreMembers(problem), grain)


def _estimates(problem: EvidenceProblem, engine: Engine, members: int) -> tuple[list[Estimate], LogMeanExp]:
    engine.fill("forced probabilities", [scoring_round(problem, members)])
    sums = reduce(add, map(LogMeanExp.of, _stored(engine.store, _group(problem))))
    means = enumerate(plain_estimates(sums))
    return [Estimate.exact(float(sums.peak[model])) if problem.is_exact(model) else mean for model, mean in means], sums


def _traces(problem: EvidenceProblem, engine: Engine, sums: LogMeanExp) -> list[Trace]:
    """From a few members that are scored again, gap by gap."""
    members = _resample(
        engine.store, _group(problem), sums, int(np.clip(_TRACE_SECONDS / problem.member_seconds, 2, _MOST_TRACED))
    )
    tasks = list(zip(range(len(members)), members, sums.value.tolist(), strict=True))
    return engine.map("gap scores", _TraceMembers(problem, sums.count), tasks)


def _posteriors(
    problem: EvidenceProblem, store: Store, found: list[Estimate], sums: LogMeanExp
) -> dict[int, dict[str, np.ndarray]]:
    """Draws of the parameters, for the models whose weight is spread over enough members."""
    models = [model for model, mean in enumerate(found) if mean.converged and mean.log_evidence > -np.inf]
    if not any(problem.parameters(model, np.arange(1)) for model in models):
        return {}
    members = _resample(store, _group(problem), sums, _POSTERIOR_DRAWS)
    return {model: problem.parameters(model, members[model]) for model in models}


def estimate(problem: EvidenceProblem, engine: Engine, members: int) -> list[Finding]:
    found, sums = _estimates(problem, engine, members)
    traces = _traces(problem, engine, sums)
    posteriors = _posteriors(problem, engine.store, found, sums)
    effort = {"members": members}
    return [Finding(found[model], traces[model], effort, None, posteriors.get(model)) for model in range(len(found))]
