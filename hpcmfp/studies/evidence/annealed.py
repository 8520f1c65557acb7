"""The default estimator: ever longer rounds of annealed chains, until the tolerance is met or the budget is spent."""

import math

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Round
from hpcmfp.errors import InputError
from hpcmfp.evidence.annealing import FIRST_SWEEPS, Trace
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.studies.evidence import plain
from hpcmfp.studies.evidence.ladder import Ladder
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.summary import Finding

_USUAL_BUDGET = 6e9


def _uncertain_models(problem: EvidenceProblem) -> list[int]:
    return [model for model in range(len(problem.labels)) if not problem.is_exact(model)]


def prepare(problem: EvidenceProblem) -> None:
    """Fill in the default tolerance, chains and budget, and refuse what cannot be annealed."""
    estimator = problem.estimator
    # Chance alone moves a sum over events by the order of the root of their count. This is a sixth of that.
    estimator.tolerance = estimator.tolerance or round(max(math.sqrt(problem.events.sum()) / 6, 0.5), 1)
    least = 0.0
    for annealer in map(problem.annealer, _uncertain_models(problem)):
        together = annealer.chains_together
        estimator.chains = math.ceil((estimator.chains or annealer.chains) / together) * together
        least = max(least, FIRST_SWEEPS * annealer.sweep_work * estimator.chains)
    estimator.budget = estimator.budget or max(_USUAL_BUDGET, 5 * least)  # two rounds, which an uncertainty needs
    if least > estimator.budget:
        raise InputError(f"The shortest chains take {least:.2g} moves. Raise estimator.budget well above that.")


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
        rounds += Ladder(problem, model, problem.annealer(model), tolerance, budget).bounds()
    return rounds


def estimate(problem: EvidenceProblem, engine: Engine) -> list[Finding]:
    tolerance, budget = problem.estimator.tolerance, problem.estimator.budget
    assert tolerance is not None and budget is not None
    findings, begun = _without_annealing(problem, engine), engine.store.attributes["rounds"]
    errors = {model: found.estimate.uncertainty for model, found in findings.items()}
    settled = {model for model, error in errors.items() if error is not None and error <= tolerance}
    ladders = [
        Ladder(problem, model, problem.annealer(model), tolerance, budget)
        for model in _uncertain_models(problem)
        if model not in settled or f"model{model}_sweeps{FIRST_SWEEPS}" in begun
    ]
    for number in range(1, 100):
        # The longest first, so that no worker is left with one at the end.
        climbing = [(ladder, work) for ladder in ladders if (work := ladder.next_round(engine.store))]
        climbing.sort(key=lambda pair: -pair[0].sweeps * pair[0].annealer.sweep_work)
        if not climbing:
            break
        engine.fill(f"annealing round {number}", [work for _, work in climbing])
        for ladder, work in climbing:
            ladder.learn(engine.store, work)
            say(f"  {ladder}")
    for ladder in ladders:  # a plain mean stays if it is possible where the chains found nothing
        if (
            ladder.model not in findings
            or findings[ladder.model].estimate.log_evidence == -math.inf
            or ladder.estimate.uncertainty is not None
        ):
            findings[ladder.model] = ladder.finding()
    return [findings[model] for model in range(len(problem.labels))]
