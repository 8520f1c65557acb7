"""The hydrograph of an ensemble or a history match."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report.render.parts import Plot, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Series = Mapping[str, np.ndarray]
Windows = Mapping[str, Sequence[Mapping[str, Any]]]  # for each role, such as "forecast", outputs with a start and end

_FLOWS = "observed_flow", "good_flow", "flow_bands"
_SERIES = "time", "warming_up", "rain", "pet", "temperature", "learnt_from", "poor_flow", *_FLOWS
_MOST_POINTS = 12_000  # along the time axis, which is more than a figure can show
_CLOSE_UP_STEPS = 365
_MOST_DECADES = 5


def _thinned(series: Series, steps: slice) -> dict[str, np.ndarray]:
    """A long record is drawn by the largest value of every few steps, which keeps its peaks."""
    kept = {name: values[..., steps] for name, values in series.items()}
    starts = np.arange(0, len(kept["time"]), -(-len(kept["time"]) // _MOST_POINTS))
    thinned = {name: np.fmax.reduceat(values, starts, axis=-1) for name, values in kept.items()}
    return thinned | {"time": kept["time"][starts].astype("M8[s]")}


def _draw_rain(axes: "Axes", series: Series) -> None:
    axes.fill_between(series["time"], series["rain"], step="post", color="C6", linewidth=0.3)
    axes.set(ylim=(max(series["rain"].max(), 1.0), 0), ylabel="rain\n(mm/day)")
    axes.tick_params(bottom=False, labelbottom=False)
    axes.spines[["top", "bottom"]].set_visible(False)


def _draw_flow(axes: "Axes", series: Series, width: float, log: bool = False) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    time = series["time"]
    if "flow_bands" in series:
        low, lower, _, upper, high = series["flow_bands"]
        label = "band" if "learnt_from" in series else "of runs"
        axes.fill_between(time, low, high, color="#cfe3f2", linewidth=0, label=f"90% {label}")
        axes.fill_between(time, lower, upper, color="#96c2e2", linewidth=0, label=f"50% {label}")
    for name, colour, label in (
        ("poor_flow", "C4", "a poor run"),
        ("good_flow", "C0", "a good run"),
        ("observed_flow", "black", "observed"),
    ):
        if name in series:
            axes.plot(time, series[name], color=colour, linewidth=width, label=label)
    if series["warming_up"].any():
        axes.axvspan(time[0], time[series["warming_up"]][-1], color="0.5", alpha=0.12, linewidth=0, label="warm-up")
    flows = [series[name][..., ~series["warming_up"]].ravel() for name in _FLOWS if name in series]
    positive = [values[values > 0] for values in flows if (values > 0).any()] or [np.ones(1)]
    top = max(values.max() for values in positive)
    if log:
        bottom = max(positive[0].min() / 3, top / 10**_MOST_DECADES)
        axes.set(yscale="log", ylim=(bottom, 1.5 * top), ylabel="flow (mm/day),\nlog scale")
    else:
        axes.set(ylim=(0, 1.1 * top), ylabel="flow (mm/day)")
    axes.set_xlim(time[0], time[-1])
    axes.xaxis.set_major_locator(locator := AutoDateLocator())
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _draw_windows(axes: "Axes", windows: Windows) -> None:
    for row, outputs in enumerate(windows.values()):
        spans = {(np.datetime64(output["start"]), np.datetime64(output["end"])) for output in outputs}
        bars: Any = sorted(((start, end - start) for start, end in spans), key=lambda bar: -bar[1])
        axes.broken_barh(bars, (row - 0.35, 0.7), facecolor=f"C{row + 1}", edgecolor="white", linewidth=0.5)
    axes.set_yticks(range(len(windows)), windows)
    axes.set_ylim(len(windows) - 0.5, -0.5)
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _held_out(series: Series) -> np.ndarray:
    return ~(series["learnt_from"] | series["warming_up"] | np.isnan(series["observed_flow"]))


def _close_up(series: Series) -> slice:
    """Around the highest flow, among those that are held out if any are."""
    flow = series.get("observed_flow", series["flow_bands"][2] if "flow_bands" in series else series["rain"])
    wanted = ~series["warming_up"]
    if "learnt_from" in series and _held_out(series).any():
        wanted = _held_out(series)
    peak = int(np.where(wanted, np.nan_to_num(flow), -1).argmax())
    first = max(min(peak - _CLOSE_UP_STEPS // 3, len(flow) - _CLOSE_UP_STEPS), 0)
    return slice(first, first + _CLOSE_UP_STEPS)


def _hydrograph(series: Series, windows: Windows, figure: "Figure") -> None:
    heights = [0.3 * len(windows), 0.9, 2.2, 2.2, 0.9, 2.8]
    marks, rain, flow, log_flow, near_rain, near_flow = figure.subplots(6, height_ratios=heights)
    whole = _thinned({name: values for name, values in series.items() if name != "poor_flow"}, slice(None))
    near = _thinned(series, _close_up(series))
    for axes in marks, rain, flow:
        axes.sharex(log_flow)
    near_rain.sharex(near_flow)
    _draw_windows(marks, windows)
    _draw_rain(rain, whole)
    _draw_flow(flow, whole, 0.5)
    flow.tick_params(labelbottom=False)
    _draw_flow(log_flow, whole, 0.5, log=True)
    _draw_rain(near_rain, near)
    _draw_flow(near_flow, near, 1.0)
    legend = {line.get_label(): line for axes in (flow, near_flow) for line in axes.get_legend_handles_labels()[0]}
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=6)


def _about_bands(series: Series, runs: str) -> str:
    if "learnt_from" not in series:
        return f"The bands are of {runs}, with no discrepancy."
    text = f"The bands are for the river itself: they add, to {runs}, the discrepancy that the past flow shows."
    if (held_out := _held_out(series)).any():
        low, *_, high = series["flow_bands"][:, held_out]
        flow = series["observed_flow"][held_out]
        share = np.mean((low <= flow) & (flow <= high))
        text += f" The 90% band holds {share:.0%} of the {held_out.sum():,} observed steps that it has not seen."
    return text


def hydrograph(store: Store, runs: str, windows: Windows) -> Iterator[Plot | Table]:
    """From the variables of `hydrograph_variables`, if the store has them. `runs` says which were sampled."""
    held = store.result_arrays
    if "rain" not in held:
        return
    series = {name: store.read("", name) for name in _SERIES if name in held}
    caption = "The outputs' windows, the rain, and the flow on two scales; then a close-up of a high flow. "
    caption += _about_bands(series, runs)
    if "good_flow" in series:
        scores = [str(store.array("", name).attrs["description"]) for name in ("good_flow", "poor_flow")]
        caption += f" The good run is {scores[0]}, and the poor one {scores[1]}."
    marked = {role: outputs for role, outputs in windows.items() if outputs}
    yield Plot("hydrograph", caption, partial(_hydrograph, series, marked), 7.0)
    columns = {"time": series["time"].astype("M8[s]").astype(str)}
    columns |= {name: values for name, values in series.items() if name not in ("time", "flow_bands")}
    if "flow_bands" in series:
        bands = zip(store.read("", "band"), series["flow_bands"], strict=True)
        columns |= {f"flow_q{100 * quantile:02.0f}": values for quantile, values in bands}
    yield Table("hydrograph", "The series of the hydrograph, in mm/day and °C.", columns, reach="csv")
