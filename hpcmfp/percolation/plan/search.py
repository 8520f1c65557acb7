"""The states of a gap, one layer at a time, with equal states merged.

A *state* is the set of the gap's events that have happened. States come in *layers*: each step has an invasion
layer and, with re-invasion, a loss layer. Between the two a state also has an *anchor*, a node of the cluster that
may now lose a block.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import subkey
from hpcmfp.numerics.jit import inline, kernel, routine

NOTHING = -1

CODE_LENGTH, CHILDREN, VISIT = range(3)
PARENT, EVENT, ANCHOR, BUCKET = range(4)


class Search(NamedTuple):
    """One layer of states, their children, and scratch space."""

    done: np.ndarray  # (layer parity, state, event)
    keys: np.ndarray  # a hash of each state's events
    anchors: np.ndarray
    orderings: np.ndarray  # how many paths reach each state
    children: np.ndarray  # (child, PARENT to BUCKET), by the first move that reached it
    child_keys: np.ndarray
    child_orderings: np.ndarray
    buckets: np.ndarray  # a hash table of child + 1
    counts: np.ndarray
    cell_ranks: np.ndarray  # records list singles in this order
    ranked_cells: np.ndarray
    cell_bits: np.ndarray
    node_visits: np.ndarray
    members: np.ndarray
    walk: np.ndarray
    can_go: np.ndarray


@kernel
def new_search(nodes: int, cells: int, events: int, states: int, children: int) -> Search:
    """Room for graphs of up to that many nodes, singles and events."""
    buckets = 2
    while buckets < 2 * children:
        buckets *= 2
    search = Search(
        np.empty((2, states, events), np.uint8),
        np.empty(states, np.uint64),
        np.empty(states, np.int32),
        np.empty(states),
        np.empty((children, 4), np.int32),
        np.empty(children, np.uint64),
        np.empty(children),
        np.zeros(buckets, np.int32),
        np.zeros(3, np.int64),
        np.empty(cells, np.int32),
        np.empty(cells, np.int32),
        np.zeros(cells // 64 + 1, np.int64),
        np.zeros(nodes, np.int64),
        np.empty(nodes, np.int32),
        np.empty((nodes, 7), np.int32),
        np.empty(nodes, np.int32),
    )
    for cell in range(cells):
        search.cell_ranks[cell] = search.ranked_cells[cell] = cell
    return search


@inline
def forget_children(search: Search) -> None:
    for child in range(search.counts[CHILDREN]):
        search.buckets[search.children[child, BUCKET]] = 0
    search.counts[CHILDREN] = 0


@routine
def restart(search: Search) -> None:
    """Go back to the one state in which nothing has happened."""
    forget_children(search)
    for event in range(search.done.shape[2]):
        search.done[0, 0, event] = 0
    search.keys[0], search.anchors[0], search.orderings[0], search.counts[CODE_LENGTH] = 0, NOTHING, 1.0, 0


@inline
def _anchor_key(anchor: int) -> np.uint64:
    return subkey(np.uint64(1), anchor)


@routine
def adopt(search: Search, layer: int, chosen: np.ndarray, count: int) -> None:
    """Make the children `chosen[:count]` the states of the next layer."""
    before, after = search.done[layer & 1], search.done[~layer & 1]
    for state in range(count):
        child = chosen[state]
        parent, event = search.children[child, PARENT], search.children[child, EVENT]
        anchor = search.children[child, ANCHOR]
        for other in range(after.shape[1]):
            after[state, other] = before[parent, other]
        if event != NOTHING:
            after[state, event] = 1
        search.keys[state], search.anchors[state] = search.child_keys[child] ^ _anchor_key(anchor), anchor
        search.orderings[state] = search.child_orderings[child]
    forget_children(search)


@inline
def child_of(search: Search, state: int, event: int, anchor: int) -> int:
    """The child that a move reaches, which is added if it is new."""
    key = search.keys[state] ^ _anchor_key(anchor)
    if event != NOTHING:
        key ^= subkey(np.uint64(0), event)
    bucket = np.int64(key) & (len(search.buckets) - 1)
    while search.buckets[bucket] and search.child_keys[search.buckets[bucket] - 1] != key:
        bucket = (bucket + 1) & (len(search.buckets) - 1)
    child = search.buckets[bucket] - 1
    if child < 0:
        child = search.counts[CHILDREN]
        search.buckets[bucket] = search.counts[CHILDREN] = child + 1
        search.child_keys[child], search.child_orderings[child] = key, 0.0
        search.children[child, PARENT], search.children[child, EVENT] = state, event
        search.children[child, ANCHOR], search.children[child, BUCKET] = anchor, bucket
    search.child_orderings[child] += search.orderings[state]
    return child
