"""Shrink the lattice to one gap's graph. `gap_graph` explains the words."""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.jit import allocating, inline, kernel, routine, whole
from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.lattice import GAS, WATER

_UNSEEN = -1
_LISTED = -2  # seen, but in no node
_NONE = -1

_PAIR = record_type(group=np.int32, value=np.int32)


class Groups(NamedTuple):
    """Group i is values[starts[i]:starts[i + 1]]."""

    starts: np.ndarray
    values: np.ndarray


class Grid(NamedTuple):
    """The lattice at a gap's start, and room to flood it."""

    phases: np.ndarray
    offsets: np.ndarray
    node_at: np.ndarray  # by site. It is all _UNSEEN between gaps
    seen: np.ndarray  # the sites that are not _UNSEEN, in the order in which they were found

    @classmethod
    def of(cls, phases: np.ndarray, offsets: np.ndarray) -> Self:
        return cls(phases, offsets, np.full(len(phases), _UNSEEN, np.int32), np.empty(len(phases), np.int32))


class Contraction(NamedTuple):
    links: Groups  # the nodes that each node borders
    cells: Groups  # and the cells
    old_counts: np.ndarray
    idle_clusters: int
    singles: np.ndarray  # their sites
    bulks: Groups  # of sites
    parts: Groups  # the sites of their old blocks, until the next gap is contracted


@inline
def _append(pairs: np.ndarray, count: int, group: int, value: int) -> int:
    pairs[count].group = group
    pairs[count].value = value
    return count + 1


@allocating
def _grouped(pairs: np.ndarray, count: int, groups: int) -> Groups:
    """The first `count` pairs, by counting sort."""
    starts = np.empty(groups + 1, np.int32)
    values = np.empty(count, np.int32)
    for group in range(groups + 1):
        starts[group] = 0
    for index in range(count):
        starts[pairs[index].group] += 1
    for group in range(groups):
        starts[group + 1] += starts[group]
    for index in range(count - 1, -1, -1):
        pair = pairs[index]
        starts[pair.group] -= 1
        values[starts[pair.group]] = pair.value
    return Groups(starts, values)


@inline
def _mark(grid: Grid, stop: int, site: int, node: int) -> int:
    """List the site at `stop`, the end of those seen. Returns the new end."""
    grid.node_at[site] = node
    grid.seen[stop] = site
    return stop + 1


@inline
def _is_unseen(grid: Grid, site: int, phase: int) -> bool:
    return grid.phases[site] == phase and grid.node_at[site] == _UNSEEN


@routine
def _flood(grid: Grid, start: int, stop: int) -> int:
    """Spread the node of seen[start:stop] over the gas that it joins, listing those sites. Returns the new stop."""
    node = grid.node_at[grid.seen[start]]
    while start < stop:
        for offset in grid.offsets:
            site = grid.seen[start] + offset
            if _is_unseen(grid, site, GAS):
                stop = _mark(grid, stop, site, node)
        start += 1
    return stop


@routine
def _unmark(grid: Grid, start: int, stop: int) -> None:
    for index in range(start, stop):
        grid.node_at[grid.seen[index]] = _UNSEEN


@routine
def _count_idle_clusters(grid: Grid, start: int) -> int:
    clusters = 0
    stop = start
    for site in range(len(grid.phases)):
        if _is_unseen(grid, site, GAS):
            first = stop
            stop = _flood(grid, first, _mark(grid, first, site, _LISTED))
            exposed = False
            while first < stop and not exposed:
                for offset in grid.offsets:
                    exposed |= grid.phases[grid.seen[first] + offset] == WATER
                first += 1
            clusters += exposed
    _unmark(grid, start, stop)
    return clusters


@allocating
def _find_nodes(grid: Grid, sources: np.ndarray, events: np.ndarray) -> tuple[Groups, np.ndarray]:
    """Mark the sites of every node. Returns the links, and where each part's old blocks start among those seen."""
    source = len(events)
    stop = 0
    for node in range(source):
        stop = _mark(grid, stop, events[node], node)
    for site in sources:
        stop = _mark(grid, stop, site, source)
    part_starts = np.empty(source * len(grid.offsets) + 2, np.int32)
    part_starts[0] = stop
    part_starts[1] = stop = _flood(grid, source, stop)
    nodes = source + 1
    links = np.empty(2 * source * len(grid.offsets), _PAIR)
    count = 0
    for node in range(source):
        for offset in grid.offsets:
            site = events[node] + offset
            if _is_unseen(grid, site, GAS):
                stop = _flood(grid, stop, _mark(grid, stop, site, nodes))
                nodes += 1
                part_starts[nodes - source] = stop
            if grid.node_at[site] > node:
                count = _append(links, count, node, grid.node_at[site])
                count = _append(links, count, grid.node_at[site], node)
    return _grouped(links, count, nodes), part_starts[: nodes - source + 1]


