"""A plan laid out by step, so that a chain finds the steps that one block bears on.

An *entry* is a single, slot, lost block or part of one gap. It has a byte of flags for each step of that gap, which
says whether the chain's ordering puts it in the step's cluster or on its frontier. A *run* is a stretch of
consecutive steps, with consecutive flags, over which one threshold belongs to entries.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.plan import LinkedGap, Plan

# Columns of `gaps`, `entries` and `runs`.
INVASIONS, LOSSES, SINGLES, SLOTS, WATER, OLD, IDLE, STEP, EVENT, ENTRY, NODE, LINK, CELL = range(13)
FLAGS, POSITION, FIRST_RUN, END_RUN = range(4)
RUN_FLAGS, RUN_STEP, RUN_LENGTH, RUN_PLACE = range(4)


class Course(NamedTuple):
    gaps: np.ndarray  # from STEP on, where the gap's items start; a last row ends them
    link_starts: np.ndarray  # all the gaps' graphs, end to end
    links: np.ndarray
    cell_starts: np.ndarray
    cells: np.ndarray
    old_counts: np.ndarray
    entries: np.ndarray  # its runs are those of the places FIRST_RUN:END_RUN whose stop is past its POSITION
    run_stops: np.ndarray  # by place
    runs: np.ndarray  # sorted by threshold row: T_e of each block, then T_t
    run_starts: np.ndarray
    event_rows: np.ndarray  # the threshold row of each event
    invasions: np.ndarray  # events, sorted by block
    invasion_starts: np.ndarray
    step_gaps: np.ndarray
    flag_count: int
    reinvasion: bool
    strays: bool
    mobility: bool


@inline
def graph_of(course: Course, gap: int) -> GapGraph:
    this, following = course.gaps[gap], course.gaps[gap + 1]
    starts = slice(this[NODE] + gap, following[NODE] + gap + 1)
    return GapGraph(
        this[INVASIONS],
        this[LOSSES],
        this[SINGLES],
        this[SLOTS],
        course.link_starts[starts],
        course.links[this[LINK] : following[LINK]],
        course.cell_starts[starts],
        course.cells[this[CELL] : following[CELL]],
        course.old_counts[this[NODE] : following[NODE]],
        this[WATER],
        this[OLD],
        this[IDLE],
        course.reinvasion,
        course.strays,
        course.mobility,
    )


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, *sizes.shape[1:]), np.int64), np.cumsum(sizes, axis=0)])


def _entry_rows(gap: LinkedGap) -> np.ndarray:
    """The table row of each entry; for a slot, that of its total."""
    graph, rows = gap.graph, gap.input_rows
    old = graph.singles + graph.slots * (graph.invasions + 2)
    return np.concatenate([rows[: graph.singles], rows[graph.singles : old : graph.invasions + 2], rows[old:]])


def _event_rows(graph: GapGraph, entry_rows: np.ndarray) -> np.ndarray:
    return np.concatenate([entry_rows[: graph.invasions], entry_rows[graph.singles + graph.slots :][: graph.losses]])


def _may_count(graph: GapGraph, entries: int) -> np.ndarray:
    """Which entries a step can flag. For a lone invasion without re-invasion, only the source's frontier."""
    if graph.invasions > 1 or graph.reinvasion:
        return np.ones(entries, bool)
    counts = np.arange(entries) >= graph.singles
    counts[graph.cells[graph.cell_starts[1] : graph.cell_starts[2]]] = True
    counts[0] = False
    return counts


def lay_out(plan: Plan) -> Course:
    graphs, rows = [gap.graph for gap in plan.gaps], plan.rows
    by_gap = [_entry_rows(gap) for gap in plan.gaps]
    facts = [(*g[:4], g.water, g.old, g.idle_clusters) for g in graphs]
    sizes = np.array(
        [
            (g.invasions, g.invasions + g.losses, len(entries), len(g.old_counts), len(g.links), len(g.cells))
            for g, entries in zip(graphs, by_gap, strict=True)
        ]
    )
    gaps = np.hstack([np.array([*facts, facts[-1]]), _starts(sizes)])
    steps, entry_rows = sizes[:, 0], np.concatenate(by_gap)

    # Slots and parts keep their order along tracks. Entries of one block follow, each a span of its own.
    slots, parts, alone = rows.lowest - rows.total, rows.end - rows.highest, entry_rows < rows.total
    positions = np.where(entry_rows >= rows.highest, entry_rows - rows.highest + slots, entry_rows - rows.total)
    positions[alone] = slots + parts + np.arange(alone.sum())
    span_rows = np.concatenate([plan.frontiers.sites, plan.parts.sites, entry_rows[alone]])
    starts = np.concatenate([plan.frontiers.starts, plan.parts.starts + slots, positions[alone]])
    stops = np.concatenate([plan.frontiers.stops, plan.parts.stops + slots, positions[alone] + 1])
    by_position = np.argsort(positions)
    position_gaps = np.repeat(np.arange(len(graphs)), sizes[:, 2])[by_position]
    flag_starts = _starts(steps[position_gaps]) + LANES  # a vector may start before its run

    # A span is cut into runs wherever its track skips a gap.
    cuts = np.flatnonzero(np.diff(position_gaps, prepend=-2, append=-2) != 1)
    first_cuts = cuts.searchsorted(starts, "right") - 1
    pieces = cuts.searchsorted(stops) - first_cuts
    span = np.repeat(np.arange(len(starts)), pieces)
    cut = first_cuts[span] + np.arange(len(span)) - _starts(pieces)[span]
    starts, stops = np.maximum(starts[span], cuts[cut]), np.minimum(stops[span], cuts[cut + 1])
    order = np.argsort(starts, kind="stable")
    starts, stops, run_rows = starts[order], stops[order], span_rows[span][order]
    lengths = flag_starts[stops] - flag_starts[starts]
    runs = np.column_stack([flag_starts[starts], gaps[position_gaps[starts], STEP], lengths, np.arange(len(starts))])
    first_runs = np.maximum.accumulate(stops).searchsorted(positions, "right")
    entries = np.column_stack([flag_starts[positions], positions, first_runs, starts.searchsorted(positions, "right")])

    event_rows = np.concatenate(list(map(_event_rows, graphs, by_gap)))
    blocks = len(plan.blocks)
    live = np.concatenate(list(map(_may_count, graphs, sizes[:, 2])))
    live = live[by_position][starts]
    runs, run_rows = runs[live], run_rows[live]
    return Course(
        gaps,
        np.concatenate([graph.link_starts for graph in graphs]),
        np.concatenate([graph.links for graph in graphs]),
        np.concatenate([graph.cell_starts for graph in graphs]),
        np.concatenate([graph.cells for graph in graphs]),
        np.concatenate([graph.old_counts for graph in graphs]),
        entries,
        np.pad(stops.astype(float), (0, LANES)),
        runs[np.argsort(run_rows, kind="stable")],
        _starts(np.bincount(run_rows, minlength=2 * blocks)),
        event_rows,
        np.argsort(event_rows, kind="stable"),
        _starts(np.bincount(event_rows, minlength=blocks)[:blocks]),
        np.repeat(np.arange(len(graphs)), steps),
        int(flag_starts[-1]),
        *plan.rules[1:],
    )
