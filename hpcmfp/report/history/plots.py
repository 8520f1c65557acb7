"""The figures of a history match."""

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from hpcmfp.bayes_linear.box import Box
from hpcmfp.report.render.parts import PAGE_INCHES, literal
from hpcmfp.studies.history import saved
from hpcmfp.studies.history.sample import FixedSample

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DRAWN_INPUTS = 10
FAINT = 0.2  # heat maps in which no cell keeps this share would all be one red, so their scale is stretched

_BINS = 16  # along each input of a heat map
_COUNTED_POINTS = 400_000  # of the fixed sample, at most
_FEWEST_COUNTED = 5000  # that must be left of it, or else the region's own sample is drawn
_PANEL = 0.92  # of its place in the grid


def diagnostics(figure: "Figure", found: saved.Kept, names: list[str]) -> None:
    targets = saved.unpack(found)
    for name, (left, right) in zip(names, figure.subplots(len(names), 2, squeeze=False), strict=True):
        target = targets[name]
        held = target.emulator.held_out
        left_out = target.emulator.leave_one_out()
        assert held
        spread = 2 * np.sqrt(held.variance)
        left.errorbar(held.simulated, held.expectation, spread, fmt="o", markersize=2, elinewidth=0.5)
        left.axline((held.simulated[0], held.simulated[0]), slope=1, color="C6", linewidth=0.5)
        left.set(xlabel=f"{literal(name)}, simulated", ylabel="expected")
        right.axhspan(-2, 2, color="0.92", linewidth=0)
        right.plot(left_out.expectation, left_out.errors, "o", markersize=1.5, alpha=0.7)
        right.set(xlabel=f"{literal(name)}, expected", ylabel="error in sd")
        for level in -3, 3:
            right.axhline(level, color="C6", linewidth=0.5, linestyle="--")
        for axes in (left, right) if np.isfinite(target.observed) else ():
            for end in {target.observed - target.half_width, target.observed + target.half_width}:
                axes.axvline(end, color="C1", linewidth=0.8)


def _cells(points: np.ndarray, box: Box) -> np.ndarray:
    return np.minimum(box.to_unit(points) * _BINS, _BINS - 1).astype(int)


def _most_constrained(points: np.ndarray, box: Box) -> list[int]:
    """By how unevenly the region fills an input's range, or how closely the input follows another."""
    counts = np.array([np.bincount(column, minlength=_BINS) for column in _cells(points, box).T])
    tied = np.abs(np.atleast_2d(np.corrcoef(box.to_unit(points).T)) - np.eye(len(box))).max(axis=1)
    return sorted(np.argsort(-counts.std(axis=1) / counts.mean() - tied)[:DRAWN_INPUTS])


def _mark(end: float, span: float) -> str:
    """A bound as it was given, or the end of a sample to about a hundredth of its span."""
    return f"{end if len(f'{end:.12g}') <= 6 else round(end, 2 - int(np.ceil(np.log10(span)))) + 0.0:.12g}"


def _grid(figure: "Figure", names: list[str], box: Box) -> "Axes":
    """One axes for a triangle of panels, which is far quicker than one each. Panel (i, j) starts at (i, -j - 1)."""
    names = [name + " (log)" * bool(log) for name, log in zip(names, box.log, strict=True)]
    ends = box.bounds
    count = len(names)
    axes = figure.subplots()
    figure.set_figheight(min(1.2 + 1.5 * count, PAGE_INCHES - 0.4))
    size = 7 if count <= 5 else 5.5
    for axis, offsets in (axes.xaxis, np.arange(count)), (axes.yaxis, -1.0 - np.arange(count)):
        shown = range(axis is axes.yaxis, count)
        marks = [_mark(end, min(np.ptp(ends[at]), end if box.log[at] else np.inf)) for at in shown for end in ends[at]]
        axis.set_ticks([offsets[at] + _PANEL / 2 for at in shown], [literal(names[at]) for at in shown])
        axis.set_ticks([offsets[at] + side for at in shown for side in (0, _PANEL)], marks, minor=True)
        axis.set_tick_params(which="major", length=0, pad=14 if axis is axes.xaxis else 26, labelsize=size + 1)
        axis.set_tick_params(which="minor", length=2, pad=1, labelsize=size)
        for number, label in enumerate(axis.get_minorticklabels()):
            label.set(
                **{"ha": ("left", "right")[number % 2]} if axis is axes.xaxis else {"va": ("bottom", "top")[number % 2]}
            )
    if max(map(len, names)) * count > 110:
        axes.tick_params(axis="x", which="major", labelrotation=45)
    for row in range(count):
        for column in range(row + 1):
            corners = np.array([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]]) * _PANEL
            axes.plot(column + corners[0], corners[1] - row - 1, color="0.6", linewidth=0.4)
    axes.set(xlim=(-0.01, count), ylim=(-count - 0.01, 0), frame_on=False)
    return axes


