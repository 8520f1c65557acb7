"""Figures, drawn without a display."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hpcmfp.errors import InputError
from hpcmfp.percolation.inspection import Inspection

_MARKS = {
    "detached_invasion": ("gas away from the source's cluster", "o", "#d62728"),
    "net_loss": ("more lost than invaded", "x", "black"),
    "unreachable_loss": ("loss out of the source's reach", "+", "#e377c2"),
}


def save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=130)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write the picture {path}: {error}") from error


def movie_picture(inspection: Inspection, account: dict[str, Any]) -> Figure:
    """Arrival times, the same with the problems marked, and events by frame. A 3D movie is seen from the front."""
    arrival, lattice = inspection.arrival_frames(), inspection.lattice
    arrival = np.fmin.reduce(arrival, axis=2) if arrival.ndim == 3 else arrival
    rows, columns = np.nonzero(~np.isnan(arrival))
    height = np.clip(5 * (np.ptp(rows) + 8) / (np.ptp(columns) + 8), 2, 7)
    figure = Figure(figsize=(12, height + 3.5), layout="constrained")
    axes = figure.subplot_mosaic([["arrival", "problems"], ["events", "events"]], height_ratios=[height, 2])
    sources = np.array(lattice.positions(lattice.sources))
    for name, title, opacity in ("arrival", "Arrival times", 1.0), ("problems", "Problems", 0.3):
        if lattice.solid.ndim == 2:
            axes[name].imshow(np.where(lattice.solid, 0.4, np.nan), cmap="Greys", vmin=0, vmax=1)
        image = axes[name].imshow(arrival, alpha=opacity, interpolation="nearest")
        axes[name].scatter(
            sources[:, 1], sources[:, 0], 120, "white", marker="*", edgecolors="black", label="source", zorder=3
        )
        limits = {"xlim": (columns.min() - 4, columns.max() + 4), "ylim": (rows.max() + 4, rows.min() - 4)}
        axes[name].set(title=title, xlabel="column", ylabel="row", **limits)
        if name == "arrival":
            figure.colorbar(image, cax=axes[name].inset_axes((1.02, 0, 0.03, 1)), label="first frame with gas")

    first, last = account["frames"]
    edges, events = np.arange(first, last + 1) + 0.5, axes["events"]
    events.stairs(account["invasions"], edges, fill=True, label="invasions")
    events.stairs(np.negative(account["losses"]), edges, fill=True, label="losses (downwards)")
    top = max(*account["invasions"], 1)
    for level, (name, (label, marker, colour)) in enumerate(_MARKS.items()):
        if cases := account["problems"][name]:
            blocks = np.unique([block[:2] for case in cases for block in case["blocks"]], axis=0)
            style: dict[str, Any] = {
                "marker": marker,
                "color": colour,
                "markersize": 3,
                "fillstyle": "none",
                "markeredgewidth": 0.6,
            }
            axes["problems"].plot(blocks[:, 1], blocks[:, 0], linestyle="", label=label, **style)
            heights = np.full(len(cases), top * (1.08 + 0.08 * level))
            events.plot([case["frame"] for case in cases], heights, linestyle="", **style)
    if window := account["longest_window"]:
        events.axvspan(window[0] + 0.5, window[1] + 0.5, color="#2ca02c", alpha=0.25, zorder=0, label="longest window")
    events.set(xlabel="frame", ylabel="events in the gap", xlim=(edges[0], edges[-1]))
    handles = axes["problems"].get_legend_handles_labels()[0] + events.get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure
