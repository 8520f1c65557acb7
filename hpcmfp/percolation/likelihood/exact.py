"""The exact sum over a gap's orderings: list its states once, then evaluate them for eight members at a time."""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.jit import kernel, whole
from hpcmfp.numerics.lanes import LANES, load, store
from hpcmfp.percolation.likelihood.step import advance, normalise
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import layer_count, list_moves, longest_code, most_moves
from hpcmfp.percolation.plan.search import CHILDREN, CODE_LENGTH, adopt, new_search, restart


class GapCode(NamedTuple):
    code: np.ndarray
    layers: np.ndarray  # the length of each layer's records, and its count of children
    log_orderings: float  # -inf if no ordering is possible


@kernel
def _list_states(graph: GapGraph, budget: int) -> tuple[np.ndarray, np.ndarray, float]:
    search = new_search(
        len(graph.old_counts), graph.singles, graph.invasions + graph.losses, budget + 1, budget + most_moves(graph)
    )
    restart(search)
    code, layers = np.empty(2 * longest_code(graph), np.int32), np.zeros((layer_count(graph), 2), np.int32)
    everything = np.empty(budget, np.int32)
    states, log_orderings = whole(1), 0.0
    for layer in range(len(layers)):
        start = search.counts[CODE_LENGTH]
        for state in range(states):
            if search.counts[CODE_LENGTH] + longest_code(graph) > len(code):
                longer = np.empty(2 * len(code), np.int32)
                for i in range(search.counts[CODE_LENGTH]):
                    longer[i] = code[i]
                code = longer
            list_moves(graph, search, code, layer, state)
            if search.counts[CHILDREN] > budget:
                return code, layers, np.nan
        states, orderings = search.counts[CHILDREN], 0.0
        budget -= states
        layers[layer, 0], layers[layer, 1] = search.counts[CODE_LENGTH] - start, states
        for child in range(states):
            everything[child] = child
            orderings += search.child_orderings[child]
        for child in range(states):
            search.child_orderings[child] /= orderings
        log_orderings += np.log(orderings)
        adopt(search, layer, everything, states)
    return code[: search.counts[CODE_LENGTH]], layers, log_orderings


def list_states(graph: GapGraph, budget: int) -> GapCode | None:
    """Every state and move of the gap, or None if it has more than `budget` states."""
    most_states = (graph.invasions + 3) << min(graph.invasions + graph.losses, 40)
    code, layers, log_orderings = _list_states(graph, min(budget, most_states))
    return None if np.isnan(log_orderings) else GapCode(code.copy(), layers, log_orderings)


class Program(NamedTuple):
    """All exact gaps of a movie, end to end."""

    gaps: np.ndarray  # the gap's number, its count of inputs and its count of layers
    input_rows: np.ndarray  # where each input is in the table
    layers: np.ndarray
    code: np.ndarray
    most_inputs: int
    most_states: int

    @classmethod
    def join(cls, gaps: list[tuple[int, np.ndarray, GapCode]]) -> Self:
        counts = np.array([(gap, len(rows), len(listed.layers)) for gap, rows, listed in gaps], np.int64).reshape(-1, 3)
        nothing = np.empty(0, np.int32)
        layers = np.concatenate([nothing.reshape(0, 2), *(listed.layers for _, _, listed in gaps)])
        return cls(
            counts,
            np.concatenate([nothing, *(rows for _, rows, _ in gaps)], dtype=np.int32),
            layers,
            np.concatenate([nothing, *(listed.code for _, _, listed in gaps)]),
            int(counts[:, 1].max(initial=0)),
            int(layers[:, 1].max(initial=1)),
        )


@kernel
def add_exact_gaps(program: Program, table: np.ndarray, laws: np.ndarray, log_probability: np.ndarray) -> None:
    """Add to `log_probability`, which is (batch, gap, model, lane), or has one entry for all gaps together."""
    models = len(laws)
    inputs, unsorted = np.empty((program.most_inputs, LANES)), np.empty((0, LANES))
    before, after = np.empty((program.most_states * models, LANES)), np.empty((program.most_states * models, LANES))
    for batch in range(len(table)):
        rows = table[batch]
        first_input = layer = at = whole(0)
        for gap in range(len(program.gaps)):
            for i in range(program.gaps[gap, 1]):
                store(inputs, i, load(rows, program.input_rows[first_input + i]))
            first_input += program.gaps[gap, 1]
            entry = batch * log_probability.shape[1] + (program.gaps[gap, 0] if log_probability.shape[1] > 1 else 0)
            for model in range(models):
                store(before, model, 1.0)
            for _ in range(program.gaps[gap, 2]):
                stop, states = at + program.layers[layer, 0], whole(program.layers[layer, 1])
                advance(program.code, at, stop, inputs, laws, before, after, states, unsorted)
                normalise(after, states, models, log_probability, entry * models)
                before, after, at, layer = after, before, stop, layer + 1
