"""List the moves that lead on from a state of a gap, as `records`. No field or probability appears here."""

from typing import Any

import numpy as np

from hpcmfp.numerics.bit_sets import add, discard, pop
from hpcmfp.numerics.jit import inline, routine, unsigned, whole
from hpcmfp.percolation.laws import CERTAIN, KIND_WEIGHTS, MOBILE, SOURCE, STRAY
from hpcmfp.percolation.plan.cut_vertices import bar_dead_ends
from hpcmfp.percolation.plan.gap_graph import GapGraph, holds_gas
from hpcmfp.percolation.plan.records import (
    FLAT,
    HEADER_WORDS,
    MOVE_WORDS,
    RELEASE,
    SELECT,
    bulk_row,
    header_at,
    move_at,
    record_length,
    terminal_offset,
)
from hpcmfp.percolation.plan.search import NOTHING, Search, child_of


@inline
def layer_count(graph: GapGraph) -> int:
    return graph.invasions * (2 if graph.reinvasion else 1)


@inline
def most_moves(graph: GapGraph) -> int:
    """A bound on the children of one state."""
    return max(graph.invasions * (1 + graph.strays + graph.mobility), graph.losses + 1)


@inline
def _put(counts: Any, code: np.ndarray, row: int) -> None:
    code[unsigned(counts.code_length)] = row
    counts.code_length += 1


@inline
def _add_move(search: Search, code: np.ndarray, header: Any, operand: int, event: int, anchor: int) -> None:
    counts = search.counts[0]
    move = move_at(code, counts.code_length)
    move.operand = operand
    move.child = child_of(search, header.state, event, anchor)
    counts.code_length += MOVE_WORDS
    header.moves += 1


@inline
def _open_record(counts: Any, code: np.ndarray, operation: int, state: int, weight_row: int, divisor: int) -> Any:
    header = header_at(code, counts.code_length)
    for _ in range(HEADER_WORDS):
        _put(counts, code, 0)
    header.operation = operation
    header.state = state
    header.weight_row = weight_row
    header.divisor = divisor
    return header


@routine
def _survey(graph: GapGraph, search: Search, code: np.ndarray, header: Any, done: np.ndarray, root: int) -> int:
    """Write the frontier of the cluster that holds `root`, and list its nodes in `members`. Returns their count."""
    counts = search.counts[0]
    members = search.members
    members[0] = root
    search.nodes[root].visit = counts.visit
    count = 1
    head = 0
    while head < count:
        node = members[unsigned(head)]
        head += 1
        for link in range(graph.link_starts[unsigned(node)], graph.link_starts[unsigned(node + 1)]):
            other = graph.links[unsigned(link)]
            if search.nodes[unsigned(other)].visit != counts.visit and holds_gas(graph, done, other):
                search.nodes[unsigned(other)].visit = counts.visit
                members[unsigned(count)] = other
                count += 1
        for link in range(graph.cell_starts[unsigned(node)], graph.cell_starts[unsigned(node + 1)]):
            cell = graph.cells[unsigned(link)]
            if cell >= graph.singles:
                _put(counts, code, bulk_row(graph, cell - graph.singles))
                header.bulks += 1
            else:
                add(search.frontier, whole(search.cell_ranks[unsigned(cell)]))
    for head in range(count):
        if members[head] < graph.invasions:  # no longer water
            discard(search.frontier, whole(search.cell_ranks[members[head]]))
    end = counts.code_length
    for index in range(len(search.frontier)):
        word = search.frontier[index]
        search.frontier[index] = 0
        while word:
            rank, word = pop(word, index)
            code[unsigned(end)] = search.ranked_cells[unsigned(rank)]
            end += 1
    header.singles = end - counts.code_length
    counts.code_length = end
    return count


@routine
def _list_invasions(graph: GapGraph, search: Search, code: np.ndarray, state: int, done: np.ndarray) -> None:
    counts = search.counts[0]
    source = len(done)
    first_record = counts.code_length
    source_open = False
    mobile_clusters = graph.idle_clusters
    for turn in range(len(graph.old_counts) + 1 if graph.mobility else 1):
        root = turn - 1 if turn else source
        if search.nodes[root].visit == counts.visit or not holds_gas(graph, done, root):
            continue
        record = counts.code_length
        header = _open_record(counts, code, SELECT, state, MOBILE if turn else SOURCE, 1)
        _survey(graph, search, code, header, done, root)
        if header.bulks + header.singles:
            source_open |= turn == 0
            mobile_clusters += turn > 0
        singles = record + HEADER_WORDS + header.bulks
        for position in range(header.singles):
            cell = code[unsigned(singles + position)]
            if cell < graph.invasions:
                anchor = (cell if turn else source) if graph.reinvasion else NOTHING
                _add_move(search, code, header, position, cell, anchor)
        if header.moves == 0:
            counts.code_length = record
    if graph.strays:
        header = _open_record(counts, code, FLAT, state, STRAY, graph.water)
        for event in range(graph.invasions):
            if done[event]:
                header.divisor -= 1
            else:
                _add_move(search, code, header, event, event, NOTHING)
    record = first_record
    while record < counts.code_length:  # weights are rescaled over the kinds of step that are possible
        header = header_at(code, record)
        if header.weight_row == MOBILE:
            header.divisor = mobile_clusters
        header.weight_row += KIND_WEIGHTS + 3 * (source_open + 2 * (mobile_clusters > 0))
        record += record_length(header)


@inline
def losses_left(graph: GapGraph, done: np.ndarray) -> int:
    left = graph.losses
    for event in range(graph.invasions, len(done)):
        left -= whole(done[event])
    return left


@routine
def _list_losses(
    graph: GapGraph, search: Search, code: np.ndarray, state: int, done: np.ndarray, later_steps: int
) -> None:
    counts = search.counts[0]
    anchor = whole(search.states[state].anchor)
    if anchor == NOTHING:
        header = _open_record(counts, code, FLAT, state, CERTAIN, 1)
        _add_move(search, code, header, NOTHING, NOTHING, NOTHING)
        return
    header = _open_record(counts, code, RELEASE, state, 0, 0)
    count = _survey(graph, search, code, header, done, anchor)
    header.attached = search.nodes[len(done)].visit == counts.visit
    offset = terminal_offset(graph)
    old_rows = counts.code_length
    for index in range(count):
        node = search.members[index]
        if graph.old_counts[node]:
            _put(counts, code, offset + node)
            search.nodes[node].can_go = node < len(done)
            header.old_rows += 1
            header.divisor += graph.old_counts[node]
    left = losses_left(graph, done)
    header.losses_left = max(left, 1) if graph.strays else 1
    header.old_left = graph.old - graph.losses + left if graph.strays else 1
    may_keep_all = graph.strays or left == 0 or bar_dead_ends(graph, search, done, anchor)
    most_left = graph.losses if graph.strays else later_steps
    for at in range(old_rows, old_rows + header.old_rows):
        node = code[at] - offset
        if search.nodes[node].can_go and left - 1 <= most_left:
            _add_move(search, code, header, code[at], node, NOTHING)
    if may_keep_all and left <= most_left:
        _add_move(search, code, header, NOTHING, NOTHING, NOTHING)


@routine
def list_moves(graph: GapGraph, search: Search, code: np.ndarray, layer: int, state: int) -> None:
    """Append the state's records to `code`, and its children to the search. Plain dead ends are left out."""
    done = search.done[layer & 1, state]
    search.counts[0].visit += 1
    if graph.reinvasion and layer & 1:
        _list_losses(graph, search, code, state, done, graph.invasions - 1 - layer // 2)
    else:
        _list_invasions(graph, search, code, state, done)
