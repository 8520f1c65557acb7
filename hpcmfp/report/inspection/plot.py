"""What is in a movie, as a picture."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcmfp.percolation.inspection import Inspection
from hpcmfp.readers.movies.lamp import DARK
from hpcmfp.report.render.maps import View, from_front
from hpcmfp.report.render.parts import Plot
from hpcmfp.studies.evidence.sections.movie import ReadMovie

_MARKS = {
    "detached_invasion": ("gas away from the source's cluster", "o", "#d62728"),
    "net_loss": ("more lost than invaded", "x", "black"),
    "unreachable_loss": ("loss out of the source's reach", "+", "#e377c2"),
}


def _footage(axes: Axes, inspection: Inspection, pixels: np.ndarray) -> None:
    """The last frame, with the outline of what was taken for gas."""
    movie = inspection.movie
    gas = np.bincount(np.append(movie.initial, movie.blocks), minlength=np.prod(movie.shape)) % 2
    rows, columns = movie.shape[:2]
    extent = -0.5, columns - 0.5, rows - 0.5, -0.5
    image = axes.imshow(from_front(pixels, np.fmax), cmap="gray", extent=extent)
    outline = np.pad(from_front(gas.reshape(movie.shape), np.fmax), 1)
    axes.contour(np.arange(-1, columns + 1), np.arange(-1, rows + 1), outline, [0.5], colors="C4", linewidths=0.4)
    axes.set(title="Last frame, and its gas", xlabel="column", xlim=extent[:2], ylim=extent[2:])
    axes.figure.colorbar(image, location="bottom", label="brightness")


def _light(axes: Axes, account: dict[str, Any]) -> None:
    frames = np.arange(account["frames"][0], account["frames"][1] + 1)
    levels = np.array(account["light"]["levels"])
    axes.plot(frames, np.where(levels < DARK, np.nan, 100 * levels), color="C1")
    if dark := account["light"]["dark_frames"]:
        axes.vlines(dark, 0, 1, "black", linewidth=0.8, transform=axes.get_xaxis_transform(), label="dark frame")
    axes.set(ylabel="light (%)")
    axes.tick_params(labelbottom=False)


def _flicker(axes: Axes, view: View, arrival: np.ndarray, by_block: np.ndarray) -> None:
    view.show(axes, arrival, alpha=0.15)
    counts = from_front(np.where(by_block > 0, by_block, np.nan), np.fmax)
    image = axes.imshow(counts, cmap="autumn_r", vmin=0, interpolation="nearest")
    axes.set(title="Flicker", xlabel="column")
    axes.figure.colorbar(image, location="bottom", label="changes set aside", ticks=MaxNLocator(4, integer=True))


def _draw(inspection: Inspection, read: ReadMovie, account: dict[str, Any], figure: Figure) -> None:
    reader = read.reader
    flicker = read.flicker
    arrival = from_front(inspection.arrival_frames())
    view = View(inspection.lattice, ~np.isnan(arrival) | from_front(flicker.by_block > 0, np.fmax))
    names = (
        ["footage"] * (reader.last_pixels is not None) + ["arrival", "problems"] + ["flicker"] * bool(flicker.set_aside)
    )
    height = np.clip(view.aspect * 6.2 / len(names), 1, 4) + 1
    heights = [0.9] * bool(account["light"]) + [2.1]  # of the plots against time
    figure.set_figheight(height + sum(heights))
    upper, lower = figure.subfigures(2, height_ratios=[height, sum(heights)], squeeze=False).flat
    axes = dict(zip(names, upper.subplots(1, len(names)), strict=True))
    *light, events = lower.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False).flat
    if light:
        _light(light[0], account)
    if flicker.set_aside:
        _flicker(axes["flicker"], view, arrival, flicker.by_block)
    if reader.last_pixels is not None:
        _footage(axes["footage"], inspection, reader.last_pixels)
    upper.colorbar(view.show(axes["arrival"], arrival), location="bottom", label="first frame with gas")
    view.show(axes["problems"], arrival, alpha=0.3)
    axes["arrival"].set(title="Arrival times", xlabel="column")
    axes["problems"].set(title="Problems", xlabel="column", anchor="S")
    axes[names[0]].set(ylabel="row")

    first, last = account["frames"]
    edges = np.arange(first, last + 1) + 0.5
    events.stairs(account["invasions"], edges, fill=True, label="invasions")
    events.stairs(np.negative(account["losses"]), edges, fill=True, label="losses (downwards)")
    if flicker.set_aside:
        events.stairs(flicker.by_gap, edges, color="black", linewidth=0.5, label="changes set aside")
    top = max(*account["invasions"], flicker.by_gap.max(), 1)
    for level, (name, (label, marker, colour)) in enumerate(_MARKS.items()):
        if cases := account["problems"][name]:
            blocks = np.unique([block[:2] for case in cases for block in case["blocks"]], axis=0)
            style: dict[str, Any] = {"marker": marker, "color": colour, "ms": 2, "fillstyle": "none", "mew": 0.4}
            axes["problems"].plot(blocks[:, 1], blocks[:, 0], linestyle="", label=label, **style)
            marks = np.full(len(cases), top * (1.08 + 0.08 * level))
            events.plot([case["frame"] for case in cases], marks, linestyle="", **style)
    if window := account["longest_window"]:
        events.axvspan(window[0] + 0.5, window[1] + 0.5, color="C2", alpha=0.25, zorder=0, label="longest window")
    events.set(xlabel="frame", ylabel="events in the gap", xlim=(edges[0], edges[-1]))
    handles = [handle for each in (axes["problems"], events, *light) for handle in each.get_legend_handles_labels()[0]]
    lower.legend(handles=handles, loc="outside lower center", ncols=3)


def inspection_plot(inspection: Inspection, read: ReadMovie, account: dict[str, Any]) -> Plot:
    caption = "Arrival times, the same with the problems and any flicker marked, and events and light by frame."
    return Plot("inspection", caption, partial(_draw, inspection, read, account))
