"""What follows a ranking of movies: the baselines, whether the leader fits, and what it predicts."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Store, Variable
from hpcmfp.evidence.envelope import compare
from hpcmfp.evidence.ranking import DECISIVE, beats, leader_of
from hpcmfp.percolation import Model, Movie
from hpcmfp.percolation.patterns import MEANINGS, pattern
from hpcmfp.studies.evidence.movies.forward_runs import FIELDS_IN_A_TASK, RUNS_ON_A_FIELD, ForwardRuns, PosteriorField
from hpcmfp.studies.evidence.movies.problem import PercolationProblem
from hpcmfp.studies.evidence.movies.recordings import lattice_axes, suffix
from hpcmfp.studies.evidence.refinement import Finding
from hpcmfp.studies.evidence.rules.baselines import baselines
from hpcmfp.studies.evidence.summary import Addition, intervals
from hpcmfp.studies.evidence.windows.tasks import random_state

MOST_SIMULATED_BLOCKS = 2**21  # the simulator needs about 120 bytes for each

_UNIFORM = "uniform growth"
_RUNS, _RUN_TASKS = 99, 9  # a true model's movie is the most extreme of these once in 100 times
_PREDICTION_TASKS = 4
_STREAM = 102  # of random numbers, beside those of the windows' and the settings' tasks

Tasks = list[Callable[[], Any]]


def _settings(problem: PercolationProblem, findings: Sequence[Finding], model: int) -> Model:
    """With the posterior median of each that is inferred."""
    rule = problem.rule(model)
    if not (rule or problem.sip.can_follow(model)):
        model = next(filter(problem.sip.can_follow, range(len(problem.sip))))
    settings = rule.model if rule else problem.sip.candidates[model].model
    inferred = (findings[model].parameters or {}).items()
    known = ("stray_rate", "mobility") if rule else Model.model_fields
    return settings.model_copy(update={name: float(np.median(draws)) for name, draws in inferred if name in known})


def _forward_runs(problem: PercolationProblem, findings: Sequence[Finding], leader: int) -> ForwardRuns | None:
    """None if the leader cannot be run: it is impossible, its parameters are unknown, or the lattice is too large."""
    finding = findings[leader]
    lacks_posterior = problem.parameters(leader, np.arange(1)) and not finding.parameters
    is_huge = any(lattice.solid.size > MOST_SIMULATED_BLOCKS for lattice in problem.replicates.lattices)
    if finding.estimate.log_evidence == -math.inf or lacks_posterior or is_huge:
        return None
    settings = _settings(problem, findings, leader)
    return ForwardRuns(problem.rule(leader), settings, finding.parameters or {}, problem.replicates, problem.fields)


def _next_steps(problem: PercolationProblem) -> list[int]:
    """Gaps at the pace of the frames that are held out. By default, as many steps as those."""
    recent = problem.replicates.movies[-1].counts(True)[-problem.held_out_gaps :]
    pace = max(round(recent.sum() / len(recent)), 1)
    gaps, rest = divmod(problem.sections.prediction.steps or max(int(recent.sum()), 1), pace)
    return [pace] * gaps + [rest] * (rest > 0)


def _prediction_tasks(
    problem: PercolationProblem, leader: int, finding: Finding, runs: ForwardRuns, store: Store
) -> Tasks:
    """There are none if the leader reads a field whose posterior is not known."""
    rule = problem.rule(leader)
    predict = partial(runs.predict, steps=_next_steps(problem))
    if problem.fields.fixed or (rule and not rule.reads_field):
        return [partial(predict, task, posterior=None) for task in range(_PREDICTION_TASKS)]
    if rule or finding.source is None:
        return []
    blocks = problem.sip.plan(leader).blocks
    tasks: Tasks = []
    for chain in range(_PREDICTION_TASKS):
        random = random_state(problem.fields.seed, _STREAM, chain)
        posterior = PosteriorField(finding.source.target, blocks, finding.source.whole_state(store, chain), random)
        tasks.append(partial(predict, chain, posterior=posterior))
    return tasks


def _held_out(problem: PercolationProblem, finding: Finding) -> dict[str, float | None]:
    is_possible = finding.estimate.log_evidence > -math.inf
    score = float(finding.trace.log_probability[-problem.held_out_gaps :].sum())
    return {"held_out_log_probability": score if is_possible else None}


def _baselines(problem: PercolationProblem, leader: Finding, found: dict[str, Finding]) -> Addition:
    entries = [
        {
            "label": label,
            "log_evidence": finding.estimate.log_evidence,
            "uncertainty": finding.estimate.uncertainty,
            "parameters": intervals(finding.parameters or {}),
            "beats_leader": beats(finding.estimate, leader.estimate, DECISIVE),
            "loses_to_leader": beats(leader.estimate, finding.estimate, DECISIVE),
        }
        | _held_out(problem, finding)
        for label, finding in found.items()
    ]
    running = np.transpose([np.cumsum(finding.trace.log_probability) for finding in found.values()])
    variable = Variable(("frame", "baseline"), running, "ln P(frames so far), for each of the result's baselines")
    return Addition({"baselines": entries}, {"baseline_cumulative_log_evidence": variable})


def _fit(problem: PercolationProblem, results: list[tuple[np.ndarray, list[list[Movie]]]]) -> Addition:
    replicates = problem.replicates
    observed = np.array(list(map(pattern, replicates.movies, replicates.lattices)))
    simulated = np.concatenate([patterns for patterns, _ in results])
    deviations, p_value = compare(observed.ravel(), simulated.reshape(len(simulated), -1))
    lower, median, upper = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
    statistics = [
        {
            "name": name,
            "movie": movie + 1,
            "observed": float(observed[movie, column]),
            "median": float(median[movie, column]),
            "lower": float(lower[movie, column]),
            "upper": float(upper[movie, column]),
            "deviation": float(deviations.reshape(observed.shape)[movie, column]),
        }
        for movie in range(len(replicates))
        for column, name in enumerate(MEANINGS)
    ]
    about = f"of the leader's runs: {', '.join(MEANINGS)}"
    variables = {"run_statistics": Variable(("run", "movie", "statistic"), simulated, about)}
    shown = [made for _, some in results for made in some]
    for index, lattice in enumerate(replicates.lattices):
        arrivals = np.array([made[index].arrival_frames() for made in shown], np.float32)
        axes = "shown_run", *lattice_axes(lattice, index)
        about = "the frames that pass before gas first reaches each block, in some of the leader's runs"
        variables["run_arrival" + suffix(index)] = Variable(axes, arrivals, about)
    is_extreme = p_value < 1.5 / (len(simulated) + 1)  # more than every run
    fit = {"runs": len(simulated), "p_value": p_value, "is_extreme": is_extreme, "statistics": statistics}
    return Addition({"fit": fit}, variables)


def _prediction(problem: PercolationProblem, shares: list[np.ndarray]) -> Addition:
    first = len(problem.frames) - problem.held_out_gaps
    entry = {
        "frames": [int(problem.frames[first]), int(problem.frames[-1])],
        "events": int(problem.events[first:].sum()),
        "steps": sum(_next_steps(problem)),
        "runs": len(shares) * FIELDS_IN_A_TASK * RUNS_ON_A_FIELD,
    }
    if not shares:
        return Addition({"prediction": entry}, {})
    axes = lattice_axes(problem.replicates.lattices[-1], len(problem.replicates) - 1)
    about = "under the leader: that gas invades the block in the steps after the last frame"
    return Addition({"prediction": entry}, {"invasion_probability": Variable(axes, np.mean(shares, axis=0), about)})


def check(problem: PercolationProblem, findings: Sequence[Finding], engine: Engine) -> tuple[Addition, np.ndarray]:
    """With each gap's ln P under uniform growth."""
    leader = leader_of([finding.estimate for finding in findings])
    settings = _settings(problem, findings, leader)
    runs = _forward_runs(problem, findings, leader)
    groups: list[Tasks] = [
        [partial(baselines, problem.replicates, settings, problem.fields.seed)],
        [partial(runs.repeat, some.tolist()) for some in np.array_split(np.arange(_RUNS), _RUN_TASKS)] if runs else [],
        _prediction_tasks(problem, leader, findings[leader], runs, engine.store) if runs else [],
    ]
    results = iter(engine.call_each("checks", [task for tasks in groups for task in tasks]))
    (of_baselines,), repeats, shares = ([next(results) for _ in tasks] for tasks in groups)

    found = _baselines(problem, findings[leader], of_baselines) | _prediction(problem, shares)
    found |= _fit(problem, repeats) if repeats else Addition({"fit": None}, {})
    is_beaten = any(entry["beats_leader"] for entry in found.result["baselines"])
    fits = not found.result["fit"]["is_extreme"] if repeats else None
    if is_beaten or findings[leader].estimate.log_evidence == -math.inf:
        fits = False
    found |= Addition({"fits": fits}, {}, [_held_out(problem, finding) for finding in findings])
    return found, of_baselines[_UNIFORM].trace.log_probability
