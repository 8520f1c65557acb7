"""Run the SIP model forwards. It shares none of `rules` or of forced probabilities, so each can test the other."""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.buffers import doubled
from hpcmfp.numerics.counter_random import Stream, stream_key, uniform
from hpcmfp.numerics.jit import inline, kernel, routine
from hpcmfp.numerics.records import record_type
from hpcmfp.numerics.ties import break_ties
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.lattice import GAS, SOLID, WATER, Lattice
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.movie import Movie

_NEW_GAS, _JUST_LOST = 3, 4  # phases within a gap, in which no block changes twice

_COUNTS = record_type(
    cluster=np.int64,  # how much of each of these lists is in use
    frontier=np.int64,
    events=np.int64,
    survey=np.int64,  # the number of the latest
    holds_source=np.bool_,  # of the cluster surveyed last
    water_left=np.int64,
    key=np.uint64,  # of the random numbers
    draws=np.int64,
)


class _Cell(NamedTuple):
    phases: np.ndarray
    offsets: np.ndarray
    sources: np.ndarray
    is_source: np.ndarray
    ranks: np.ndarray  # of each open site, by T_e
    ranked_sites: np.ndarray
    entry: np.ndarray
    terminal: np.ndarray
    cluster: np.ndarray  # the cluster surveyed last
    frontier: np.ndarray  # every site that has been on its frontier
    tree: np.ndarray  # sums of T_e over its frontier, with a leaf for each rank
    surveyed: np.ndarray
    events: np.ndarray  # site if invaded, -site if lost
    counts: np.ndarray  # one _COUNTS


@inline
def _random(cell: _Cell) -> float:
    counts = cell.counts[0]
    counts.draws += 1
    return uniform(counts.key, counts.draws)


