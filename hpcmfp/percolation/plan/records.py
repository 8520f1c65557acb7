"""How the moves from a state are written down. `moves` writes the records, and `step.advance` evaluates them.

A gap's *code* is an array of int32 words that holds its records end to end. Each record is:

    HEADER | rows of bulks | rows of singles | rows of old blocks | a MOVE for each child

Rows refer to the gap's *inputs*: T_e of each single; then for each bulk its total, its lowest T_e and its sum
below each invasion; then the highest T_t of each lost block and part.
"""

from typing import Any

import numpy as np

from hpcmfp.numerics.jit import inline, whole
from hpcmfp.numerics.records import record_type, record_view
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.search import NOTHING

# The operations, and the operand of their moves:
SELECT = 0  # a cluster invades one of its frontier (Eq. 20): that block's position among the record's singles
FLAT = 1  # a step whose probability no threshold changes: its event, or NOTHING
RELEASE = 2  # a cluster may lose a block (Eq. 18): that block's row, or NOTHING

HEADER = record_type(
    operation=np.int16,
    attached=np.bool_,  # RELEASE: whether the cluster holds the source
    state=np.int32,
    bulks=np.int32,  # the counts of what follows the header
    singles=np.int32,
    old_rows=np.int32,
    moves=np.int32,
    weight_row=np.int32,  # SELECT and FLAT: the kind of step, as a row of `laws.law`
    divisor=np.int32,  # how many clusters, water blocks or old blocks share a probability equally
    old_left=np.int32,  # RELEASE: n and j of the refund in `laws.log_stray_losses`
    losses_left=np.int32,
)
MOVE = record_type(operand=np.int32, child=np.int32)
HEADER_WORDS = HEADER.itemsize // 4
MOVE_WORDS = MOVE.itemsize // 4

# From the first of a bulk's inputs, which is its total:
BULK_LOWEST = 1
BULK_BELOW = 2

header_at = record_view(HEADER)
move_at = record_view(MOVE)


@inline
def first_move(header: Any) -> int:
    """In words from the record's start."""
    return HEADER_WORDS + header.bulks + header.singles + header.old_rows


@inline
def record_length(header: Any) -> int:
    return first_move(header) + MOVE_WORDS * header.moves


@inline
def longest_code(graph: GapGraph) -> int:
    """A bound on the length of one state's records."""
    return (HEADER_WORDS + 1 + MOVE_WORDS) * (len(graph.old_counts) + 1) + (1 + MOVE_WORDS) * len(graph.cells)


@inline
def bulk_row(graph: GapGraph, bulk: int) -> int:
    return graph.singles + bulk * (BULK_BELOW + graph.invasions)


@inline
def terminal_offset(graph: GapGraph) -> int:
    """From a lost block's or part's node to its row."""
    return bulk_row(graph, graph.bulks) - graph.invasions


@inline
def event_and_child(graph: GapGraph, code: np.ndarray, record: int, number: int) -> tuple[int, int]:
    """Of one of a record's moves. The event may be NOTHING."""
    header = header_at(code, record)
    move = move_at(code, record + first_move(header) + MOVE_WORDS * number)
    event = whole(move.operand)
    if header.operation == SELECT:
        event = whole(code[record + HEADER_WORDS + header.bulks + event])
    elif header.operation == RELEASE and event != NOTHING:
        event -= terminal_offset(graph)
    return event, whole(move.child)