@routine
def _list_water(grid: Grid, gas_stop: int) -> int:
    """List the water beside the nodes, after their own sites. Returns the new stop."""
    stop = gas_stop
    for index in range(gas_stop):
        for offset in grid.offsets:
            site = grid.seen[index] + offset
            if _is_unseen(grid, site, WATER):
                stop = _mark(grid, stop, site, _LISTED)
    return stop


@inline
def _sole_part(grid: Grid, site: int, source: int, mobility: bool) -> int:
    """The one part that decides whose frontier this water belongs to, or _NONE."""
    part = _NONE
    alone = True
    for offset in grid.offsets:
        node = grid.node_at[site + offset]
        if node == source and not mobility:
            return source
        if node >= 0:
            alone &= node >= source and (part < 0 or part == node)
            part = node
    return part if alone else _NONE


@allocating
def _find_cells(
    grid: Grid, water: np.ndarray, nodes: int, source: int, invasions: int, mobility: bool
) -> tuple[Groups, np.ndarray, Groups]:
    """Share out the water. Returns the cells of each node, the sites of the singles, and those of each bulk."""
    owners = np.empty(len(water), np.int32)
    sizes = np.empty(nodes, np.int32)
    for node in range(nodes):
        sizes[node] = 0
    for index in range(len(water)):
        owners[index] = _sole_part(grid, water[index], source, mobility)
        if owners[index] != _NONE:
            sizes[owners[index]] += 1

    bulk_of = np.empty(nodes, np.int32)
    bulks = 0
    single_count = invasions + len(water)
    for node in range(nodes):
        bulk_of[node] = _NONE
        if sizes[node] > invasions:  # a bulk costs one sum for each invasion, so a smaller one is cheaper as singles
            bulk_of[node] = bulks
            bulks += 1
            single_count -= sizes[node]

    singles = np.empty(single_count, np.int32)
    in_bulks = np.empty(len(water), _PAIR)
    for node in range(invasions):
        singles[node] = grid.seen[node]
    count = 0
    for index in range(len(water)):
        if owners[index] != _NONE and bulk_of[owners[index]] != _NONE:
            count = _append(in_bulks, count, bulk_of[owners[index]], water[index])
        else:
            singles[invasions + index - count] = water[index]
    bulk_sites = _grouped(in_bulks, count, bulks)

    borders = np.empty(single_count * len(grid.offsets) + bulks, _PAIR)
    count = 0
    for cell in range(single_count):
        for offset in grid.offsets:
            if grid.node_at[singles[cell] + offset] >= 0:
                count = _append(borders, count, grid.node_at[singles[cell] + offset], cell)
    for node in range(nodes):
        if bulk_of[node] != _NONE:
            count = _append(borders, count, node, single_count + bulk_of[node])
    return _grouped(borders, count, nodes), singles, bulk_sites


@kernel
def contract(grid: Grid, sources: np.ndarray, events: np.ndarray, invasions: int, mobility: bool) -> Contraction:
    """Contract a gap whose `events` are its invaded sites, then its lost ones."""
    links, part_starts = _find_nodes(grid, sources, events)
    source = len(events)
    nodes = len(links.starts) - 1
    gas_stop = whole(part_starts[-1])
    idle_clusters = _count_idle_clusters(grid, gas_stop) if mobility else 0
    stop = _list_water(grid, gas_stop)
    cells, singles, bulks = _find_cells(grid, grid.seen[gas_stop:stop], nodes, source, invasions, mobility)
    _unmark(grid, 0, stop)
    old_counts = np.empty(nodes, np.int32)
    for node in range(nodes):
        part = node - source
        old_counts[node] = part_starts[part + 1] - part_starts[part] if part >= 0 else whole(node >= invasions)
    return Contraction(links, cells, old_counts, idle_clusters, singles, bulks, Groups(part_starts, grid.seen))
