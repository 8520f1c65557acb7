"""The residual's correlation, for points in units of the correlation lengths.

At a distance r it is Gaussian, exp(-r^2), or rough: Matern 5/2, (1 + s + s^2 / 3) exp(-s) with s^2 = 10 r^2.
"""

import numpy as np

from hpcmfp.numerics.jit import inline, kernel
from hpcmfp.numerics.lanes import LANES, Lanes, load_at, splat, sqrt, store_at
from hpcmfp.numerics.vector_math import exp, maximum, minimum

_GAUSSIAN = 0
_MATERN = 1
_MATERN_SLOPE = 2
_FARTHEST = 200.0  # products of smaller correlations would be subnormal numbers, which are slow
_CACHED_VALUES = 2**15


@inline
def _of_square(square: Lanes, form: int) -> Lanes:
    if form == _GAUSSIAN:
        return exp(0.0 - minimum(square, splat(_FARTHEST)))
    s = minimum(sqrt(maximum(square * 10.0, splat(0.0))), splat(_FARTHEST))
    factor = 1.0 + s + s * s * (1 / 3) if form == _MATERN else (1.0 + s) * (10 / 6)
    return factor * exp(0.0 - s)


@kernel
def _in_place(squares: np.ndarray, form: int) -> None:
    for start in range(0, len(squares), LANES):
        store_at(squares, start, _of_square(load_at(squares, start), form))


class Centres:
    """Points to correlate others with. Squared distances to them come from one matrix product."""

    def __init__(self, points: np.ndarray, rough: bool) -> None:
        self._form = _MATERN if rough else _GAUSSIAN
        self._columns = np.ones((points.shape[1] + 2, len(points)))
        self._columns[:-2] = -2 * points.T
        self._columns[-1] = np.einsum("ij,ij->i", points, points)

    @staticmethod
    def _rows(points: np.ndarray) -> np.ndarray:
        rows = np.ones((len(points), points.shape[1] + 2))
        rows[:, :-2] = points
        rows[:, -2] = np.einsum("ij,ij->i", points, points)
        return rows

    def _table(self, rows: np.ndarray, form: int, count: int | None = None) -> np.ndarray:
        columns = self._columns[:, :count]
        size = len(rows) * columns.shape[1]
        room = np.empty(-(-size // LANES) * LANES)
        room[size:] = 0.0
        table = np.matmul(rows, columns, out=room[:size].reshape(len(rows), columns.shape[1]))
        _in_place(room, form)
        return table

    def correlation(self, points: np.ndarray, count: int | None = None) -> np.ndarray:
        """(point, centre), for the first `count` centres."""
        return self._table(self._rows(points), self._form, count)

    def slope(self, points: np.ndarray) -> np.ndarray:
        """Minus the correlation's derivative by r^2."""
        return self._table(self._rows(points), _MATERN_SLOPE if self._form == _MATERN else _GAUSSIAN)

    def weighted_sum(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """correlation(points) @ weights, in pieces that stay in the processor's cache."""
        rows = self._rows(points)
        size = max(_CACHED_VALUES // len(weights), 32)
        sums = np.empty(len(rows))
        for start in range(0, len(rows), size):
            sums[start : start + size] = self._table(rows[start : start + size], self._form) @ weights
        return sums
