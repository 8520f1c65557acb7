"""Figures of an ensemble's outputs and their internal discrepancy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.report.render.parts import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Outputs = Mapping[str, Mapping[str, Any]]  # as in the result

MOST_PANELS = 12
_MOST_POINTS = 3000  # in a scatter plot
_MOST_COLOURED = 7  # structures, whose colours can still be told apart
_WORST_EFFICIENCY_SHOWN = -1.0


def _label(name: str, output: Mapping[str, Any]) -> str:
    return literal(name) + (f"\n({output['units']})" if output["units"] else "")


def pages(name: str, outputs: Outputs, size: int = MOST_PANELS) -> Iterator[tuple[str, Outputs, slice]]:
    """For each figure that the outputs need: its name, its outputs, and their columns."""
    for number, first in enumerate(range(0, len(outputs), size), 1):
        columns = slice(first, first + size)
        yield name if number == 1 else f"{name}-{number}", dict(list(outputs.items())[columns]), columns


def panels(
    figure: "Figure", outputs: Outputs, height: float = 1.9, most_across: int = 4
) -> Iterator[tuple[int, "Axes", Mapping[str, Any]]]:
    rows = -(-len(outputs) // most_across)
    figure.set_figheight(0.3 + height * rows)
    for column, (name, output) in enumerate(outputs.items()):
        axes = figure.add_subplot(rows, -(-len(outputs) // rows), column + 1)
        axes.set_xlabel(_label(name, output))
        axes.ticklabel_format(axis="x", scilimits=(-3, 4), useMathText=True)  # long numbers would collide
        yield column, axes, output


def floored(efficiencies: np.ndarray) -> np.ndarray:
    """A few very poor runs would squeeze all the others into a corner."""
    return np.maximum(efficiencies, _WORST_EFFICIENCY_SHOWN)


def _floor(values: np.ndarray, output: Mapping[str, Any]) -> np.ndarray:
    return values if output["units"] else floored(values)


def spread(outputs: Outputs, summary: np.ndarray, figure: "Figure") -> None:
    for column, axes, output in panels(figure, outputs):
        values = _floor(summary[..., column], output)
        axes.hist(values[np.isfinite(values)], bins=int(np.clip(np.sqrt(values.size) * 1.5, 5, 50)), color="C5")
        axes.set_ylabel("members")
        axes.locator_params(axis="y", integer=True)
        if output["observed"] is not None and output["units"]:
            axes.axvline(output["observed"], color="black")


def against_parameters(
    outputs: Outputs, summary: np.ndarray, names: Sequence[str], log: Sequence[str], sets: np.ndarray, figure: "Figure"
) -> None:
    """Each output against the parameters that explain most of it."""
    members = np.unique(np.linspace(0, summary[..., 0].size - 1, _MOST_POINTS).astype(int))
    x = sets[members % len(sets)]
    y = summary.reshape(-1, len(outputs))[members]
    x = x[np.isfinite(y).all(axis=1)]
    y = y[np.isfinite(y).all(axis=1)]
    shown = list(outputs.items())
    columns = min(len(names), 4)
    grid = figure.subplots(len(shown), columns, sharey="row", squeeze=False)
    figure.set_figheight(1.45 * len(shown) + 0.2)
    for row, (name, output), values in zip(grid, shown, y.T, strict=False):
        ranks = values.argsort().argsort() - (len(values) - 1) / 2
        strength = [sum(part.sum() ** 2 for part in np.array_split(ranks[order], 4)) for order in x.argsort(axis=0).T]
        for axes, parameter in zip(row, np.argsort(strength)[::-1], strict=False):
            axes.plot(
                x[:, parameter], _floor(values, output), ".", markersize=np.clip(40 / np.sqrt(len(x) + 1), 1.2, 4)
            )
            axes.set(xlabel=names[parameter], xscale="log" if names[parameter] in log else "linear")
            if output["observed"] is not None and output["units"]:
                axes.axhline(output["observed"], color="black", linewidth=0.8)
        row[0].set_ylabel(_label(name, output))


def discrepancy(
    outputs: Outputs, structures: Sequence[int], summary: np.ndarray, sd: np.ndarray, figure: "Figure"
) -> None:
    coloured = 1 < len(structures) <= _MOST_COLOURED
    for column, axes, output in panels(figure, outputs):
        x, y = (values[..., column].reshape(len(structures) if coloured else 1, -1) for values in (summary, sd))
        y = np.where(_floor(x, output) == x, y, np.nan)
        for structure, one, other in zip(structures, x, y, strict=False):
            every = -(-x.size // _MOST_POINTS)
            axes.plot(one[::every], other[::every], ".", label=f"structure {structure}")
        axes.set(ylabel="discrepancy sd", ylim=(0, None))
    if coloured:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(structures))
