"""Start a chain in a gap where q, the uniform choice of each move, can run into a dead end.

A beam follows q. It gives one ordering that reaches the end, and an unbiased estimate of the chance of doing so,
which is exact while no layer is wider than the beam. Together they are a properly weighted draw.
"""

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform
from hpcmfp.numerics.jit import kernel, whole
from hpcmfp.numerics.thinning import thin
from hpcmfp.percolation.chain.state import INVADED, LOST, OPTION
from hpcmfp.percolation.plan import moves
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import MOVES, move_at, record_length
from hpcmfp.percolation.plan.search import CHILDREN, CODE_LENGTH, adopt, new_search, restart


def has_dead_ends(graph: GapGraph) -> bool:
    return not graph.strays and graph.losses > 0 and graph.invasions > 1


@kernel
def draw_past_dead_ends(
    graph: GapGraph, lifeline: np.ndarray, width: int, draws: np.ndarray, path: np.ndarray
) -> float:
    """Fill in the gap's path, and return the logarithm of that chance: -inf if the whole beam ends."""
    room, events = width + 2, graph.invasions + graph.losses
    most = room * moves.most_moves(graph)
    search = new_search(len(graph.old_counts), graph.singles, events, room, most)
    code, chosen = np.empty(moves.longest_code(graph), np.int32), np.empty(room, np.int32)
    weights, child_weights, promise = np.empty(room), np.zeros(most), np.empty(most)
    # For each child, one move into it, drawn by its flow: the state that it leaves, its event and its option.
    ways, trail = np.empty((most, 3), np.int32), np.empty((2 * graph.invasions, room, 3), np.int32)
    options = np.empty(events + 1, np.int32)
    restart(search)
    states, weights[0], log_chance = whole(1), 1.0, 0.0
    for layer in range(len(trail)):
        for state in range(states):
            search.counts[CODE_LENGTH] = record = count = 0
            moves.list_moves(graph, search, code, layer, state)
            while record < search.counts[CODE_LENGTH]:
                count += code[record + MOVES]
                record += record_length(code, record)
            for event in range(len(options)):
                options[event] = 0
            record = whole(0)
            while record < search.counts[CODE_LENGTH]:
                for move in range(code[record + MOVES]):
                    event, child = move_at(graph, code, record, move)
                    child_weights[child] += weights[state] / count
                    if next_uniform(draws) * child_weights[child] <= weights[state] / count:
                        ways[child, 0], ways[child, 1], ways[child, 2] = state, event, options[event]
                    options[event] += 1
                record += record_length(code, record)
        children, total = search.counts[CHILDREN], 0.0
        if children == 0:
            return -np.inf
        for child in range(children):
            total += child_weights[child]
        for child in range(children):
            promise[child] = np.inf if search.child_keys[child] == lifeline[layer] else child_weights[child] / total
        states, log_chance = thin(promise, children, width, next_uniform(draws), chosen), log_chance + np.log(total)
        for state in range(states):
            weights[state] = child_weights[chosen[state]] / total / promise[chosen[state]]
            for column in range(3):
                trail[layer, state, column] = ways[chosen[state], column]
        for child in range(children):
            child_weights[child] = 0.0
        adopt(search, layer, chosen, states)
    state = 0
    for step in range(graph.invasions - 1, -1, -1):
        state, path[step, LOST] = trail[2 * step + 1, state, 0], trail[2 * step + 1, state, 1]
        path[step, INVADED], path[step, OPTION] = trail[2 * step, state, 1], trail[2 * step, state, 2]
        state = trail[2 * step, state, 0]
    return log_chance
