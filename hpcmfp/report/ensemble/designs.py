"""What a calibration or a Sobol design adds to an ensemble's report."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report.ensemble.plots import Outputs, floored, pages, panels
from hpcmfp.report.render.parts import Plot, Table, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 5  # structures
_MOST_NAMED = 12
_INDICES = {"sobol_first_order": "first order", "sobol_total": "total"}


def _ranking(structures: np.ndarray, scores: dict[str, np.ndarray], figure: "Figure") -> None:
    axes = figure.subplots()
    order = np.argsort(-next(iter(scores.values())))
    ranks = np.arange(1, len(order) + 1)
    for name, values in scores.items():
        axes.plot(ranks, floored(values[order]), "o", markersize=5 if len(order) < 50 else 1.5, label=literal(name))
    axes.set(xlabel="rank of the structure", ylabel="efficiency")
    if len(order) <= _MOST_NAMED:
        axes.set(xticks=ranks, xticklabels=structures[order], xlabel="structure")
    axes.legend()


def calibration(store: Store, result: dict[str, Any], summary: np.ndarray) -> Iterator[str | Plot | Table]:
    name = result["optimised"]
    outputs = result["outputs"]
    if not (best := outputs[name].get("best")):
        yield "Every run failed, so there is no optimum. Check the ranges in [fuse.parameters]."
        return
    names = [name, f"{name}_validation"] if "validation" in store.attributes["config"]["design"] else [name]
    scores = {each: summary[:, 0, list(outputs).index(each)] for each in names}
    row = result["structures"].index(best["structure"])
    text = f"Structure {best['structure']} reaches the highest {name}, {scores[name][row]:.3f}."
    if len(names) > 1:
        text += f" In the validation period, which the search never saw, it has {scores[names[1]][row]:.3f}."
    yield text
    columns = {"parameter": list(best["parameters"]), "value": list(best["parameters"].values())}
    yield Table("optimum", "Its parameters. The table `members` has every structure's.", columns)
    if len(summary) > 1:
        caption = "Each structure at its own optimum. Efficiencies below -1 are drawn at -1."
        yield Plot("calibration", caption, partial(_ranking, np.array(result["structures"]), scores))


def _indices(outputs: Outputs, names: Sequence[str], indices: np.ndarray, figure: "Figure") -> None:
    """`indices` is (kind, output, parameter, bound). Parameters that the structure lacks have no effect at all."""
    acting = np.flatnonzero(np.nan_to_num(indices[1, :, :, 0]).any(axis=0))
    for column, axes, _ in panels(figure, outputs, 0.7 + 0.19 * len(acting), most_across=3):
        for shift, label, found in zip((-0.2, 0.2), _INDICES.values(), indices[:, column, acting], strict=True):
            rows = np.arange(len(acting)) + shift
            axes.barh(rows, found[:, 0], 0.4, label=label)
            axes.hlines(rows, found[:, 1], found[:, 2], color="black", linewidth=0.7)
        axes.set_yticks(range(len(acting)), np.array(names)[acting])
        axes.set(xlabel=f"share of the variance\nof {literal(list(outputs)[column])}", xlim=(0, 1))
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)


def sobol(store: Store, result: dict[str, Any]) -> Iterator[Plot | Table]:
    outputs = result["outputs"]
    structures = result["structures"]
    names = store.read("", "parameter").tolist()
    indices = np.array([store.read("", array) for array in _INDICES])
    for row, structure in enumerate(structures[:_MOST_DRAWN]):
        caption = f"Sobol indices in structure {structure}, with 95% bootstrap intervals."
        for name, some, columns in pages(f"sobol-{structure}", outputs):
            yield Plot(name, caption, partial(_indices, some, names, indices[:, row, columns]))
    keys = zip(*product(structures, outputs, names), strict=True)
    table: dict[str, Any] = dict(zip(("structure", "output", "parameter"), keys, strict=True))
    for label, found in zip(_INDICES.values(), indices.reshape(2, -1, 3), strict=True):
        table |= dict(zip((label, f"{label}, lower", f"{label}, upper"), found.T, strict=True))
    caption = "The share of each output's variance that a parameter causes alone, and with all its interactions."
    formats = dict.fromkeys(list(table)[3:], ".3f")
    yield Table("sobol", caption, table, formats, reach="terminal" if len(table["output"]) <= 60 else "csv")
