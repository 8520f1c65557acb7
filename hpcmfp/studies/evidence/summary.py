"""An evidence study's result, as JSON and as arrays for the store."""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import strict_json
from hpcmfp.evidence.annealing import Trace
from hpcmfp.evidence.ranking import Estimate, rank
from hpcmfp.studies.evidence.problem import EvidenceProblem

_COSTLIEST = 5


class Finding(NamedTuple):
    estimate: Estimate
    trace: Trace  # a posterior mean
    effort: dict[str, Any]
    posterior: tuple[np.ndarray, np.ndarray] | None = None


def _costliest_gaps(problem: EvidenceProblem, trace: Trace) -> list[dict[str, Any]]:
    gaps = np.flatnonzero(problem.events)
    gaps = gaps[np.argsort(trace.log_probability[gaps] / problem.events[gaps], kind="stable")[:_COSTLIEST]]
    return [
        {
            "frame": int(problem.frames[gap]),
            "events": int(problem.events[gap]),
            "log_probability": float(trace.log_probability[gap]),
            **problem.describe_gap(gap),
        }
        for gap in gaps.tolist()
    ]


def _model_summary(problem: EvidenceProblem, model: int, finding: Finding) -> dict[str, Any]:
    estimate, trace = finding.estimate, finding.trace
    log_orderings, possible = problem.log_orderings(model), estimate.log_evidence > -np.inf
    strays = float(trace.strays.sum())
    return (
        estimate._asdict()
        | finding.effort
        | {
            "log_evidence_mean_ordering": None if log_orderings is None else estimate.log_evidence - log_orderings,
            "gap_scores": "log evidence" if problem.is_exact(model) else "posterior-mean log probability",
            "stray_events": strays if possible else None,
            "stray_share": strays / max(int(problem.events.sum()), 1) if possible else None,
            "costliest_gaps": _costliest_gaps(problem, trace) if possible else [],
            "zero": None if possible else problem.explain_zero(model, int(np.isneginf(trace.log_probability).argmax())),
        }
    )


def summarise(problem: EvidenceProblem, findings: list[Finding]) -> tuple[dict[str, Any], dict[str, Variable]]:
    best, standings = rank([finding.estimate for finding in findings])
    models = [
        problem.labels[model] | _model_summary(problem, model, finding) | standings[model]
        for model, finding in enumerate(findings)
    ]
    result = {
        "study": problem.identity["study"],
        "method": problem.estimator.method,
        "tolerance": problem.estimator.tolerance if problem.estimator.method == "annealed" else None,
        "frames": [int(problem.frames[0]) - 1, int(problem.frames[-1])],
        "events": int(problem.events.sum()),
        "converged": all(model["converged"] for model in models),
        "best": None if best is None else models[best].get("c", models[best]["label"]),
        "best_model": best,
        "models": models,
    }

    def by_model(key: str) -> np.ndarray:
        return np.array([model[key] for model in models], float)

    by_gap = [np.transpose(values) for values in zip(*(finding.trace for finding in findings), strict=True)]
    variables = {
        "frame": Variable(("frame",), problem.frames, "the frame that ends the gap"),
        "gap_events": Variable(("frame",), problem.events, "count of events in the gap"),
        "gap_log_probability": Variable(
            ("frame", "model"),
            by_gap[0],
            "posterior-mean ln P of the gap; it sums to the evidence only if that is exact",
        ),
        "gap_stray_events": Variable(("frame", "model"), by_gap[1], "posterior-mean count of stray events in the gap"),
        "model_log_evidence": Variable(("model",), by_model("log_evidence"), "ln P(data | model)"),
        "model_uncertainty": Variable(("model",), by_model("uncertainty"), "nats; NaN where it cannot be judged"),
    }
    variables |= problem.posterior_variables(
        {i: found.posterior for i, found in enumerate(findings) if found.posterior}
    )
    settings = (key for key in problem.labels[0] if key != "label")
    return strict_json(result), variables | {key: Variable(("model",), by_model(key), "setting") for key in settings}
