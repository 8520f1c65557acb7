"""Shrink the lattice to the small graph on which one gap's orderings can differ.

Gas that stays put is contracted into *parts*. The *nodes* are the invaded blocks, then the blocks that steps may
lose, then the source's part, then the other parts that an event touches. The water around them forms *cells*:
first *singles* (the invaded blocks, then others), then *bulks*, each the rest of one part's frontier.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import inline, kernel, routine
from hpcmfp.percolation.lattice import GAS, WATER

UNSEEN, _LISTED = -1, -2


class GapGraph(NamedTuple):
    invasions: int
    losses: int  # those that a step can make: none without re-invasion
    singles: int
    bulks: int
    link_starts: np.ndarray  # node n borders the nodes links[link_starts[n]:link_starts[n + 1]]
    links: np.ndarray
    cell_starts: np.ndarray  # and likewise these cells
    cells: np.ndarray
    old_counts: np.ndarray  # blocks of each node that could be lost
    water: int  # water blocks of the whole lattice at the gap's start
    old: int  # and its old blocks
    idle_clusters: int  # detached clusters with a frontier that no event touches
    reinvasion: bool
    strays: bool
    mobility: bool


@inline
def holds_gas(graph: GapGraph, done: np.ndarray, node: int) -> bool:
    return node >= len(done) or (done[node] == 1) == (node < graph.invasions)


@routine
def _flood(
    phases: np.ndarray, offsets: np.ndarray, node_at: np.ndarray, seen: np.ndarray, start: int, stop: int
) -> int:
    """Spread the node of seen[start:stop] over the gas that it joins, listing those sites. Returns the new stop."""
    node = node_at[seen[start]]
    while start < stop:
        for offset in offsets:
            site = seen[start] + offset
            if phases[site] == GAS and node_at[site] == UNSEEN:
                node_at[site] = node
                seen[stop] = site
                stop += 1
        start += 1
    return stop


@routine
def _count_idle_clusters(
    phases: np.ndarray, offsets: np.ndarray, node_at: np.ndarray, seen: np.ndarray, start: int
) -> int:
    clusters, stop = 0, start
    for site in range(len(phases)):
        if phases[site] == GAS and node_at[site] == UNSEEN:
            node_at[site], seen[stop], first = _LISTED, site, stop
            stop = _flood(phases, offsets, node_at, seen, first, first + 1)
            exposed = False
            while first < stop and not exposed:
                for offset in offsets:
                    exposed |= phases[seen[first] + offset] == WATER
                first += 1
            clusters += exposed
    for i in range(start, stop):
        node_at[seen[i]] = UNSEEN
    return clusters


@kernel
def _group(pairs: np.ndarray, count: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` (group, value) pairs as starts and values, by counting sort."""
    starts = np.zeros(groups + 2, np.int32)
    values = np.empty(count, np.int32)
    for i in range(count):
        starts[pairs[i, 0] + 2] += 1
    for group in range(groups):
        starts[group + 2] += starts[group + 1]
    for i in range(count):
        values[starts[pairs[i, 0] + 1]] = pairs[i, 1]
        starts[pairs[i, 0] + 1] += 1
    return starts[:-1], values


@routine
def _sole_part(site: int, offsets: np.ndarray, node_at: np.ndarray, source: int, mobility: bool) -> int:
    """The one part that decides whose frontier this water belongs to, or -1."""
    part, alone = -1, True
    for offset in offsets:
        node = node_at[site + offset]
        if node == source and not mobility:
            return source
        if node >= 0:
            alone &= node >= source and (part < 0 or part == node)
            part = node
    return part if alone else -1


