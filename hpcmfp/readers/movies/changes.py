"""A movie's changes as a table that can be edited, with the brief ones paired up."""

from typing import NamedTuple

import numpy as np

from hpcmfp.percolation.movie import Movie


class Blips(NamedTuple):
    """Pairs of changes of one block, of which the later undoes the earlier. Both are rows of `Changes`."""

    gain: np.ndarray
    loss: np.ndarray

    @property
    def is_gas(self) -> np.ndarray:
        """Whether each is a moment of gas in water, and not the reverse."""
        return self.gain < self.loss


class Changes:
    """One row for each change, in the order of time. A row is set aside by clearing `kept`."""

    def __init__(self, movie: Movie) -> None:
        self.filmed = movie
        self.initial = movie.initial
        self.gaps = movie.event_gaps
        self.blocks = movie.blocks
        self.gains = movie.invades
        self.kept = np.ones(len(self.gaps), bool)

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """How many of these rows each gap has."""
        return np.bincount(self.gaps[rows], minlength=self.filmed.gaps)

    def _by_block(self, chosen: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        return rows[np.argsort(self.blocks[rows], kind="stable")]

    def blips(self, persistence: int) -> Blips:
        """Those that last fewer frames than `persistence`. One change can end a blip and begin the next."""
        rows = self._by_block(self.kept)
        is_brief = (np.diff(self.blocks[rows]) == 0) & (np.diff(self.gaps[rows]) < persistence)
        earlier = rows[:-1][is_brief]
        later = rows[1:][is_brief]
        is_gas = self.gains[earlier]
        return Blips(np.where(is_gas, earlier, later), np.where(is_gas, later, earlier))

    def lasting(self, persistence: int) -> np.ndarray:
        """Which rows stay if a block takes a new state only when it then holds it for that many frames."""
        stays = self.kept.copy()
        stays[np.minimum(*self.blips(persistence))] = False
        rows = self._by_block(stays)
        follows = np.diff(self.blocks[rows], prepend=-1) == 0
        was_gas = np.where(follows, np.roll(self.gains[rows], 1), np.isin(self.blocks[rows], self.initial))
        stays[rows] = self.gains[rows] != was_gas
        return stays

    def _odd(self, rows: np.ndarray) -> np.ndarray:
        """The last of these rows for each block that they leave changed."""
        _, last, counts = np.unique(self.blocks[rows[::-1]], return_index=True, return_counts=True)
        return rows[::-1][last[counts % 2 == 1]]

    def _between(self, first: int, last: int) -> np.ndarray:
        return np.flatnonzero(self.kept & (self.gaps >= first) & (self.gaps <= last))

    def join(self, first: int, last: int) -> None:
        """Treat the frames inside this run of gaps as unseen, so that all its changes come in its last gap."""
        rows = self._between(first, last)
        net = self._odd(rows)
        self.kept[rows] = False
        self.kept[net] = True
        self.gaps[net] = last

    def movie(self, first: int = 0, last: int | None = None) -> Movie:
        """Of the kept rows, from the first gap to the last."""
        last = self.filmed.gaps - 1 if last is None else last
        initial = np.setxor1d(self.initial, self.blocks[self._odd(self._between(0, first - 1))])
        rows = self._between(first, last)
        rows = rows[np.lexsort((self.blocks[rows], self.gaps[rows]))]
        starts = np.searchsorted(self.gaps[rows], np.arange(first, last + 2))
        first_frame = self.filmed.first_frame + first
        return Movie(self.filmed.shape, initial, starts, self.blocks[rows], self.gains[rows], first_frame)
