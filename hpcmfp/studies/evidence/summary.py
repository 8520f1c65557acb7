"""An evidence study's result, as JSON and as arrays for the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import strict_json
from hpcmfp.evidence.ranking import rank
from hpcmfp.evidence.trace import Trace
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.refinement import Finding

_COSTLIEST = 5


@dataclass(frozen=True)
class Addition:
    """To a result: its own keys, the store's arrays, and keys for each model's entry, which only one may give."""

    result: dict[str, Any]
    variables: dict[str, Variable]
    entries: Sequence[dict[str, Any]] = ()

    def __or__(self, other: "Addition") -> "Addition":
        return Addition(self.result | other.result, self.variables | other.variables, self.entries or other.entries)


def _costliest_gaps(problem: EvidenceProblem, trace: Trace, chance: np.ndarray) -> list[dict[str, Any]]:
    """Those that fall furthest below chance, for each of their events."""
    gaps = np.flatnonzero((problem.events > 0) & np.isfinite(chance))
    advantages = (trace.log_probability[gaps] - chance[gaps]) / problem.events[gaps]
    return [
        {
            "frame": int(problem.frames[gap]),
            "events": int(problem.events[gap]),
            "log_probability": float(trace.log_probability[gap]),
            "chance_log_probability": float(chance[gap]),
            **problem.describe_gap(gap),
        }
        for gap in gaps[np.argsort(advantages, kind="stable")[:_COSTLIEST]].tolist()
    ]


def intervals(parameters: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
    quantiles = {"median": 0.5, "lower": 0.025, "upper": 0.975}
    return {
        name: {key: float(np.quantile(draws, level)) for key, level in quantiles.items()}
        for name, draws in parameters.items()
    }


def _draw_variables(findings: list[Finding]) -> dict[str, Variable]:
    """Every model's parameters side by side, each with as many draws."""
    found = [(model, *pair) for model, finding in enumerate(findings) for pair in (finding.parameters or {}).items()]
    if not found:
        return {}
    models, names, draws = zip(*found, strict=True)
    count = min(map(len, draws))
    thinned = [values[np.arange(count) * len(values) // count] for values in draws]
    return {
        "parameter_model": Variable(("parameter_index",), np.array(models), "the index of the parameter's model"),
        "parameter_name": Variable(("parameter_index",), np.array(names), "as in the model's prior"),
        "parameter_draws": Variable(
            ("parameter_index", "posterior_draw"), np.array(thinned, float), "from the posterior"
        ),
    }


def _model_summary(problem: EvidenceProblem, model: int, finding: Finding, chance: np.ndarray) -> dict[str, Any]:
    estimate, trace = finding.estimate, finding.trace
    log_orderings, possible = problem.log_orderings(model), estimate.log_evidence > -np.inf
    strays = float(trace.strays.sum())
    return (
        estimate._asdict()
        | finding.effort
        | {
            "log_evidence_mean_ordering": None if log_orderings is None else estimate.log_evidence - log_orderings,
            "gap_scores": "log evidence",
            "parameters": intervals(finding.parameters or {}),
            "stray_events": strays if possible else None,
            "stray_share": strays / max(int(problem.events.sum()), 1) if possible else None,
            "costliest_gaps": _costliest_gaps(problem, trace, chance) if possible else [],
            "zero": None if possible else problem.explain_zero(model, int(np.isneginf(trace.log_probability).argmax())),
        }
    )


def _label(problem: EvidenceProblem, model: int, finding: Finding) -> dict[str, Any]:
    """With the posterior median of each setting that is inferred."""
    medians = {name: interval["median"] for name, interval in intervals(finding.parameters or {}).items()}
    label = {key: medians.get(key) if value is None else value for key, value in problem.labels[model].items()}
    return label | ({} if problem.originals[model] == model else {"same_as": problem.originals[model]})


def summarise(
    problem: EvidenceProblem, findings: list[Finding], chance: np.ndarray, addition: Addition
) -> tuple[dict[str, Any], dict[str, Variable]]:
    """`chance` is each gap's ln P under a model that knows nothing, against which a gap counts as costly."""
    best, standings = rank([finding.estimate for finding in findings], problem.is_certain, problem.originals)
    tolerance = problem.estimator.tolerance or problem.usual_tolerance
    models = [
        _label(problem, model, finding) | _model_summary(problem, model, finding, chance) | standings[model]
        for model, finding in enumerate(findings)
    ]
    for entry, more in zip(models, addition.entries, strict=False):
        entry |= more
    result = {
        "study": problem.identity["study"],
        "method": problem.estimator.method,
        "tolerance": tolerance if problem.estimator.method == "annealed" else None,
        "frames": [int(problem.frames[0]) - 1, int(problem.frames[-1])],
        "events": int(problem.events.sum()),
        "flicker": problem.flicker,
        "converged": all(model["converged"] for model in models),
        "best": None if best is None else models[best].get("c", models[best]["label"]),
        "best_model": best,
        "models": models,
    } | addition.result

    def by_model(key: str) -> np.ndarray:
        return np.array([model.get(key) for model in models], float)

    by_gap = [np.transpose(values) for values in zip(*(finding.trace for finding in findings), strict=True)]
    cumulative = np.cumsum(by_gap[0], axis=0)
    cumulative[-1] = by_model("log_evidence")
    variables = {
        "frame": Variable(("frame",), problem.frames, "the frame that ends the gap"),
        "gap_events": Variable(("frame",), problem.events, "count of events in the gap"),
        "gap_log_probability": Variable(("frame", "model"), by_gap[0], "ln P(frame | earlier frames)"),
        "cumulative_log_evidence": Variable(("frame", "model"), cumulative, "ln P(frames so far)"),
        "gap_chance_log_probability": Variable(("frame",), chance, "ln P of the gap under uniform growth"),
        "gap_stray_events": Variable(("frame", "model"), by_gap[1], "posterior-mean count of stray events in the gap"),
        "model_log_evidence": Variable(("model",), by_model("log_evidence"), "ln P(data | model)"),
        "model_uncertainty": Variable(("model",), by_model("uncertainty"), "nats; NaN where it cannot be judged"),
    }
    variables |= problem.field_variables({i: found.field for i, found in enumerate(findings) if found.field})
    variables |= _draw_variables(findings) | addition.variables
    settings = (key for key in problem.labels[0] if key != "label")
    return strict_json(result), variables | {key: Variable(("model",), by_model(key), "setting") for key in settings}
