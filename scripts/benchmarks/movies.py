"""Simulated movies that stand in for the paper's, which is not available."""

from itertools import count

import numpy as np

from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation import Fields, Lattice, Model, Movie, Simulator

VALUES_OF_C = 5, 15, 100
CELL = Lattice((250, 250), [235, 125])


def models(**settings: float) -> list[Model]:
    return [Model(c=c, **settings) for c in VALUES_OF_C]


def true_field(seed: int, lattice: Lattice = CELL) -> np.ndarray:
    return Fields(seed=seed, stream=Stream.SIMULATED_FIELD).member(Model().medium, lattice, 0)


def simulated(steps: list[int], seed: int, lattice: Lattice = CELL, **settings: float) -> Movie:
    return Simulator(lattice, Model(**settings), true_field(seed, lattice)).run(steps, seed)


def last_gaps(movie: Movie, gaps: int) -> Movie:
    return Movie.from_frames(list(movie.frames())[-gaps - 1 :])


def real_row() -> Movie:
    """Seven gaps of 3 to 5 invasions with re-invasion, from frame 239 on. The largest has 5 invasions and 2 losses."""
    for seed in count():
        movie = last_gaps(simulated([1] * 239 + [3, 4, 5, 3, 4, 5, 4], seed), 7)
        invasions, losses = movie.counts(True), movie.counts(False)
        if invasions.sum() == 28 and losses[invasions == 5].max() == 2:
            return movie
    raise AssertionError
