"""Metropolis chains that spread copies of a few points uniformly over a set, in the unit cube."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

_LEAST_APART = 5
_WANTED_ACCEPTANCE = 0.3


@dataclass
class Walk:
    inside: Callable[[np.ndarray], np.ndarray]
    seeds: np.ndarray  # uniform in the set
    steps: np.ndarray  # the lengths of the first two kinds of proposal, which adapt
    rng: np.random.Generator

    def spread(self, start: np.ndarray, sweeps: int, points_each: int) -> np.ndarray:
        """(draw, chain, input): points at equal intervals along each chain, the latest first."""
        apart = max(sweeps // points_each, _LEAST_APART)
        return np.array(list(islice(self._sweeps(start), apart - 1, apart * points_each, apart))[::-1])

    def _sweeps(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """The proposals are symmetric, and so leave the uniform distribution as it is.

        Differences between seeds give steps the set's shape, in all inputs or in some, and at full length they jump
        between its separate parts. The last kind of proposal draws one input afresh.
        """
        count, inputs = points.shape
        rng = self.rng
        while True:
            kind = rng.choice(4, count, p=[0.45, 0.25, 0.1, 0.2])
            one, other = self.seeds[rng.integers(len(self.seeds), size=(2, count))]
            move = (one - other) * np.r_[self.steps, 1.0, 0.0][kind, None]
            move[kind < 2] *= rng.lognormal(0, 0.5, (np.count_nonzero(kind < 2), 1))
            single = np.eye(inputs, dtype=bool)[rng.integers(inputs, size=count)]
            move[kind == 1] *= (single | (rng.random(move.shape) < 0.3))[kind == 1]
            move[kind == 3] = (single * rng.random((count, 1)))[kind == 3]
            proposed = (points + move) % 1  # wrapping round keeps it symmetric
            accepted = self.inside(proposed)
            points = np.where(accepted[:, None], proposed, points)
            rates = np.array([accepted[kind == k].sum() / max(np.sum(kind == k), 1) for k in (0, 1)])
            self.steps = np.minimum(self.steps * np.exp(rates - _WANTED_ACCEPTANCE), 1)
            yield points
