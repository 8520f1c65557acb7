"""List the moves that lead on from a state of a gap. Geometry only: no field or probability appears here.

Moves are written as records of integers, which `step.advance` evaluates:

    header | rows of bulks | rows of singles | rows of old blocks | (operand, child state) for each move

Rows refer to the gap's *inputs*: T_e of each single; then for each bulk its total, its lowest T_e and its sum
below each invasion; then the highest T_t of each lost block and part.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpcmfp.numerics.jit import inline, routine, whole
from hpcmfp.percolation.laws import CERTAIN, KIND_WEIGHTS, MOBILE, SOURCE, STRAY
from hpcmfp.percolation.plan.cut_vertices import bar_dead_ends
from hpcmfp.percolation.plan.gap_graph import GapGraph, holds_gas
from hpcmfp.percolation.plan.search import CODE_LENGTH, NOTHING, VISIT, Search, child_of

# A move's operand is a position among the singles, an event, or the row of a lost block; or else NOTHING.
SELECT, FLAT, RELEASE = range(3)
OPERATION, STATE, BULKS, SINGLES, OLD_ROWS, MOVES, WEIGHT_ROW, DIVISOR, OLD_LEFT, LOSSES_LEFT, HEADER = range(11)
ATTACHED = WEIGHT_ROW  # in a RELEASE record, whose DIVISOR is the cluster's count of old blocks


@inline
def layer_count(graph: GapGraph) -> int:
    return graph.invasions * (2 if graph.reinvasion else 1)


@inline
def most_moves(graph: GapGraph) -> int:
    """A bound on the children of one state."""
    return max(graph.invasions * (1 + graph.strays + graph.mobility), graph.losses + 1)


@inline
def longest_code(graph: GapGraph) -> int:
    """A bound on the length of one state's records."""
    return (HEADER + 3) * (len(graph.old_counts) + 1) + 3 * len(graph.cells)


@inline
def _put(search: Search, code: np.ndarray, value: int) -> None:
    code[search.counts[CODE_LENGTH]] = value
    search.counts[CODE_LENGTH] += 1


@inline
def _add_move(search: Search, code: np.ndarray, record: int, operand: int, event: int, anchor: int) -> None:
    child = child_of(search, code[record + STATE], event, anchor)
    code[record + MOVES] += 1
    _put(search, code, operand)
    _put(search, code, child)


@inline
def _open_record(search: Search, code: np.ndarray, operation: int, state: int, weight_row: int, divisor: int) -> int:
    record = search.counts[CODE_LENGTH]
    for field in range(HEADER):
        code[record + field] = 0
    code[record + OPERATION], code[record + STATE] = operation, state
    code[record + WEIGHT_ROW], code[record + DIVISOR] = weight_row, divisor
    search.counts[CODE_LENGTH] += HEADER
    return record


@inline
def record_length(code: np.ndarray, record: int) -> int:
    return HEADER + code[record + BULKS] + code[record + SINGLES] + code[record + OLD_ROWS] + 2 * code[record + MOVES]


@inline
def terminal_offset(graph: GapGraph) -> int:
    """From a lost block's or part's node to its row."""
    return graph.singles + graph.bulks * (graph.invasions + 2) - graph.invasions


@inline
def move_at(graph: GapGraph, code: np.ndarray, record: int, move: int) -> tuple[int, int]:
    """The event (or NOTHING) and the child of one of a record's moves."""
    at = record + record_length(code, record) - 2 * (code[record + MOVES] - move)
    event = whole(code[at])
    if code[record + OPERATION] == SELECT:
        event = whole(code[record + HEADER + code[record + BULKS] + event])
    elif code[record + OPERATION] == RELEASE and event != NOTHING:
        event -= terminal_offset(graph)
    return event, whole(code[at + 1])


