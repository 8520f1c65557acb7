"""The default estimator: rounds of work for each model, until its tolerance is met or its budget is spent."""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Round, Variable
from hpcmfp.evidence.brackets import shortfall
from hpcmfp.evidence.ranking import Estimate, beats, leader_of
from hpcmfp.evidence.trace import Trace
from hpcmfp.studies.evidence import plain
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.refinement import Finding, Order, Refinement

COMPUTATION = 5  # its version: chunks of another are never reused

_SHARE_OF_DISTANCE = 0.05  # from the leader: by default, a model that is far behind needs no more precision
_LEAST_BUDGET = 6e9  # moves
_BUDGET_FOR_EACH_EVENT, _BUDGET_ONCE_BEATEN = 2e7, 1e6
_OVERDRAFT = 4  # times the default budget, for a round that should meet the tolerance
_MOST_REHEARSED, _MOST_SHOWN = 4, 5  # models


def uncertain_models(problem: EvidenceProblem) -> list[int]:
    return [model for model in dict.fromkeys(problem.originals) if not problem.is_exact(model)]


def _tolerance(problem: EvidenceProblem, value: float, leader: float) -> float:
    distance = leader - value if math.isfinite(value) else 0.0
    return problem.estimator.tolerance or max(problem.usual_tolerance, _SHARE_OF_DISTANCE * distance)


def _budget(problem: EvidenceProblem, is_last: bool = False, is_beaten: bool = False) -> float:
    """A model that has already lost is refined only for the record, and so gets less."""
    for_each_event = _BUDGET_ONCE_BEATEN if is_beaten else _BUDGET_FOR_EACH_EVENT
    usual = max(_LEAST_BUDGET, for_each_event * float(problem.events.sum()))
    return problem.estimator.budget or usual * (_OVERDRAFT if is_last else 1)


def _without_annealing(problem: EvidenceProblem, engine: Engine) -> dict[int, Finding]:
    """A plain mean for every model, where that is worth having; else just the exact models."""
    if problem.starts_plain:
        return dict(enumerate(plain.estimate(problem, engine, problem.usual_members)))
    exact = [model for model in range(len(problem.labels)) if problem.is_exact(model)]
    traces = {model: Trace(*(values[0] for values in problem.trace(model, np.arange(1)))) for model in exact}
    totals = {model: np.nansum(trace.log_probability) for model, trace in traces.items()}
    return {model: Finding(Estimate.exact(float(totals[model])), traces[model], {}) for model in exact}


