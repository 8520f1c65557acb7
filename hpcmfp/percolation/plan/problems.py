"""Why a gap has probability zero, by frame, block and cause."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from hpcmfp.errors import InputError, name_blocks
from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.plan.gap_graph import GapGraph


class Cause(StrEnum):
    DETACHED_INVASION = "gas appears away from the source's cluster"
    ISOLATED_INVASION = "gas appears away from all other gas"
    LOSS = "gas is lost, but re-invasion is off"
    NET_LOSS = "more blocks are lost than invaded"
    DETACHED_LOSS = "gas is lost from a cluster that takes no step"
    NO_ORDERING = "every ordering loses a block too early, and cuts off an event still to come"


class Problem(NamedTuple):
    frame: int  # the first that shows it
    blocks: list[tuple[int, ...]]
    cause: Cause
    movie: int | None = None  # its index, if there are several

    def __str__(self) -> str:
        movie = "" if self.movie is None else f"movie {self.movie + 1}, "
        return f"{movie}frame {self.frame}, {name_blocks(self.blocks)}: {self.cause}"


class ImpossibleMovie(InputError):
    """The model cannot make the movie. `problems` has the `frame`, `blocks` and `cause` of each obstacle."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        frames = len({(problem.movie, problem.frame) for problem in self.problems})
        listed = "".join(f"\n  {problem}" for problem in self.problems[:5])
        return f"The model gives probability zero to {frames} of the movie's gaps. First:{listed}"


def _problem(frame: int, sites: np.ndarray, cause: Cause, lattice: Lattice) -> Problem:
    return Problem(frame, lattice.positions(lattice.blocks(sites)), cause)


def _reached(graph: GapGraph, roots: range) -> np.ndarray:
    """The nodes that gas could join to the roots, were nothing lost."""
    starts = graph.link_starts.tolist()
    links = graph.links.tolist()
    found = set(roots)
    pending = list(roots)
    while pending:
        node = pending.pop()
        fresh = set(links[starts[node] : starts[node + 1]]) - found
        found |= fresh
        pending += fresh
    reached = np.zeros(len(graph.old_counts), bool)
    reached[list(found)] = True
    return reached


def problems_of(graph: GapGraph, frame: int, invaded: np.ndarray, lost: np.ndarray, lattice: Lattice) -> list[Problem]:
    """What only strays can explain in this gap, whatever its ordering."""
    invasions = graph.invasions
    source = graph.invasions + graph.losses
    if graph.mobility:
        fed = _reached(graph, range(invasions, len(graph.old_counts)))[:invasions]
        draining = _reached(graph, range(invasions))[invasions:source]
    else:
        fed, draining = np.split(_reached(graph, range(source, source + 1))[:source], [invasions])
    found = {Cause.ISOLATED_INVASION if graph.mobility else Cause.DETACHED_INVASION: invaded[~fed]}
    if not graph.reinvasion:
        found[Cause.LOSS] = lost
    elif len(lost) > invasions:
        found[Cause.NET_LOSS] = lost
    else:
        found[Cause.DETACHED_LOSS] = lost[~draining]
    return [_problem(frame, sites, cause, lattice) for cause, sites in found.items() if len(sites)]


def no_ordering(frame: int, lost: np.ndarray, lattice: Lattice) -> Problem:
    return _problem(frame, lost, Cause.NO_ORDERING, lattice)
