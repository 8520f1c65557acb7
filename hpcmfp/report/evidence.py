"""The report of an evidence study."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcmfp.batch.store import Store
from hpcmfp.errors import name_blocks
from hpcmfp.report import evidence_plots
from hpcmfp.report.parts import Plot, Section, Table

Entry = dict[str, Any]  # one of the result's models

_MILESTONES = 5
_DETAILED_MODELS = 6


def _logarithms(models: list[Entry], key: str) -> list[float]:
    return [-np.inf if model[key] is None else model[key] for model in models]


def _ranking_table(models: list[Entry]) -> Table:
    columns = {
        "model": [model["label"] for model in models],
        "ln evidence": _logarithms(models, "log_evidence"),
        "uncertainty": [model["uncertainty"] for model in models],
        "converged": [model["converged"] for model in models],
        "ESS": [model["effective_sample_size"] for model in models],
        "log10 BF": _logarithms(models, "log10_bayes_factor"),
        "against it": [model["jeffreys"] for model in models],
        "P(model)": [model["posterior_probability"] for model in models],
    }
    formats = {"ln evidence": ".2f", "uncertainty": ".2f", "ESS": ".1f", "log10 BF": ".2f", "P(model)": ".3g"}
    caption = "Evidence in nats, effective sample size (ESS), and Bayes factor (BF) against the leader."
    return Table("ranking", caption, columns, formats)


def _verdict(result: dict[str, Any]) -> Iterator[str]:
    if not result["converged"] and result["method"] == "plain":
        yield (
            "Not converged: too few members carry the mean, so it may be far too low and rank the models wrongly. "
            'Use the default, method = "annealed".'
        )
    elif any(not model["converged"] and model["log_evidence"] is not None for model in result["models"]):
        yield (
            f"Not converged: the budget ran out before the tolerance of {result['tolerance']:.2g} nats was met. "
            "Repeat the run with a larger estimator.budget to go on from here."
        )
    for model in result["models"]:
        if zero := model["zero"]:
            blocks = f", {name_blocks(zero['blocks'])}" if zero["blocks"] else ""
            claim = (
                "has probability zero"
                if model["converged"]
                else "may be possible, but every sample met a zero; the last"
            )
            yield f"{model['label']} {claim} at frame {zero['frame']}{blocks}: {zero['cause']}."
        if model["upper_bound"] is not None:
            yield f"{model['label']} has ln evidence below {model['upper_bound']:.1f}, and is ranked by that bound."
    if result["best_model"] is None:
        yield "No best model: these estimates cannot tell."
    else:
        yield f"Best model: {result['models'][result['best_model']]['label']}"


def _build_up(store: Store, leaders: dict[int, Entry]) -> Section:
    frames, scores = (np.asarray(store.array("", name)[:]) for name in ("frame", "gap_log_probability"))
    running = {index: np.cumsum(scores[:, index]) for index in leaders}
    exact = all(model["gap_scores"] == "log evidence" for model in leaders.values())
    meaning = "ln evidence" if exact else "posterior-mean log probability, which is not evidence"
    gaps = np.unique(np.ceil(np.linspace(0, len(frames), _MILESTONES + 1)[1:]).astype(int) - 1)
    columns = {"model": [model["label"] for model in leaders.values()]}
    columns |= {f"to {frames[gap]}": [values[gap] for values in running.values()] for gap in gaps}
    table = Table("milestones", f"Running sum of {meaning}.", columns, dict.fromkeys(columns, ".1f"))
    curves = {leaders[index]["label"]: values for index, values in running.items()}
    plot = Plot("by-frame", table.caption, lambda figure: evidence_plots.by_frame(figure, frames, curves))
    return Section("Frame by frame", [plot, table])


def sections(store: Store, result: dict[str, Any]) -> Iterator[Section]:
    models, (first, last) = result["models"], result["frames"]
    scope = f"Frames {first} to {last}, {result['events']:,} events, method {result['method']}."
    yield Section("Ranking", [scope, _ranking_table(models), "\n".join(_verdict(result))])
    possible = [(index, model) for index, model in enumerate(models) if model["log_evidence"] is not None]
    if leaders := dict(sorted(possible, key=lambda pair: -pair[1]["log_evidence"])[:_DETAILED_MODELS]):
        yield _build_up(store, leaders)