@routine
def _set_leaf(tree: np.ndarray, rank: int, value: float) -> None:
    node = len(tree) // 2 + rank
    tree[node] = value
    while node > 1:
        node >>= 1
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@routine
def _first_past(cell: _Cell, target: float) -> int:
    """The first frontier site whose cumulative T_e exceeds the target (Eq. 14 and 15)."""
    tree = cell.tree
    node = 1
    while node < len(tree) // 2:
        node *= 2
        if tree[node] <= target and tree[node + 1] > 0:
            target -= tree[node]
            node += 1
    return cell.ranked_sites[node - len(tree) // 2]


@routine
def _grow(cell: _Cell, root: int, with_sums: bool) -> None:
    """Add a gas site to the surveyed cluster, with all that it joins. All sources are joined."""
    counts = cell.counts[0]
    head = counts.cluster
    cell.cluster[head] = root
    cell.surveyed[root] = counts.survey
    counts.cluster += 1
    while head < counts.cluster:
        site = cell.cluster[head]
        head += 1
        joins_sources = cell.is_source[site] and not counts.holds_source
        counts.holds_source |= joins_sources
        for i in range(len(cell.offsets) + (len(cell.sources) if joins_sources else 0)):
            other = site + cell.offsets[i] if i < len(cell.offsets) else cell.sources[i - len(cell.offsets)]
            if cell.surveyed[other] == counts.survey:
                continue
            if cell.phases[other] == GAS or cell.phases[other] == _NEW_GAS:
                cell.cluster[counts.cluster] = other
                cell.surveyed[other] = counts.survey
                counts.cluster += 1
            elif cell.phases[other] == WATER:
                cell.frontier[counts.frontier] = other
                counts.frontier += 1
                if with_sums:
                    cell.surveyed[other] = counts.survey
                    _set_leaf(cell.tree, cell.ranks[other], cell.entry[other])
                else:
                    counts.frontier = 1


@routine
def _forget(cell: _Cell) -> None:
    counts = cell.counts[0]
    for i in range(counts.frontier):
        _set_leaf(cell.tree, cell.ranks[cell.frontier[i]], 0.0)
    counts.cluster = counts.frontier = counts.holds_source = 0
    counts.survey += 1


@routine
def _pick_detached(cell: _Cell) -> int:
    """A site of a uniformly chosen detached cluster that has a frontier, or -1."""
    counts = cell.counts[0]
    _forget(cell)
    chosen = -1
    clusters = 0
    for site in range(len(cell.phases)):
        if (cell.phases[site] == GAS or cell.phases[site] == _NEW_GAS) and cell.surveyed[site] != counts.survey:
            _grow(cell, site, False)
            if counts.frontier and not counts.holds_source:
                clusters += 1
                chosen = site if _random(cell) * clusters < 1 else chosen
            counts.cluster = counts.frontier = counts.holds_source = 0
    _forget(cell)
    return chosen


@inline
def _change(cell: _Cell, site: int, invades: bool) -> None:
    counts = cell.counts[0]
    cell.phases[site] = _NEW_GAS if invades else _JUST_LOST
    cell.events[counts.events] = site if invades else -site
    counts.events += 1
    counts.water_left -= invades


@inline
def _is_old(cell: _Cell, site: int) -> bool:
    return cell.phases[site] == GAS and not cell.is_source[site]


@routine
def _reinvade(cell: _Cell, rule_probability: float) -> None:
    """The surveyed cluster loses one old block, or none."""
    counts = cell.counts[0]
    old = 0
    choice = -1
    for site in cell.cluster[: counts.cluster]:
        if _is_old(cell, site):
            old += 1
            choice = site if choice < 0 or cell.terminal[site] > cell.terminal[choice] else choice
    if old == 0:
        return
    if counts.holds_source and not (cell.tree[1] > 0 and cell.terminal[choice] > cell.entry[_first_past(cell, 0.0)]):
        choice = -1  # Eq. 18 does not hold
    if _random(cell) > rule_probability:  # any other option: where the draw hits the rule's block, that is none
        skip = int(_random(cell) * old)
        for site in cell.cluster[: counts.cluster]:
            skip -= _is_old(cell, site)
            if skip < 0:
                choice = -1 if site == choice else site
                break
    if choice >= 0:
        _change(cell, choice, False)
        _forget(cell)


@routine
def _step(cell: _Cell, c: float, rule_probability: float, stray: float, mobility: float, reinvasion: bool) -> bool:
    """Take one step, if any is possible. A kind that proves impossible is dropped, and the kind drawn again."""
    counts = cell.counts[0]
    mobile = (1 - stray) * mobility
    source = (1 - stray) * (1 - mobility)
    while counts.water_left and stray + mobile + source > 0:
        draw = _random(cell) * (stray + mobile + source)
        if draw < stray:
            site = 0
            while cell.phases[site] != WATER:
                site = int(_random(cell) * len(cell.phases))
            _change(cell, site, True)
            _forget(cell)
            return True
        if draw < stray + mobile:
            root = _pick_detached(cell)
            if root < 0:
                mobile = 0.0
                continue
            _grow(cell, root, True)
        elif not counts.holds_source:
            _forget(cell)
            _grow(cell, cell.sources[0], True)
        if cell.tree[1] == 0:
            source = 0.0
            continue
        site = _first_past(cell, _random(cell) ** c * cell.tree[1])
        _change(cell, site, True)
        _set_leaf(cell.tree, cell.ranks[site], 0.0)
        _grow(cell, site, True)
        if reinvasion:
            _reinvade(cell, rule_probability)
        return True
    return False


@routine
def _close_gap(cell: _Cell, stray: float) -> None:
    """Lose blocks at random, and let all that the gap changed be changed again."""
    counts = cell.counts[0]
    while stray and _random(cell) < stray:
        site = -1
        old = 0
        for other in range(len(cell.phases)):
            if _is_old(cell, other):
                old += 1
                site = other if _random(cell) * old < 1 else site
        if site < 0:
            break
        _change(cell, site, False)
    for event in cell.events[: counts.events]:
        cell.phases[abs(event)] = GAS if event > 0 else WATER
        if event < 0:
            counts.water_left += 1
            _forget(cell)


@kernel
def _run_gaps(
    cell: _Cell, steps: np.ndarray, c: float, rule_probability: float, stray: float, mobility: float, reinvasion: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns all events in order; and for each gap, where those of its steps end, and those of its close."""
    counts = cell.counts[0]
    events = np.empty(len(cell.events), np.int64)
    ends = np.empty((len(steps), 2), np.int64)
    total = 0
    for gap in range(len(steps)):
        counts.events = taken = 0
        while taken < steps[gap] and _step(cell, c, rule_probability, stray, mobility, reinvasion):
            taken += 1
        ends[gap, 0] = total + counts.events
        _close_gap(cell, stray)
        if steps[gap] and not counts.events:
            return events[:total], ends[:gap]
        if total + counts.events > len(events):
            events = doubled(events, total)
        for event in cell.events[: counts.events]:
            events[total] = event
            total += 1
        ends[gap, 1] = total
    return events[:total], ends


class Simulator:
    """Makes movies of one model on one field.

    Args:
        lattice: The grid, with its source.
        model: The variant to simulate.
        entry_pressure: An array of the lattice's shape, in cm of water, such as one from `Fields.member`.
    """

    def __init__(self, lattice: Lattice, model: Model, entry_pressure: np.ndarray) -> None:
        Fields(entry_pressure).check(lattice)
        self.lattice = lattice
        self.model = model
        phases = lattice.phases(lattice.sources)
        sites = np.flatnonzero(phases != SOLID)
        sources = lattice.sites(lattice.sources)
        pressure = entry_pressure[~lattice.solid].astype(float)
        water = model.medium.water_pressure(lattice.depth_m(np.flatnonzero(~lattice.solid)))
        entry, terminal = np.zeros((2, len(phases)))
        entry[sites] = break_ties(pressure + water, descending=False)  # Eq. 10
        if model.reinvasion:
            terminal[sites] = break_ties(model.alpha * pressure + water, descending=True)  # Eq. 16 and 17
        ranked_sites = sites[np.argsort(entry[sites])]
        ranks, cluster, frontier, surveyed, events = np.zeros((5, len(phases)), np.int64)
        ranks[ranked_sites] = np.arange(len(sites))
        is_source = np.zeros(len(phases), bool)
        is_source[sources] = True
        self._cell = _Cell(
            phases=phases,
            offsets=lattice.offsets(model.neighbours),
            sources=sources,
            is_source=is_source,
            ranks=ranks,
            ranked_sites=ranked_sites,
            entry=entry,
            terminal=terminal,
            cluster=cluster,
            frontier=frontier,
            tree=np.zeros(2 << len(sites).bit_length()),
            surveyed=surveyed,
            events=events,
            counts=np.zeros(1, _COUNTS),
        )

    def run(self, steps: list[int], seed: int = 0, initial: np.ndarray | None = None) -> Movie:
        """Simulate a movie. A gap ends early if no step is possible, and the movie ends if a gap cannot start.

        Args:
            steps: The number of steps in each gap.
            seed: Fixes the random choices.
            initial: The first frame, true for gas. By default only the sources hold gas.
        """
        return self.run_with_ordering(steps, seed, initial)[0]

    def run_with_ordering(
        self, steps: list[int], seed: int = 0, initial: np.ndarray | None = None
    ) -> tuple[Movie, np.ndarray]:
        """The same, with a row for each step: the flat index of the block that it invades, and of that lost, or -1."""
        lattice = self.lattice
        model = self.model
        cell = self._cell
        first = lattice.sources if initial is None else np.union1d(np.flatnonzero(initial), lattice.sources)
        cell.phases[:] = lattice.phases(first)
        cell.tree[:] = cell.surveyed[:] = cell.counts[:] = 0
        cell.counts["survey"] = 1
        cell.counts["water_left"] = (cell.phases != SOLID).sum() - len(first)
        cell.counts["key"] = stream_key(seed, Stream.SIMULATED_STEPS)
        settings = model.c, model.rule_probability, model.stray_rate, model.mobility, model.reinvasion
        in_order, ends = _run_gaps(cell, np.fromiter(steps, float), *settings)
        step_ends, gap_ends = ends.T
        starts = np.append(0, gap_ends)
        gaps = np.repeat(np.arange(len(gap_ends)), np.diff(starts))
        events = in_order[np.lexsort([np.abs(in_order), gaps])]
        movie = Movie(lattice.shape, first, starts, lattice.blocks(np.abs(events)), events > 0)
        made_events = in_order[np.arange(len(in_order)) < step_ends[gaps]]
        invades = made_events > 0
        ordering = np.full((invades.sum(), 2), -1)
        ordering[np.cumsum(invades) - 1, 1 - invades] = lattice.blocks(np.abs(made_events))
        return movie, ordering
