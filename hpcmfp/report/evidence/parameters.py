"""The posteriors of the models' parameters."""

import textwrap
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report.evidence.models import Entry, leading, possible
from hpcmfp.report.render.parts import Plot, Section, Table, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS, _MOST_PANELS = 4, 24
_WIDEST_PANEL = 3.4  # inches: one column of a journal
_BINS, _BINS_IN_AN_SD = 128, 16  # of a normal posterior
_MARGIN = 0.15  # of the draws' span, on each side


def _density(axes: "Axes", draws: np.ndarray, effective: float, limits: list[float] | None) -> None:
    """A setting with a range is drawn on a log axis, on which its prior is flat."""
    from matplotlib.ticker import MaxNLocator, NullLocator
    from scipy.ndimage import gaussian_filter1d

    values = np.log(draws) if limits else draws
    span = np.quantile(values, [0.001, 0.999])
    shown = span + _MARGIN * np.ptp(span) * np.array([-1, 1])
    heights, edges = np.histogram(values, _BINS, tuple(shown.clip(*np.log(limits)) if limits else span), density=True)
    heights = gaussian_filter1d(heights, _BINS_IN_AN_SD * effective**-0.2)  # Scott's rule
    middles = (edges[1:] + edges[:-1]) / 2
    axes.fill_between(np.exp(middles) if limits else middles, heights, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if limits:
        axes.set(xscale="log", xlim=np.exp(shown))
        axes.stairs([1 / np.ptp(np.log(limits))], limits, color="C1", linewidth=1)
        axes.xaxis.set_major_locator(_round_values(*np.exp(shown)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(NullLocator())


def _round_values(low: float, high: float) -> Any:
    from matplotlib.ticker import LogLocator, MaxNLocator

    if high < 5 * low:
        return MaxNLocator(4)
    return LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3) if high < 300 * low else (1,))


def _draw(store: Store, shown: list[tuple[int, Entry, str]], figure: "Figure") -> None:
    owners, names, draws = (store.read("", f"parameter_{part}") for part in ("model", "name", "draws"))
    settings = store.attributes["identity"].get("model", {})
    columns = min(len(shown), _COLUMNS)
    figure.set_figwidth(min(figure.get_figwidth(), _WIDEST_PANEL * columns))
    panels = figure.subplots(-(-len(shown) // columns), columns, squeeze=False).ravel()
    for axes, (index, model, name) in zip(panels, shown, strict=False):
        limits = settings[name][index]["between"] if "c" in model else None
        _density(
            axes, draws[(owners == index) & (names == name)][0], model.get("effective_draws") or len(draws.T), limits
        )
        interval = model["parameters"][name]
        axes.axvspan(interval["lower"], interval["upper"], color="0.9", zorder=0)
        axes.axvline(interval["median"], color="k", linewidth=0.8)
        axes.set(xlabel=literal(name), yticks=[], ylim=(0, None))
        axes.set_title(textwrap.fill(literal(model["label"]), 130 // max(columns, 2)), fontsize="small")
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
    caption = "Each parameter's smoothed posterior density. The line is its median, and the shading its 95% interval."
    caption += " An orange line is a log-uniform prior." * any("c" in model for _, model, _ in shown)
    caption += f" The first {len(shown)} of {len(found)} are shown." * (len(shown) < len(found))
    height = 0.3 + 1.7 * -(-len(shown) // _COLUMNS)
    yield Section("Parameters", [table, Plot("parameters", caption, partial(_draw, store, shown), height)])
