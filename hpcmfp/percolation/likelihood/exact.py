"""The exact sum over a gap's orderings: list its states once, then evaluate them for eight members at a time."""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.buffers import doubled
from hpcmfp.numerics.jit import kernel, routine, unsigned, whole
from hpcmfp.numerics.lanes import LANES, load, store
from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.likelihood.forced import Forced, add_forced, is_forced, new_forced, put_off
from hpcmfp.percolation.likelihood.step import advance, log_of, rescale, total_weight
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.moves import layer_count, list_moves, most_moves
from hpcmfp.percolation.plan.records import longest_code
from hpcmfp.percolation.plan.search import adopt, new_search, restart

LAYER = record_type(words=np.int32, children=np.int32)  # `words` is the length of its records
EXACT_GAP = record_type(number=np.int64, inputs=np.int64, layers=np.int64)


class GapCode(NamedTuple):
    code: np.ndarray
    layers: np.ndarray  # of LAYER
    log_orderings: float  # -inf if no ordering is possible


@kernel
def _list_states(graph: GapGraph, budget: int) -> tuple[np.ndarray, np.ndarray, float]:
    search = new_search(graph, budget + 1, budget + most_moves(graph))
    restart(search)
    counts = search.counts[0]
    code = np.empty(2 * longest_code(graph), np.int32)
    layers = np.empty(layer_count(graph), LAYER)
    everything = np.empty(budget, np.int32)
    states = 1
    log_orderings = 0.0
    for layer in range(len(layers)):
        start = counts.code_length
        for state in range(states):
            if counts.code_length + longest_code(graph) > len(code):
                code = doubled(code, counts.code_length)
            list_moves(graph, search, code, layer, state)
            if counts.children > budget:
                return code, layers, np.nan
        states = layers[layer].children = counts.children
        layers[layer].words = counts.code_length - start
        budget -= states
        orderings = 0.0
        for child in range(states):
            everything[child] = child
            orderings += search.children[child].orderings
        for child in range(states):
            search.children[child].orderings /= orderings
        log_orderings += np.log(orderings)
        adopt(search, layer, everything, states)
    return code[: search.counts[0].code_length], layers, log_orderings  # `counts` alone would not keep `search` alive


def list_states(graph: GapGraph, budget: int) -> GapCode | None:
    """Every state and move of the gap, or None if it has more than `budget` states."""
    most_states = (graph.invasions + 3) << min(graph.invasions + graph.losses, 40)
    code, layers, log_orderings = _list_states(graph, min(budget, most_states))
    return None if np.isnan(log_orderings) else GapCode(code.copy(), layers, log_orderings)


class Program(NamedTuple):
    """All exact gaps of a movie, end to end."""

    gaps: np.ndarray  # of EXACT_GAP
    input_rows: np.ndarray  # where each input is in the table
    layers: np.ndarray
    code: np.ndarray
    most_inputs: int
    most_states: int

    @classmethod
    def join(cls, gaps: list[tuple[int, np.ndarray, GapCode]]) -> Self:
        sizes = np.array([(number, len(rows), len(listed.layers)) for number, rows, listed in gaps], EXACT_GAP)
        nothing = np.empty(0, np.int32)
        layers = np.concatenate([np.empty(0, LAYER), *(listed.layers for _, _, listed in gaps)])
        return cls(
            gaps=sizes,
            input_rows=np.concatenate([nothing, *(rows for _, rows, _ in gaps)], dtype=np.int32),
            layers=layers,
            code=np.concatenate([nothing, *(listed.code for _, _, listed in gaps)]),
            most_inputs=int(sizes["inputs"].max(initial=0)),
            most_states=int(layers["children"].max(initial=1)),
        )


class _Room(NamedTuple):
    inputs: np.ndarray  # of one gap
    weights: np.ndarray  # (2, state and model, lane): before a layer and after it, by turns
    exponents: np.ndarray  # by model: the power of 2 that has been taken out of the weights
    forced: Forced


@routine
def _score_batch(
    program: Program, rows: np.ndarray, laws: np.ndarray, room: _Room, log_probability: np.ndarray, by_gap: bool
) -> None:
    models = len(laws)
    code = program.code
    inputs = room.inputs
    before = room.weights[0]
    after = room.weights[1]
    first_input = first_layer = start = forced = 0
    for model in range(models):
        store(before, model, 1.0)
        store(room.exponents, model, 0.0)
    for gap in program.gaps:
        for index in range(gap.inputs):
            store(inputs, index, load(rows, program.input_rows[unsigned(first_input + index)]))
        first_input += gap.inputs
        states = 1
        for index in range(first_layer, first_layer + gap.layers):
            layer = program.layers[unsigned(index)]
            states = whole(layer.children)
            if is_forced(code, start, layer.words):
                put_off(code, start, inputs, room.forced, forced)
                forced += 1
            else:
                advance(code, start, start + layer.words, inputs, laws, before, after, states, inputs[:0])
                before, after = after, before
                rescale(before, states, models, room.exponents)
            start += layer.words
        first_layer += gap.layers
        for model in range(models if states != 1 else 0):  # the next gap starts from one state
            store(before, model, total_weight(before, states, models, model))
        if by_gap or first_layer == len(program.layers):
            first_row = gap.number * models * by_gap
            for model in range(models):
                store(log_probability, first_row + model, log_of(load(before, model), load(room.exponents, model)))
                store(before, model, 1.0)
                store(room.exponents, model, 0.0)
            add_forced(room.forced, forced, laws, log_probability, first_row)
            forced = 0


@kernel
def score_exact_gaps(program: Program, table: np.ndarray, laws: np.ndarray, log_probability: np.ndarray) -> None:
    """Fill in `log_probability`, which is (batch, gap, model, lane), or has one entry for all gaps together."""
    room = _Room(
        inputs=np.empty((program.most_inputs, LANES)),
        weights=np.empty((2, program.most_states * len(laws), LANES)),
        exponents=np.empty((len(laws), LANES)),
        forced=new_forced(len(program.layers)),
    )
    for batch in range(len(table)):
        _score_batch(program, table[batch], laws, room, log_probability[batch], log_probability.shape[1] > 1)
