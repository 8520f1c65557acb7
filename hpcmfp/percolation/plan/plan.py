"""Compile a movie, once, into the flat arrays that kernels run on. A plan depends on no field and no c."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcmfp.percolation import tuning
from hpcmfp.percolation.lattice import GAS, WATER, Lattice
from hpcmfp.percolation.likelihood.exact import GapCode, Program, list_states
from hpcmfp.percolation.likelihood.sampled import SampledGap
from hpcmfp.percolation.model import Rules
from hpcmfp.percolation.movie import Movie
from hpcmfp.percolation.plan.contraction import Grid, Groups, contract
from hpcmfp.percolation.plan.cover import Cover
from hpcmfp.percolation.plan.gap_graph import GapGraph
from hpcmfp.percolation.plan.problems import ImpossibleMovie, Problem, no_ordering, problems_of
from hpcmfp.percolation.plan.spans import SpanBuilder, Spans
from hpcmfp.percolation.replicates import Replicates

STATE_BUDGET = 4096


class Rows(NamedTuple):
    """Where each section of a batch's table starts. The first holds T_e of the plan's blocks."""

    terminal: int  # T_t of the blocks
    total: int  # of each bulk
    lowest: int
    below: int  # of each query: a bulk, and an invasion of its gap
    highest: int  # T_t of each part
    end: int


class LinkedGap(NamedTuple):
    number: int
    graph: GapGraph
    input_rows: np.ndarray  # where its inputs are in the table


@dataclass(frozen=True)
class Plan:
    replicates: Replicates
    rules: Rules
    blocks: np.ndarray  # those whose thresholds matter, ascending
    depth_m: np.ndarray  # of those
    rows: Rows
    frontiers: Spans  # over bulks
    query_starts: np.ndarray  # of each bulk
    queries: np.ndarray  # the row of each query's invaded block
    parts: Spans  # old blocks, over parts
    gaps: list[LinkedGap]  # those with an invasion
    exact: Program
    sampled: list[SampledGap]
    lost: np.ndarray  # counts for each gap
    old: np.ndarray
    log_orderings: float | None  # None where a gap is sampled, or where the paper's convention does not apply

    @cached_property
    def frontier_cover(self) -> Cover:
        return Cover.of(self.frontiers)

    @cached_property
    def part_cover(self) -> Cover:
        return Cover.of(self.parts)

    @cached_property
    def query_sets(self) -> tuple[Spans, Cover]:
        """The frontiers, over queries."""
        sites, starts, stops = self.frontiers
        spans = Spans(sites, self.query_starts[starts], self.query_starts[stops])
        return spans, self.frontier_cover.stretched(self.query_starts)


@dataclass
class _Gap:
    number: int
    graph: GapGraph
    singles: np.ndarray
    losses: np.ndarray
    bulks: slice
    parts: slice
    listed: GapCode | None


class Contracted(NamedTuple):
    number: int
    graph: GapGraph
    invaded: np.ndarray
    lost: np.ndarray
    singles: np.ndarray
    frontiers: Groups
    parts: Groups


def contracted_gaps(movie: Movie, lattice: Lattice, rules: Rules) -> Iterator[Contracted]:
    """The graph of each gap in which something happens. `movie` must be `on` the lattice."""
    grid = Grid.of(lattice.phases(movie.initial), lattice.offsets(rules.neighbours))
    sources = lattice.sites(lattice.sources)
    sites = lattice.sites(movie.blocks)
    water = int((grid.phases == WATER).sum())
    old = len(movie.initial) - len(sources)
    for number, (start, stop) in enumerate(pairwise(movie.starts.tolist())):
        if start == stop:
            continue
        invades = movie.invades[start:stop]
        invaded = sites[start:stop][invades]
        lost = sites[start:stop][~invades]
        events = np.concatenate([invaded, lost]) if rules.reinvasion else invaded
        found = contract(grid, sources, events, len(invaded), rules.mobility)
        graph = GapGraph(
            invasions=len(invaded),
            losses=len(events) - len(invaded),
            singles=len(found.singles),
            bulks=len(found.bulks.starts) - 1,
            link_starts=found.links.starts,
            links=found.links.values,
            cell_starts=found.cells.starts,
            cells=found.cells.values,
            old_counts=found.old_counts,
            water=water,
            old=old,
            idle_clusters=found.idle_clusters,
            reinvasion=rules.reinvasion,
            strays=rules.strays,
            mobility=rules.mobility,
        )
        yield Contracted(number, graph, invaded, lost, found.singles, found.bulks, found.parts)
        grid.phases[invaded] = GAS
        grid.phases[lost] = WATER
        water -= len(invaded) - len(lost)
        old += len(invaded) - len(lost)


def checked_gaps(
    movie: Movie, lattice: Lattice, rules: Rules, state_budget: int
) -> Iterator[tuple[Contracted, GapCode | None, list[Problem]]]:
    """Each gap, with its states if they fit the budget, and with whatever gives it probability zero."""
    for gap in contracted_gaps(movie, lattice, rules):
        frame = movie.frame_after(gap.number)
        listed = list_states(gap.graph, state_budget) if gap.graph.invasions else None
        followed = listed is not None and listed.log_orderings > -np.inf and len(gap.lost) == gap.graph.losses
        problems = []
        if not (followed or rules.strays):
            problems = problems_of(gap.graph, frame, gap.invaded, gap.lost, lattice)
            problems = problems or ([no_ordering(frame, gap.lost, lattice)] if listed else [])
        yield gap, listed, problems


def _joined_gaps(
    replicates: Replicates, rules: Rules, state_budget: int
) -> Iterator[tuple[Contracted, GapCode | None, list[Problem]]]:
    """The `checked_gaps` of every movie, with gaps and sites numbered through all of them."""
    for index, (movie, lattice) in enumerate(zip(replicates.movies, replicates.lattices, strict=True)):
        first_site = int(replicates.first_sites[index])
        for gap, listed, problems in checked_gaps(movie, lattice, rules, state_budget):
            if len(replicates) > 1:
                problems = [problem._replace(movie=index) for problem in problems]
                gap = gap._replace(
                    number=gap.number + int(replicates.first_gaps[index]),
                    invaded=gap.invaded + first_site,
                    lost=gap.lost + first_site,
                    singles=gap.singles + first_site,
                    frontiers=Groups(gap.frontiers.starts, gap.frontiers.values + first_site),
                    parts=Groups(gap.parts.starts, gap.parts.values + first_site),
                )
            yield gap, listed, problems


def make_plan(movie: Movie, lattice: Lattice, rules: Rules, state_budget: int = STATE_BUDGET) -> Plan:
    """List the ways in which the model can pass from each frame to the next. They depend on neither c nor the field.

    Args:
        movie: The frames to explain.
        lattice: The grid, with its source.
        rules: A model's `rules`. The plan serves every model that has the same.
        state_budget: A gap with more states than this is sampled, and not summed exactly.

    Raises:
        ImpossibleMovie: Some gap has probability zero whatever the field.
    """
    return joint_plan(Replicates.single(movie, lattice), rules, state_budget)


def joint_plan(replicates: Replicates, rules: Rules, state_budget: int = STATE_BUDGET) -> Plan:
    """One plan for several movies, whose probabilities multiply."""
    frontiers = SpanBuilder(replicates.site_count)
    parts = SpanBuilder(replicates.site_count)
    gaps: list[_Gap] = []
    problems: list[Problem] = []
    room = tuning.BYTES_PER_STATE * max(state_budget, STATE_BUDGET)
    longest = np.inf
    for gap, listed, found in _joined_gaps(replicates, rules, state_budget):
        problems += found
        if problems or not gap.graph.invasions:
            continue
        part_numbers = parts.add(gap.parts) if rules.reinvasion else slice(0)
        losses = gap.lost[: gap.graph.losses]
        listed = listed if listed and listed.code.nbytes <= longest else None
        gaps.append(
            _Gap(gap.number, gap.graph, gap.singles, losses, frontiers.add(gap.frontiers), part_numbers, listed)
        )
        room -= listed.code.nbytes if listed else 0
        while room < 0:  # sample the largest gaps instead
            longest = max(other.listed.code.nbytes for other in gaps if other.listed) * 3 // 4
            for other in gaps:
                if other.listed and other.listed.code.nbytes > longest:
                    room += other.listed.code.nbytes
                    other.listed = None
    if problems:
        raise ImpossibleMovie(problems)
    return _link(replicates, rules, gaps, frontiers, parts)


def _selecting_bulks(graph: GapGraph) -> list[int]:
    """Those that may be on the frontier that a step chooses from. Only they need sums below."""
    if graph.invasions > 1 or graph.mobility:
        return list(range(graph.bulks))
    source = graph.invasions + graph.losses
    beside_losses = graph.links[graph.link_starts[graph.invasions] : graph.link_starts[source]].tolist()
    parts = {source, *(node for node in beside_losses if node > source)}  # any other joins only through the invasion
    cells = (graph.cells[graph.cell_starts[part] : graph.cell_starts[part + 1]].tolist() for part in parts)
    return [cell - graph.singles for own in cells for cell in own if cell >= graph.singles]


def _link(replicates: Replicates, rules: Rules, gaps: list[_Gap], frontiers: SpanBuilder, parts: SpanBuilder) -> Plan:
    """Lay out the table, and tell each gap where its inputs are."""
    frontier_spans, bulk_positions = frontiers.finish()
    part_spans, part_positions = parts.finish()
    lone_sites = [sites for gap in gaps for sites in (gap.singles, gap.losses)]
    sites = np.unique(np.concatenate([frontier_spans.sites, part_spans.sites, *lone_sites]))
    query_starts = np.zeros(len(bulk_positions) + 1, np.int64)
    for gap in gaps:
        query_starts[bulk_positions[gap.bulks][_selecting_bulks(gap.graph)] + 1] = gap.graph.invasions
    query_starts = np.cumsum(query_starts)
    bulks = len(bulk_positions)
    extra = int(rules.reinvasion)
    sizes = len(sites), extra * len(sites), bulks, extra * bulks, query_starts[-1], len(part_positions)
    rows = Rows(*np.cumsum(sizes).tolist())

    queries = np.empty(query_starts[-1], np.int64)
    linked = []
    exact = []
    sampled = []
    for gap in gaps:
        singles = sites.searchsorted(gap.singles)
        pieces = [singles]
        for position in bulk_positions[gap.bulks].tolist():
            own = np.arange(query_starts[position], query_starts[position + 1])
            queries[own] = singles[: len(own)]
            pieces += [np.array([rows.total + position, (rows.lowest if extra else rows.total) + position])]
            pieces += [rows.below + own if len(own) else singles[:1]]  # that stand-in is never read
        if rules.reinvasion:
            pieces += [rows.terminal + sites.searchsorted(gap.losses), rows.highest + part_positions[gap.parts]]
        linked.append(LinkedGap(gap.number, gap.graph, np.concatenate(pieces)))
        if gap.listed:
            exact.append((gap.number, linked[-1].input_rows, gap.listed))
        else:
            sampled.append(SampledGap.of(*linked[-1]))

    blocks = replicates.blocks(sites)
    counted = not (sampled or rules.strays or rules.mobility)
    return Plan(
        replicates=replicates,
        rules=rules,
        blocks=blocks,
        depth_m=replicates.depth_m(blocks),
        rows=rows,
        frontiers=frontier_spans._replace(sites=sites.searchsorted(frontier_spans.sites)),
        query_starts=query_starts,
        queries=queries,
        parts=part_spans._replace(sites=rows.terminal + sites.searchsorted(part_spans.sites)),
        gaps=linked,
        exact=Program.join(exact),
        sampled=sampled,
        lost=replicates.counts(False),
        old=replicates.old_counts(),
        log_orderings=sum(listed.log_orderings for _, _, listed in exact) if counted else None,
    )
