"""Set flicker aside: blocks that a movie shows wrongly as gas, or as water, for a frame or a few."""

from copy import copy
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np

from hpcmfp.percolation.inspection import problems_in
from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.movie import Movie
from hpcmfp.percolation.plan.problems import Problem
from hpcmfp.readers.movies import flicker_signs as signs
from hpcmfp.readers.movies.changes import Changes

_STATE_BUDGET = 256  # larger gaps are checked only for what no ordering can mend
_MOST_CHOICES = 10  # of blips in one gap
# The runs of gaps that are tried about a faulty one, as offsets from it. The shortest come first.
_JOINS = [(-before, length - before) for length in range(6) for before in range(length + 1)]


@dataclass(frozen=True)
class Flicker:
    """What was set aside. A blip is two changes."""

    movie: Movie  # without it
    persistence: int  # 1 if all changes count
    by_gap: np.ndarray  # the number of changes set aside
    by_block: np.ndarray  # the same, with the shape of a frame
    blips: int  # of one frame, in the movie as filmed
    is_certain: bool = True  # False if true, brief re-invasions may have gone with the flicker

    @property
    def set_aside(self) -> int:
        return int(self.by_gap.sum())

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("persistence", "set_aside", "blips", "is_certain")}

    def notes(self) -> list[str]:
        if not self.set_aside:
            return []
        changes = self.set_aside + len(self.movie.blocks)
        doubt = (
            "" if self.is_certain else " True re-invasions that were as brief cannot be told apart, and go with them."
        )
        return [
            f"{self.set_aside:,} of {changes:,} changes are set aside as flicker, since they do not last "
            f"{self.persistence} frames.{doubt} movie.persistence = 1 keeps them."
        ]


def _has_diagonal_steps(movie: Movie) -> bool:
    from scipy import ndimage

    gas = np.zeros(movie.shape, bool)
    gas.flat[movie.initial] = gas.flat[movie.blocks] = True
    by_faces = ndimage.label(gas)[1]
    by_corners = ndimage.label(gas, np.ones([3] * gas.ndim))[1]
    return bool(by_faces - by_corners > 0.05 * gas.sum())


