"""Rounds of annealing for a growth rule that reads a hidden field: a pilot, and then ever better brackets."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.evidence import brackets
from hpcmfp.evidence.brackets import FIRST_SWEEPS, STAGES, WELL_ABOVE, Bracket
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.evidence.trace import Trace, adding_up_to
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.numerics.log_mean_exp import LogMeanExp, log_mean_exp
from hpcmfp.percolation.growth.annealing import KEPT_DRAWS, Effort, bracket, pilot
from hpcmfp.percolation.growth.field_chain import state_size, sweep_cost
from hpcmfp.percolation.growth.integration import REPEATS, Logistic
from hpcmfp.percolation.growth.scorer import RuleScorer
from hpcmfp.studies.evidence.refinement import Finding, Order, Proposal
from hpcmfp.studies.evidence.rules.refinement import stacked

USUAL_CHAINS = 4

_GROWTH = 3
_UNMIXED_SHARE = 0.35  # of the draws' variance that lies between halves of chains
_MOST_SETTLING = 1500  # sweeps, after which chains that still differ only widen the uncertainty
_MOST_PASSES = 1000
_HOPELESS = 1e4  # nats from the best pass, for one that ends in a forbidden state


def _random(scorer: RuleScorer, number: int, chain: int) -> np.random.Generator:
    return np.random.default_rng([scorer.fields.seed, Stream.CHAINS, number, chain])


def _pilots(
    scorer: RuleScorer, effort: Effort, chains: int, rows: range, _: Checkpoint | None
) -> dict[str, np.ndarray]:
    """They start from a Latin hypercube, since a weight of either sign often makes a mode of its own."""
    strata = np.tile((np.arange(chains) + 0.5) / chains, (len(scorer.priors), 1))
    quantiles = _random(scorer, 0, chains).permuted(strata, axis=1).T
    schedule = brackets.first_schedule()
    return stacked([pilot(scorer, effort, schedule, quantiles[row], _random(scorer, 0, row)) for row in rows])


def _brackets(
    scorer: RuleScorer, run: Callable[..., Any], number: int, states: np.ndarray, rows: range, _: Checkpoint | None
) -> dict[str, np.ndarray]:
    return stacked([run(states[row], _random(scorer, number, row)) for row in rows])


def _work(scorer: RuleScorer, effort: Effort) -> float:
    """Of one chain, in moves."""
    sweeps = 2 * effort.passes * effort.sweeps + effort.settling * (1 + len(scorer.priors) / 2)
    return sweep_cost(scorer)[0] * sweeps + 2 * effort.passes * REPEATS * 8 * scorer.work(effort.width)


def _have_mixed(draws: np.ndarray) -> bool:
    """From (chain, draw, parameter). A drift shows as a difference between a chain's halves."""
    halves = draws.reshape(2 * len(draws), KEPT_DRAWS // 2, -1)
    return bool((halves.mean(axis=1).var(axis=0) < _UNMIXED_SHARE * halves.var(axis=(0, 1))).all())


class AnnealedRule:
    def __init__(self, scorer: RuleScorer, chains: int) -> None:
        self.scorer = scorer
        self.estimate = Estimate(-math.inf, None, False, 0.0)
        self.spent = 0.0
        self._chains = chains
        self._rounds = 0
        self._effort = Effort(FIRST_SWEEPS, 1, FIRST_SWEEPS * (2 if scorer.priors else 1), scorer.usual_width)
        self._schedule = brackets.first_schedule()
        self._has_regrouped = False
        self._highest = -math.inf  # of the unbiased estimates

    def _next_effort(self, tolerance: float) -> Effort:
        effort = self._effort
        if self._rounds == 2 and self._has_regrouped:  # the lag came from a proposal that spanned several modes
            return effort
        if not self._is_mixed and effort.settling < _MOST_SETTLING:
            effort = effort._replace(settling=_GROWTH * effort.settling)
        if self._bias > tolerance / 3:
            effort = effort._replace(width=_GROWTH * effort.width)
        if effort != self._effort and self._noise <= 2 * tolerance:
            return effort
        # However slow a pass is, the proposal for the parameters leaves it some lag. Only more passes lessen that.
        if self._lag < 0.5 * (1 + len(self.scorer.priors)):
            effort = effort._replace(passes=_GROWTH * effort.passes)
        else:
            growth = int(np.clip(math.ceil(self._noise / tolerance * 1.5), 2, 6))
            effort = effort._replace(sweeps=growth * effort.sweeps)
        return effort._replace(settling=max(effort.settling, effort.passes * effort.sweeps // 2))

    def propose(self, tolerance: float) -> Proposal | None:
        if self._rounds < 2:
            return Proposal(self._effort._asdict())
        effort = self._next_effort(tolerance)
        is_hopeless = self.estimate.log_evidence == -math.inf and self._rounds > 3
        if effort.passes > _MOST_PASSES or is_hopeless:
            return None
        is_last = (self.estimate.uncertainty or math.inf) < 2 * tolerance
        return Proposal(effort._asdict(), self._chains * _work(self.scorer, effort), is_last)

    def _outputs(self, passes: int) -> dict[str, Output]:
        """A pilot has no passes to speak of."""
        gaps = (int(self.scorer.layout.replicates.first_gaps[-1]),)
        outputs = {"state": Output(("chain", "value"), (state_size(self.scorer),), "parameters, field and orderings")}
        if self.scorer.priors:
            shape = KEPT_DRAWS, len(self.scorer.priors)
            outputs["draws"] = Output(("chain", "draw", "parameter"), shape, "from the posterior, as normal scores")
        if not passes:
            return outputs | {"totals": Output(("chain", "pass"), (1,), "ln P(movie | first parameters), roughly")}
        return outputs | {
            "totals": Output(("chain", "pass", "direction"), (passes, 2), "log weights, up and down"),
            "gains": Output(("chain", "pass", "direction", "stage"), (passes, 2, STAGES), "their parts by stage"),
            "bias": Output(("chain", "figure"), (1,), "how far sampled orderings may leave them too low"),
            "by_gap": Output(("chain", "gap"), gaps, "their parts by gap"),
            "strays": Output(("chain", "gap"), gaps, "the expected count of stray events"),
        }

    def round(self, store: Store | None, group: str, order: Order) -> Round:
        effort = Effort(**order)
        if not self._rounds:
            return Round(group, self._chains, 1, self._outputs(0), partial(_pilots, self.scorer, effort, self._chains))
        run = partial(bracket, self.scorer, effort, self._schedule, Logistic.of(np.concatenate(self._draws)))
        compute = partial(_brackets, self.scorer, run, self._rounds, self._states)
        return Round(group, self._chains, 1, self._outputs(effort.passes), compute)

    def learn(self, store: Store, group: str, order: Order) -> None:
        read = partial(store.read, group)
        self._effort = Effort(**order)
        self._rounds += 1
        self.spent += self._chains * _work(self.scorer, self._effort)
        self._states = read("state")
        self._draws = read("draws") if self.scorer.priors else np.empty((self._chains, KEPT_DRAWS, 0))
        if self._rounds > 1:
            self._trace = Trace(read("by_gap").mean(axis=0), read("strays").mean(axis=0))
            self._bias = float(read("bias").mean())
            self._is_mixed = _have_mixed(self._draws)
            self._judge(read("totals"), read("gains").reshape(-1, 2, STAGES))

    def _judge(self, totals: np.ndarray, gains: np.ndarray) -> None:
        if totals[..., 0].max() == -math.inf:
            self._lag = self._noise = _HOPELESS
            self.estimate = Estimate(-math.inf, None, False, 0.0)
            return
        totals = np.maximum(totals, totals[..., 0].max() - _HOPELESS)
        is_sound = (np.abs(gains) < 1e100).all(axis=(1, 2))
        if is_sound.sum() > 1:
            self._schedule = Bracket(self._effort.sweeps, self._schedule, gains[is_sound]).next_schedule()
        # The parameters move a pass's stages against its start, so the stages' own variances say nothing of the sum.
        whole = Bracket(self._effort.sweeps, self._schedule, totals.reshape(-1, 2, 1))
        value = float(brackets.acceptance_ratio(whole.up, whole.down))
        self._lag = whole.lag
        self._noise = brackets.uncertainty(np.array([whole.lag]), len(whole.up), whole.variance)
        self._highest = max(self._highest, log_mean_exp(whole.up))
        drift = 0.0 if self._is_mixed else abs(value - self.estimate.log_evidence)
        uncertainty = self._noise + self._bias + drift + brackets.shortfall(value, self._highest)
        is_judged = self._is_mixed or (self._effort.settling >= _MOST_SETTLING and drift < math.inf)
        size = float(LogMeanExp.of(whole.up[:, None]).effective_sample_size[0])
        self.estimate = Estimate(value, uncertainty if is_judged else None, False, size)

        # A pass down from the posterior seldom ends far below the evidence, so such a chain is in a poor mode.
        downs = totals[..., 1].mean(axis=1)
        survivors = np.where(downs < max(value, self._highest) - WELL_ABOVE, downs.argmax(), np.arange(self._chains))
        self._has_regrouped = len(set(survivors)) < self._chains
        self._states = self._states[survivors]
        self._draws = self._draws[survivors]

    def closing_tasks(self, store: Store) -> list[Any]:
        return []

    def finding(self, results: list[Any]) -> Finding:
        value = self.estimate.log_evidence
        terms = self._trace.log_probability
        terms = adding_up_to(value, terms, np.abs(terms)) if value > -math.inf else np.append(terms[:-1], value)
        effort = {"chains": self._chains, "sweeps": self._effort.sweeps, "moves": round(self.spent)}
        parameters = self.scorer.values(np.concatenate(self._draws))
        return Finding(self.estimate, Trace(terms, self._trace.strays), effort, parameters=parameters)

    def rehearse(self) -> "_Rehearsal":
        short = self._effort._replace(sweeps=STAGES, settling=2)
        sample = Round("", self._chains, 1, self._outputs(0), partial(_pilots, self.scorer, short, self._chains))
        value = float(_pilots(self.scorer, short, 1, range(1), None)["totals"][0, 0])
        works = [_work(self.scorer, self._effort) * _GROWTH**number for number in (0, 0, 1)]
        return _Rehearsal(value, sample, works, _work(self.scorer, short) / 2)


@dataclass
class _Rehearsal:
    """It takes a pilot and two brackets to be enough."""

    log_evidence: float
    sample: Round
    works: Sequence[float]  # of one chain in each round
    sample_work: float

    def rounds(self, name: str, tolerance: float, budget: float) -> Iterator[Bound]:
        sample = self.sample
        for number, work in enumerate(self.works, 1):
            budget -= work * sample.rows
            if number <= 2 or budget > 0:
                factor = work / self.sample_work
                yield Bound(f"round{number}/{name}", sample.rows, 1, sample.outputs, sample.compute, factor=factor)
