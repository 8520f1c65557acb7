"""Totals, extremes and sums below a threshold, for every set at once.

Every kernel reads and writes rows of a (batch, row, lane) table, and the sites of sets are rows of it. Sums only ever
add: a subtraction would leave a residue below the lowest block, and 1e-13 to the power 1/100 is 0.74.
"""

from typing import Any

import numpy as np

from hpcmfp.numerics.jit import inline, kernel, unsigned, whole
from hpcmfp.numerics.lanes import LANES, Lanes, add_where, lane_min, load, splat, store
from hpcmfp.numerics.vector_math import maximum, minimum
from hpcmfp.percolation import tuning
from hpcmfp.percolation.plan.cover import Cover
from hpcmfp.percolation.plan.spans import Spans


@inline
def _site_range(group: Any) -> range:
    return range(whole(group.first_site), whole(group.end_site))


@kernel
def total_and_lowest(table: np.ndarray, cover: Cover, sets: int, total_row: int, lowest_row: int) -> None:
    """Of each set, from those rows on. The lowest values are left out if `lowest_row` is negative."""
    for batch in range(len(table)):
        rows = table[batch]
        for position in range(sets):
            store(rows, total_row + position, 0.0)
            if lowest_row >= 0:
                store(rows, lowest_row + position, np.inf)
        for group in cover.groups:
            total = splat(0.0)
            lowest = splat(np.inf)
            for index in _site_range(group):
                value = load(rows, cover.sites[unsigned(index)])
                total += value
                lowest = minimum(lowest, value)
            for position in range(whole(group.start), whole(group.stop)):
                store(rows, total_row + position, load(rows, total_row + position) + total)
                if lowest_row >= 0:
                    store(rows, lowest_row + position, minimum(lowest, load(rows, lowest_row + position)))


@kernel
def highest(table: np.ndarray, cover: Cover, sets: int, first_row: int) -> None:
    """Of each set, or 0 if it is empty."""
    for batch in range(len(table)):
        rows = table[batch]
        for position in range(sets):
            store(rows, first_row + position, 0.0)
        for group in cover.groups:
            most = splat(0.0)
            for index in _site_range(group):
                most = maximum(most, load(rows, cover.sites[unsigned(index)]))
            for row in range(first_row + group.start, first_row + group.stop):
                store(rows, row, maximum(most, load(rows, row)))


@inline
def part_below(value: Lanes, limit: Lanes, running: Lanes) -> Lanes:
    return add_where(value < limit, running, value)


@inline
def _find_horizons(rows: np.ndarray, queries: np.ndarray, least_from: np.ndarray, horizons: np.ndarray) -> None:
    """For each query, the row from which on no lane has a value under its own.

    Rows go down the lattice, and thresholds rise with depth. So a buoyant finger's old frontier is past the horizon.
    """
    least = splat(np.inf)
    for row in range(len(least_from) - 1, -1, -1):
        least = minimum(least, load(rows, row))
        least_from[unsigned(row)] = lane_min(least)
    for query in range(len(queries)):
        limit = -lane_min(0.0 - load(rows, queries[query]))
        row = 0
        left = len(least_from)
        while left > 1:  # a binary search without branches
            half = left >> 1
            row += half * (least_from[unsigned(row + half)] < limit)
            left -= half
        horizons[query] = row + 1


@inline
def _add_to_three(
    rows: np.ndarray, sites: np.ndarray, group: Any, queries: np.ndarray, query: int, row: int, horizon: int
) -> None:
    """Three sums and their limits are as many as AVX2's registers hold."""
    limit0 = load(rows, queries[unsigned(query)])
    limit1 = load(rows, queries[unsigned(query + 1)])
    limit2 = load(rows, queries[unsigned(query + 2)])
    sum0 = load(rows, row)
    sum1 = load(rows, row + 1)
    sum2 = load(rows, row + 2)
    for index in _site_range(group):
        site = sites[unsigned(index)]
        if site >= horizon:
            break
        value = load(rows, site)
        sum0 = part_below(value, limit0, sum0)
        sum1 = part_below(value, limit1, sum1)
        sum2 = part_below(value, limit2, sum2)
    store(rows, row, sum0)
    store(rows, row + 1, sum1)
    store(rows, row + 2, sum2)


@kernel
def _sum_below_by_pairs(table: np.ndarray, cover: Cover, queries: np.ndarray, site_rows: int, first_row: int) -> None:
    least_from = np.empty(site_rows)
    horizons = np.empty(len(queries), np.int64)
    for batch in range(len(table)):
        rows = table[batch]
        _find_horizons(rows, queries, least_from, horizons)
        for query in range(len(queries)):
            store(rows, first_row + query, 0.0)
        for group in cover.groups:
            first_single = group.stop - (group.stop - group.start) % 3
            for query in range(group.start, first_single, 3):
                horizon = max(max(horizons[query], horizons[query + 1]), horizons[query + 2])
                _add_to_three(rows, cover.sites, group, queries, query, first_row + query, horizon)
            for query in range(first_single, group.stop):
                limit = load(rows, queries[unsigned(query)])
                below = load(rows, first_row + query)
                for index in _site_range(group):
                    below = part_below(load(rows, cover.sites[unsigned(index)]), limit, below)
                store(rows, first_row + query, below)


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
                left = spans.starts[span] + len(queries)
                right = spans.stops[span] + len(queries)
                while left < right:
                    tree[left] += value * (left & 1)
                    tree[right - 1] += value * (right & 1)
                    left = (left + 1) >> 1
                    right >>= 1
            added += 1
        node = query + len(queries)
        total = 0.0
        while node:
            total += tree[node]
            node >>= 1
        sums[query] = total


def sum_below(table: np.ndarray, spans: Spans, cover: Cover, queries: np.ndarray, first_row: int) -> None:
    """For each query, sum the values under that of row `queries[i]`, over the spans that cover position i."""
    if (spans.stops - spans.starts).sum() <= tuning.SORTING_PAYS_FROM * (len(spans.sites) + len(queries)):
        _sum_below_by_pairs(table, cover, queries, int(spans.sites.max(initial=-1)) + 1, first_row)
        return
    rows = np.concatenate([spans.sites, queries])
    sums = np.empty(len(queries))
    for batch, lane in np.ndindex(len(table), LANES):
        values = table[batch, : rows.max() + 1, lane].copy()
        _sum_below_in_order(values, spans, queries, np.argsort(values[rows]), sums)
        table[batch, first_row : first_row + len(queries), lane] = sums
