"""The inputs that no wave has ruled out, and uniform samples of them, however small a share of the box they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.implausibility import Cut
from hpcmfp.bayes_linear.runs import as_points
from hpcmfp.bayes_linear.walk import Walk

# A region is empty once the search is below this share, and its last few rungs have closed so little of the gap.
_SMALL_SHARE, _LAST_RUNGS, _STALLED = 1e-9, 5, 0.02
_FIRST_POINTS, _RUNG_POINTS = 100_000, 2000
_RUNG = 0.2  # the share of the points that each lower cutoff keeps
_RUNG_SWEEPS, _LAST_SWEEPS = 40, 100
_FEWEST_CHAINS, _CHAINS_PER_TASK, _POINTS_PER_CHAIN = 500, 100, 10
_RUNS_PER_TASK, _FEWEST_TASKS, _MOST_TASKS = 4000, 2, 8  # the emulators' runs measure the cost of a step

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Any]


class Sample(NamedTuple):
    points: np.ndarray  # uniform in the region; from `narrow` on an empty one, the least implausible points found
    volume: float  # the region's share of the box


@dataclass(frozen=True)
class Region:
    bounds: np.ndarray  # (input, 2)
    cuts: Sequence[Cut] = ()
    log: Any = False  # the inputs that are log-uniform

    @cached_property
    def box(self) -> Box:
        return Box(self.bounds, self.log)

    def after(self, cut: Cut) -> Self:
        return replace(self, cuts=[*self.cuts, cut])

    def contains(self, points: ArrayLike, last_cutoff: float | None = None) -> np.ndarray:
        x = as_points(points, len(self.bounds))
        inside = self.box.holds(x)
        for age, cut in enumerate(reversed(self.cuts)):  # the newest rules out most
            inside[inside] = cut.keeps(x[inside], None if age else last_cutoff)
        return inside

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        """At least `count` points, or none if the region is empty."""
        sample = Sample(self.box.draw(max(_FIRST_POINTS, count), rng), 1.0)
        for number in range(len(self.cuts)):
            if sample.volume > 0:
                sample = replace(self, cuts=self.cuts[: number + 1]).narrow(sample, count, rng)
        return sample if sample.volume else Sample(sample.points[:0], 0.0)

    @property
    def _tasks(self) -> int:
        runs = sum(len(target.emulator.y) for cut in self.cuts for target in cut.used.values())
        return int(np.clip(runs // _RUNS_PER_TASK, _FEWEST_TASKS, _MOST_TASKS))

    def narrow(
        self, before: Sample, count: int, rng: np.random.Generator, map_tasks: Map = map, suffice: int | None = None
    ) -> Sample:
        """From a sample of the region before the last cut: its survivors if so many `suffice`, or `count` points.

        If too few survive, the cutoff is lowered rung by rung (subset simulation). At each, the survivors are copied
        and moved apart, and the volume is multiplied by their share. All the costly work goes through `map_tasks`.
        """
        cut = self.cuts[-1]
        points = before.points
        count = max(count, _RUNG_POINTS)
        scores = np.concatenate(list(map_tasks(cut.implausibility, np.array_split(points, self._tasks))))
        if (kept := scores <= cut.cutoff).sum() >= (suffice or count):
            return Sample(points[kept], before.volume * kept.mean())
        levels = [np.inf]
        share = 1.0
        steps = np.array([0.5, 0.5])
        while (level := levels[-1]) > cut.cutoff:
            lower = scores[scores < level * (1 - 1e-9)]
            enough = max(int(_RUNG * min(_RUNG_POINTS, len(points))), 1)
            stalled = share < _SMALL_SHARE and levels[-_LAST_RUNGS:][0] - level < _STALLED * (level - cut.cutoff)
            if not len(lower) or (stalled and np.count_nonzero(scores <= cut.cutoff) < enough):
                return Sample(points[np.argsort(scores)], 0.0)
            level = max(np.sort(lower)[:enough][-1], cut.cutoff)
            kept = scores <= level
            share *= kept.mean()
            levels.append(level)
            wanted = count if level == cut.cutoff else _RUNG_POINTS
            points, scores, steps = self._scatter(points[kept], wanted, level, steps, rng, map_tasks)
        return Sample(points, before.volume * share)

    def _scatter(
        self, seeds: np.ndarray, count: int, level: float, steps: np.ndarray, rng: np.random.Generator, map_tasks: Map
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`count` points below the level, their implausibility, and the steps that suit them."""
        chains = max(_FEWEST_CHAINS, _CHAINS_PER_TASK * self._tasks, -(-count // _POINTS_PER_CHAIN))
        groups = np.array_split(np.resize(rng.permutation(len(seeds)), chains), self._tasks)
        work = partial(self._move, self.box.to_unit(seeds), level, steps, -(-count // chains))
        points, scores, adapted = zip(
            *map_tasks(work, list(zip(groups, rng.spawn(len(groups)), strict=True))), strict=True
        )
        return (
            np.hstack(points).reshape(-1, len(self.box))[:count],
            np.hstack(scores).ravel()[:count],
            np.mean(adapted, axis=0),
        )

    def _move(
        self,
        seeds: np.ndarray,
        level: float,
        steps: np.ndarray,
        each: int,
        task: tuple[np.ndarray, np.random.Generator],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One group of chains. Only a rung that has another after it needs their implausibility."""
        starts, rng = task
        cut = self.cuts[-1]
        last = level == cut.cutoff
        walk = Walk(lambda unit: self.contains(self.box.from_unit(unit), level), seeds, steps, rng)
        points = self.box.from_unit(walk.spread(seeds[starts], _LAST_SWEEPS if last else _RUNG_SWEEPS, each))
        scores = np.zeros(points.shape[:2])
        if not last:
            scores[:] = cut.implausibility(np.concatenate(points)).reshape(scores.shape)
        return points, scores, walk.steps
