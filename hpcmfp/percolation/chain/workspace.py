"""Room for the one gap that a chain is working on, and what the field says of that gap's clusters."""

from typing import Any, NamedTuple, Self

import numpy as np

from hpcmfp.numerics.bit_sets import first_bits, has, pop
from hpcmfp.numerics.jit import inline, unsigned
from hpcmfp.numerics.lanes import LANES, lane_min, lane_sum, load_at, mask_of, splat, where
from hpcmfp.numerics.vector_math import minimum
from hpcmfp.percolation.chain.clusters import MOST_TAKERS, Graphs, set_first_scene
from hpcmfp.percolation.chain.path_base import Offers
from hpcmfp.percolation.chain.state import INVADED, PLACE, Chain, bulk_below, entry_of, least
from hpcmfp.percolation.chain.timeline import Timeline

KEPT, TRIED = range(2)  # the chain's own path, and a proposal

_OPTION = np.dtype([(name, float) for name in ("below", "total", "constant", "weight", "kind", "faults")])


class Workspace(NamedTuple):
    graphs: Graphs
    offers: Offers
    totals: np.ndarray  # by cell: the sum of its T_e
    lowest: np.ndarray
    bulk_below: np.ndarray  # by invasion and bulk. A bulk whose total is below counts as a single does, and is 0 here
    highest: np.ndarray  # by node: T_t
    places: np.ndarray  # by invasion
    scenes: np.ndarray  # (KEPT or TRIED, step, word): before each step
    log_weights: np.ndarray  # (KEPT or TRIED, step)
    blocked: np.ndarray  # likewise: whether no cluster can make the step's events
    options: np.ndarray
    saved_path: np.ndarray
    chosen: np.ndarray  # steps

    @classmethod
    def of(cls, timeline: Timeline) -> Self:
        gaps = timeline.gaps
        invasions, cells, nodes, words = (int(gaps[name].max()) for name in ("invasions", "cells", "nodes", "words"))
        takers = np.zeros((MOST_TAKERS + 1, words), np.int64)
        return cls(
            Graphs(timeline.borders, takers, *np.zeros((4, words), np.int64)),
            Offers(*np.zeros((2, words), np.int64)),
            totals=np.zeros(cells + LANES),
            lowest=np.zeros(cells + LANES),
            bulk_below=np.empty((gaps["invasions"] * (gaps["cells"] - gaps["singles"])).max()),
            highest=np.empty(nodes),
            places=np.empty(invasions),
            scenes=np.empty((2, invasions + 1, 3 * words + 1), np.int64),
            log_weights=np.zeros((2, invasions)),
            blocked=np.zeros((2, invasions), np.int64),
            options=np.empty(MOST_TAKERS + 1, _OPTION),
            saved_path=np.empty((invasions, 2), np.int64),
            chosen=np.empty(invasions + 1, np.int64),
        )


@inline
def take_up(timeline: Timeline, chain: Chain, space: Workspace, gap: Any) -> None:
    """Gather what the field says of the gap."""
    bulks = gap.cells - gap.singles
    for cell in range(gap.singles):
        space.totals[cell] = space.lowest[cell] = chain.thresholds[timeline.entries[gap.entry + cell].row]
    for bulk in range(bulks):
        entry = timeline.entries[gap.entry + gap.singles + bulk]
        space.totals[gap.singles + bulk] = total = bulk_below(timeline, chain, entry, np.inf)
        for block in range(gap.invasions):
            own = space.totals[block]
            space.bulk_below[block * bulks + bulk] = 0.0 if total < own else bulk_below(timeline, chain, entry, own)
        if timeline.reinvasion:
            space.lowest[gap.singles + bulk] = least(timeline, chain, entry, 1.0)
    for node in range(gap.invasions, gap.nodes if timeline.reinvasion else 0):
        space.highest[node] = -least(timeline, chain, entry_of(timeline, gap, 64 * gap.cell_words + node), -1.0)
    for step in range(gap.step, gap.step + gap.invasions):
        space.places[chain.path[step, INVADED]] = chain.steps[PLACE, step]
    set_first_scene(space.graphs, gap, timeline.mobility, space.scenes[KEPT, 0])


@inline
def frontier_sums(space: Workspace, gap: Any, cluster: np.ndarray, block: int) -> tuple[float, float]:
    """Of the thresholds below the block's own, and of all."""
    own = space.totals[unsigned(block)]
    belows = totals = splat(0.0)
    for index in range(gap.cell_words):
        word = unsigned(cluster[unsigned(index)])
        cell = 64 * index
        while word:
            values = where(mask_of(word), load_at(space.totals, cell), 0.0)
            totals += values
            belows += where(values < own, values, 0.0)
            word >>= LANES
            cell += LANES
    below = lane_sum(belows)
    bulks = gap.cells - gap.singles
    for bulk in range(bulks):
        below += has(cluster, gap.singles + bulk) * space.bulk_below[unsigned(block * bulks + bulk)]
    return below, lane_sum(totals)


@inline
def lowest_on(space: Workspace, gap: Any, cluster: np.ndarray) -> float:
    """The lowest T_e on the cluster's frontier."""
    lowest = splat(np.inf)
    for index in range(gap.cell_words):
        word = unsigned(cluster[unsigned(index)])
        cell = 64 * index
        while word:
            lowest = minimum(lowest, where(mask_of(word), load_at(space.lowest, cell), np.inf))
            word >>= LANES
            cell += LANES
    return lane_min(lowest)


@inline
def old_bits(gap: Any, cluster: np.ndarray, index: int) -> int:
    """One word of the cluster's entries: its cells, and those of its nodes that are no invasions."""
    invasions = gap.invasions - 64 * (index - gap.cell_words) if index >= gap.cell_words else 0
    return cluster[unsigned(index)] & ~first_bits(invasions)


@inline
def old_blocks(timeline: Timeline, space: Workspace, gap: Any, cluster: np.ndarray) -> tuple[float, float]:
    """Their count, and their highest T_t."""
    count = highest = 0.0
    for index in range(gap.cell_words, gap.words):
        word = old_bits(gap, cluster, index)
        while word:
            node, word = pop(word, index - gap.cell_words)
            count += timeline.old_counts[unsigned(gap.node + node)]
            highest = max(highest, space.highest[unsigned(node)])
    return count, highest
