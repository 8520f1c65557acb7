"""Ever larger populations for one of the user's Markov models."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.evidence import populations
from hpcmfp.evidence.brackets import shortfall
from hpcmfp.evidence.markov import MarkovScorer
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.evidence.trace import Trace, adding_up_to, mean_increments
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.numerics.log_mean_exp import LogMeanExp, log_mean_exp
from hpcmfp.studies.evidence.refinement import Finding, Order, Proposal

USUAL_CHAINS = 1024

_IN_TIME = np.arange(8) % 2 == 0  # for each population of a round
_GROWTH = 4  # of the members from round to round, which halves the uncertainty
_MOST_VALUES = 2**21  # chains times parameters, which keeps a task within about 200 MB
_CALL_WORK = 200  # moves, for one call of a transition
_CHAIN_WORK = 0.2  # and for each member in it


def _run(scorer: MarkovScorer, chains: int, rows: range, _: Checkpoint) -> dict[str, np.ndarray]:
    results = [
        populations.run_population(
            scorer, chains, _IN_TIME[row], np.random.default_rng([scorer.seed, Stream.CHAINS, chains, row])
        )
        for row in rows
    ]
    return {name: np.array([result[name] for result in results]) for name in results[0]}


def _work(calls: float, chains: int) -> float:
    return calls * (_CALL_WORK + _CHAIN_WORK * chains)


class MarkovRefinement:
    def __init__(self, scorer: MarkovScorer, chains: int) -> None:
        self.scorer = scorer
        self.estimate = Estimate(-math.inf, None, False, 0.0)
        self.spent = 0.0
        self._first_chains = chains
        self._chains = 0
        self._calls = 0.0  # of the transition, in the latest round
        self._highest = -math.inf  # of the rounds' unbiased estimates

    def propose(self, tolerance: float) -> Proposal | None:
        if not self._chains:
            return Proposal({"chains": self._first_chains})
        chains = _GROWTH * self._chains
        if chains * len(self.scorer.model.prior) > _MOST_VALUES:
            return None
        is_last = (self.estimate.uncertainty or math.inf) < tolerance * math.sqrt(_GROWTH)
        return Proposal({"chains": chains}, _work(self._calls, chains), is_last)

    def round(self, store: Store | None, group: str, order: Order) -> Round:
        draws = populations.KEPT_DRAWS, len(self.scorer.model.prior)
        outputs = {
            "gains": Output(("population", "gap"), (len(self.scorer.pair_of_gap),), "they sum to ln of an estimate"),
            "draws": Output(("population", "draw", "parameter"), draws, "posterior draws, as quantiles of the prior"),
            "effort": Output(
                ("population", "figure"), (2,), "the expected variance of the estimate, and the calls made"
            ),
        }
        return Round(group, len(_IN_TIME), 1, outputs, partial(_run, self.scorer, order["chains"]))

    def learn(self, store: Store, group: str, order: Order) -> None:
        self._gains, self._draws, effort = (store.read(group, name) for name in ("gains", "draws", "effort"))
        self._chains = order["chains"]
        self._calls = effort[:, 1].sum()
        self.spent += _work(self._calls, self._chains)
        log_weights = self._gains.sum(axis=1)
        self._verdict = verdict = populations.judge(log_weights, effort[:, 0], _IN_TIME)
        self._highest = max(self._highest, log_mean_exp(log_weights))
        size = float(LogMeanExp.of(log_weights[verdict.populations, None]).effective_sample_size[0])
        uncertainty = None
        if verdict.uncertainty < math.inf:
            uncertainty = verdict.uncertainty + shortfall(verdict.log_evidence, self._highest)
        self.estimate = Estimate(verdict.log_evidence, uncertainty, False, size)

    def closing_tasks(self, store: Store) -> list[Any]:
        return []

    def finding(self, results: list[Any]) -> Finding:
        in_time = self._gains[_IN_TIME]
        increments = mean_increments(in_time, np.full(len(in_time), 1 / len(in_time)))
        if self.estimate.log_evidence > -math.inf and not np.isfinite(increments).all():
            increments = np.zeros(len(increments))  # only the populations that took all data at once survived
        increments = adding_up_to(self.estimate.log_evidence, increments, np.ones(len(increments)))
        effort = {"chains": self._chains, "populations": len(self._verdict.populations), "moves": round(self.spent)}
        alive = [row for row in self._verdict.populations if self._gains[row].sum() > -math.inf]
        parameters = self.scorer.model.parameters(np.concatenate(self._draws[alive])) if alive else None
        return Finding(self.estimate, Trace(increments, np.zeros(len(increments))), effort, parameters=parameters)

    def rehearse(self) -> "_Rehearsal":
        trial = _run(self.scorer, self._first_chains, range(2), None)  # type: ignore[arg-type]
        variance, calls = trial["effort"].mean(axis=0)
        log_evidence = log_mean_exp(trial["gains"].sum(axis=1))
        return _Rehearsal(self, self._first_chains, log_evidence, 4 * math.sqrt(variance / len(_IN_TIME)), calls)


@dataclass
class _Rehearsal:
    refinement: MarkovRefinement
    chains: int
    log_evidence: float
    uncertainty: float
    calls: float  # by one population

    def __post_init__(self) -> None:
        self._sample = self.refinement.round(None, "", {"chains": self.chains})

    def rounds(self, name: str, tolerance: float, budget: float) -> Iterator[Bound]:
        sample = self._sample
        for number in range(20):
            work = _work(self.calls, self.chains * _GROWTH**number)
            budget -= work * sample.rows
            if number and (budget < 0 or self.uncertainty / math.sqrt(_GROWTH) ** (number - 1) <= tolerance):
                return
            factor = work / _work(self.calls, self.chains)
            yield Bound(f"round{number + 1}/{name}", sample.rows, 1, sample.outputs, sample.compute, factor=factor)
