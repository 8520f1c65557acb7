"""Parts that the reports of ensembles and history matches share."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.report.render.parts import Plot, Table, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED = 12


def skipped_steps(outputs: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for name, output in outputs.items():
        if (skipped := output["skipped_steps"]) and output["units"]:
            yield f"{name} leaves out {skipped:,} of {output['steps'] + skipped:,} steps, where no flow was observed."


def correlation(names: Sequence[str], matrix: np.ndarray, caption: str) -> Iterator[Plot | Table]:
    yield Plot("correlation", caption, partial(_correlation_matrix, names, matrix))
    yield Table("correlation", caption, {"": names} | dict(zip(names, matrix, strict=True)), reach="csv")


def variance_shares(figure: "Figure", variances: Mapping[str, Mapping[str, float | None]]) -> None:
    """A bar for each entry, split among its parts."""
    axes = figure.subplots()
    parts = [part for part in next(iter(variances.values())) if part != "total"]
    sizes = np.array([[row[part] or 0.0 for part in parts] for row in variances.values()])
    totals = sizes.sum(axis=1, keepdims=True)
    start = np.zeros(len(sizes))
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
