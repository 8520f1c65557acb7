"""Plots of the evidence."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.report.evidence.models import IN_DETAIL, Entry, logarithms
from hpcmfp.report.render.parts import legend_below, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _estimate(axes: "Axes", place: float, model: Entry, colour: str, across: bool) -> None:
    """With the evidence across the page, or up it."""
    bound = model["upper_bound"]
    if (value := model["log_evidence"] if bound is None else bound) is not None:
        style: dict[str, Any] = {"color": colour, "mfc": colour if model["converged"] else "white", "capsize": 2}
        style["marker"] = "o" if bound is None else "<" if across else "v"
        style["xerr" if across else "yerr"] = model["uncertainty"] or None
        axes.errorbar(*((value, place) if across else (place, value)), **style)


def ranking(models: list[Entry], figure: "Figure") -> None:
    axes, top = figure.subplots(), models[0]["log_evidence"]
    for place, model in enumerate(models):
        _estimate(axes, place, model, "C0", across=True)
        if model["log_evidence"] is None and model["upper_bound"] is None:
            words = "impossible" if model["converged"] else "no possible sample"
            axes.text(0.01, place, words, transform=axes.get_yaxis_transform(), va="center", color="C6", style="italic")
    axes.axvline(top, color="0.6", linewidth=0.6, zorder=0)
    axes.set_yticks(range(len(models)), [literal(model["label"]) for model in models])
    axes.set(xlabel="ln evidence (nats)", ylim=(len(models) - 0.4, -0.6))
    axes.grid(axis="y", color="0.92")
    factor = (lambda nats: (nats - top) / math.log(10), lambda decades: decades * math.log(10) + top)
    axes.secondary_xaxis("top", functions=factor).set_xlabel("log$_{10}$ Bayes factor against the leader")


def against_c(models: list[Entry], figure: "Figure") -> None:
    """One line for each combination of the other settings. c = inf stands apart, on the right."""
    families: dict[str, list[Entry]] = {}
    for model in sorted(models, key=lambda model: float(model["c"])):
        if model["log_evidence"] is not None or model["upper_bound"] is not None:
            families.setdefault(model["label"].partition(", ")[2], []).append(model)
    best = sorted(families, key=lambda name: -max(logarithms(families[name], "log_evidence")))[:IN_DETAIL]
    values = sorted({float(model["c"]) for name in best for model in families[name]})
    finite = [c for c in values if c < math.inf]
    beyond = finite[-1] * max(finite[-1] / finite[0], 10) ** 0.2 if finite else 1
    axes = figure.subplots()
    for number, name in enumerate(best):
        joined = [model for model in families[name] if model["c"] != "inf" and model["upper_bound"] is None]
        line = [model["c"] for model in joined], [model["log_evidence"] for model in joined]
        axes.plot(*line, color=f"C{number}", linewidth=0.8, label=name)
        for model in families[name]:
            _estimate(axes, min(float(model["c"]), beyond), model, f"C{number}", across=False)
    axes.set(xscale="log", xlabel="cell selection weighting factor, $c$", ylabel="ln evidence (nats)")
    ticks = values[:1]
    for c in values[1:]:  # those that have room for a label
        ticks += [c] * (c / ticks[-1] > (beyond / values[0]) ** 0.05)
    axes.set_xticks(np.minimum(ticks, beyond), [f"{c:g}".replace("inf", "∞") for c in ticks])
    axes.minorticks_off()
    if len(families) > 1:
        legend_below(axes, f"the best {len(best)} of {len(families)}" if len(families) > len(best) else None)
    elif best[0]:
        axes.set_title(best[0])


def by_frame(models: dict[int, Entry], frames: np.ndarray, running: np.ndarray, exact: bool, figure: "Figure") -> None:
    """The leader comes first."""
    panels = figure.subplots(1, min(len(models), 2), squeeze=False)[0]
    frames, running = np.append(frames[0] - 1, frames), np.pad(running, [(0, 0), (1, 0)])
    totals = np.array([model["log_evidence"] for model in models.values()])
    for axes, against in zip(panels, (0, 1), strict=False):
        for number, model in enumerate(models.values()):
            axes.plot(frames, running[number] - against * running[0], f"C{number}", label=literal(model["label"]))
            if not exact:
                axes.plot(frames[-1], totals[number] - against * totals[0], f"C{number}D", mec="white", mew=0.4, ms=5)
        axes.set(xlabel="frame", ylabel="difference from the leader (nats)" if against else "running sum (nats)")
        axes.locator_params(axis="x", integer=True)
    legend_below(panels[0])


def states(series: np.ndarray, figure: "Figure") -> None:
    axes = figure.subplots()
    for number, values in enumerate(series.T[:IN_DETAIL]):
        shown = np.unique(values, return_inverse=True)[1] if values.dtype.kind == "U" else values
        axes.plot(shown, drawstyle="steps-post", marker="o" * (len(values) < 60), label=f"component {number}")
    axes.set(xlabel="frame", ylabel="state")
    axes.locator_params(axis="x", integer=True)
    axes.locator_params(axis="y", integer=series.dtype.kind != "f")
    if series.dtype.kind == "U" and series.shape[1] == 1 and len(words := np.unique(series)) <= 12:
        axes.set_yticks(range(len(words)), list(map(literal, words)))
    if series.shape[1] > 1:
        legend_below(axes)
