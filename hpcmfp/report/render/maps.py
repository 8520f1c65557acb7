"""Draw values on the lattice. A 3D lattice is seen from the front."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.percolation.lattice import Lattice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

_MARGIN = 3
_WIDEST = 2.5  # the most that a view's width exceeds its height, or its height its width


def from_front(values: np.ndarray, keep: np.ufunc = np.fmin) -> np.ndarray:
    return keep.reduce(values, axis=2) if values.ndim == 3 else values


@dataclass
class View:
    """The part of a lattice around the gas."""

    lattice: Lattice
    gas: np.ndarray  # (row, column)

    def __post_init__(self) -> None:
        seen = np.argwhere(self.gas)
        size = np.ptp(seen, axis=0) + 1 + 2 * _MARGIN
        whole = np.array(self.gas.shape)
        centre = (seen.min(axis=0) + seen.max(axis=0) + 1) / 2
        self._size = np.minimum(np.maximum(size, size.max() / _WIDEST), whole)
        self._corner = np.clip(centre - self._size / 2, 0, whole - self._size) - 0.5

    @property
    def aspect(self) -> float:
        return float(self._size[0] / self._size[1])

    def show(self, axes: "Axes", values: np.ndarray, **style: Any) -> "AxesImage":
        """Over the solid blocks, and under the sources."""
        from matplotlib.ticker import MaxNLocator

        if self.lattice.solid.any():
            solid = from_front(self.lattice.solid, np.logical_and)
            axes.imshow(np.where(solid, 0.3, np.nan), cmap="Greys", vmin=0, vmax=1, interpolation="none")
        image = axes.imshow(values, interpolation="none", **style)
        rows, columns = np.unique(np.array(self.lattice.positions(self.lattice.sources))[:, :2], axis=0).T
        marks: dict[str, Any] = (
            {"marker": "*", "mfc": "white", "ms": 7} if len(rows) < 8 else {"marker": "o", "mfc": "white", "ms": 2}
        )
        axes.plot(columns, rows, linestyle="", color="black", mew=0.5, label="source", zorder=5, **marks)
        (top, left) = self._corner
        (bottom, right) = self._corner + self._size
        axes.set(xlim=(left, right), ylim=(bottom, top))
        axes.spines[:].set_visible(True)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        return image

    def panels(self, figure: "Figure", count: int, below: float = 0.0) -> list["Axes"]:
        """A grid that fills the page's width, with room for a colour bar, and `below` inches for a legend."""
        most = 4 if self.aspect > 0.7 else 3 if self.aspect > 0.45 else 2
        rows = -(-count // (5 if self.aspect > 1.7 else most))
        columns = -(-count // rows)
        height = float(np.clip(self.aspect * (figure.get_figwidth() - 1.4) / columns, 0.5, 3.4))
        figure.set_figheight(rows * (height + 0.3) + 0.45 + below)
        figure.set_layout_engine("compressed")
        grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
        for place, axes in enumerate(grid.flat):
            axes.set_visible(place < count)
            if place % columns == 0:
                axes.set_ylabel("row")
            if place + columns >= count:
                axes.set_xlabel("column")
                axes.tick_params(labelbottom=True)
        return list(grid.flat[:count])
