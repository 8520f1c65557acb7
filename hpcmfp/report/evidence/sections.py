"""The report of an evidence study."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.errors import name_blocks
from hpcmfp.report.evidence import parameters
from hpcmfp.report.evidence import plots as evidence_plots
from hpcmfp.report.evidence import rounds as evidence_rounds
from hpcmfp.report.evidence.methods import methods
from hpcmfp.report.evidence.models import IN_DETAIL, Entry, costliest, leading, logarithms, possible
from hpcmfp.report.render.parts import Part, Plot, Section, Table

_MILESTONES = 5
_RANKED_IN_PLOT = 20
_RERUN = (
    "Warning: version 0.1 annealed these estimates. It could be tens of nats too low and still say that it had "
    "converged. They are shown as they were stored. Run the study again into a new --out before you use them."
)


def _ranking_table(models: list[Entry]) -> Table:
    """In the config's order, unless there are many."""
    if len(models) > IN_DETAIL:
        models = list(leading(dict(enumerate(models)), len(models)).values())
    columns = {
        "model": [model["label"] for model in models],
        "ln evidence": logarithms(models, "log_evidence"),
        "uncertainty": [model["uncertainty"] for model in models],
        "converged": [model["converged"] for model in models],
        "ESS": [model["effective_sample_size"] if "members" in model else None for model in models],
        "log10 BF": logarithms(models, "log10_bayes_factor"),
        "against it": [model["jeffreys"] for model in models],
        "P(model)": [model["posterior_probability"] for model in models],
    }
    formats = {"ln evidence": "z.2f", "uncertainty": "z.2f", "ESS": "z.1f", "log10 BF": "z.2f", "P(model)": ".3g"}
    caption = "Evidence in nats, and Bayes factor (BF) against the leader."
    if any("members" in model and model["uncertainty"] != 0 for model in models):
        caption += " ESS is the effective sample size of a plain mean."
    else:
        del columns["ESS"]
    return Table("ranking", caption, columns, formats)


def _verdict(result: dict[str, Any]) -> Iterator[str]:
    if not result["converged"] and result["method"] == "plain":
        yield (
            "Not converged: too few members carry the mean, so it may be far too low and rank the models wrongly. "
            'Use the default, method = "annealed".'
        )
    elif labels := [model["label"] for model in possible(result["models"]).values() if not model["converged"]]:
        which = "; ".join(labels[:IN_DETAIL]) + " and others" * (len(labels) > IN_DETAIL)
        yield (
            f"Not converged for {which}: the budget ran out before the tolerance was met. "
            "Repeat the run with a larger estimator.budget to go on from here."
        )
    labels_by_zero: dict[str, list[str]] = {}
    for model in result["models"]:
        if zero := model["zero"]:
            blocks = f", {name_blocks(zero['blocks'])}" if zero["blocks"] else ""
            claim = (
                "has probability zero"
                if model["converged"]
                else "may be possible, but every sample met a zero; the last"
            )
            where = f"{claim} at frame {zero['frame']}{blocks}: {zero['cause']}."
            labels_by_zero.setdefault(where, []).append(model["label"])
    for where, (label, *others) in labels_by_zero.items():
        yield f"{label}{f' (like {len(others)} more)' * bool(others)} {where}"
    for model in result["models"]:
        if model["upper_bound"] is not None:
            yield f"{model['label']} has ln evidence below {model['upper_bound']:.1f}, and is ranked by that bound."
    if not (result.get("flicker") or {}).get("is_certain", True):
        yield (
            "No best model: flicker was set aside, and brief re-invasions may have gone with it. Run the study with "
            "movie.persistence = 1 and with 2, and trust a ranking that holds for both."
        )
    elif result["best_model"] is None:
        yield "No best model: these estimates cannot tell."
    else:
        yield f"Best model: {result['models'][result['best_model']]['label']}"


def _ranking_plots(models: list[Entry]) -> Iterator[Plot]:
    if len(models) < 2 or not possible(models):
        return
    marks = "Bars are the uncertainty." if any(model["uncertainty"] for model in models) else ""
    if not all(model["converged"] for model in possible(models).values()):
        marks += " Open circles have not converged, and are likely to be too low."
    elif not marks:
        marks = "The values are exact."
    if any(model["upper_bound"] is not None for model in models):
        marks += " Triangles are upper bounds."
    ranked = list(leading(dict(enumerate(models)), _RANKED_IN_PLOT).values())
    which = f"the best {len(ranked)} of {len(models)} models" if len(ranked) < len(models) else "each model"
    caption = f"The evidence of {which}, and its Bayes factor against the leader. {marks.strip()}"
    yield Plot("ranking", caption, partial(evidence_plots.ranking, ranked), 0.95 + 0.22 * len(ranked))
    if len({model.get("c") for model in possible(models).values()}) > 1:
        caption = f"The evidence against c. {marks.strip()} Lines only guide the eye."
        caption += " Models with no possible sample are left out." * (len(possible(models)) < len(models))
        yield Plot("evidence-by-c", caption, partial(evidence_plots.against_c, models), 2.6)