def outline(problem: EvidenceProblem) -> list[Round]:
    """As short rehearsals predict it. Of many models a few are rehearsed, and each stands for its neighbours."""
    rounds = [plain.scoring_round(problem, problem.usual_members)] if problem.starts_plain else []
    models = uncertain_models(problem)
    groups = np.array_split(models, min(len(models), _MOST_REHEARSED)) if models else []
    rehearsals = [problem.refinement(int(group[len(group) // 2])).rehearse() for group in groups]
    leader = max((rehearsal.log_evidence for rehearsal in rehearsals), default=0.0)
    for group, rehearsal in zip(groups, rehearsals, strict=True):
        tolerance = _tolerance(problem, rehearsal.log_evidence, leader)
        budget = _budget(problem, is_beaten=tolerance > problem.usual_tolerance and not problem.estimator.tolerance)
        for model in group:
            own = rehearsal.rounds(f"model{model}", tolerance, budget)
            rounds += [replace(work, group=problem.group + work.group) for work in own]
    return rounds


class _Standings:
    """Every model's estimate so far."""

    def __init__(self, problem: EvidenceProblem, plain_findings: dict[int, Finding]) -> None:
        self.problem = problem
        self.plain = plain_findings
        self._shown: list[str] = []
        self.refinements: dict[int, Refinement] = {
            model: problem.refinement(model) for model in uncertain_models(problem)
        }

    def keeps_plain(self, model: int) -> bool:
        """Whether the plain mean is the better estimate: the chains have not been run, or have found nothing."""
        if model not in self.plain or model not in self.refinements:
            return model in self.plain
        refinement, mean = self.refinements[model], self.plain[model].estimate
        return not refinement.spent or refinement.estimate.log_evidence == -math.inf < mean.log_evidence

    def _estimate(self, model: int) -> Estimate:
        if self.keeps_plain(model):
            return self.plain[model].estimate
        found = self.refinements[model].estimate
        if model in self.plain and found.uncertainty is not None:
            below = shortfall(found.log_evidence, self.plain[model].estimate.log_evidence)
            return found._replace(uncertainty=found.uncertainty + below)
        return found

    def judged(self) -> list[tuple[Estimate, float]]:
        """Each model's estimate, and its tolerance."""
        estimates = list(map(self._estimate, self.problem.originals))
        leader = max(found.log_evidence for found in estimates)
        judged = []
        for found in estimates:
            value = found.log_evidence if found.upper_bound is None else found.upper_bound
            tolerance = _tolerance(self.problem, value, leader)
            converged = found.is_settled and found.uncertainty is not None and found.uncertainty <= tolerance
            judged.append((found._replace(converged=converged), tolerance))
        return judged

    def orders(self) -> dict[str, Order]:
        """For the next round, by the index of the model."""
        judged = self.judged()
        best = judged[leader_of([found for found, _ in judged])][0]
        orders = {}
        for model, refinement in self.refinements.items():
            found, tolerance = judged[model]
            if found.converged and (refinement.spent or self.problem.plain_may_suffice):
                continue
            if found.uncertainty and refinement.estimate.uncertainty:  # aim lower, while the plain mean is above
                tolerance *= min(refinement.estimate.uncertainty / found.uncertainty, 1.0)
            proposal = refinement.propose(tolerance)
            if proposal is None:
                continue
            budget = _budget(self.problem, proposal.is_last, beats(best, found))
            if proposal.work is None or refinement.spent + proposal.work <= budget:
                orders[str(model)] = proposal.order
        return orders

    def variables(self) -> dict[str, Variable]:
        estimates = [found for found, _ in self.judged()]
        spent = [self.refinements[model].spent if model in self.refinements else 0 for model in range(len(estimates))]
        columns = {
            "log_evidence": ([found.log_evidence for found in estimates], "the estimate after this round"),
            "uncertainty": ([found.uncertainty for found in estimates], "nats; NaN where it cannot be judged yet"),
            "moves": (spent, "the work of the rounds so far"),
        }
        return {name: Variable(("model",), np.array(values, float), about) for name, (values, about) in columns.items()}

    def show(self) -> None:
        """Unless they read as they did."""
        measured = [(found, model) for model, (found, _) in enumerate(self.judged()) if found.uncertainty is not None]
        lines = []
        for found, model in sorted(measured, key=lambda pair: -pair[0].log_evidence)[:_MOST_SHOWN]:
            label = self.problem.labels[model]["label"]
            state = ", converged" if found.converged else ""
            lines.append(f"  {label}: {found.log_evidence:.1f} +/- {found.uncertainty:.1f}{state}")
        for line in lines if lines != self._shown else ():
            say(line)
        self._shown = lines


def estimate(problem: EvidenceProblem, engine: Engine) -> list[Finding]:
    store = engine.store
    standings = _Standings(problem, _without_annealing(problem, engine))
    refinements = standings.refinements
    for number in count(1):
        # A round that the store has begun comes first, whatever tolerance or budget it was begun under.
        name = f"{problem.group}round{number}"
        begun = store.kept(name)
        orders = begun[1]["orders"] if begun else standings.orders()
        if not orders:
            break
        if not begun:
            store.keep(name, {}, {"orders": orders})
        tasks = [(refinements[int(model)], f"{name}/model{model}", order) for model, order in orders.items()]
        engine.fill(
            f"{problem.group}round {number}".replace("/", ": "),
            [refinement.round(store, group, order) for refinement, group, order in tasks],
        )
        for refinement, group, order in tasks:
            refinement.learn(store, group, order)
        standings.show()
        if not store.kept(f"{name}/standings"):
            store.keep(f"{name}/standings", standings.variables(), {})

    refined = {model: refinement for model, refinement in refinements.items() if not standings.keeps_plain(model)}
    closing = {model: refinement.closing_tasks(store) for model, refinement in refined.items()}
    results = iter(engine.call_each("posterior", [task for tasks in closing.values() for task in tasks]))
    computed = standings.plain | {
        model: refinement.finding([next(results) for _ in closing[model]])._replace(source=refinement)
        for model, refinement in refined.items()
    }
    findings = []
    for model, (found, tolerance) in zip(problem.originals, standings.judged(), strict=True):
        finding = computed[model]
        effort = finding.effort | ({} if problem.is_exact(model) else {"tolerance": tolerance})
        findings.append(finding._replace(estimate=found, effort=effort))
    return findings
