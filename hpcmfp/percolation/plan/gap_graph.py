"""The small graph on which one gap's orderings can differ.

Gas that stays put is contracted into *parts*. The *nodes* are the invaded blocks, then the blocks that steps may
lose, then the source's part, then the other parts that an event touches. The water around them forms *cells*:
first *singles* (the invaded blocks, then others), then *bulks*, each the rest of one part's frontier.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import inline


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
