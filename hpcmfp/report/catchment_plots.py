"""Parts that the reports of ensembles and history matches share."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report.render.parts import Plot, Table, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Series = Mapping[str, np.ndarray]

_SERIES = "time", "warming_up", "rain", "pet", "observed_flow", "good_flow", "poor_flow", "flow_bands"
_MOST_POINTS, _CLOSE_UP_STEPS = 12_000, 300
_MOST_NUMBERED = 12


def _thinned(series: Series, steps: slice) -> dict[str, np.ndarray]:
    """A long record is drawn by the largest value of every few steps, which keeps its peaks."""
    kept = {name: values[..., steps] for name, values in series.items()}
    starts = np.arange(0, len(kept["time"]), -(-len(kept["time"]) // _MOST_POINTS))
    thinned = {name: np.fmax.reduceat(values, starts, axis=-1) for name, values in kept.items()}
    return thinned | {"time": kept["time"][starts].astype("M8[s]")}


def _draw_period(rain: "Axes", flow: "Axes", series: Series, width: float) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    time = series["time"]
    rain.fill_between(time, series["rain"], step="post", color="C6", linewidth=0.3)
    rain.set(ylim=(max(series["rain"].max(), 1.0), 0), ylabel="rain\n(mm/day)")
    rain.tick_params(bottom=False, labelbottom=False)
    rain.spines[["top", "bottom"]].set_visible(False)
    if "flow_bands" in series:
        low, lower, _, upper, high = series["flow_bands"]
        flow.fill_between(time, low, high, color="#d9e9f5", linewidth=0, label="90% of runs")
        flow.fill_between(time, lower, upper, color="#a5cbe6", linewidth=0, label="50% of runs")
    for name, colour, label in (
        ("poor_flow", "C4", "a poor run"),
        ("good_flow", "C0", "a good run"),
        ("observed_flow", "black", "observed"),
    ):
        if name in series:
            flow.plot(time, series[name], color=colour, linewidth=width, label=label)
    if series["warming_up"].any():
        flow.axvspan(time[0], time[series["warming_up"]][-1], color="0.5", alpha=0.12, linewidth=0, label="warm-up")
    counted = ~series["warming_up"]
    tops = [
        np.nan_to_num(series[name])[..., counted].max(initial=0)
        for name in _SERIES[4:]
        if name in series and name != "poor_flow"
    ]
    flow.set(xlim=(time[0], time[-1]), ylim=(0, 1.1 * max(tops, default=0) or 1), ylabel="flow (mm/day)")
    flow.xaxis.set_major_locator(locator := AutoDateLocator())
    flow.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _hydrograph(series: Series, figure: "Figure") -> None:
    flow = series.get("observed_flow", series["flow_bands"][2] if "flow_bands" in series else series["rain"])
    peak = int(np.where(series["warming_up"], 0, np.nan_to_num(flow)).argmax())
    first = max(min(peak - _CLOSE_UP_STEPS // 3, len(flow) - _CLOSE_UP_STEPS), 0)
    axes = figure.subplots(4, height_ratios=[1, 3, 1, 3])
    for (rain, panel), steps, width in (
        (axes[:2], slice(None), 0.6),
        (axes[2:], slice(first, first + _CLOSE_UP_STEPS), 1.1),
    ):
        rain.sharex(panel)
        shown = {name: values for name, values in series.items() if name != "poor_flow" or steps.stop}
        _draw_period(rain, panel, _thinned(shown, steps), width)
    legend = {line.get_label(): line for panel in axes[1::2] for line in panel.get_legend_handles_labels()[0]}
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=6)


def hydrograph(store: Store, runs: str) -> Iterator[Plot | Table]:
    """From the variables of `hydrograph_variables`, if the store has them. `runs` says which were sampled."""
    held = store.attributes["seal"]["arrays"]
    if "rain" not in held:
        return
    series = {name: store.read("", name) for name in _SERIES if name in held}
    caption = f"Rain and flow, then a close-up of the highest flow. The bands are of {runs}."
    if "good_flow" in series:
        scores = [str(store.array("", name).attrs["description"]) for name in ("good_flow", "poor_flow")]
        caption += f" The good one among them is {scores[0]}, and the poor one {scores[1]}."
    yield Plot("hydrograph", caption, partial(_hydrograph, series), 5.2)
    columns = {"time": series["time"].astype("M8[s]").astype(str)}
    columns |= {name: values for name, values in series.items() if name not in ("time", "flow_bands")}
    if "flow_bands" in series:
        bands = zip(store.read("", "band"), series["flow_bands"], strict=True)
        columns |= {f"flow_q{100 * quantile:02.0f}": values for quantile, values in bands}
    yield Table("hydrograph", "The series of the hydrograph, in mm/day.", columns, reach="csv")


def skipped_steps(outputs: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for name, output in outputs.items():
        if (skipped := output["skipped_steps"]) and output["units"]:
            yield f"{name} leaves out {skipped:,} of {output['steps'] + skipped:,} steps, where no flow was observed."


def correlation(names: Sequence[str], matrix: np.ndarray, caption: str) -> Iterator[Plot | Table]:
    yield Plot("correlation", caption, partial(_correlation_matrix, names, matrix))
    yield Table("correlation", caption, {"": names} | dict(zip(names, matrix, strict=True)), reach="csv")


def variance_shares(figure: "Figure", variances: Mapping[str, Mapping[str, float | None]]) -> None:
    """A bar for each entry, split among its parts."""
    axes, parts = figure.subplots(), [part for part in next(iter(variances.values())) if part != "total"]
    sizes = np.array([[row[part] or 0.0 for part in parts] for row in variances.values()])
    totals, start = sizes.sum(axis=1, keepdims=True), np.zeros(len(sizes))
    for colour, shares in enumerate((sizes / np.where(totals, totals, 1)).T):
        if shares.any():
            axes.barh(range(len(sizes)), shares, left=start, color=f"C{colour}", label=parts[colour])
            start = start + shares
    axes.set_yticks(range(len(sizes)), map(literal, variances))
    axes.set(xlim=(0, 1), ylim=(len(sizes) - 0.5, -0.5), xlabel="share of the variance")
    figure.set_figheight(0.9 + 0.24 * len(sizes))
    if start.any():
        figure.legend(loc="outside upper center", ncols=6)


def _correlation_matrix(names: Sequence[str], matrix: np.ndarray, figure: "Figure") -> None:
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    ticks = range(0, len(names), -(-len(names) // 30))
    labels = [literal(names[tick]) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(matrix if len(names) <= _MOST_NUMBERED else np.empty((0, 0))):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color="white" if abs(value) > 0.6 else "black")
    figure.colorbar(image, ax=axes, label="correlation", shrink=0.8)
    figure.set_figheight(min(1.8 + 0.3 * len(names), 6))
    figure.set_layout_engine("compressed")
