"""The states of a gap, one layer at a time, with equal states merged.

A *state* is the set of the gap's events that have happened. States come in *layers*: each step has an invasion
layer and, with re-invasion, a loss layer. Between the two a state also has an *anchor*, a node of the cluster that
may now lose a block.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import subkey
from hpcmfp.numerics.jit import allocating, inline, routine, unsigned
from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.plan.gap_graph import GapGraph

NOTHING = -1

STATE = record_type(
    key=np.uint64,  # a hash of its events
    orderings=np.float64,  # how many paths reach it
    anchor=np.int32,
)
CHILD = record_type(
    key=np.uint64,  # a hash of its events and its anchor
    orderings=np.float64,
    anchor=np.int32,
    parent=np.int32,  # of the first move that reached it
    event=np.int32,  # of that move
    bucket=np.int32,
)
NODE = record_type(
    visit=np.int64,  # the last in which a survey reached it
    can_go=np.bool_,  # whether it may be lost now
    # The depth-first walk of `cut_vertices`:
    entered=np.int32,
    low=np.int32,  # the earliest entry that its subtree links to
    next_link=np.int32,
    events=np.int32,  # that are still to come in its subtree
    spare_steps=np.int32,  # the invasions among those, less the losses
    mobile_gas=np.int32,  # nodes of its subtree that could take steps if they were detached
    spare_cut_off=np.int32,  # the spare steps that its loss would cut off
)
COUNTS = record_type(code_length=np.int64, children=np.int64, visit=np.int64)


class Search(NamedTuple):
    """One layer of states, their children, and scratch space."""

    done: np.ndarray  # (layer parity, state, event)
    states: np.ndarray  # of STATE
    children: np.ndarray  # of CHILD
    buckets: np.ndarray  # a hash table of child + 1
    counts: np.ndarray  # one COUNTS
    nodes: np.ndarray  # of NODE
    members: np.ndarray  # the nodes of the cluster that was surveyed last
    ranked_cells: np.ndarray  # records list singles in this order
    cell_ranks: np.ndarray  # its inverse
    frontier: np.ndarray  # a bit set of ranks


@allocating
def new_search(graph: GapGraph, states: int, children: int) -> Search:
    """With room for that many states and children in a layer."""
    buckets = 2
    while buckets < 2 * children:
        buckets *= 2
    search = Search(
        done=np.empty((2, states, graph.invasions + graph.losses), np.uint8),
        states=np.empty(states, STATE),
        children=np.empty(children, CHILD),
        buckets=np.empty(buckets, np.int32),
        counts=np.empty(1, COUNTS),
        nodes=np.empty(len(graph.old_counts), NODE),
        members=np.empty(len(graph.old_counts), np.int32),
        ranked_cells=np.empty(graph.singles, np.int32),
        cell_ranks=np.empty(graph.singles, np.int32),
        frontier=np.empty(graph.singles // 64 + 1, np.int64),
    )
    search.counts[0].children = search.counts[0].visit = 0
    for bucket in range(buckets):
        search.buckets[bucket] = 0
    for node in range(len(search.nodes)):
        search.nodes[node].visit = 0
    for cell in range(graph.singles):
        search.cell_ranks[cell] = search.ranked_cells[cell] = cell
    for index in range(len(search.frontier)):
        search.frontier[index] = 0
    return search


@inline
def forget_children(search: Search) -> None:
    counts = search.counts[0]
    for child in range(counts.children):
        search.buckets[search.children[child].bucket] = 0
    counts.children = 0


@routine
def restart(search: Search) -> None:
    """Go back to the one state in which nothing has happened."""
    forget_children(search)
    for event in range(search.done.shape[2]):
        search.done[0, 0, event] = 0
    first = search.states[0]
    first.key = 0
    first.anchor = NOTHING
    first.orderings = 1.0
    search.counts[0].code_length = 0


@inline
def _anchor_key(anchor: int) -> np.uint64:
    return subkey(np.uint64(1), anchor)


@routine
def adopt(search: Search, layer: int, chosen: np.ndarray, count: int) -> None:
    """Make the children `chosen[:count]` the states of the next layer."""
    before = search.done[layer & 1]
    after = search.done[~layer & 1]
    for number in range(count):
        child = search.children[chosen[number]]
        for event in range(after.shape[1]):
            after[number, event] = before[child.parent, event]
        if child.event != NOTHING:
            after[number, child.event] = 1
        state = search.states[number]
        state.key = child.key ^ _anchor_key(child.anchor)
        state.anchor = child.anchor
        state.orderings = child.orderings
    forget_children(search)


@inline
def child_of(search: Search, state: int, event: int, anchor: int) -> int:
    """The child that a move reaches, which is added if it is new."""
    parent = search.states[unsigned(state)]
    key = parent.key ^ _anchor_key(anchor)
    if event != NOTHING:
        key ^= subkey(np.uint64(0), event)
    last_bucket = len(search.buckets) - 1
    bucket = np.int64(key) & last_bucket
    while search.buckets[unsigned(bucket)]:
        number = search.buckets[unsigned(bucket)] - 1
        child = search.children[unsigned(number)]
        if child.key == key:
            child.orderings += parent.orderings
            return number
        bucket = (bucket + 1) & last_bucket
    number = search.counts[0].children
    search.buckets[unsigned(bucket)] = search.counts[0].children = number + 1
    child = search.children[unsigned(number)]
    child.key = key
    child.orderings = parent.orderings
    child.anchor = anchor
    child.parent = state
    child.event = event
    child.bucket = bucket
    return number
