"""Find the losses that would leave a gap with no way to finish."""

from typing import Any

import numpy as np

from hpcmfp.numerics.jit import inline, routine
from hpcmfp.percolation.plan.gap_graph import GapGraph, holds_gas
from hpcmfp.percolation.plan.search import Search


@inline
def _clear_walk(graph: GapGraph, search: Search, done: np.ndarray) -> None:
    for number in range(len(search.nodes)):
        node = search.nodes[number]
        node.entered = node.spare_cut_off = 0
        node.next_link = graph.link_starts[number]
        node.events = number < len(done) and not done[number]
        node.spare_steps = node.events if number < graph.invasions else -node.events
        node.mobile_gas = graph.mobility and holds_gas(graph, done, number)


@inline
def _return_to(parent: Any, node: Any) -> None:
    """The walk has finished the node's subtree."""
    if node.low >= parent.entered:  # only the parent joins it to the root
        parent.spare_cut_off += node.spare_steps
        if node.events and (node.spare_steps < 0 or not node.mobile_gas):
            parent.can_go = False
    parent.low = min(parent.low, node.low)
    parent.events += node.events
    parent.spare_steps += node.spare_steps
    parent.mobile_gas += node.mobile_gas


@routine
def bar_dead_ends(graph: GapGraph, search: Search, done: np.ndarray, root: int) -> bool:
    """Without strays, each piece of gas and future gas needs a step for each loss, and a way to take steps.

    Clears `can_go` for the cut vertices (Hopcroft and Tarjan) whose loss would leave a piece without either.
    Returns whether the root's piece can afford to lose nothing now.
    """
    _clear_walk(graph, search, done)
    nodes = search.nodes
    stack = search.members
    stack[0] = root
    depth = 0
    clock = nodes[root].entered = nodes[root].low = 1
    while depth >= 0:
        node = nodes[stack[depth]]
        if node.next_link == graph.link_starts[stack[depth] + 1]:
            depth -= 1
            if depth >= 0:
                _return_to(nodes[stack[depth]], node)
            continue
        other = graph.links[node.next_link]
        node.next_link += 1
        if nodes[other].entered:
            node.low = min(node.low, nodes[other].entered)
        elif other < graph.invasions or holds_gas(graph, done, other):
            clock += 1
            nodes[other].entered = nodes[other].low = clock
            depth += 1
            stack[depth] = other
    for loss in range(graph.invasions, len(done)):
        if nodes[root].spare_steps + 1 < nodes[loss].spare_cut_off:
            nodes[loss].can_go = False
    return nodes[root].spare_steps >= 0
