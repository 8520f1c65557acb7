"""Follow the gas of one gap through its events. Geometry only: no field or probability appears here.

A *cluster* is a bit set: `gap.cell_words` words for the cells on its frontier, then the words for its nodes. A *scene*
is the gas between two steps: the source's cluster, then a bit for each node that holds gas, then one for each node that
gas has touched, then the count of detached clusters that have a frontier. Only mobility needs the last two.
"""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.numerics.bit_sets import add, any_member, clear, copy, discard, first_bits, has, pop, unite
from hpcmfp.numerics.jit import inline, routine, unsigned, whole

MOST_TAKERS = 27  # a block has up to 26 neighbours, and one more row is scratch space


class Graphs(NamedTuple):
    """What a flood needs, and room for it."""

    borders: np.ndarray  # the timeline's
    takers: np.ndarray  # the clusters that could have invaded the latest block; the source's comes first
    merged: np.ndarray  # the cluster that holds it now
    piece: np.ndarray
    seen: np.ndarray
    reached: np.ndarray


@inline
def node_words(gap: Any) -> int:
    return gap.words - gap.cell_words


@inline
def scene_words(gap: Any) -> int:
    return gap.words + 2 * node_words(gap) + 1


@inline
def holds(gap: Any, cluster: np.ndarray, node: int) -> bool:
    return has(cluster, 64 * gap.cell_words + node)


@inline
def _gas_bit(gap: Any, node: int) -> int:
    return 64 * gap.words + node


@inline
def gas_word(gap: Any, scene: np.ndarray, index: int) -> int:
    return scene[unsigned(gap.words + index)]


@inline
def row_word(table: np.ndarray, gap: Any, node: int, index: int) -> int:
    """Of one of the timeline's tables that have a cluster's bit set for each node."""
    return table[unsigned(gap.row + node * gap.words + index)]


@inline
def _drop_invaded(gap: Any, scene: np.ndarray, cluster: np.ndarray) -> None:
    """From the cluster's frontier. An invasion has the same number as a cell and as a node."""
    for index in range((gap.invasions + 63) >> 6):
        cluster[unsigned(index)] &= ~(gas_word(gap, scene, index) & first_bits(gap.invasions - 64 * index))


@routine
def _flood(
    borders: np.ndarray, reached: np.ndarray, gap: Any, scene: np.ndarray, cluster: np.ndarray, root: int
) -> None:
    """Find the cluster that holds the root. It takes the words of nodes in turn, until a whole round adds none."""
    words = gap.words
    for index in range(words):
        cluster[unsigned(index)] = reached[unsigned(index)] = 0
    add(reached, 64 * gap.cell_words + root)
    index = root >> 6
    idle = 0
    while idle < node_words(gap):
        place = unsigned(gap.cell_words + index)
        unseen = gas_word(gap, scene, index) & ~cluster[place]
        waiting = reached[place] & unseen
        idle = 1 if waiting else idle + 1
        while waiting:
            node, waiting = pop(waiting, index)
            unseen &= ~(1 << (node & 63))
            row = gap.row + node * words
            waiting |= borders[unsigned(row) + place] & unseen
            for other in range(words):
                reached[unsigned(other)] |= borders[unsigned(row + other)]
        cluster[place] = gas_word(gap, scene, index) & ~unseen
        index = index + 1 if index + 1 < node_words(gap) else 0
    copy(reached, cluster, gap.cell_words)
    _drop_invaded(gap, scene, cluster)


@inline
def _count_piece(graphs: Graphs, gap: Any, scene: np.ndarray, node: int) -> int:
    """Mark the cluster of a gas node as seen. Returns 1 if it has a frontier."""
    _flood(graphs.borders, graphs.reached, gap, scene, graphs.piece, node)
    unite(graphs.piece, graphs.seen, gap.words)
    return whole(any_member(graphs.piece, gap.cell_words))


@inline
def _touch(graphs: Graphs, gap: Any, scene: np.ndarray, node: int) -> None:
    touched = gap.words + node_words(gap)
    for index in range(node_words(gap)):
        scene[unsigned(touched + index)] |= row_word(graphs.borders, gap, node, gap.cell_words + index)