@routine
def _survey(graph: GapGraph, search: Search, code: np.ndarray, record: int, done: np.ndarray, root: int) -> int:
    """Write the frontier of the cluster that holds `root`, and list its nodes in `members`. Returns their count."""
    members, bits, visit = search.members, search.cell_bits, search.counts[VISIT]
    members[0], search.node_visits[root], count, head = root, visit, 1, 0
    while head < count:
        node = members[head]
        head += 1
        for link in range(graph.link_starts[node], graph.link_starts[node + 1]):
            other = graph.links[link]
            if search.node_visits[other] != visit and holds_gas(graph, done, other):
                members[count], search.node_visits[other] = other, visit
                count += 1
        for link in range(graph.cell_starts[node], graph.cell_starts[node + 1]):
            cell = graph.cells[link]
            if cell >= graph.singles:
                _put(search, code, graph.singles + (cell - graph.singles) * (graph.invasions + 2))
                code[record + BULKS] += 1
            else:
                bits[search.cell_ranks[cell] >> 6] |= 1 << (search.cell_ranks[cell] & 63)
    for head in range(count):
        if members[head] < graph.invasions:  # no longer water
            bits[search.cell_ranks[members[head]] >> 6] &= ~(1 << (search.cell_ranks[members[head]] & 63))
    start = at = search.counts[CODE_LENGTH]
    for index in range(graph.singles // 64 + 1):
        word, bits[index] = bits[index], 0
        while word:
            code[at] = search.ranked_cells[64 * index + trailing_zeros(word)]
            at += 1
            word &= word - 1
    code[record + SINGLES], search.counts[CODE_LENGTH] = at - start, at
    return count


@routine
def list_invasions(graph: GapGraph, search: Search, code: np.ndarray, state: int, done: np.ndarray) -> None:
    source, first_record = len(done), search.counts[CODE_LENGTH]
    source_open, mobile_clusters = False, graph.idle_clusters
    for turn in range(len(graph.old_counts) + 1 if graph.mobility else 1):
        root = turn - 1 if turn else source
        if search.node_visits[root] == search.counts[VISIT] or not holds_gas(graph, done, root):
            continue
        record = _open_record(search, code, SELECT, state, MOBILE if turn else SOURCE, 1)
        _survey(graph, search, code, record, done, root)
        if code[record + BULKS] + code[record + SINGLES]:
            source_open |= turn == 0
            mobile_clusters += turn > 0
        for position in range(code[record + SINGLES]):
            cell = code[record + HEADER + code[record + BULKS] + position]
            if cell < graph.invasions:
                anchor = (cell if turn else source) if graph.reinvasion else NOTHING
                _add_move(search, code, record, position, cell, anchor)
        if code[record + MOVES] == 0:
            search.counts[CODE_LENGTH] = record
    if graph.strays:
        record = _open_record(search, code, FLAT, state, STRAY, graph.water)
        for event in range(graph.invasions):
            if done[event]:
                code[record + DIVISOR] -= 1
            else:
                _add_move(search, code, record, event, event, NOTHING)
    record = first_record
    while record < search.counts[CODE_LENGTH]:  # weights are rescaled over the kinds of step that are possible
        if code[record + WEIGHT_ROW] == MOBILE:
            code[record + DIVISOR] = mobile_clusters
        code[record + WEIGHT_ROW] += KIND_WEIGHTS + 3 * (source_open + 2 * (mobile_clusters > 0))
        record += record_length(code, record)


@inline
def losses_left(graph: GapGraph, done: np.ndarray) -> int:
    left = graph.losses
    for event in range(graph.invasions, len(done)):
        left -= whole(done[event])
    return left


@routine
def list_losses(
    graph: GapGraph, search: Search, code: np.ndarray, state: int, done: np.ndarray, later_steps: int
) -> None:
    if search.anchors[state] == NOTHING:
        _add_move(search, code, _open_record(search, code, FLAT, state, CERTAIN, 1), NOTHING, NOTHING, NOTHING)
        return
    record = _open_record(search, code, RELEASE, state, 0, 0)
    count = _survey(graph, search, code, record, done, search.anchors[state])
    code[record + ATTACHED] = search.node_visits[len(done)] == search.counts[VISIT]
    offset = terminal_offset(graph)
    rows = search.counts[CODE_LENGTH]
    for i in range(count):
        node = search.members[i]
        if graph.old_counts[node]:
            _put(search, code, offset + node)
            search.can_go[node] = node < len(done)
            code[record + OLD_ROWS] += 1
            code[record + DIVISOR] += graph.old_counts[node]
    left = losses_left(graph, done)
    code[record + LOSSES_LEFT] = max(left, 1) if graph.strays else 1
    code[record + OLD_LEFT] = graph.old - graph.losses + left if graph.strays else 1
    may_keep_all = graph.strays or left == 0 or bar_dead_ends(graph, search, done, search.anchors[state])
    most_left = graph.losses if graph.strays else later_steps
    for at in range(rows, rows + code[record + OLD_ROWS]):
        if search.can_go[code[at] - offset] and left - 1 <= most_left:
            _add_move(search, code, record, code[at], code[at] - offset, NOTHING)
    if may_keep_all and left <= most_left:
        _add_move(search, code, record, NOTHING, NOTHING, NOTHING)


@routine
def list_moves(graph: GapGraph, search: Search, code: np.ndarray, layer: int, state: int) -> None:
    """Append the state's records to `code`, and its children to the search. Plain dead ends are left out."""
    done = search.done[layer & 1, state]
    search.counts[VISIT] += 1
    if graph.reinvasion and layer & 1:
        list_losses(graph, search, code, state, done, graph.invasions - 1 - layer // 2)
    else:
        list_invasions(graph, search, code, state, done)