class _Editor:
    """Where more than one edit would do, it takes the one that leaves a movie that the paper's model can follow."""

    def __init__(self, changes: Changes, sources: np.ndarray | None) -> None:
        movie = changes.filmed
        if sources is None:
            sources = movie.initial if len(movie.initial) else movie.changed(int(changes.gaps[0]), True)
        self.changes = changes
        self._lattice = Lattice(movie.shape, np.transpose(np.unravel_index(sources, movie.shape)).tolist())
        self._neighbours = 3 ** len(movie.shape) - 1 if _has_diagonal_steps(movie) else None

    def _problems(self, movie: Movie) -> list[Problem]:
        return problems_in(movie.on(self._lattice), self._lattice, self._neighbours, _STATE_BUDGET)

    def keep_pace(self, pace: signs.Pace) -> None:
        """Remove from each gap as many blips as it has invasions too many."""
        changes = self.changes
        blips = np.column_stack(changes.blips(pace.persistence))
        gaps = changes.gaps[blips]
        _, block, repeats = np.unique(changes.blocks, return_inverse=True, return_counts=True)
        # The likeliest flicker comes first: the briefest, in the blocks that change least.
        blips = blips[np.lexsort((repeats[block[blips[:, 0]]], np.ptp(gaps, axis=1), gaps[:, 0]))]
        starts = np.searchsorted(changes.gaps[blips[:, 0]], np.arange(changes.filmed.gaps + 1))
        extra = pace.extra
        uneven = np.flatnonzero(extra > 0)
        for gap in uneven[np.argsort((np.diff(starts) > extra)[uneven], kind="stable")]:  # those with no choice first
            options = blips[starts[gap] : starts[gap + 1]]
            options = options[changes.kept[options].all(axis=1)]
            count = min(extra[gap], len(options))
            choices = [np.array(choice) for choice in islice(combinations(options, count), _MOST_CHOICES)]
            choices = [choice for choice in choices if count and len(np.unique(choice)) == choice.size]
            if len(choices) > 1:
                first = changes.gaps[options].min()
                last = changes.gaps[options].max()
                choices = [min(choices, key=lambda choice: self._faults_without(choice, first, last))]
            for choice in choices:
                changes.kept[choice] = False

    def _faults_without(self, rows: np.ndarray, first: int, last: int) -> int:
        self.changes.kept[rows] = False
        problems = self._problems(self.changes.movie(first, last))
        self.changes.kept[rows] = True
        return sum(len(problem.blocks) for problem in problems)

    def _drop_at_ends(self, chosen: np.ndarray, persistence: int) -> None:
        """Nothing shows how long the first state of a block has lasted, or how long its last one will."""
        changes = self.changes
        is_early = changes.gaps < persistence - 1
        is_late = changes.gaps > changes.filmed.gaps - persistence
        for row in np.flatnonzero(chosen & changes.kept & (is_early | is_late))[::-1]:
            of_block = np.flatnonzero(changes.kept & (changes.blocks == changes.blocks[row]))
            if is_late[row] and row == of_block[-1]:
                changes.kept[row] = False
            elif is_early[row] and row == of_block[0] and not changes.gains[row]:
                changes.kept[row] = False
                changes.initial = np.setdiff1d(changes.initial, changes.blocks[row])

    def trim_losses(self, persistence: int) -> None:
        """If gas is lost only at the movie's ends, those losses are halves of blips."""
        changes = self.changes
        gaps = changes.gaps[changes.kept & ~changes.gains]
        if ((gaps < persistence - 1) | (gaps > changes.filmed.gaps - persistence)).all():
            self._drop_at_ends(~changes.gains, persistence)

    def mend(self, persistence: int) -> None:
        """Flicker that runs into a true change shifts it by a frame or two, perhaps past one that depends on it.

        Such gaps are joined, and their order is then summed over. A movie with many faults has other causes.
        """
        changes = self.changes
        movie = self.changes.filmed
        problems = self._problems(changes.movie())
        if len({problem.frame for problem in problems}) > max(signs.FEW * movie.gaps, 2):
            return
        for problem in problems:
            gap = problem.frame - movie.frame_after(0)
            blocks = np.ravel_multi_index(tuple(np.transpose(problem.blocks)), movie.shape)
            if not self._join_about(gap):
                self._drop_at_ends((changes.gaps == gap) & np.isin(changes.blocks, blocks), persistence)

    def _join_about(self, gap: int) -> bool:
        for first, last in np.add(gap, _JOINS).clip(0, self.changes.filmed.gaps - 1):
            trial = copy(self.changes)
            trial.kept = trial.kept.copy()
            trial.gaps = trial.gaps.copy()
            trial.join(first, last)
            if not self._problems(trial.movie(first, last)):
                self.changes.join(first, last)
                return True
        return False


def _remove(changes: Changes, given: int | None, sources: np.ndarray | None) -> tuple[int, bool]:
    """Returns the persistence that was used, and whether only flicker can have been removed."""
    pace = signs.steady_pace(changes)
    if pace:  # which settles the matter, either way
        is_flickering = pace.chance < signs.CHANCE and pace.persistence <= (given or pace.persistence)
    else:
        is_flickering = signs.has_scattered_blips(changes) or signs.has_impossible_blips(changes)
    if not (given or is_flickering):
        return 1, True
    editor = _Editor(changes, sources)
    persistence = 2
    if pace and is_flickering:
        editor.keep_pace(pace)
        persistence = pace.persistence
    for_growth = signs.shortest_without_losses(changes)
    keeps_true_blips = bool(pace) and not (given or for_growth)
    is_certain = keeps_true_blips or (bool(for_growth) and signs.only_grows(changes, given or persistence))
    persistence = given or max(for_growth or 2, persistence)
    if not keeps_true_blips:
        changes.kept = changes.lasting(persistence)
    editor.trim_losses(persistence)
    if changes.kept.all():
        return persistence, True
    editor.mend(persistence)
    return persistence, is_certain


def without_flicker(movie: Movie, persistence: int | None = None, sources: np.ndarray | None = None) -> Flicker:
    """With no `persistence`, the movie is changed only if it shows signs of flicker. `sources` are flat indices."""
    changes = Changes(movie)
    blips = len(changes.blips(2).gain)
    used = persistence or 1
    is_certain = True
    if persistence != 1 and not movie.invades.all():  # every blip has a loss
        used, is_certain = _remove(changes, persistence, sources)
    gone = ~changes.kept
    by_block = np.zeros(movie.shape, np.int32)
    np.add.at(by_block.reshape(-1), movie.blocks[gone], 1)
    return Flicker(changes.movie() if gone.any() else movie, used, changes.counts(gone), by_block, blips, is_certain)
