"""Find the losses that would leave a gap with no way to finish."""

import numpy as np

from hpcmfp.numerics.jit import routine
from hpcmfp.percolation.plan.gap_graph import GapGraph, holds_gas
from hpcmfp.percolation.plan.search import Search


@routine
def bar_dead_ends(graph: GapGraph, search: Search, done: np.ndarray, root: int) -> bool:
    """Without strays, each piece of gas and future gas needs a step for each loss, and a way to take steps.

    Clears `can_go` for the cut vertices (Hopcroft and Tarjan) whose loss would leave a piece without either.
    Returns whether the root's piece can afford to lose nothing now.
    """
    entered, low, next_link, events, spare_steps, gas, spare_cut_off = 0, 1, 2, 3, 4, 5, 6
    walk, stack = search.walk, search.members
    for node in range(len(graph.old_counts)):
        pending = np.int64(node < len(done) and not done[node])
        walk[node, entered], walk[node, next_link], walk[node, spare_cut_off] = 0, graph.link_starts[node], 0
        walk[node, events], walk[node, spare_steps] = pending, pending if node < graph.invasions else -pending
        walk[node, gas] = graph.mobility and holds_gas(graph, done, node)
    stack[0], depth = root, 0
    clock = walk[root, entered] = walk[root, low] = 1
    while depth >= 0:
        node = stack[depth]
        if walk[node, next_link] < graph.link_starts[node + 1]:
            other = graph.links[walk[node, next_link]]
            walk[node, next_link] += 1
            if walk[other, entered]:
                walk[node, low] = min(walk[node, low], walk[other, entered])
            elif other < graph.invasions or holds_gas(graph, done, other):
                clock, depth = clock + 1, depth + 1
                stack[depth], walk[other, entered], walk[other, low] = other, clock, clock
            continue
        depth -= 1
        if depth >= 0:
            parent = stack[depth]
            if walk[node, low] >= walk[parent, entered]:
                walk[parent, spare_cut_off] += walk[node, spare_steps]
                if walk[node, events] and (walk[node, spare_steps] < 0 or not walk[node, gas]):
                    search.can_go[parent] = 0
            walk[parent, low] = min(walk[parent, low], walk[node, low])
            for column in events, spare_steps, gas:
                walk[parent, column] += walk[node, column]
    for node in range(graph.invasions, len(done)):
        if walk[root, spare_steps] + 1 < walk[node, spare_cut_off]:
            search.can_go[node] = 0
    return walk[root, spare_steps] >= 0