@inline
def set_first_scene(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray) -> None:
    clear(scene, scene_words(gap))
    for index in range(node_words(gap)):
        scene[gap.words + index] = first_bits(gap.nodes - 64 * index) & ~first_bits(gap.invasions - 64 * index)
    _flood(graphs.borders, graphs.reached, gap, scene, scene, gap.invasions + gap.losses)
    if mobility:
        copy(scene, graphs.seen, gap.words)
        detached = gap.idle_clusters
        for node in range(gap.invasions, gap.nodes):
            _touch(graphs, gap, scene, node)
            if not holds(gap, graphs.seen, node):
                detached += _count_piece(graphs, gap, scene, node)
        scene[scene_words(gap) - 1] = detached


@inline
def open_word(gap: Any, mobility: bool, scene: np.ndarray, index: int) -> int:
    """One word of the invasions that a cluster could make. With mobility, it overlooks the gap's losses."""
    return scene[unsigned(gap.words + node_words(gap) + index if mobility else index)]


@inline
def is_open(gap: Any, mobility: bool, scene: np.ndarray, block: int) -> bool:
    return (open_word(gap, mobility, scene, block >> 6) >> (block & 63)) & 1 != 0


@inline
def _unseen_neighbour(graphs: Graphs, gap: Any, scene: np.ndarray, node: int, seen: np.ndarray) -> int:
    """A gas node that borders the node, and that the cluster `seen` does not hold; or else -1."""
    for index in range(node_words(gap)):
        place = gap.cell_words + index
        unseen = row_word(graphs.borders, gap, node, place) & gas_word(gap, scene, index) & ~seen[unsigned(place)]
        if unseen:
            return pop(unseen, index)[0]
    return -1


@inline
def invade(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray, block: int) -> int:
    """Fill the block with gas. Returns the count of `takers`; if there is none, `merged` is left empty."""
    attached = has(scene, block)
    merged = graphs.merged
    takers = whole(attached)
    for index in range(gap.words):
        merged[unsigned(index)] = graphs.takers[0, unsigned(index)] = scene[unsigned(index)] if attached else 0
    while attached or mobility:
        neighbour = _unseen_neighbour(graphs, gap, scene, block, merged)
        if neighbour < 0:
            break
        _flood(graphs.borders, graphs.reached, gap, scene, graphs.takers[takers], neighbour)
        unite(graphs.takers[takers], merged, gap.words)
        takers += mobility
        scene[scene_words(gap) - 1] -= mobility
    add(scene, _gas_bit(gap, block))
    if not (attached or mobility):
        return takers
    add(merged, 64 * gap.cell_words + block)
    for index in range(gap.cell_words):
        merged[unsigned(index)] |= row_word(graphs.borders, gap, block, index)
    _drop_invaded(gap, scene, merged)
    if attached:
        copy(merged, scene, gap.words)
    else:
        scene[scene_words(gap) - 1] += any_member(merged, gap.cell_words)
    if mobility:
        _touch(graphs, gap, scene, block)
    if takers == 0:
        clear(merged, gap.words)
    return takers


@inline
def lose(graphs: Graphs, gap: Any, mobility: bool, scene: np.ndarray, node: int) -> None:
    """Give the node's block back to the water. It is on no frontier until the next gap."""
    attached = holds(gap, scene, node)
    discard(scene, _gas_bit(gap, node))
    if attached:
        _flood(graphs.borders, graphs.reached, gap, scene, scene, gap.invasions + gap.losses)
    if not mobility:
        return
    copy(scene, graphs.seen, gap.words)
    pieces = 0
    while True:
        neighbour = _unseen_neighbour(graphs, gap, scene, node, graphs.seen)
        if neighbour < 0:
            break
        pieces += _count_piece(graphs, gap, scene, neighbour)
    was_counted = False
    if not attached:
        for index in range(gap.cell_words):
            graphs.piece[index] = row_word(graphs.borders, gap, node, index)
        _drop_invaded(gap, scene, graphs.piece)
        was_counted = pieces > 0 or any_member(graphs.piece, gap.cell_words)
    scene[scene_words(gap) - 1] += pieces - was_counted
