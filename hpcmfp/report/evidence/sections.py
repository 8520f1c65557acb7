"""The report of an evidence study."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.errors import name_blocks
from hpcmfp.report.evidence import fit, parameters
from hpcmfp.report.evidence import plots as evidence_plots
from hpcmfp.report.evidence import rounds as evidence_rounds
from hpcmfp.report.evidence.methods import methods
from hpcmfp.report.evidence.models import IN_DETAIL, Entry, costliest, leading, logarithms, possible
from hpcmfp.report.evidence.verdict import verdict
from hpcmfp.report.render.parts import Part, Plot, Section, Table

if TYPE_CHECKING:
    from hpcmfp.report.evidence.maps import MovieMaps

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
    listed = [model for model in models if model.get("c") and "c" not in model.get("parameters", {})]
    if len({model["c"] for model in possible(listed).values()}) > 1:
        caption = f"The evidence against c. {marks.strip()} Lines only guide the eye."
        caption += " Models with no possible sample are left out." * (len(possible(models)) < len(models))
        yield Plot("evidence-by-c", caption, partial(evidence_plots.against_c, listed), 2.6)


def _frame_by_frame(
    store: Store,
    result: dict[str, Any],
    leaders: dict[int, Entry],
    frames: np.ndarray,
    events: np.ndarray,
    scores: np.ndarray,
) -> Section:
    models = result["models"]
    by_frame = {"frame": frames, "events": events}
    ends = np.empty(0, int)
    if "movies" in result:
        by_frame = {"movie": store.read("", "gap_movie")} | by_frame
        ends = 1 + np.flatnonzero(np.diff(by_frame["movie"]))
        frames = 1 + np.arange(len(frames))
    running = np.cumsum(scores[:, list(leaders)], axis=0).T
    exact = all(model["gap_scores"] == "log evidence" for model in leaders.values())
    meaning = "ln evidence" if exact else "posterior-mean log probability, which is not evidence"
    rough = not all(model["converged"] for model in leaders.values())
    which = f" The best {len(leaders)} models are shown." * (len(possible(models)) > IN_DETAIL)
    caption = f"The running sum of {meaning}.{which}"

    gaps = np.unique(np.ceil(np.linspace(0, len(frames), _MILESTONES + 1)[1:]).astype(int) - 1)
    columns = {"model": [model["label"] for model in leaders.values()]}
    columns |= {f"to frame {frames[gap]}": running[:, gap].tolist() for gap in gaps}
    by_frame |= {f"{i}: {model['label']}": scores[:, i] for i, model in possible(models).items()}
    if not exact:
        caption += (
            " It shows where a model fits badly, but leaves out the cost of needing that posterior."
            " Diamonds mark the evidence, which counts that cost."
        )
    draw = partial(evidence_plots.by_frame, leaders, frames, running, exact)
    if "baselines" in result:
        labels = [baseline["label"] for baseline in result["baselines"]]
        baselines = dict(zip(labels, store.read("", "baseline_cumulative_log_evidence").T, strict=True))
        draw = partial(fit.against_uniform, dict(zip(columns["model"], running, strict=True)), baselines, frames, ends)
        caption = f"The ln evidence of the frames so far, less that of uniform growth. Baselines are grey.{which}"
    parts: list[Part] = [
        *["The curves of estimates that have not converged may be far too low."] * rough,
        Plot("by-frame", caption, draw),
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
        **({"movie": [gap["movie"] for _, gap in gaps]} if "movie" in gaps[0][1] else {}),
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


def _ranking(store: Store, result: dict[str, Any]) -> Section:
    models = result["models"]
    frames = f"{len(result['movies'])} movies" if "movies" in result else "Frames {} to {}".format(*result["frames"])
    annealed = result["method"] == "annealed" and any(model["uncertainty"] != 0 for model in models)
    parts: list[Part] = [
        *[_RERUN] * (annealed and "computation" not in store.attributes["identity"]),
        "\n".join(verdict(result)),
        f"{frames}, {result['events']:,} events, method {result['method']}.",
        _ranking_table(models),
        *fit.baselines_table(result),
        *_ranking_plots(models),
    ]
    return Section("Ranking", parts)


def _checks(store: Store, result: dict[str, Any], maps: "list[MovieMaps]") -> Iterator[Section]:
    """The movies beside the models' runs, and the leader's fit and prediction where they were checked."""
    leader = next(iter(leading(possible(result["models"]), 1).values()), None)
    if leader and result.get("fit"):
        runs = [movie.beside_its_runs(leader) for movie in maps]
        yield Section("Fit", [*runs, *fit.statistics(store, result, leader)])
    others = leading({index: model for index, model in _distinct(result["models"]).items() if "c" in model})
    shown = [movie.beside_simulations(others) for movie in maps if len(others) > 1 or not result.get("fit")]
    if shown or maps[0].notes:
        yield Section("The movie and the models", [*shown, *maps[0].notes], terminal=False)
    if leader and "prediction" in result:
        yield Section("Prediction", [fit.held_out(result), *maps[-1].next_steps(result["prediction"], leader)])


def _distinct(models: list[Entry]) -> dict[int, Entry]:
    return {index: model for index, model in enumerate(models) if "same_as" not in model}


def sections(store: Store, result: dict[str, Any]) -> Iterator[Section]:
    models = result["models"]
    yield _ranking(store, result)
    yield from parameters.section(store, models)
    if "movies" in result and possible(models):
        yield Section("Replicates", [fit.replicates_table(result)])

    arrays, about = store.kept("data") or ({}, {})
    frames, events, scores = (store.read("", name) for name in ("frame", "gap_events", "gap_log_probability"))
    leaders = leading({index: model for index, model in possible(models).items() if index in _distinct(models)})
    maps = _maps(store, arrays, about)
    yield from _checks(store, result, maps) if maps else _states(arrays)
    if leaders:
        yield _frame_by_frame(store, result, leaders, frames, events, scores)
    if any(map(costliest, leaders.values())):
        costs = [movie.costs(leaders, scores) for movie in maps]
        yield Section("Costliest events", [*costs, _costliest(leaders), *(_conventions(models) if maps else ())])
    with_field = [(index, model) for index, model in leaders.items() if "c" in model]
    for movie in maps if with_field else ():
        yield from movie.entry_pressures(*with_field[0])
    yield from evidence_rounds.annealing(store, {index: model["label"] for index, model in leaders.items()})
    yield Section("Methods", list(methods(store.attributes, result, [movie.lattice for movie in maps])), terminal=False)


def _maps(store: Store, arrays: dict[str, np.ndarray], about: dict[str, Any]) -> "list[MovieMaps]":
    """One for each movie, and none for a Markov study."""
    if store.attributes["identity"]["study"] != "evidence":
        return []
    from hpcmfp.report.evidence.maps import MovieMaps

    return MovieMaps.of_each(store, arrays, about)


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
        if maps := _maps(store, arrays, about):
            shown = [movie.beside_simulations({}) for movie in maps]
            yield Section("The movie", [*shown, *maps[0].notes], terminal=False)
        yield from _states(arrays)
