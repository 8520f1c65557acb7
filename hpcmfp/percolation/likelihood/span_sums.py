"""Totals, extremes and sums below a threshold, for every set at once.

Every kernel reads and writes rows of a (batch, row, lane) table, and `spans.sites` are rows of it. Sums only ever
add: a subtraction would leave a residue below the lowest block, and 1e-13 to the power 1/100 is 0.74.
"""

import numpy as np

from hpcmfp.numerics.jit import inline, kernel
from hpcmfp.numerics.lanes import LANES, Lanes, load, splat, store, where
from hpcmfp.numerics.vector_math import maximum, minimum
from hpcmfp.percolation import tuning
from hpcmfp.percolation.plan.spans import Spans

TOTAL, LOWEST, HIGHEST = range(3)

_TILE = 4


@inline
def _combine(operation: int, left: Lanes, right: Lanes) -> Lanes:
    if operation == TOTAL:
        return left + right
    return minimum(left, right) if operation == LOWEST else maximum(left, right)


@kernel
def reduce_sets(table: np.ndarray, spans: Spans, operation: int, first_row: int, sets: int) -> None:
    """Write each set's TOTAL, LOWEST or HIGHEST value, through a segment tree over positions."""
    tree = np.empty((2 * sets, LANES))
    for batch in range(len(table)):
        rows = table[batch]
        for node in range(len(tree)):
            store(tree, node, np.inf if operation == LOWEST else 0.0)
        for span in range(len(spans.sites)):
            value = load(rows, spans.sites[span])
            left, right = spans.starts[span] + sets, spans.stops[span] + sets
            while left < right:  # node 0 is unused, and takes the writes that a branch would skip
                for node in (left * (left & 1), (right - 1) * (right & 1)):
                    store(tree, node, _combine(operation, load(tree, node), value))
                left, right = (left + 1) >> 1, right >> 1
        for node in range(2, len(tree)):
            store(tree, node, _combine(operation, load(tree, node), load(tree, node >> 1)))
        for position in range(sets):
            store(rows, first_row + position, load(tree, sets + position))


@inline
def part_below(value: Lanes, limit: Lanes, running: Lanes) -> Lanes:
    return where(value < limit, running + value, running)


@kernel
def _sum_below_by_pairs(table: np.ndarray, spans: Spans, queries: np.ndarray, first_row: int) -> None:
    # Spans that cover a whole tile of queries are kept packed, and are compared with it in registers.
    sites, starts, stops = spans
    ending = np.zeros(len(queries) // _TILE + 1, np.int64)  # heads of lists of span + 1, by the last tile's end
    following, place, packed_spans = np.empty((3, len(sites)), np.int64)
    for span in range(len(sites)):
        if (starts[span] + _TILE - 1) // _TILE < stops[span] // _TILE:
            following[span], ending[stops[span] // _TILE] = ending[stops[span] // _TILE], span + 1
    packed = np.empty((len(sites), LANES))
    for batch in range(len(table)):
        rows = table[batch]
        count = next_span = 0
        for tile in range(len(queries) // _TILE):
            first, span = tile * _TILE, ending[tile] - 1
            while span >= 0:
                count -= 1
                store(packed, place[span], load(packed, count))
                packed_spans[place[span]], place[packed_spans[count]] = packed_spans[count], place[span]
                span = following[span] - 1
            while next_span < len(sites) and starts[next_span] <= first:
                if stops[next_span] >= first + _TILE:
                    store(packed, count, load(rows, sites[next_span]))
                    packed_spans[count], place[next_span] = next_span, count
                    count += 1
                next_span += 1
            limit0, limit1 = load(rows, queries[first]), load(rows, queries[first + 1])
            limit2, limit3 = load(rows, queries[first + 2]), load(rows, queries[first + 3])
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for i in range(count):
                value = load(packed, i)
                sum0, sum1 = part_below(value, limit0, sum0), part_below(value, limit1, sum1)
                sum2, sum3 = part_below(value, limit2, sum2), part_below(value, limit3, sum3)
            for i, total in enumerate((sum0, sum1, sum2, sum3)):
                store(rows, first_row + first + i, total)
        for query in range(len(queries) // _TILE * _TILE, len(queries)):
            store(rows, first_row + query, 0.0)
        for span in range(len(sites)):
            head_stop = min(stops[span], (starts[span] + _TILE - 1) // _TILE * _TILE)
            value = load(rows, sites[span])
            for start, stop in (starts[span], head_stop), (max(head_stop, stops[span] // _TILE * _TILE), stops[span]):
                for query in range(start, stop):
                    row = first_row + query
                    store(rows, row, part_below(value, load(rows, queries[query]), load(rows, row)))


@kernel
def _sum_below_in_order(
    values: np.ndarray, spans: Spans, queries: np.ndarray, order: np.ndarray, sums: np.ndarray
) -> None:
    """One member: go up through its thresholds, adding spans to a segment tree over the queries."""
    tree = np.zeros(2 * len(queries))
    added = 0
    for i in range(len(order)):
        query = order[i] - len(spans.sites)
        if query < 0:
            continue
        while added < i:
            span = order[added]
            if span < len(spans.sites):
                value = values[spans.sites[span]]
                if value >= values[queries[query]]:
                    break
                left, right = spans.starts[span] + len(queries), spans.stops[span] + len(queries)
                while left < right:
                    tree[left] += value * (left & 1)
                    tree[right - 1] += value * (right & 1)
                    left, right = (left + 1) >> 1, right >> 1
            added += 1
        node, total = query + len(queries), 0.0
        while node:
            total += tree[node]
            node >>= 1
        sums[query] = total


def sum_below(table: np.ndarray, spans: Spans, queries: np.ndarray, first_row: int) -> None:
    """For each query, sum the values under that of row `queries[i]`, over the spans that cover position i."""
    if (spans.stops - spans.starts).sum() <= tuning.SORTING_PAYS_FROM * (len(spans.sites) + len(queries)):
        _sum_below_by_pairs(table, spans, queries, first_row)
        return
    rows, sums = np.concatenate([spans.sites, queries]), np.empty(len(queries))
    for batch, lane in np.ndindex(len(table), LANES):
        values = table[batch, : rows.max() + 1, lane].copy()
        _sum_below_in_order(values, spans, queries, np.argsort(values[rows]), sums)
        table[batch, first_row : first_row + len(queries), lane] = sums
