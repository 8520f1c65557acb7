"""The estimates that a store's chunks give, before they are reduced to a result."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce
from itertools import count
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.numerics.log_mean_exp import LogMeanExp, log_mean_exp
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


class _Estimate(NamedTuple):
    round: int
    effort: float
    log_evidence: float
    uncertainty: float


def _standings(store: Store) -> dict[int, list[_Estimate]]:
    """By model, after each round that gave it a new estimate."""
    found: dict[int, list[_Estimate]] = defaultdict(list)
    for number in count(1):
        if not (kept := store.kept(f"round{number}/standings")):
            return found
        for model, row in enumerate(
            zip(*(kept[0][name] for name in ("moves", "log_evidence", "uncertainty")), strict=True)
        ):
            if row[0] and np.isfinite(row).all() and row[0] not in (earlier.effort for earlier in found[model]):
                found[model].append(_Estimate(number, *row))
    raise AssertionError


def _rounds_of_version_0_1(store: Store) -> dict[int, list[_Estimate]]:
    """It annealed the whole movie, in groups that are named by their sweeps."""
    names = (re.fullmatch(r"model(\d+)_(?:sweeps|more)(\d+)(?:_\d+)?", group) for group in store.attributes["rounds"])
    weights: dict[int, dict[int, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for model, sweeps, group in sorted((int(name[1]), int(name[2]), name[0]) for name in names if name):
        for chunk in _finished_rows(store, group, "log_weight"):
            weights[model][sweeps].append(chunk)
    return {
        model: [
            _Estimate(number, sweeps, log_mean_exp(np.concatenate(chunks)), np.nan)
            for number, (sweeps, chunks) in enumerate(rounds.items(), 1)
        ]
        for model, rounds in weights.items()
    }


def _draw(labels: dict[int, str], estimates: dict[int, list[_Estimate]], effort: str, figure: "Figure") -> None:
    axes = figure.subplots()
    for number, (model, label) in enumerate(labels.items()):
        _, efforts, values, uncertainties = np.transpose(estimates[model])
        changes = values - values[-1]
        axes.errorbar(efforts, changes, uncertainties, fmt=f"C{number}o-", capsize=2, label=literal(label))
    axes.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    axes.set(xscale="log", xlabel=effort, ylabel="ln evidence, less its last value (nats)")
    legend_below(axes)


def annealing(store: Store, labels: dict[int, str], finished: bool = True) -> Iterator[Section]:
    """For the models that have these indices."""
    estimates, effort = _standings(store), "moves"
    if "computation" not in store.attributes["identity"]:
        estimates, effort = _rounds_of_version_0_1(store), "sweeps"
    labels = {model: label for model, label in labels.items() if estimates.get(model)}
    if not labels:
        return
    rows = [(label, *estimate) for model, label in labels.items() for estimate in estimates[model]]
    columns = dict(zip(("model", "round", effort, "ln evidence", "uncertainty"), zip(*rows, strict=True), strict=True))
    caption = "The estimate after each round." + " These are provisional." * (not finished)
    formats = {"ln evidence": ".2f", "uncertainty": ".2f", effort: ".3g"}
    table = Table("rounds", caption, columns, formats, "csv" if finished else "terminal")
    caption = "The estimate after each round, against the work so far. Bars are the uncertainty that it had then."
    drawn = dict(list(labels.items())[:IN_DETAIL])
    yield Section("Annealing", [table, Plot("annealing", caption, partial(_draw, drawn, estimates, effort))])
