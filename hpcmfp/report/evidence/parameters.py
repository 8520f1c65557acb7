"""The posteriors of the models' parameters."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report.evidence.models import Entry, leading, possible
from hpcmfp.report.render.parts import Plot, Section, Table, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MOST_PANELS = 4, 24


def _draw(store: Store, shown: list[tuple[int, Entry, str]], figure: "Figure") -> None:
    owners, names, draws = (store.read("", f"parameter_{part}") for part in ("model", "name", "draws"))
    columns = min(len(shown), _COLUMNS)
    panels = figure.subplots(-(-len(shown) // columns), columns, squeeze=False).ravel()
    for axes, (index, model, name) in zip(panels, shown, strict=False):
        values = draws[(owners == index) & (names == name)][0]
        interval = model["parameters"][name]
        axes.hist(values, 30, range=tuple(np.quantile(values, [0.001, 0.999])), density=True)
        axes.axvspan(interval["lower"], interval["upper"], color="0.9", zorder=0)
        axes.axvline(interval["median"], color="k", linewidth=0.8)
        axes.set(xlabel=literal(name), yticks=[])
        axes.set_title(literal(model["label"]), fontsize="small")
        axes.locator_params(axis="x", nbins=4)
    for axes in panels[::columns]:
        axes.set_ylabel("posterior density")
    for axes in panels[len(shown) :]:
        axes.remove()


def section(store: Store, models: list[Entry]) -> Iterator[Section]:
    ranked = leading(possible(models), len(models))
    found = [(index, model, name) for index, model in ranked.items() for name in model.get("parameters", {})]
    if not found:
        return
    columns = {"model": [model["label"] for _, model, _ in found], "parameter": [name for _, _, name in found]}
    for heading, key in {"median": "median", "2.5%": "lower", "97.5%": "upper"}.items():
        columns[heading] = [model["parameters"][name][key] for _, model, name in found]
    table = Table("parameters", "Each parameter's posterior median, and its 95% interval.", columns)
    shown = found[:_MOST_PANELS]
    caption = "The posterior of each parameter. The line is its median, and the shading its 95% interval."
    caption += f" The first {len(shown)} of {len(found)} are shown." * (len(shown) < len(found))
    height = 0.3 + 1.7 * -(-len(shown) // _COLUMNS)
    yield Section("Parameters", [table, Plot("parameters", caption, partial(_draw, store, shown), height)])