def _frame_by_frame(models: list[Entry], frames: np.ndarray, events: np.ndarray, scores: np.ndarray) -> Section:
    leaders = leading(possible(models))
    running = np.cumsum(scores[:, list(leaders)], axis=0).T
    exact = all(model["gap_scores"] == "log evidence" for model in leaders.values())
    meaning = "ln evidence" if exact else "posterior-mean log probability, which is not evidence"
    rough = not all(model["converged"] for model in leaders.values())
    which = f" The best {len(leaders)} models are shown." * (len(leaders) < len(possible(models)))
    caption = f"The running sum of {meaning}.{which}"

    gaps = np.unique(np.ceil(np.linspace(0, len(frames), _MILESTONES + 1)[1:]).astype(int) - 1)
    columns = {"model": [model["label"] for model in leaders.values()]}
    columns |= {f"to frame {frames[gap]}": running[:, gap].tolist() for gap in gaps}
    by_frame = {"frame": frames, "events": events}
    by_frame |= {f"{i}: {model['label']}": scores[:, i] for i, model in possible(models).items()}
    if not exact:
        caption += (
            " It shows where a model fits badly, but leaves out the cost of needing that posterior."
            " Diamonds mark the evidence, which counts that cost."
        )
    parts: list[Part] = [
        *["The curves of estimates that have not converged may be far too low."] * rough,
        Plot("by-frame", caption, partial(evidence_plots.by_frame, leaders, frames, running, exact)),
        Table("milestones", f"The running sum of {meaning}.{which}", columns, dict.fromkeys(columns, "z.1f")),
        Table("by-frame", f"Each gap's {meaning}.", by_frame, reach="csv"),
    ]
    return Section("Frame by frame", parts)


def _costliest(leaders: dict[int, Entry]) -> Table:
    gaps = [(model["label"], gap) for model in leaders.values() for gap in costliest(model)]

    def account(gap: dict[str, Any]) -> str:
        changes = [f"{verb} {name_blocks(gap[verb])}" for verb in ("invaded", "lost") if gap.get(verb)]
        return gap.get("transition") or "; ".join(changes)

    columns = {
        "model": [label for label, _ in gaps],
        "frame": [gap["frame"] for _, gap in gaps],
        "events": [gap["events"] for _, gap in gaps],
        "ln P": [gap["log_probability"] for _, gap in gaps],
        "uniform growth": [gap.get("chance_log_probability") for _, gap in gaps],
        "what happened": [account(gap) for _, gap in gaps],
    }
    caption = "The gaps that the model explains worst, for each of their events, beside uniform growth."
    if not any(columns["uniform growth"]):
        del columns["uniform growth"]
        caption = "The gaps that cost most nats for each event."
    return Table("costliest", caption, columns, {"ln P": "z.1f", "uniform growth": "z.1f"})


def _conventions(models: list[Entry]) -> Iterator[Table]:
    columns = {
        "ln evidence, mean ordering": [model["log_evidence_mean_ordering"] for model in models],
        "share of strays": [model["stray_share"] or None for model in models],
    }
    if known := {name: values for name, values in columns.items() if any(value is not None for value in values)}:
        captions = (
            "The evidence with the paper's mean over orderings.",
            "The share of events that are put down to strays.",
        )
        caption = " ".join(text for name, text in zip(columns, captions, strict=True) if name in known)
        labels = {"model": [model["label"] for model in models]}
        yield Table("events", caption, labels | known, dict(zip(columns, ("z.2f", ".1%"), strict=True)))


def sections(store: Store, result: dict[str, Any]) -> Iterator[Section]:
    models, (first, last) = result["models"], result["frames"]
    scope = f"Frames {first} to {last}, {result['events']:,} events, method {result['method']}."
    annealed = result["method"] == "annealed" and any(model["uncertainty"] != 0 for model in models)
    warnings = [_RERUN] * (annealed and "computation" not in store.attributes["identity"])
    yield Section(
        "Ranking", [*warnings, scope, _ranking_table(models), "\n".join(_verdict(result)), *_ranking_plots(models)]
    )

    yield from parameters.section(store, models)

    arrays, about = store.kept("data") or ({}, {})
    frames, events, scores = (store.read("", name) for name in ("frame", "gap_events", "gap_log_probability"))
    leaders, movie = leading(possible(models)), None
    if result["study"] == "evidence":
        from hpcmfp.report.evidence.maps import MovieMaps

        movie = MovieMaps(store, arrays, about)
        yield movie.beside_simulations(leading(dict(enumerate(models))))
    else:
        yield from _states(arrays)
    if leaders:
        yield _frame_by_frame(models, frames, events, scores)
    if any(map(costliest, leaders.values())):
        maps: list[Part] = [movie.costs(leaders, scores), _costliest(leaders), *_conventions(models)] if movie else []
        yield Section("Costliest events", maps or [_costliest(leaders)])
    if leaders and movie:
        yield from movie.entry_pressures(*next(iter(leaders.items())))
    yield from evidence_rounds.annealing(store, {index: model["label"] for index, model in leaders.items()})
    yield Section("Methods", list(methods(store.attributes, result, movie.lattice if movie else None)), terminal=False)


def _states(arrays: dict[str, np.ndarray]) -> Iterator[Section]:
    if "states" in arrays:
        states = arrays["states"].reshape(len(arrays["states"]), -1)
        caption = "The observed states. The first is given, not scored."
        yield Section("Data", [Plot("states", caption, partial(evidence_plots.states, states), 2.2)])


def unfinished_sections(store: Store) -> Iterator[Section]:
    if kept := store.kept("data"):
        arrays, about = kept
        yield from evidence_rounds.plain_so_far(store, about["labels"])
        yield from evidence_rounds.annealing(store, dict(enumerate(about["labels"])), finished=False)
        if store.attributes["identity"]["study"] == "evidence":
            from hpcmfp.report.evidence.maps import MovieMaps

            yield MovieMaps(store, arrays, about).beside_simulations({})
        yield from _states(arrays)
