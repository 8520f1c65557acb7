"""Sums over the frontiers of a path, in logarithms: each step's total weight, and each block's exposure to steps.

Rows are summed into the nodes of a binary tree, nodes into the bulks below them, and cells into steps. Each of those
is a list of pairs, and the same pairs taken backwards give the exposures.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import kernel, unsigned
from hpcmfp.numerics.lanes import LANES, load, store
from hpcmfp.numerics.vector_math import exp
from hpcmfp.percolation.growth.paths import Choices
from hpcmfp.percolation.growth.weights import Census, Kinds, Stays

MOST_ROWS = 10_000_000  # a chain takes about 100 bytes for each

_AT_ONCE = 512  # pairs, whose exponentials are taken together


@kernel
def log_sums(log_values: np.ndarray, sources: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` targets, ln of the sum of the values that are paired with it."""
    peaks = np.empty(count)
    sums = np.empty(count)
    for target in range(count):
        peaks[target] = -1e300
        sums[target] = 0.0
    for pair in range(len(sources)):
        peaks[unsigned(targets[pair])] = max(peaks[unsigned(targets[pair])], log_values[unsigned(sources[pair])])
    terms = np.empty(_AT_ONCE)
    for first in range(0, len(sources), _AT_ONCE):
        pairs = min(_AT_ONCE, len(sources) - first)
        for index in range(pairs):
            pair = unsigned(first + index)
            terms[index] = log_values[unsigned(sources[pair])] - peaks[unsigned(targets[pair])]
        for row in range((pairs + LANES - 1) // LANES):
            store(terms, row, exp(load(terms, row)))
        for index in range(pairs):
            sums[unsigned(targets[unsigned(first + index)])] += terms[index]
    for target in range(count):
        if sums[target] != 1.0:
            peaks[target] += np.log(sums[target])
    return peaks


class _Pairs(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def joined(cls, pieces: list[tuple[np.ndarray, np.ndarray]]) -> "_Pairs":
        nothing = np.empty(0, np.int32)
        return cls(*(np.concatenate(side, dtype=np.int32) for side in zip((nothing, nothing), *pieces, strict=True)))


def _rows_to_nodes(stays: Stays, first_row: int) -> _Pairs:
    """The nodes are those of `weights._new_tree`."""
    positions = len(stays.position_gaps)
    rows = first_row + stays.rows
    if stays.reads_age:
        lengths = stays.stops - stays.starts
        covered = np.arange(lengths.sum()) + (stays.stops - np.cumsum(lengths)).repeat(lengths)
        return _Pairs.joined([(rows.repeat(lengths) + stays.position_gaps[covered], positions + covered)])
    low = positions + stays.starts
    high = positions + stays.stops
    pieces = []
    while (is_open := low < high).any():
        from_left = is_open & (low % 2 == 1)
        from_right = is_open & (high % 2 == 1)
        pieces += [(rows[from_left], low[from_left]), (rows[from_right], high[from_right] - 1)]
        low = (low + 1) // 2
        high = high // 2
    return _Pairs.joined(pieces)


class Frontiers:
    """The *rows* are the singles' kinds, and then each age of the bulks' kinds."""

    def __init__(self, census: Census) -> None:
        self.kinds = Kinds(*map(np.concatenate, zip(census.singles, census.bulks, strict=True)))
        self.singles = len(census.singles.ages)
        self.blocks = len(census.field_blocks)
        self.row_blocks = self.kinds.fields.repeat(self.kinds.ages).astype(np.int32)
        self._rows = np.arange(len(self.row_blocks), dtype=np.int32)
        self._positions = len(census.stays.position_gaps)
        self._to_nodes = _rows_to_nodes(census.stays, self.singles)
        bulks = np.arange(self._positions)
        levels = range(1 if census.stays.reads_age else (2 * self._positions).bit_length())
        self._to_bulks = _Pairs.joined([((self._positions + bulks) >> level, bulks) for level in levels])

    def bulk_totals(self, log_weights: np.ndarray) -> np.ndarray:
        nodes = log_sums(log_weights, *self._to_nodes, 2 * self._positions)
        return log_sums(nodes, *self._to_bulks, self._positions)

    def step_totals(self, log_weights: np.ndarray, choices: Choices) -> np.ndarray:
        cells = np.concatenate([log_weights[: self.singles], self.bulk_totals(log_weights)])
        return log_sums(cells, choices.pair_cells, choices.pair_steps, len(choices.rows))

    def exposures(self, log_times: np.ndarray, choices: Choices) -> np.ndarray:
        """For each row, ln of the summed times of the steps that have it on their frontier."""
        cells = log_sums(log_times, choices.pair_steps, choices.pair_cells, self.singles + self._positions)
        nodes = log_sums(cells[self.singles :], *self._to_bulks[::-1], 2 * self._positions)
        rows = log_sums(nodes, *self._to_nodes[::-1], len(self._rows))
        rows[: self.singles] = cells[: self.singles]
        return rows

    def by_block(self, log_values: np.ndarray) -> np.ndarray:
        """ln of the sum over each block's rows."""
        return log_sums(log_values, self._rows, self.row_blocks, self.blocks)
