"""The inputs that no wave has ruled out, and uniform samples of them, however small a share of the box they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.emulator import as_points
from hpcmfp.bayes_linear.implausibility import Cut

# A region is empty once the search is below this share, and its last few rungs have closed so little of the gap.
_SMALL_SHARE, _LAST_RUNGS, _STALLED = 1e-9, 5, 0.02
_FIRST_POINTS, _FEWEST_CHAINS = 100_000, 2000
_RUNG = 0.2  # the share of the points that each lower cutoff keeps
_FEWEST_SWEEPS, _RUNG_SWEEPS, _LAST_SWEEPS = 12, 30, 70
_POINTS_PER_CHAIN, _SWEEPS_APART = 3, 15
_WANTED_ACCEPTANCE = 0.3


class Sample(NamedTuple):
    points: np.ndarray  # uniform in the region; from `narrow` on an empty one, the least implausible points found
    volume: float  # the region's share of the box


@dataclass(frozen=True)
class Region:
    bounds: np.ndarray  # (input, 2)
    cuts: Sequence[Cut] = ()
    log: Any = False  # the inputs that are log-uniform

    @property
    def box(self) -> Box:
        return Box(self.bounds, self.log)

    def contains(self, points: ArrayLike, last_cutoff: float | None = None) -> np.ndarray:
        x, (lower, upper) = as_points(points, len(self.bounds)), np.transpose(self.bounds)
        inside = ((x >= lower) & (x <= upper)).all(axis=1)
        for age, cut in enumerate(reversed(self.cuts)):  # the newest rules out most
            inside[inside] = cut.keeps(x[inside], None if age else last_cutoff)
        return inside

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        """At least `count` points, or none if the region is empty."""
        sample = Sample(self.box.draw(max(_FIRST_POINTS, count), rng), 1.0)
        for number in range(len(self.cuts)):
            if sample.volume > 0:
                sample = Region(self.bounds, self.cuts[: number + 1], self.log).narrow(sample, count, rng)
        return sample if sample.volume else Sample(sample.points[:0], 0.0)

    def narrow(self, before: Sample, count: int, rng: np.random.Generator) -> Sample:
        """At least `count` points, from a sample of the region before the last cut.

        If too few survive, the cutoff is lowered rung by rung (subset simulation). At each, the survivors are copied
        and moved apart, and the volume is multiplied by their share.
        """
        cut, points, count = self.cuts[-1], before.points, max(count, _FEWEST_CHAINS)
        if (kept := cut.keeps(points)).sum() >= count:
            return Sample(points[kept], before.volume * kept.mean())
        levels, share, steps = [np.inf], 1.0, np.array([0.5, 0.5])
        while (level := levels[-1]) > cut.cutoff:
            enough = max(int(_RUNG * min(_FEWEST_CHAINS, len(points))), 1)
            if kept.sum() >= enough:
                level = cut.cutoff
            else:
                scores = cut.implausibility(points)
                lower = scores[scores < level * (1 - 1e-9)]
                stalled = share < _SMALL_SHARE and levels[-_LAST_RUNGS:][0] - level < _STALLED * (level - cut.cutoff)
                if stalled or not len(lower):
                    return Sample(points[np.argsort(scores)], 0.0)
                level = max(np.sort(lower)[:enough][-1], cut.cutoff)
                kept = scores <= level
            share *= kept.mean()
            levels.append(level)
            effort = (count, _LAST_SWEEPS) if level == cut.cutoff else (_FEWEST_CHAINS, _RUNG_SWEEPS)
            points = self._scatter(points[kept], *effort, level, steps, rng)
            kept = cut.keeps(points)
        return Sample(points, before.volume * share)

    def _scatter(
        self, seeds: np.ndarray, count: int, sweeps: int, level: float, steps: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Chains run until they have forgotten their seeds, or for `sweeps`. Each then gives a few points."""
        chains = max(_FEWEST_CHAINS, -(-count // _POINTS_PER_CHAIN))
        seeds = self.box.to_unit(seeds)
        start = seeds[np.resize(rng.permutation(len(seeds)), chains)]
        walk = self._walk(start, seeds, level, steps, rng)
        for points in islice(walk, _FEWEST_SWEEPS - 1, sweeps):
            # Independent of its start, a chain would be two variances from it.
            if (np.mean((points - start) ** 2, axis=0) >= 1.5 * points.var(axis=0)).all():
                break
        further = islice(walk, _SWEEPS_APART - 1, _SWEEPS_APART * ((count - 1) // chains), _SWEEPS_APART)
        return self.box.from_unit(np.concatenate([points, *further][::-1])[:count])

    def _walk(
        self, points: np.ndarray, seeds: np.ndarray, level: float, steps: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Sweeps of Metropolis chains, whose symmetric proposals leave the uniform distribution as it is.

        Differences between seeds give steps the region's shape, in all inputs or in some, and at full length they
        jump between its separate parts. The last kind of proposal draws one input afresh. `steps` adapts.
        """
        count, inputs = points.shape
        while True:
            kind = rng.choice(4, count, p=[0.45, 0.25, 0.1, 0.2])
            one, other = seeds[rng.integers(len(seeds), size=(2, count))]
            move = (one - other) * np.r_[steps, 1.0, 0.0][kind, None]
            move[kind < 2] *= rng.lognormal(0, 0.5, (np.count_nonzero(kind < 2), 1))
            single = np.eye(inputs, dtype=bool)[rng.integers(inputs, size=count)]
            move[kind == 1] *= (single | (rng.random(move.shape) < 0.3))[kind == 1]
            move[kind == 3] = (single * rng.random((count, 1)))[kind == 3]
            proposed = (points + move) % 1  # wrapping round keeps it symmetric
            accepted = self.contains(self.box.from_unit(proposed), level)
            points = np.where(accepted[:, None], proposed, points)
            steps[:] = np.minimum(
                steps * np.exp([2 * (accepted[kind == k].mean() - _WANTED_ACCEPTANCE) for k in (0, 1)]), 1
            )
            yield points
