"""Follow the gas of one gap through its events. Geometry only: no field or probability appears here.

A *cluster* is a bit set: `gap.cell_words` words for the cells on its frontier, then the words for its nodes. A *scene*
is the gas between two steps: the source's cluster, then a bit for each node that holds gas, then the count of detached
clusters that have a frontier. Only models with mobility keep that count.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import add, any_member, clear, copy, discard, has, unite
from hpcmfp.numerics.jit import inline, routine, unsigned, whole

MOST_TAKERS = 27  # a block has up to 26 neighbours, and one more row is scratch space


class Graphs(NamedTuple):
    """The timeline's arrays that a flood needs, and room for it."""

    link_starts: np.ndarray
    links: np.ndarray
    cell_starts: np.ndarray
    cells: np.ndarray
    stack: np.ndarray
    takers: np.ndarray  # the clusters that could have invaded the latest block; the source's comes first
    merged: np.ndarray  # the cluster that holds it now
    piece: np.ndarray
    seen: np.ndarray


@inline
def scene_words(gap: Any) -> int:
    return 2 * gap.words - gap.cell_words + 1


@inline
def holds(gap: Any, cluster: np.ndarray, node: int) -> bool:
    return has(cluster, 64 * gap.cell_words + node)


@inline
def _gas_bit(gap: Any, node: int) -> int:
    return 64 * gap.words + node


@inline
def _first_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << max(count, 0)) - 1


@inline
def _links(graphs: Graphs, gap: Any, node: int) -> range:
    return range(graphs.link_starts[unsigned(gap.node + node)], graphs.link_starts[unsigned(gap.node + node + 1)])


@inline
def _add_frontier(graphs: Graphs, gap: Any, scene: np.ndarray, cluster: np.ndarray, node: int) -> None:
    for link in range(graphs.cell_starts[unsigned(gap.node + node)], graphs.cell_starts[unsigned(gap.node + node + 1)]):
        cell = whole(graphs.cells[unsigned(link)])
        if cell >= gap.invasions or not has(scene, _gas_bit(gap, cell)):
            add(cluster, cell)


@routine
def _flood(graphs: Graphs, gap: Any, scene: np.ndarray, cluster: np.ndarray, root: int) -> None:
    """Find the cluster that holds the root."""
    clear(cluster, gap.words)
    add(cluster, 64 * gap.cell_words + root)
    graphs.stack[0] = root
    depth = 1
    while depth:
        depth -= 1
        node = graphs.stack[unsigned(depth)]
        _add_frontier(graphs, gap, scene, cluster, node)
        for link in _links(graphs, gap, node):
            other = whole(graphs.links[unsigned(link)])
            if has(scene, _gas_bit(gap, other)) and not holds(gap, cluster, other):
                add(cluster, 64 * gap.cell_words + other)
                graphs.stack[unsigned(depth)] = other
                depth += 1


@inline
def _count_if_new(graphs: Graphs, gap: Any, scene: np.ndarray, node: int) -> int:
    """1 if the node is in a cluster that has a frontier, and that was not seen before."""
    if not has(scene, _gas_bit(gap, node)) or holds(gap, graphs.seen, node):
        return 0
    _flood(graphs, gap, scene, graphs.piece, node)
    unite(graphs.piece, graphs.seen, gap.words)
    return whole(any_member(graphs.piece, gap.cell_words))


@inline
def set_first_scene(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray) -> None:
    clear(scene, scene_words(gap))
    for node in range(gap.invasions, gap.nodes):
        add(scene, _gas_bit(gap, node))
    _flood(graphs, gap, scene, scene, gap.invasions + gap.losses)
    if mobility:
        copy(scene, graphs.seen, gap.words)
        detached = gap.idle_clusters
        for node in range(gap.invasions, gap.nodes):
            detached += _count_if_new(graphs, gap, scene, node)
        scene[scene_words(gap) - 1] = detached


@inline
def pending_events(gap: Any, scene: np.ndarray, pending: np.ndarray) -> None:
    """Fill a bit set with the invasions that hold no gas yet, and the losses that still do."""
    for index in range((gap.invasions + gap.losses + 63) >> 6):
        events = _first_bits(gap.invasions + gap.losses - 64 * index)
        pending[index] = (scene[gap.words + index] ^ _first_bits(gap.invasions - 64 * index)) & events


@inline
def can_invade(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray, block: int) -> bool:
    """Whether a cluster that may grow has the block on its frontier."""
    if has(scene, block):
        return True
    if mobility:
        for link in _links(graphs, gap, block):
            if has(scene, _gas_bit(gap, whole(graphs.links[unsigned(link)]))):
                return True
    return False


@inline
def invade(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray, block: int) -> int:
    """Fill the block with gas. Returns the count of `takers`; if there is one, `merged` is set too."""
    attached = has(scene, block)
    merged = graphs.merged
    takers = 0
    if not (attached or mobility):
        add(scene, _gas_bit(gap, block))
        return takers
    if attached:
        copy(scene, graphs.takers[0], gap.words)
        copy(scene, merged, gap.words)
        takers = 1
    else:
        clear(merged, gap.words)
    for link in _links(graphs, gap, block):
        node = whole(graphs.links[unsigned(link)])
        if has(scene, _gas_bit(gap, node)) and not holds(gap, merged, node):
            _flood(graphs, gap, scene, graphs.takers[takers], node)
            unite(graphs.takers[takers], merged, gap.words)
            takers += mobility
            scene[scene_words(gap) - 1] -= mobility
    add(scene, _gas_bit(gap, block))
    add(merged, 64 * gap.cell_words + block)
    _add_frontier(graphs, gap, scene, merged, block)
    discard(merged, block)
    if attached:
        copy(merged, scene, gap.words)
    else:
        scene[scene_words(gap) - 1] += any_member(merged, gap.cell_words)
    return takers


@inline
def lose(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray, node: int) -> None:
    """Give the node's block back to the water. It is on no frontier until the next gap."""
    attached = holds(gap, scene, node)
    discard(scene, _gas_bit(gap, node))
    if attached:
        _flood(graphs, gap, scene, scene, gap.invasions + gap.losses)
    if mobility:
        copy(scene, graphs.seen, gap.words)
        pieces = 0
        for link in _links(graphs, gap, node):
            pieces += _count_if_new(graphs, gap, scene, whole(graphs.links[unsigned(link)]))
        was_counted = False
        if not attached:
            clear(graphs.piece, gap.cell_words)
            _add_frontier(graphs, gap, scene, graphs.piece, node)
            was_counted = pieces > 0 or any_member(graphs.piece, gap.cell_words)
        scene[scene_words(gap) - 1] += pieces - was_counted
