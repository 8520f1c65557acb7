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

# A region is empty once the search is below this share, and its last few levels have closed so little of the gap.
_SMALL_SHARE = 1e-9
_LAST_LEVELS = 5
_STALLED = 0.02
_FIRST_POINTS = 100_000  # drawn in the whole box, which suffices unless the region is small
_LEVEL_POINTS = 2000  # at each level of the search
_LEVEL_PROBABILITY = 0.2  # the share of the points that each lower cutoff keeps
_LEVEL_SWEEPS = 40  # that move the survivors' copies apart at each level
_LAST_SWEEPS = 100  # and at the last, whose points are the result
_FEWEST_CHAINS = 500  # so that separate parts of the region keep their shares
_CHAINS_PER_TASK = 100  # fewer would spend their time in Python's overhead
_POINTS_PER_CHAIN = 10  # at most, as points of one chain are correlated
_RUNS_PER_TASK = 4000  # the emulators' runs measure the cost of a step
_FEWEST_TASKS = 2
_MOST_TASKS = 8  # each further task adds chains, and so work

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Any]


class Sample(NamedTuple):
    """Points of a region.

    Attributes:
        points: They are uniform in the region, and of shape (point, input).
        volume: The region's share of the box.
    """

    points: np.ndarray
    volume: float


@dataclass(frozen=True)
class Region:
    """The inputs that no wave has ruled out.

    Args:
        bounds: The lower and upper limit of each input, of shape (input, 2). They make the box.
        cuts: Each wave's rule, in order.
        log: Whether each input is uniform in its logarithm.
    """

    bounds: np.ndarray
    cuts: Sequence[Cut] = ()
    log: Any = False

    @cached_property
    def box(self) -> Box:
        return Box(self.bounds, self.log)

    def after(self, cut: Cut) -> Self:
        """The region that is left after one more `cut`."""
        return replace(self, cuts=[*self.cuts, cut])

    def contains(self, points: ArrayLike, last_cutoff: float | None = None) -> np.ndarray:
        """Whether each point is in the region.

        Args:
            points: An array of shape (point, input), or one point.
            last_cutoff: A cutoff to use in place of the last cut's own.
        """
        x = as_points(points, len(self.bounds))
        inside = self.box.holds(x)
        for age, cut in enumerate(reversed(self.cuts)):  # the newest rules out most
            inside[inside] = cut.keeps(x[inside], None if age else last_cutoff)
        return inside

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        """Draw points uniformly from the region, however small a share of the box it is.

        Args:
            count: The fewest points wanted. More may be returned, and none if the region is empty.
            rng: The source of random numbers.
        """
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
        """From a sample of the region before the last cut: its survivors if so many `suffice`, or else `count` points.

        If too few survive, the cutoff is lowered level by level (subset simulation). At each, the survivors are copied
        and moved apart, and the volume is multiplied by their share. All the costly work goes through `map_tasks`.
        If the region is empty, the points are the least implausible that were found.
        """
        cut = self.cuts[-1]
        points = before.points
        count = max(count, _LEVEL_POINTS)
        scores = np.concatenate(list(map_tasks(cut.implausibility, np.array_split(points, self._tasks))))
        if (kept := scores <= cut.cutoff).sum() >= (suffice or count):
            return Sample(points[kept], before.volume * kept.mean())
        levels = [np.inf]
        share = 1.0
        steps = np.array([0.5, 0.5])
        while (level := levels[-1]) > cut.cutoff:
            lower = scores[scores < level * (1 - 1e-9)]
            enough = max(int(_LEVEL_PROBABILITY * min(_LEVEL_POINTS, len(points))), 1)
            stalled = share < _SMALL_SHARE and levels[-_LAST_LEVELS:][0] - level < _STALLED * (level - cut.cutoff)
            if not len(lower) or (stalled and np.count_nonzero(scores <= cut.cutoff) < enough):
                return Sample(points[np.argsort(scores)], 0.0)
            level = max(np.sort(lower)[:enough][-1], cut.cutoff)
            kept = scores <= level
            share *= kept.mean()
            levels.append(level)
            wanted = count if level == cut.cutoff else _LEVEL_POINTS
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
        """One group of chains. Only a level that has another after it needs their implausibility."""
        starts, rng = task
        cut = self.cuts[-1]
        last = level == cut.cutoff
        walk = Walk(lambda unit: self.contains(self.box.from_unit(unit), level), seeds, steps, rng)
        points = self.box.from_unit(walk.spread(seeds[starts], _LAST_SWEEPS if last else _LEVEL_SWEEPS, each))
        scores = np.zeros(points.shape[:2])
        if not last:
            scores[:] = cut.implausibility(np.concatenate(points)).reshape(scores.shape)
        return points, scores, walk.steps