def heat_maps(
    figure: "Figure",
    fixed: FixedSample,
    names: list[str],
    wave: dict[str, np.ndarray],
    volume: float,
    last: dict[str, np.ndarray],
) -> None:
    """Counted on the fixed sample or, where few of its points are left, on the region's own."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize, PowerNorm

    shown = _most_constrained(last["region"], fixed.box)
    every = _cells(fixed.points(np.ones(fixed.size, bool), _COUNTED_POINTS), fixed.box)[:, shown]
    left = every[wave["kept"][: len(every)]]
    if not (counted := len(left) >= _FEWEST_COUNTED):
        left = _cells(wave["region"], fixed.box)[:, shown]

    def share_left(*inputs: int) -> np.ndarray:
        shape = (_BINS,) * len(inputs)
        kept, tried = (
            np.bincount(np.ravel_multi_index(c[:, inputs].T, shape), minlength=np.prod(shape)) for c in (left, every)
        )
        share = kept / np.maximum(tried, 1) if counted else volume * kept * kept.size / len(left)
        return np.minimum(share, 1).reshape(shape)

    axes = _grid(figure, [names[index] for index in shown], Box(fixed.box.bounds[shown], fixed.box.log[shown]))
    maps = {pair: share_left(*pair) for pair in combinations(range(len(shown)), 2)}
    most = max((values.max() for values in maps.values()), default=1.0)
    faint = most < FAINT
    colours = ScalarMappable(*(PowerNorm(0.5, 0, most), "Reds_r") if faint else (Normalize(0, 1), "Reds"))
    for (column, row), values in maps.items():
        extent = column, column + _PANEL, -row - 1, -row - 1 + _PANEL
        image = colours.to_rgba(values.T if faint else 1 - values.T)
        axes.imshow(image, origin="lower", extent=extent, interpolation="nearest", aspect="auto")
    for index in range(len(shown)):
        edges = index + np.linspace(0, _PANEL, _BINS + 1)
        shares = share_left(index)
        curve = 1 - shares / (shares.max() if faint else 1)
        axes.stairs(curve * _PANEL - index - 1, edges, baseline=None, color="C1")
    if maps:
        bar = axes.inset_axes((0.85, 0.6, 0.025, 0.37))
        figure.colorbar(colours, bar, label="share that is not implausible" if faint else "implausible share")


def close_up(figure: "Figure", points: np.ndarray, names: list[str], box: Box) -> None:
    shown = _most_constrained(points, box)
    ends = Box(np.transpose([points.min(axis=0), points.max(axis=0)])[shown], box.log[shown])
    axes = _grid(figure, [names[index] for index in shown], ends)
    unit = ends.to_unit(points[:, shown]) * _PANEL
    for column, row in combinations(range(len(shown)), 2):
        x = column + unit[:1500, column]
        y = unit[:1500, row] - row - 1
        axes.plot(x, y, ".", color="C0", markersize=4 / len(shown) + 0.5, markeredgewidth=0, rasterized=True)
    for index, values in enumerate(unit.T):
        counts, edges = np.histogram(values, _BINS)
        axes.stairs(0.85 * counts / counts.max() - index - 1, index + edges, baseline=-index - 1, color="C0")
