"""What is in a movie: its events, and the four problems of the paper's section 3.2."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.model import Rules
from hpcmfp.percolation.movie import Movie
from hpcmfp.percolation.plan.plan import STATE_BUDGET, checked_gaps
from hpcmfp.percolation.plan.problems import Problem

SHRINKS = "\nThe movie ends with less gas than it began with. Check that gas is True, and that time runs forwards."


def longest_window(movie: Movie, problems: list[Problem]) -> tuple[int, int] | None:
    """The first and last frame of the longest stretch with an event and no problem."""
    bad_frames = np.unique([problem.frame - movie.first_frame for problem in problems]).astype(int)
    firsts, lasts = np.append(0, bad_frames), np.append(bad_frames - 1, movie.gaps)
    lengths = np.where(movie.starts[lasts] > movie.starts[firsts], lasts - firsts, 0)
    best = lengths.argmax()
    return (movie.first_frame + int(firsts[best]), movie.first_frame + int(lasts[best])) if lengths[best] else None


def problems_in(
    movie: Movie, lattice: Lattice, neighbours: int | None = None, state_budget: int = STATE_BUDGET
) -> list[Problem]:
    """All that the paper's model, with re-invasion, cannot follow in a movie that is on this lattice."""
    gaps = checked_gaps(movie, lattice, Rules(neighbours, True, False, False), state_budget)
    return [problem for _, _, problems in gaps for problem in problems]


@dataclass(frozen=True)
class Inspection:
    movie: Movie
    lattice: Lattice
    problems: list[Problem]

    @classmethod
    def of(cls, movie: Movie, lattice: Lattice, neighbours: int | None = None) -> Self:
        movie = movie.on(lattice)
        return cls(movie, lattice, problems_in(movie, lattice, neighbours))

    @property
    def window(self) -> tuple[int, int] | None:
        return longest_window(self.movie, self.problems)

    def arrival_frames(self) -> np.ndarray:
        """The frame in which each block first holds gas; NaN for never."""
        return self.movie.first_frame + self.movie.arrival_frames()
