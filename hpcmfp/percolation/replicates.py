"""The movies of one study, end to end. They share a model's settings, and may share a field."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.movie import Movie


@dataclass(frozen=True, eq=False)
class Replicates:
    """Gaps are numbered through all the movies, and blocks and sites through all the fields."""

    movies: tuple[Movie, ...]  # each is `on` its lattice
    lattices: tuple[Lattice, ...]
    one_field: bool = False  # if so, the lattices have one shape

    @classmethod
    def single(cls, movie: Movie, lattice: Lattice) -> Self:
        return cls((movie.on(lattice),), (lattice,))

    def __len__(self) -> int:
        return len(self.movies)

    @cached_property
    def first_gaps(self) -> np.ndarray:
        """Of each movie, and then the count of all gaps."""
        return np.cumsum([0, *(movie.gaps for movie in self.movies)])

    def _firsts(self, sizes: list[int]) -> np.ndarray:
        return np.zeros(len(self), np.int64) if self.one_field else np.cumsum([0, *sizes[:-1]])

    @cached_property
    def first_blocks(self) -> np.ndarray:
        return self._firsts([lattice.solid.size for lattice in self.lattices])

    @cached_property
    def first_sites(self) -> np.ndarray:
        return self._firsts([lattice.site_count for lattice in self.lattices])

    @property
    def site_count(self) -> int:
        return int(self.first_sites[-1]) + self.lattices[-1].site_count

    def _by_field(
        self, numbers: np.ndarray, firsts: np.ndarray, function: Callable[[int, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply function(movie, its own numbers) to ascending numbers."""
        movies = range(1 if self.one_field else len(self))
        pieces = np.split(numbers, numbers.searchsorted(firsts[1 : len(movies)]))
        return np.concatenate([function(movie, pieces[movie] - firsts[movie]) for movie in movies])

    def blocks(self, sites: np.ndarray) -> np.ndarray:
        """Of ascending sites."""
        return self._by_field(
            sites, self.first_sites, lambda movie, own: self.lattices[movie].blocks(own) + self.first_blocks[movie]
        )

    def depth_m(self, blocks: np.ndarray) -> np.ndarray:
        """Of ascending blocks."""
        return self._by_field(blocks, self.first_blocks, lambda movie, own: self.lattices[movie].depth_m(own))

    def counts(self, invasions: bool) -> np.ndarray:
        """Of invasions, or of losses, in each gap."""
        return np.concatenate([movie.counts(invasions) for movie in self.movies])

    def old_counts(self) -> np.ndarray:
        """For each gap, the blocks that hold gas at its start and are no source."""
        counts = []
        for movie, lattice in zip(self.movies, self.lattices, strict=True):
            growth = movie.counts(True) - movie.counts(False)
            counts.append(len(movie.initial) - len(lattice.sources) + np.cumsum(growth) - growth)
        return np.concatenate(counts)

    def locate(self, gap: int) -> tuple[int, int]:
        """The movie that a gap belongs to, and the gap's number within it."""
        movie = int(self.first_gaps.searchsorted(gap, "right")) - 1
        return movie, gap - int(self.first_gaps[movie])
