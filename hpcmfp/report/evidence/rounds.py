"""The estimates that a store's chunks give, before they are reduced to a result."""

import re
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.report.evidence.models import IN_DETAIL
from hpcmfp.report.render.parts import Plot, Section, Table, legend_below, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROVISIONAL = "These estimates are provisional, and likely to be too low. Do not rank by them."


def _finished_rows(store: Store, group: str, name: str) -> Iterator[np.ndarray]:
    done = [rows for rows, intact in store.chunks(group) if intact]
    array = store.array(group, name) if done else np.empty(0)
    return (np.asarray(array[rows.start : rows.stop]) for rows in done)


def plain_so_far(store: Store, labels: list[str]) -> Iterator[Section]:
    chunks = _finished_rows(store, "", "log_evidence") if "" in store.attributes["rounds"] else ()
    if sums := list(map(LogMeanExp.of, chunks)):
        total = reduce(add, sums)
        columns: dict[str, Any] = {"model": labels, "ln evidence": total.value, "ESS": total.effective_sample_size}
        caption = f"The mean over the {total.count:,} members that are done. {_PROVISIONAL}"
        yield Section("So far", [Table("so-far", caption, columns, {"ln evidence": ".2f", "ESS": ".1f"})])


def _mean(log_weights: np.ndarray) -> float:
    return float(LogMeanExp.of(log_weights[:, None]).value[0])


def _draw(labels: dict[int, str], weights: dict[int, dict[int, np.ndarray]], figure: "Figure") -> None:
    axes = figure.subplots()
    for number, (model, label) in enumerate(labels.items()):
        if rounds := weights.get(model):
            axes.plot(list(rounds), list(map(_mean, rounds.values())), f"C{number}o-", label=literal(label))
            for sweeps, chains in rounds.items():
                axes.plot(np.full(len(chains), sweeps), chains, f"C{number}_", alpha=0.5, mew=0.6)
    axes.set(xscale="log", xlabel="sweeps of each chain", ylabel="ln evidence (nats)")
    legend_below(axes)


def annealing(store: Store, labels: dict[int, str], finished: bool = True) -> Iterator[Section]:
    """For the models that have these indices."""
    names = (re.fullmatch(r"model(\d+)_(?:sweeps|more)(\d+)(?:_\d+)?", group) for group in store.attributes["rounds"])
    weights: dict[int, dict[int, np.ndarray]] = {}
    for model, sweeps, group in sorted((int(name[1]), int(name[2]), name[0]) for name in names if name):
        if model in labels and (chunks := list(_finished_rows(store, group, "log_weight"))):
            rounds = weights.setdefault(model, {})
            rounds[sweeps] = np.concatenate([rounds.get(sweeps, []), *chunks])
    if not weights:
        return
    rows = [
        (labels[model], sweeps, len(chains), _mean(chains))
        for model, rounds in weights.items()
        for sweeps, chains in rounds.items()
    ]
    columns = dict(zip(("model", "sweeps", "chains", "ln evidence"), zip(*rows, strict=True), strict=True))
    caption = "The estimate of each round." + f" {_PROVISIONAL}" * (not finished)
    table = Table("rounds", caption, columns, {"ln evidence": ".2f", "sweeps": ","}, "csv" if finished else "terminal")
    caption = (
        "Each round's estimate (circles) and its chains' log weights (dashes). "
        "As chains grow longer, they draw together and the estimate levels off."
    )
    drawn = labels if finished else {model: labels[model] for model in list(weights)[:IN_DETAIL]}
    yield Section("Annealing", [table, Plot("annealing", caption, partial(_draw, drawn, weights))])
