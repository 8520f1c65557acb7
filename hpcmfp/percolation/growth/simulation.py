"""Run a growth rule forwards. It shares no probability code with the scoring, so each can test the other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import Stream, next_uniform, stream_key
from hpcmfp.numerics.jit import inline, kernel, routine
from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.growth.block import AGE, ATTRIBUTES, GAS_NEIGHBOURS, THRESHOLD, Block, places
from hpcmfp.percolation.growth.compiled import call_rule
from hpcmfp.percolation.lattice import GAS, WATER, Lattice
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.movie import Movie

_NEW_GAS, _JUST_LOST, _SOURCE = 3, 4, 5  # further phases. Within a gap, no block changes twice
_NONE = -1

_RUN = record_type(
    address=np.int64,  # of the rule
    loss_probability=np.float64,
    stray_rate=np.float64,
    mobility=np.float64,
    gap=np.int64,
    events=np.int64,
    water=np.int64,  # blocks left
    survey=np.int64,  # the number of the latest
    members=np.int64,  # the counts of that cluster's sites, and of its frontier
    frontier=np.int64,
    holds_source=np.bool_,
    has_ended=np.bool_,
    refused_site=np.int64,  # whose weight was NaN or +inf, or 0
)


class _Cell(NamedTuple):
    run: np.ndarray  # one _RUN
    random: np.ndarray
    parameters: np.ndarray
    phases: np.ndarray
    offsets: np.ndarray
    sources: np.ndarray
    blocks: np.ndarray  # (site, attribute)
    waiting_since: np.ndarray  # a frame's number, or inf for a site that borders no gas
    log_weights: np.ndarray  # by site; NaN where it must be found again
    surveyed: np.ndarray
    members: np.ndarray
    frontier: np.ndarray
    running: np.ndarray  # sums of weights along the frontier
    events: np.ndarray  # the site if it is invaded, and minus the site if it is lost


@inline
def _is_gas(cell: _Cell, site: int) -> bool:
    return cell.phases[site] == GAS or cell.phases[site] == _NEW_GAS or cell.phases[site] == _SOURCE


@inline
def _new_survey(cell: _Cell) -> None:
    run = cell.run[0]
    run.survey += 1
    run.members = run.frontier = 0
    run.holds_source = False


@routine
def _enlist(cell: _Cell, site: int) -> None:
    """All sources are one supply, so one of them brings the rest."""
    run = cell.run[0]
    is_source = cell.phases[site] == _SOURCE
    run.holds_source |= is_source
    for index in range(len(cell.sources) if is_source else 1):
        member = cell.sources[index] if is_source else site
        cell.surveyed[member] = run.survey
        cell.members[run.members] = member
        run.members += 1


@routine
def _join(cell: _Cell, root: int) -> bool:
    """Add a gas site to the survey, with all that it joins. Returns whether any of that borders water."""
    run = cell.run[0]
    head = run.members
    _enlist(cell, root)
    is_open = False
    while head < run.members:
        site = cell.members[head]
        head += 1
        for offset in cell.offsets:
            other = site + offset
            is_open |= cell.phases[other] == WATER
            if cell.surveyed[other] == run.survey:
                continue
            if cell.phases[other] == WATER:
                cell.surveyed[other] = run.survey
                cell.frontier[run.frontier] = other
                run.frontier += 1
            elif _is_gas(cell, other):
                _enlist(cell, other)
    return is_open


@routine
def _detached_root(cell: _Cell) -> int:
    """A site of a uniformly chosen detached cluster that has a frontier, or _NONE."""
    _new_survey(cell)
    _join(cell, cell.sources[0])
    chosen = _NONE
    clusters = 0
    for site in range(len(cell.phases)):
        if _is_gas(cell, site) and cell.surveyed[site] != cell.run[0].survey and _join(cell, site):
            clusters += 1
            if next_uniform(cell.random) * clusters < 1:
                chosen = site
    _new_survey(cell)
    return chosen


@routine
def _change(cell: _Cell, site: int, invades: bool) -> None:
    run = cell.run[0]
    cell.phases[site] = _NEW_GAS if invades else _JUST_LOST
    cell.events[run.events] = site if invades else -site
    run.events += 1
    run.water -= invades
    for offset in cell.offsets:
        cell.blocks[site + offset, GAS_NEIGHBOURS] += 1 if invades else -1
        cell.log_weights[site + offset] = np.nan


@routine
def _choose(cell: _Cell) -> int:
    """A position along the surveyed frontier, or _NONE if the rule allows none."""
    run = cell.run[0]
    highest = -np.inf
    for site in cell.frontier[: run.frontier]:
        age = max(run.gap - cell.waiting_since[site], 0.0)
        if np.isnan(cell.log_weights[site]) or age != cell.blocks[site, AGE]:
            cell.blocks[site, AGE] = age
            cell.log_weights[site] = call_rule(run.address, cell.blocks[site], cell.parameters)
            if not cell.log_weights[site] < np.inf:
                run.refused_site = site
                return _NONE
        highest = max(highest, cell.log_weights[site])
    if highest == -np.inf:
        return _NONE
    total = 0.0
    for position in range(run.frontier):
        total += np.exp(cell.log_weights[cell.frontier[position]] - highest)
        cell.running[position] = total
    target = next_uniform(cell.random) * total
    position = 0
    while cell.running[position] < target:
        position += 1
    return position


@routine
def _lose_one(cell: _Cell, sites: np.ndarray) -> bool:
    """A uniformly chosen old block among these, if there is one."""
    old = 0
    for site in sites:
        old += cell.phases[site] == GAS
    skip = int(next_uniform(cell.random) * old)
    for site in sites:
        skip -= cell.phases[site] == GAS
        if skip < 0:
            _change(cell, site, False)
            _new_survey(cell)
            return True
    return False


@routine
def _step(cell: _Cell) -> bool:
    """Take one step, if any is possible. A kind that proves impossible is dropped, and the kind drawn again."""
    run = cell.run[0]
    mobile = (1 - run.stray_rate) * run.mobility
    fed = (1 - run.stray_rate) * (1 - run.mobility)
    while run.water and run.stray_rate + mobile + fed > 0:
        draw = next_uniform(cell.random) * (run.stray_rate + mobile + fed)
        if draw < run.stray_rate:
            site = 0
            while cell.phases[site] != WATER:
                site = int(next_uniform(cell.random) * len(cell.phases))
            _change(cell, site, True)
            _new_survey(cell)
            return True
        if draw < run.stray_rate + mobile:
            root = _detached_root(cell)
            if root == _NONE:
                mobile = 0.0
                continue
            _join(cell, root)
        elif not run.holds_source:
            _new_survey(cell)
            _join(cell, cell.sources[0])
        if not run.frontier:
            fed = 0.0
            continue
        position = _choose(cell)
        if position == _NONE:
            run.has_ended = True
            return False
        site = cell.frontier[position]
        run.frontier -= 1
        cell.frontier[position] = cell.frontier[run.frontier]
        _change(cell, site, True)
        _join(cell, site)
        if next_uniform(cell.random) < run.loss_probability:
            _lose_one(cell, cell.members[: run.members])
        return True
    return False


@routine
def _close_gap(cell: _Cell) -> None:
    run = cell.run[0]
    run.gap += 1
    for event in cell.events[: run.events]:
        cell.phases[abs(event)] = GAS if event > 0 else WATER
        cell.waiting_since[abs(event)] = np.inf if event > 0 or not cell.blocks[-event, GAS_NEIGHBOURS] else run.gap
        if event < 0:
            run.water += 1
            _new_survey(cell)
    for event in cell.events[: run.events]:
        for offset in cell.offsets:
            site = abs(event) + offset
            is_waiting = cell.phases[site] == WATER and cell.blocks[site, GAS_NEIGHBOURS] > 0
            cell.waiting_since[site] = min(cell.waiting_since[site], run.gap) if is_waiting else np.inf


@kernel
def _run_gap(cell: _Cell, steps: int, open_sites: np.ndarray) -> None:
    cell.run[0].events = 0
    while steps > 0 and _step(cell):
        steps -= 1
    while next_uniform(cell.random) < cell.run[0].stray_rate and _lose_one(cell, open_sites):
        pass
    _close_gap(cell)


def grow(
    address: int,
    parameters: np.ndarray,
    loss_probability: float,
    lattice: Lattice,
    model: Model,
    steps: Sequence[int],
    seed: int,
    initial: np.ndarray | None,
    ages: np.ndarray | None,
    entry_pressure: np.ndarray | None,
) -> tuple[Movie, tuple[float, np.ndarray] | None]:
    """The movie; and if the rule gave NaN or +inf, that value and the block's attributes."""
    first = lattice.sources if initial is None else np.union1d(np.flatnonzero(initial), lattice.sources)
    phases = lattice.phases(first)
    offsets = lattice.offsets(model.neighbours)
    open_blocks = np.flatnonzero(~lattice.solid)
    sites = lattice.sites(open_blocks)
    blocks = np.zeros((len(phases), ATTRIBUTES))
    blocks[sites] = places(lattice, open_blocks, Block._fields)
    blocks[sites, GAS_NEIGHBOURS] = sum(phases[sites + offset] == GAS for offset in offsets)
    if entry_pressure is not None:
        Fields(entry_pressure).check(lattice)
        water_pressure = model.medium.water_pressure(lattice.depth_m(open_blocks))
        blocks[sites, THRESHOLD] = entry_pressure.flat[open_blocks] + water_pressure
    waiting_since = np.zeros(len(phases))
    if ages is not None:
        waiting_since[sites] -= np.ravel(ages)[open_blocks]
    waiting_since[(phases != WATER) | (blocks[:, GAS_NEIGHBOURS] == 0)] = np.inf
    phases[lattice.sites(lattice.sources)] = _SOURCE

    run = np.zeros(1, _RUN)
    run["address"] = address
    run["loss_probability"] = loss_probability
    run["stray_rate"] = model.stray_rate
    run["mobility"] = model.mobility
    run["water"] = (phases == WATER).sum()
    cell = _Cell(
        run=run,
        random=np.array([stream_key(seed, Stream.SIMULATED_STEPS)]),
        parameters=parameters,
        phases=phases,
        offsets=offsets,
        sources=lattice.sites(lattice.sources),
        blocks=blocks,
        waiting_since=waiting_since,
        log_weights=np.full(len(phases), np.nan),
        surveyed=np.zeros(len(phases), np.int64),
        members=np.empty(len(phases), np.int64),
        frontier=np.empty(len(phases), np.int64),
        running=np.empty(len(phases)),
        events=np.empty(len(phases), np.int64),
    )
    gaps = [np.empty(0, np.int64)]
    for count in steps:
        _run_gap(cell, int(count), sites)
        made = cell.events[: run["events"][0]]
        if run["has_ended"][0] or (count and not len(made)):
            break
        gaps.append(made[np.argsort(np.abs(made))])
    events = np.concatenate(gaps)
    movie = Movie(lattice.shape, first, np.cumsum(list(map(len, gaps))), lattice.blocks(np.abs(events)), events > 0)
    site = run["refused_site"][0]
    return movie, (cell.log_weights[site], blocks[site]) if site else None
