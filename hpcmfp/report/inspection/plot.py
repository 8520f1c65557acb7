"""What is in a movie, as a picture."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcmfp.percolation.inspection import Inspection
from hpcmfp.readers.movies.movies import MovieReader
from hpcmfp.report.render.maps import View, from_front
from hpcmfp.report.render.parts import Plot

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


def _draw(inspection: Inspection, reader: MovieReader, account: dict[str, Any], figure: Figure) -> None:
    arrival = from_front(inspection.arrival_frames())
    view = View(inspection.lattice, ~np.isnan(arrival))
    names = ["footage"] * (reader.last_pixels is not None) + ["arrival", "problems"]
    height = np.clip(view.aspect * 6.2 / len(names), 1, 4) + 1
    figure.set_figheight(height + 2.1)
    upper, lower = figure.subfigures(2, height_ratios=[height, 2.1], squeeze=False).flat
    axes, events = dict(zip(names, upper.subplots(1, len(names)), strict=True)), lower.subplots()
    if reader.last_pixels is not None:
        _footage(axes["footage"], inspection, reader.last_pixels)
    upper.colorbar(view.show(axes["arrival"], arrival), location="bottom", label="first frame with gas")
    view.show(axes["problems"], arrival, alpha=0.3)
    axes["arrival"].set(title="Arrival times", xlabel="column")
    axes["problems"].set(title="Problems", xlabel="column")
    axes[names[0]].set(ylabel="row")

    first, last = account["frames"]
    edges = np.arange(first, last + 1) + 0.5
    events.stairs(account["invasions"], edges, fill=True, label="invasions")
    events.stairs(np.negative(account["losses"]), edges, fill=True, label="losses (downwards)")
    top = max(*account["invasions"], 1)
    for level, (name, (label, marker, colour)) in enumerate(_MARKS.items()):
        if cases := account["problems"][name]:
            blocks = np.unique([block[:2] for case in cases for block in case["blocks"]], axis=0)
            style: dict[str, Any] = {"marker": marker, "color": colour, "ms": 2, "fillstyle": "none", "mew": 0.4}
            axes["problems"].plot(blocks[:, 1], blocks[:, 0], linestyle="", label=label, **style)
            heights = np.full(len(cases), top * (1.08 + 0.08 * level))
            events.plot([case["frame"] for case in cases], heights, linestyle="", **style)
    if window := account["longest_window"]:
        events.axvspan(window[0] + 0.5, window[1] + 0.5, color="C2", alpha=0.25, zorder=0, label="longest window")
    events.set(xlabel="frame", ylabel="events in the gap", xlim=(edges[0], edges[-1]))
    handles = axes["problems"].get_legend_handles_labels()[0] + events.get_legend_handles_labels()[0]
    lower.legend(handles=handles, loc="outside lower center", ncols=3)


def inspection_plot(inspection: Inspection, reader: MovieReader, account: dict[str, Any]) -> Plot:
    caption = "Arrival times, the same with the problems marked, and events by frame."
    return Plot("inspection", caption, partial(_draw, inspection, reader, account))