@kernel
def contract(
    phases: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    events: np.ndarray,
    invasions: int,
    mobility: bool,
    node_at: np.ndarray,
    seen: np.ndarray,
) -> tuple:
    """Contract a gap whose `events` are its invaded sites, then its lost ones.

    `node_at` (all UNSEEN, and left so) and `seen` are scratch space of one entry for each site. Returns the arrays
    of `GapGraph` and the count of idle clusters, then the sites of the singles, of each bulk and of each part's
    old blocks.
    """
    source = len(events)
    for i in range(source + len(sources)):
        seen[i] = events[i] if i < source else sources[i - source]
        node_at[seen[i]] = min(i, source)
    part_starts = np.empty(source * len(offsets) + 2, np.int32)
    part_starts[0] = source + len(sources)
    part_starts[1] = gas_stop = _flood(phases, offsets, node_at, seen, source, source + len(sources))
    nodes, link_count = source + 1, 0
    pairs = np.empty((2 * source * len(offsets), 2), np.int32)
    for node in range(source):
        for offset in offsets:
            site = events[node] + offset
            if phases[site] == GAS and node_at[site] == UNSEEN:
                node_at[site], seen[gas_stop] = nodes, site
                nodes += 1
                part_starts[nodes - source] = gas_stop = _flood(phases, offsets, node_at, seen, gas_stop, gas_stop + 1)
            if node_at[site] > node:
                pairs[link_count, 0] = pairs[link_count + 1, 1] = node
                pairs[link_count, 1] = pairs[link_count + 1, 0] = node_at[site]
                link_count += 2
    link_starts, links = _group(pairs, link_count, nodes)
    idle_clusters = _count_idle_clusters(phases, offsets, node_at, seen, gas_stop) if mobility else 0

    stop = gas_stop
    for i in range(gas_stop):
        for offset in offsets:
            site = seen[i] + offset
            if phases[site] == WATER and node_at[site] == UNSEEN:
                node_at[site], seen[stop] = _LISTED, site
                stop += 1
    frontier = np.empty((stop - gas_stop, 2), np.int32)
    frontier_sizes = np.zeros(nodes + 1, np.int32)  # the last counts blocks of no single part
    for i in range(len(frontier)):
        frontier[i, 1] = seen[gas_stop + i]
        frontier[i, 0] = _sole_part(frontier[i, 1], offsets, node_at, source, mobility)
        frontier_sizes[frontier[i, 0]] += 1

    # A bulk costs one sum for each invasion, so a smaller frontier is cheaper as singles.
    bulk_of = np.empty(nodes + 1, np.int32)
    bulks, singles = 0, invasions
    for node in range(nodes + 1):
        if node < nodes and frontier_sizes[node] > invasions:
            bulk_of[node] = bulks
            bulks += 1
        else:
            bulk_of[node] = -1
            singles += frontier_sizes[node]
    single_sites = np.empty(singles, np.int32)
    singles, in_bulks = invasions, 0
    for i in range(invasions):
        single_sites[i] = events[i]
    for i in range(len(frontier)):
        if bulk_of[frontier[i, 0]] < 0:
            single_sites[singles] = frontier[i, 1]
            singles += 1
        else:
            frontier[in_bulks, 0], frontier[in_bulks, 1] = bulk_of[frontier[i, 0]], frontier[i, 1]
            in_bulks += 1
    bulk_starts, bulk_sites = _group(frontier, in_bulks, bulks)

    pairs, count = np.empty((singles * len(offsets) + bulks, 2), np.int32), 0
    for cell in range(singles):
        for offset in offsets:
            if node_at[single_sites[cell] + offset] >= 0:
                pairs[count, 0], pairs[count, 1] = node_at[single_sites[cell] + offset], cell
                count += 1
    old_counts = np.empty(nodes, np.int32)
    for node in range(nodes):
        if bulk_of[node] >= 0:
            pairs[count, 0], pairs[count, 1] = node, singles + bulk_of[node]
            count += 1
        part = node - source
        old_counts[node] = part_starts[part + 1] - part_starts[part] if part >= 0 else int(node >= invasions)
    cell_starts, cells = _group(pairs, count, nodes)

    for i in range(stop):
        node_at[seen[i]] = UNSEEN
    return (
        (link_starts, links, cell_starts, cells, old_counts),
        idle_clusters,
        single_sites,
        (bulk_starts, bulk_sites),
        (part_starts[: nodes - source + 1], seen),
    )
