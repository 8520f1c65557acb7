"""A plan laid out by step, so that a chain finds the steps that one block bears on.

An *entry* is a cell of one gap (a single or a bulk), or a node that can hold old blocks (a loss or a part). It has a
byte of flags for each step of that gap, which says whether the chain's ordering puts it on the frontier of the step's
cluster, or in it. A *run* is a stretch of consecutive steps, with consecutive flags, over which one threshold belongs
to entries. Thresholds are numbered by *row*: T_e of each of the plan's blocks, then T_t.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcmfp.errors import InputError
from hpcmfp.numerics.bit_sets import WORD_BITS
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.plan import LinkedGap, Plan


def _integers(names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names.split()]


GAP = np.dtype(
    [
        *_integers("number invasions losses singles cells nodes water old idle_clusters"),
        *_integers("cell_words words"),  # of a cluster's bit set: its frontier's cells, and then its nodes
        *_integers("step event entry node word run row"),  # where the gap's items start
    ]
)
# An entry's flag at a step is flags[entry.flags + step]. A single or a loss is the threshold `row`. A bulk or a part
# is the runs at the places first_run:end_run whose stop is past its position.
ENTRY = np.dtype(_integers("flags row position first_run end_run"))
# A run that only carries one on into a new era has that one's `joined`. For the others, it is their `first`.
RUN = np.dtype([(name, np.int32) for name in ("flags", "first", "stop", "place", "joined")])

# A sum over a bulk goes through all runs from its oldest on, though many have stopped. So all start afresh at times.
_STEPS_IN_AN_ERA = 256
_MOST_FLAGS, _MOST_ROW_WORDS = 2**27, 2**23  # Both grow as the square of a gap's events


class Timeline(NamedTuple):
    gaps: np.ndarray  # those with an invasion; a last row ends them
    borders: np.ndarray  # for each node of each gap, a cluster's bit set of the cells and nodes that it borders
    regions: np.ndarray  # likewise, of the nodes that a chain of borders can reach from it
    old_counts: np.ndarray  # by node
    entries: np.ndarray
    run_stops: np.ndarray  # by place
    runs: np.ndarray  # sorted by row, and then by time
    run_starts: np.ndarray  # by row
    new_runs: np.ndarray  # the row and the place of each run, sorted by time
    event_rows: np.ndarray
    invasions: np.ndarray  # events, sorted by block and then by time
    invasion_starts: np.ndarray  # by block
    step_gaps: np.ndarray
    by_birth: np.ndarray  # blocks, in the order in which they can first bear on a step
    births: np.ndarray  # that step, for each of those
    flag_count: int
    reinvasion: bool
    strays: bool
    mobility: bool


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def _table(dtype: np.dtype, **columns: np.ndarray) -> np.ndarray:
    table = np.zeros(len(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        table[name] = column
    return table


def _entry_rows(gap: LinkedGap) -> np.ndarray:
    """The table row of each entry; for a bulk, that of its total."""
    graph = gap.graph
    rows = gap.input_rows
    old = graph.singles + graph.bulks * (graph.invasions + 2)
    return np.concatenate([rows[: graph.singles], rows[graph.singles : old : graph.invasions + 2], rows[old:]])


def _event_rows(graph: GapGraph, entry_rows: np.ndarray) -> np.ndarray:
    return np.concatenate([entry_rows[: graph.invasions], entry_rows[graph.singles + graph.bulks :][: graph.losses]])


def _may_count(graph: GapGraph, entries: int) -> np.ndarray:
    """Which entries a step can flag. For a lone invasion without re-invasion, only the source's frontier."""
    if graph.invasions > 1 or graph.reinvasion:
        return np.ones(entries, bool)
    counts = np.arange(entries) >= graph.singles
    counts[graph.cells[graph.cell_starts[1] : graph.cell_starts[2]]] = True
    counts[0] = False
    return counts


