"""The geometry of the movies, as flat arrays. It is the same for every rule.

Gaps are contracted as in `plan.gap_graph`, with every block that borders an event as a single, since its count of gas
neighbours changes within the gap. A *stint* is a stretch of frames in which a block's surroundings stay the same.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import allocating
from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.lattice import GAS, SOLID, WATER, Lattice
from hpcmfp.percolation.likelihood.exact import list_states
from hpcmfp.percolation.model import Rules
from hpcmfp.percolation.movie import Movie
from hpcmfp.percolation.plan.contraction import Groups
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.plan import STATE_BUDGET, contracted_gaps, joint_plan
from hpcmfp.percolation.plan.problems import problems_of
from hpcmfp.percolation.plan.spans import SpanBuilder, Spans
from hpcmfp.percolation.replicates import Replicates

_NEVER = 2**30

STINT = record_type(
    movie=np.int32,
    block=np.int32,  # within its movie's lattice
    gas_neighbours=np.int32,
    since=np.int32,  # the gap at whose start it began to wait beside gas, or _NEVER
)
GAP = record_type(
    number=np.int64,
    invasions=np.int64,
    losses=np.int64,
    singles=np.int64,
    bulks=np.int64,
    nodes=np.int64,
    water=np.int64,
    old=np.int64,
    idle_clusters=np.int64,
    states=np.int64,  # in all its layers, or 0 if they are too many to list
    widest=np.int64,  # the states of its largest layer
    # Where its part of each array starts:
    first_word=np.int64,
    first_invasion=np.int64,
    first_single=np.int64,
    first_bulk=np.int64,
)


class Gaps(NamedTuple):
    """Those with an invasion."""

    records: np.ndarray  # of GAP
    words: np.ndarray  # the arrays of their graphs, end to end
    bulk_positions: np.ndarray  # as `Spans` counts them
    reinvasion: bool
    strays: bool
    mobility: bool


@allocating
def graph_of(gaps: Gaps, index: int) -> GapGraph:
    gap = gaps.records[index]
    link_starts = gaps.words[gap["first_word"] :]
    cell_starts = link_starts[gap["nodes"] + 1 :]
    old_counts = cell_starts[gap["nodes"] + 1 :]
    links = old_counts[gap["nodes"] :]
    cells = links[link_starts[gap["nodes"]] :]
    return GapGraph(
        invasions=gap["invasions"],
        losses=gap["losses"],
        singles=gap["singles"],
        bulks=gap["bulks"],
        link_starts=link_starts[: gap["nodes"] + 1],
        links=links[: link_starts[gap["nodes"]]],
        cell_starts=cell_starts[: gap["nodes"] + 1],
        cells=cells[: cell_starts[gap["nodes"]]],
        old_counts=old_counts[: gap["nodes"]],
        water=gap["water"],
        old=gap["old"],
        idle_clusters=gap["idle_clusters"],
        reinvasion=gaps.reinvasion,
        strays=gaps.strays,
        mobility=gaps.mobility,
    )


class _Stints:
    """Follows one movie, and knows the current stint of each site that matters."""

    def __init__(self, movie: Movie, lattice: Lattice, offsets: np.ndarray, first_gap: int, first_stint: int) -> None:
        self.lattice = lattice
        self.count = first_stint
        self.current = np.zeros(lattice.site_count, np.int32)
        self._offsets = offsets
        self._around = np.append(offsets, 0)
        self._phases = lattice.phases(movie.initial)
        self._since = np.full(lattice.site_count, _NEVER, np.int32)
        self._pieces: list[np.ndarray] = []
        self._begin(lattice.sites(np.union1d(movie.initial, movie.blocks)), first_gap)

    def _begin(self, changed: np.ndarray, gap: int) -> None:
        sites = np.unique(changed[:, None] + self._around)
        sites = sites[self._phases[sites] != SOLID]
        gas_neighbours = (self._phases[sites[:, None] + self._offsets] == GAS).sum(axis=1)
        is_waiting = (self._phases[sites] == WATER) & (gas_neighbours > 0)
        self._since[sites] = np.where(is_waiting, np.minimum(self._since[sites], gap), _NEVER)
        self.current[sites] = np.arange(self.count, self.count + len(sites))
        self.count += len(sites)
        self._pieces.append(np.array([sites, gas_neighbours, self._since[sites]]))

    def pass_gap(self, gap: int, invaded: np.ndarray, lost: np.ndarray) -> None:
        self._phases[invaded] = GAS
        self._phases[lost] = WATER
        self._begin(np.concatenate([invaded, lost]), gap + 1)

    def ages(self, gap: int) -> np.ndarray:
        """In the shape of a frame."""
        sites = self.lattice.sites(np.arange(self.lattice.solid.size))
        return np.maximum(gap - self._since[sites], 0).reshape(self.lattice.shape)

    def records(self, movie: int) -> np.ndarray:
        sites, gas_neighbours, since = np.concatenate(self._pieces, axis=1)
        records = np.empty(len(sites), STINT)
        records["movie"] = movie
        records["block"] = self.lattice.blocks(sites)
        records["gas_neighbours"] = gas_neighbours
        records["since"] = since
        return records


def final_ages(movie: Movie, lattice: Lattice, neighbours: int | None) -> np.ndarray:
    """Of every block, in the gap that would follow the movie."""
    stints = _Stints(movie, lattice, lattice.offsets(neighbours), 0, 0)
    for gap in range(movie.gaps):
        stints.pass_gap(gap, lattice.sites(movie.changed(gap, True)), lattice.sites(movie.changed(gap, False)))
    return stints.ages(movie.gaps)


@dataclass(frozen=True)
class Layout:
    replicates: Replicates
    gaps: Gaps
    stints: np.ndarray  # of STINT
    single_stints: np.ndarray
    single_changes: np.ndarray  # (single, invaded or lost): how many of its neighbours are so in its gap
    spans: Spans  # of stints, over the positions of bulks
    position_gaps: np.ndarray  # the number of each position's gap

    def graph(self, index: int) -> GapGraph:
        return graph_of.py_func(self.gaps, index)  # type: ignore[attr-defined]


def _changes(graph: GapGraph) -> np.ndarray:
    ends = graph.cell_starts[[graph.invasions, graph.invasions + graph.losses]]
    pieces = graph.cells[: ends[0]], graph.cells[ends[0] : ends[1]]
    return np.array([np.bincount(cells, minlength=graph.singles) for cells in pieces]).T


def lay_out(replicates: Replicates, model_rules: Rules) -> Layout:
    """Steps can lose blocks if any movie does. Raises ImpossibleMovie if some gap has probability zero for any rule."""
    rules = model_rules._replace(reinvasion=bool(replicates.counts(False).any()))
    offsets = [lattice.offsets(rules.neighbours) for lattice in replicates.lattices]
    changes = [len(movie.initial) + 2 * len(movie.blocks) for movie in replicates.movies]
    spans = SpanBuilder(sum(changes) * (max(map(len, offsets)) + 1))
    records: list[tuple[int, ...]] = []
    words = [np.empty(0, np.int32)]
    single_stints = [np.empty(0, np.int32)]
    single_changes = [np.empty((0, 2), np.int64)]
    stint_records: list[np.ndarray] = []
    firsts = np.zeros(4, np.int64)
    is_possible = True
    for index, (movie, lattice) in enumerate(zip(replicates.movies, replicates.lattices, strict=True)):
        first_gap = int(replicates.first_gaps[index])
        stints = _Stints(movie, lattice, offsets[index], first_gap, sum(map(len, stint_records)))
        # With mobility, the contraction makes a single of every block that borders an event.
        for gap in contracted_gaps(movie, lattice, rules._replace(mobility=True)):
            graph = gap.graph._replace(mobility=rules.mobility)
            listed = list_states(graph, STATE_BUDGET) if graph.invasions else None
            if not rules.strays:
                is_possible &= (
                    listed.log_orderings > -np.inf
                    if listed
                    else not problems_of(graph, 0, gap.invaded, gap.lost, lattice)
                )
            if graph.invasions:
                layers = listed.layers["children"].tolist() if listed else [0]
                sizes = graph.invasions, graph.losses, graph.singles, graph.bulks, len(graph.old_counts)
                whole = graph.water, graph.old, graph.idle_clusters
                records.append((first_gap + gap.number, *sizes, *whole, sum(layers), max(layers), *firsts.tolist()))
                arrays = graph.link_starts, graph.cell_starts, graph.old_counts, graph.links, graph.cells
                words.append(np.concatenate(arrays))
                single_stints.append(stints.current[gap.singles])
                single_changes.append(_changes(graph))
                spans.add(Groups(gap.frontiers.starts, stints.current[gap.frontiers.values]))
                firsts += len(words[-1]), graph.invasions, graph.singles, graph.bulks
            stints.pass_gap(first_gap + gap.number, gap.invaded, gap.lost)
        stint_records.append(stints.records(index))
    if not is_possible:
        joint_plan(replicates, rules)  # it names the frames and the causes
    finished, positions = spans.finish()
    gaps = Gaps(np.array(records, GAP), np.concatenate(words), positions, *rules[1:])
    position_gaps = np.empty(len(positions), np.int64)
    position_gaps[positions] = gaps.records["number"].repeat(gaps.records["bulks"])
    return Layout(
        replicates=replicates,
        gaps=gaps,
        stints=np.concatenate(stint_records),
        single_stints=np.concatenate(single_stints),
        single_changes=np.concatenate(single_changes),
        spans=finished,
        position_gaps=position_gaps,
    )
