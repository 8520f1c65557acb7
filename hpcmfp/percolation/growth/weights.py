"""The weights of every single and the totals of every bulk. Blocks that a rule cannot tell apart are weighed once."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import inline, kernel
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation.growth.block import AGE, ATTRIBUTES, GAS_NEIGHBOURS, THRESHOLD, places
from hpcmfp.percolation.growth.extended import Weight, extend, plus, read, write, zero
from hpcmfp.percolation.growth.layout import Layout
from hpcmfp.percolation.growth.rule import Tabulator

TABLE_VALUES = 1 << 20  # of one table of bulk blocks, which keeps it near the CPU's cache
_NEIGHBOUR_COUNTS = 27


class Weights(NamedTuple):
    """`extended` weights, for some groups of LANES columns."""

    singles: np.ndarray  # by row
    bulks: np.ndarray  # by position
    groups: int
    # A single that has gained n gas neighbours in its gap has the row variants[first_variants[single] + n].
    first_variants: np.ndarray
    variants: np.ndarray
    counts_neighbours: bool
    tallies: np.ndarray  # scratch space: a zero for each row


class Stays(NamedTuple):
    """The spans of stints in bulks, in the order of their kinds."""

    starts: np.ndarray
    stops: np.ndarray
    rows: np.ndarray  # in the table of all kinds. If the rule reads the age, add the number of the gap
    position_gaps: np.ndarray
    reads_age: bool


class Kinds(NamedTuple):
    """Blocks that differ to the rule, each with a run of ages. A table of them has a row for each age of each."""

    blocks: np.ndarray  # (kind, attribute)
    ages: np.ndarray
    fields: np.ndarray  # the index of each one's threshold

    def log_weights(self, tabulator: Tabulator, parameters: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        own = thresholds[self.fields] if len(thresholds) else thresholds
        return tabulator(self.blocks, self.ages, parameters, own)

    def part(self, start: int, stop: int) -> "Kinds":
        return Kinds(*(values[start:stop] for values in self))


@inline
def _add_to(weights: np.ndarray, index: int, weight: Weight) -> None:
    write(weights, index, plus(read(weights, index), weight))


@kernel
def _new_tree(positions: int, groups: int) -> np.ndarray:
    """Node n covers the nodes 2n and 2n + 1, and position p is node `positions` + p."""
    tree = np.empty((4 * positions * groups, LANES))
    for index in range(2 * positions * groups):
        write(tree, index, zero())
    return tree


@kernel
def _add_stays(stays: Stays, first: int, last: int, table: np.ndarray, first_row: int, tree: np.ndarray) -> None:
    """Add some of the stays to the tree. With the last of all, pass its sums down to the positions."""
    positions = len(stays.position_gaps)
    groups = len(tree) // (4 * positions)
    for stay in range(first, last):
        row = stays.rows[stay] - first_row
        if stays.reads_age:
            for position in range(stays.starts[stay], stays.stops[stay]):
                aged = (row + stays.position_gaps[position]) * groups
                for group in range(groups):
                    _add_to(tree, (positions + position) * groups + group, read(table, aged + group))
            continue
        low = positions + stays.starts[stay]
        high = positions + stays.stops[stay]
        while low < high:
            for group in range(groups):
                if low & 1:
                    _add_to(tree, low * groups + group, read(table, row * groups + group))
                if high & 1:
                    _add_to(tree, (high - 1) * groups + group, read(table, row * groups + group))
            low = (low + 1) >> 1
            high >>= 1
    for node in range(2, 2 * positions if last == len(stays.rows) else 0):
        for group in range(groups):
            _add_to(tree, node * groups + group, read(tree, (node >> 1) * groups + group))


class Census:
    """Sorts the blocks of a layout into the kinds that a rule with these attributes can tell apart."""

    def __init__(self, layout: Layout, reads: frozenset[str], ages_alike: bool = False) -> None:
        """With `ages_alike`, a block is weighed at the age that it would have in the last gap, and so only once."""
        self._reads_age = "age" in reads
        self._last_gap = layout.gaps.records["number"].max(initial=0) if ages_alike and self._reads_age else None
        self._counts_neighbours = "gas_neighbours" in reads
        self._find_places(layout, reads)
        self._sort_singles(layout)
        self._sort_bulks(layout)

    def _find_places(self, layout: Layout, reads: frozenset[str]) -> None:
        replicates = layout.replicates
        used = np.union1d(layout.single_stints, layout.spans.sites)
        stints = layout.stints[used]
        values = np.empty((len(used), ATTRIBUTES))
        for movie, lattice in enumerate(replicates.lattices):
            own = stints["movie"] == movie
            values[own] = places(lattice, stints["block"][own], reads)
        self.field_blocks = np.empty(0, np.int64)  # those whose thresholds matter, ascending
        if "threshold" in reads:
            blocks = stints["block"] + replicates.first_blocks[stints["movie"]]
            self.field_blocks, values[:, THRESHOLD] = np.unique(blocks, return_inverse=True)
        _, firsts, numbers = np.unique(values.view(f"V{8 * ATTRIBUTES}")[:, 0], True, True)
        self._places = values[firsts]
        self._stint_places = np.zeros(len(layout.stints), np.int64)
        self._stint_places[used] = numbers

    def _keys(self, stints: np.ndarray, gas_neighbours: np.ndarray) -> np.ndarray:
        return self._stint_places[stints] * _NEIGHBOUR_COUNTS + np.maximum(gas_neighbours, 1) * self._counts_neighbours

    def _kinds(self, keys: np.ndarray, first_ages: np.ndarray, ages: np.ndarray) -> Kinds:
        blocks = self._places[keys // _NEIGHBOUR_COUNTS]
        blocks[:, GAS_NEIGHBOURS] = keys % _NEIGHBOUR_COUNTS
        blocks[:, AGE] = first_ages
        return Kinds(blocks, ages, blocks[:, THRESHOLD].astype(np.int64))

    def _clock(self, gaps: np.ndarray) -> np.ndarray:
        """The gaps at which ages are taken."""
        return gaps if self._last_gap is None else np.full_like(gaps, self._last_gap)

    def _sort_singles(self, layout: Layout) -> None:
        gaps = layout.gaps.records
        gained, lost = layout.single_changes.T * self._counts_neighbours
        counts = 1 + gained + lost
        self._first_variants = np.cumsum(counts) - counts + lost
        singles = np.arange(len(counts)).repeat(counts)
        stints = layout.single_stints[singles]
        shifts = np.arange(len(singles)) - self._first_variants[singles]
        keys = self._keys(stints, layout.stints["gas_neighbours"][stints] + shifts)
        numbers = gaps["number"].repeat(gaps["singles"])[singles]
        ages = (self._clock(numbers) - np.minimum(layout.stints["since"][stints], numbers)) * self._reads_age
        limit = ages.max(initial=0) + 1
        distinct, self._variants = np.unique(keys * limit + ages, return_inverse=True)
        self.singles = self._kinds(distinct // limit, distinct % limit, np.ones(len(distinct), np.int64))

    def _sort_bulks(self, layout: Layout) -> None:
        spans = layout.spans
        keys = self._keys(spans.sites, layout.stints["gas_neighbours"][spans.sites])
        order = np.argsort(keys, kind="stable")
        distinct, firsts, kinds = np.unique(keys[order], return_index=True, return_inverse=True)
        since = layout.stints["since"][spans.sites[order]] * self._reads_age
        gaps = self._clock(layout.position_gaps) * self._reads_age
        youngest = np.minimum.reduceat(gaps[spans.starts[order]] - since, firsts)
        oldest = np.maximum.reduceat(gaps[spans.stops[order] - 1] - since, firsts)
        self.bulks = self._kinds(distinct, youngest, oldest - youngest + 1)
        self._first_rows = np.append(0, np.cumsum(self.bulks.ages))
        self._first_stays = np.append(firsts, len(keys))
        rows = (self._first_rows[:-1] - youngest)[kinds] - since + (self._last_gap or 0)
        self.stays = Stays(
            spans.starts[order], spans.stops[order], rows, gaps, self._reads_age and self._last_gap is None
        )

    def pieces(self, columns: int) -> list[tuple[Kinds, int, int, int]]:
        """The bulks' kinds, in tables of a bearable size. Each comes with its range of stays, and its first row."""
        tables = self._first_rows[:-1] * columns // TABLE_VALUES
        cuts = [*np.flatnonzero(np.diff(tables, prepend=-1)).tolist(), len(tables)]
        return [
            (self.bulks.part(start, stop), self._first_stays[start], self._first_stays[stop], self._first_rows[start])
            for start, stop in pairwise(cuts)
        ]

    def all_kinds(self) -> list[Kinds]:
        return [self.singles, *(piece[0] for piece in self.pieces(LANES))]

    def weights_from_logs(self, singles: np.ndarray, bulks: np.ndarray) -> Weights:
        """With LANES equal columns."""
        tables = (extend(values.repeat(LANES).reshape(-1, LANES)) for values in (singles, bulks))
        return self._weights(next(tables), next(tables), 1)

    def _weights(self, singles: np.ndarray, bulks: np.ndarray, groups: int) -> Weights:
        tallies = np.zeros(len(self.singles.ages), np.int32)
        return Weights(singles, bulks, groups, self._first_variants, self._variants, self._counts_neighbours, tallies)

    def weights(self, tabulator: Tabulator, parameters: np.ndarray, thresholds: np.ndarray) -> Weights:
        """`parameters` is (column, parameter), for a multiple of LANES columns. `thresholds` is (block, column)."""
        groups = len(parameters) // LANES
        tree = _new_tree(len(self.stays.position_gaps), groups)
        for kinds, first, last, first_row in self.pieces(len(parameters)):
            table = extend(kinds.log_weights(tabulator, parameters, thresholds))
            _add_stays(self.stays, first, last, table, first_row, tree)
        singles = extend(self.singles.log_weights(tabulator, parameters, thresholds))
        return self._weights(singles, tree[len(tree) // 2 :], groups)