def _gap_table(plan: Plan, entry_counts: list[int]) -> np.ndarray:
    graphs = [gap.graph for gap in plan.gaps]
    gaps = np.zeros(len(graphs) + 1, GAP)
    real = gaps[:-1]
    gaps["number"] = [*(gap.number for gap in plan.gaps), len(plan.lost)]
    for name in "invasions", "losses", "singles", "water", "old", "idle_clusters":
        real[name] = [getattr(graph, name) for graph in graphs]
    real["cells"] = [graph.singles + graph.bulks for graph in graphs]
    real["nodes"] = [len(graph.old_counts) for graph in graphs]
    real["cell_words"] = -(-real["cells"] // WORD_BITS)
    real["words"] = real["cell_words"] - (-real["nodes"] // WORD_BITS)
    gaps["step"] = _starts(real["invasions"])
    gaps["event"] = _starts(real["invasions"] + real["losses"])
    gaps["entry"] = _starts(np.array(entry_counts))
    gaps["node"] = _starts(real["nodes"])
    gaps["word"] = _starts(real["invasions"] * real["words"])
    gaps["row"] = _starts(real["nodes"] * real["words"])
    return gaps


def _bit_rows(gaps: np.ndarray, rows: np.ndarray, members: np.ndarray) -> np.ndarray:
    """A table of bit sets as `Timeline.borders`, from the word at which each member's row starts."""
    table = np.zeros(gaps["row"][-1], np.int64)
    np.bitwise_or.at(table, rows + members // WORD_BITS, 1 << members % WORD_BITS)
    return table


def _borders_and_regions(gaps: np.ndarray, graphs: list[GapGraph]) -> tuple[np.ndarray, np.ndarray]:
    node_gaps = np.repeat(gaps, gaps["nodes"])
    nodes = np.arange(len(node_gaps)) - node_gaps["node"]
    rows = node_gaps["row"] + nodes * node_gaps["words"]
    link_counts = np.concatenate([np.diff(graph.link_starts) for graph in graphs])
    cell_counts = np.concatenate([np.diff(graph.cell_starts) for graph in graphs])
    links = np.concatenate([graph.links for graph in graphs]).astype(np.int64)
    cells = np.concatenate([graph.cells for graph in graphs]).astype(np.int64)
    node_rows = rows + node_gaps["cell_words"]
    borders = _bit_rows(gaps, rows.repeat(cell_counts), cells) | _bit_rows(gaps, node_rows.repeat(link_counts), links)

    ends = links + node_gaps["node"].repeat(link_counts)
    linked = sparse.csr_array((np.ones(len(links)), ends, _starts(link_counts)), shape=(len(nodes),) * 2)
    labels = sparse.csgraph.connected_components(linked, directed=False)[1]
    firsts = np.unique(labels, return_index=True)[1][labels]
    regions = _bit_rows(gaps, node_rows[firsts], nodes)  # in the row of each region's first node, so far
    return borders, regions[np.arange(len(regions)) + (rows[firsts] - rows).repeat(node_gaps["words"])]


def _entries_and_runs(plan: Plan, gaps: np.ndarray, entry_rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The entries; and by place the runs, their rows, the positions where they stop, and whether they can count."""
    # Bulks and parts keep their order along tracks. Entries of one block follow, each a span of its own.
    rows = plan.rows
    bulks = rows.lowest - rows.total
    parts = rows.end - rows.highest
    alone = entry_rows < rows.total
    positions = np.where(entry_rows >= rows.highest, entry_rows - rows.highest + bulks, entry_rows - rows.total)
    positions[alone] = bulks + parts + np.arange(alone.sum())
    span_rows = np.concatenate([plan.frontiers.sites, plan.parts.sites, entry_rows[alone]])
    starts = np.concatenate([plan.frontiers.starts, plan.parts.starts + bulks, positions[alone]])
    stops = np.concatenate([plan.frontiers.stops, plan.parts.stops + bulks, positions[alone] + 1])
    by_position = np.argsort(positions)
    entry_counts = np.diff(gaps["entry"])
    entry_gaps = np.repeat(np.arange(len(entry_counts)), entry_counts)
    position_gaps = entry_gaps[by_position]
    flag_starts = _starts(gaps["invasions"][position_gaps]) + LANES  # a vector may start before its run

    # A span is cut into runs wherever its track skips a gap, and where an era ends.
    skips = np.flatnonzero(np.diff(position_gaps, prepend=-2) != 1)
    eras = gaps["step"][position_gaps] // _STEPS_IN_AN_ERA
    cuts = np.flatnonzero(np.diff(position_gaps + eras, prepend=-2, append=-2) != 1)
    first_cuts = cuts.searchsorted(starts, "right") - 1
    pieces = cuts.searchsorted(stops) - first_cuts
    span = np.repeat(np.arange(len(starts)), pieces)
    cut = first_cuts[span] + np.arange(len(span)) - _starts(pieces)[span]
    joins = np.maximum(starts[span], skips[skips.searchsorted(cuts[cut], "right") - 1])
    starts = np.maximum(starts[span], cuts[cut])
    stops = np.minimum(stops[span], cuts[cut + 1])
    order = np.argsort(starts, kind="stable")
    starts = starts[order]
    stops = stops[order]

    first = gaps["step"][position_gaps[starts]]
    stop = first + flag_starts[stops] - flag_starts[starts]
    joined = gaps["step"][position_gaps[joins[order]]]
    places = np.arange(len(starts))
    runs = _table(RUN, flags=flag_starts[starts] - first, first=first, stop=stop, place=places, joined=joined)
    entries = _table(
        ENTRY,
        flags=flag_starts[positions] - gaps["step"][entry_gaps],
        row=np.where(alone, entry_rows, -1),
        position=positions,
        first_run=np.maximum.accumulate(stops).searchsorted(positions, "right"),
        end_run=starts.searchsorted(positions, "right"),
    )
    counts = np.concatenate([_may_count(gap.graph, size) for gap, size in zip(plan.gaps, entry_counts, strict=True)])
    return entries, runs, span_rows[span][order], stops, counts[by_position][starts]


def lay_out(plan: Plan) -> Timeline:
    graphs = [gap.graph for gap in plan.gaps]
    entry_rows = [_entry_rows(gap) for gap in plan.gaps]
    gaps = _gap_table(plan, list(map(len, entry_rows)))
    flag_count = int(gaps["invasions"][:-1] @ np.diff(gaps["entry"])) + 2 * LANES
    if flag_count > _MOST_FLAGS or gaps["row"][-1] > _MOST_ROW_WORDS:
        raise InputError('The gaps of this movie are too large to anneal. Add frames, or set method = "plain".')
    borders, regions = _borders_and_regions(gaps, graphs)

    entries, runs, run_rows, run_stops, counts = _entries_and_runs(plan, gaps, np.concatenate(entry_rows))
    runs = runs[counts]
    run_rows = run_rows[counts]
    by_time = np.argsort(runs["first"], kind="stable")
    runs = runs[by_time]
    run_rows = run_rows[by_time]
    gaps["run"] = runs["first"].searchsorted(gaps["step"])

    blocks = len(plan.blocks)
    event_rows = np.concatenate(list(map(_event_rows, graphs, entry_rows)))
    births = np.full(blocks, gaps["step"][-1])
    np.minimum.at(births, run_rows % blocks, runs["first"])
    np.minimum.at(births, event_rows % blocks, np.repeat(gaps["step"], gaps["invasions"] + gaps["losses"]))
    return Timeline(
        gaps=gaps,
        borders=borders,
        regions=regions,
        old_counts=np.concatenate([graph.old_counts for graph in graphs]).astype(float),
        entries=entries,
        run_stops=np.pad(run_stops.astype(float), (0, LANES)),
        runs=runs[np.argsort(run_rows, kind="stable")],
        run_starts=_starts(np.bincount(run_rows, minlength=2 * blocks)),
        new_runs=np.column_stack([run_rows, runs["place"]]).astype(np.int32),
        event_rows=event_rows,
        invasions=np.argsort(event_rows, kind="stable"),
        invasion_starts=_starts(np.bincount(event_rows, minlength=blocks)[:blocks]),
        step_gaps=np.repeat(np.arange(len(gaps)), gaps["invasions"]),
        by_birth=np.argsort(births, kind="stable"),
        births=np.sort(births),
        flag_count=flag_count,
        reinvasion=plan.rules.reinvasion,
        strays=plan.rules.strays,
        mobility=plan.rules.mobility,
    )
