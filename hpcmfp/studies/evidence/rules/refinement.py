"""Ever more points and wider beams, for a growth rule that reads no hidden field."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.evidence.brackets import WELL_ABOVE, shortfall
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.evidence.trace import Trace, adding_up_to, mean_increments
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.numerics.log_mean_exp import LogMeanExp, log_mean_exp
from hpcmfp.percolation.growth.integration import DRAWS
from hpcmfp.percolation.growth.scorer import RuleScorer
from hpcmfp.studies.evidence.refinement import Finding, Order, Proposal

USUAL_INTEGRALS = 4

_MOST_LEVEL = 5  # each has twice the points of the last, and beams twice as wide
_GROWTH = 4


def _integrate(scorer: RuleScorer, level: int, row: int) -> dict[str, np.ndarray]:
    """One independent integral over the parameters."""
    random = np.random.default_rng([scorer.fields.seed, Stream.ORDERINGS, level, row])
    thresholds = scorer.thresholds(np.zeros(1, np.int64))  # of a fixed field, if the rule reads it
    width = scorer.usual_width * 2**level
    found = scorer.integral(thresholds, width, 2**level, random)
    return {
        "gains": found.increments,
        "strays": scorer.strays(found.best, thresholds, row, width),
        "draws": found.draws,
        "figures": np.array([found.log_evidence, found.error, found.bias, scorer.moves(width, found.points)]),
    }


def stacked(results: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The rows' arrays by name, but for those of parameters where there are none."""
    return {name: np.array([result[name] for result in results]) for name, first in results[0].items() if first.size}


def _run(scorer: RuleScorer, level: int, rows: range, _: Checkpoint | None) -> dict[str, np.ndarray]:
    return stacked([_integrate(scorer, level, row) for row in rows])


class RuleRefinement:
    def __init__(self, scorer: RuleScorer, integrals: int) -> None:
        self.scorer = scorer
        self.estimate = Estimate(-math.inf, None, False, 0.0)
        self.spent = 0.0
        self._integrals = integrals
        self._level = -1
        self._latest_work = 0.0
        self._highest = -math.inf

    def propose(self, tolerance: float) -> Proposal | None:
        if self._level < 0:
            return Proposal({"level": 0})
        if self._level >= (_MOST_LEVEL if self.estimate.log_evidence > -math.inf else 1):
            return None
        is_last = (self.estimate.uncertainty or math.inf) < 2 * tolerance
        return Proposal({"level": self._level + 1}, _GROWTH * self._latest_work, is_last)

    def round(self, store: Store | None, group: str, order: Order) -> Round:
        gaps = (int(self.scorer.layout.replicates.first_gaps[-1]),)
        draws = DRAWS, len(self.scorer.priors)
        outputs = {
            "gains": Output(("integral", "gap"), gaps, "ln P(gap | earlier frames)"),
            "strays": Output(("integral", "gap"), gaps, "the expected count of stray events"),
            "figures": Output(("integral", "figure"), (4,), "ln of the estimate, its error, its bias, and the moves"),
        }
        if self.scorer.priors:
            outputs["draws"] = Output(("integral", "draw", "parameter"), draws, "from the posterior, as normal scores")
        return Round(group, self._integrals, 1, outputs, partial(_run, self.scorer, order["level"]))

    def learn(self, store: Store, group: str, order: Order) -> None:
        self._group = group
        self._store = store
        self._level = order["level"]
        self._values, errors, biases, moves = store.read(group, "figures").T
        self._latest_work = float(moves.sum())
        self.spent += self._latest_work
        value = log_mean_exp(self._values)
        self._highest = max(self._highest, value)
        uncertainty = None
        if np.isfinite([self._values, errors]).all():
            # Integrals that found different modes disagree by more than their own errors.
            spread = stdtrit(self._integrals - 1, 0.975) * self._values.std(ddof=1)
            noise = max(spread, np.sqrt((errors**2).mean())) / math.sqrt(self._integrals)
            uncertainty = float(noise + biases.mean() + shortfall(value, self._highest))
        size = float(LogMeanExp.of(self._values[:, None]).effective_sample_size[0])
        self.estimate = Estimate(value, uncertainty, False, size)

    def closing_tasks(self, store: Store) -> list[Any]:
        return []

    def finding(self, results: list[Any]) -> Finding:
        read = partial(self._store.read, self._group)
        increments = mean_increments(read("gains"), np.full(self._integrals, 1 / self._integrals))
        increments = adding_up_to(self.estimate.log_evidence, increments, np.abs(increments))
        parameters = None
        if self.scorer.priors and self.estimate.log_evidence > -math.inf:
            sound = self._values > self._values.max() - WELL_ABOVE - 2 * (self.estimate.uncertainty or 0)
            parameters = self.scorer.values(np.concatenate(read("draws")[sound]))
        trace = Trace(increments, read("strays").mean(axis=0))
        return Finding(
            self.estimate, trace, {"integrals": self._integrals, "moves": round(self.spent)}, parameters=parameters
        )

    def rehearse(self) -> "_Rehearsal":
        value, error, bias, moves = _integrate(self.scorer, 0, 0)["figures"].tolist()
        return _Rehearsal(self.round(None, "", {"level": 0}), value, error / math.sqrt(self._integrals) + bias, moves)


@dataclass
class _Rehearsal:
    first: Round
    log_evidence: float
    uncertainty: float
    moves: float  # of one integral

    def rounds(self, name: str, tolerance: float, budget: float) -> Iterator[Bound]:
        first = self.first
        for level in range(_MOST_LEVEL + 1):
            budget -= self.moves * first.rows * _GROWTH**level
            if level and (budget < 0 or self.uncertainty / 2 ** (level - 1) <= tolerance):
                return
            yield Bound(f"round{level + 1}/{name}", first.rows, 1, first.outputs, first.compute, factor=_GROWTH**level)
