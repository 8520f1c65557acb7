"""The one fixed sample of the box, on which every wave's remaining share is counted. It is made block by block."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.implausibility import Cut

_BLOCK = 25_000


@dataclass(frozen=True)
class FixedSample:
    box: Box
    seed: int
    size: int

    def block(self, start: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 0, start])
        return self.box.draw(min(_BLOCK, self.size - start), rng)

    def _split(self, kept: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        return ((start, kept[start : start + _BLOCK]) for start in range(0, self.size, _BLOCK))

    def points(self, kept: np.ndarray, most: int) -> np.ndarray:
        """The first of those that are kept."""
        found = [np.empty((0, len(self.box)))]
        for start, marks in self._split(kept):
            if marks.any() and sum(map(len, found)) < most:
                found.append(self.block(start)[marks])
        return np.concatenate(found)[:most]

    def screen(self, engine: Engine, label: str, cut: Cut, kept: np.ndarray) -> np.ndarray:
        """Which of the points that are kept so far the cut keeps too."""
        tasks = [(start, np.packbits(marks)) for start, marks in self._split(kept)]
        return np.unpackbits(np.concatenate(engine.map(label, _Screen(self, cut), tasks)), count=self.size).view(bool)


@dataclass
class _Screen:
    sample: FixedSample
    cut: Cut

    def __call__(self, task: tuple[int, np.ndarray]) -> np.ndarray:
        points = self.sample.block(task[0])
        kept = np.unpackbits(task[1], count=len(points)).view(bool)
        kept[kept] = self.cut.keeps(points[kept])
        return np.packbits(kept)
