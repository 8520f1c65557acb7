"""Predict a SIP model's rounds from a few of its windows. Each stands for the windows that are about as crowded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.store import Output
from hpcmfp.evidence import brackets
from hpcmfp.evidence.brackets import FIRST_SWEEPS, Bracket
from hpcmfp.evidence.effort import Progress, next_round
from hpcmfp.percolation.chain.course import PASS_COST, Course
from hpcmfp.percolation.chain.sampler import Sampler
from hpcmfp.percolation.chain.windows import Window, pilot_work, sketch, sketch_work, smoothed
from hpcmfp.studies.evidence.windows.tasks import outputs_for, random_state

_SHARES = 0.0, 0.3, 0.6, 0.8, 0.9, 0.97, 1.0  # of the windows, from the emptiest. The crowded ones cost most
_UNHURRIED_STEPS = 1000  # a longer movie's sketch and pilots get fewer sweeps, so that a plan stays quick
_TIMED_WORK = 1e6  # moves
_MOST_SWEEP_WORK = 1e5  # of a window that is tried. For dearer ones, these fit the benchmarks' first brackets:
_LAG_FOR_CROWDING = 0.01  # nats
_COST_OF_A_STEP = 4.0  # nats


@dataclass(eq=False)
class _Sweeps:
    """Work of a known size, by which the moves of this machine are timed."""

    sampler: Sampler
    window: Window
    count: int
    work: float

    def __call__(self, rows: range, _: object) -> dict[str, np.ndarray]:
        self.sampler.anneal(self.window.first, self.window.stop, np.linspace(0.5, 1, self.count * len(rows) + 1))
        return {}


def _crowding(window: Window) -> float:
    """For each step, the events that share its gap, summed. A loss is as hard to place as four invasions."""
    gaps = window.target.timeline.gaps[window.first : window.stop]
    return float(gaps["invasions"] @ (gaps["invasions"] + 4 * gaps["losses"]))


def _by_crowding(windows: Sequence[Window]) -> list[np.ndarray]:
    crowding = list(map(_crowding, windows))
    cuts = np.unique(np.round(np.multiply(_SHARES, len(windows))).astype(int))
    return np.split(np.argsort(crowding, kind="stable"), cuts[1:-1])


def _trial(window: Window, sketched: np.ndarray, random: np.ndarray, effort: float) -> tuple[float, float]:
    """The window's ln evidence, and the lag of a first bracket."""
    one, other = (window.pilot(sketched, random, effort) for _ in range(2))
    schedule = brackets.first_schedule()
    passes = [
        window.anneal(Course(upward, schedule, FIRST_SWEEPS), own["state"], smoothed(peer["draws"]), random)
        for own, peer in ((one, other), (other, one))
        for upward in (True, False)
    ]
    bracket = Bracket(FIRST_SWEEPS, schedule, np.reshape([found["gains"] for found in passes], (2, 2, -1)))
    return brackets.acceptance_ratio(bracket.up, bracket.down), abs(bracket.down.mean() - bracket.up.mean()) / 2


class WindowRehearsal:
    def __init__(self, windows: Sequence[Window], seed: int, chains: int) -> None:
        self._windows = windows
        self._chains = chains
        self._target = target = windows[0].target
        self._kinds = _by_crowding(windows)
        self._lags = np.empty(len(windows))
        self._sweep_work = np.empty(len(windows))
        self.log_evidence = float(target.closing_terms.sum())
        random = random_state(seed, 4)
        effort = min(_UNHURRIED_STEPS / target.steps, 1.0)
        sketched = sketch(target, random, effort)
        for kind in self._kinds:
            window = windows[kind[len(kind) // 2]]
            sampler = Sampler(target, sketched, random)
            self._sweep_work[kind] = work = sampler.sweep_work(window.first, window.stop)
            value = -_COST_OF_A_STEP * window.steps
            self._lags[kind] = _LAG_FOR_CROWDING * _crowding(window)
            if work <= _MOST_SWEEP_WORK:
                value, self._lags[kind] = _trial(window, sketched, random, effort)
            self.log_evidence += value * sum(windows[other].steps for other in kind) / window.steps
        count = math.ceil(_TIMED_WORK / work)
        self._timed = _Sweeps(sampler, window, count, count * work)

    def _bound(self, group: str, rows: int, outputs: dict[str, Output], work: float) -> Bound:
        return Bound(group, rows, 1, outputs, self._timed, factor=work / self._timed.work)

    def _bounds(self, group: str, work: np.ndarray, chains: int) -> Iterator[Bound]:
        """For two tasks of this work, for each chain in each window."""
        for kind in self._kinds:
            if work[kind[0]]:
                outputs = outputs_for(self._target, [self._windows[kind[0]]], "stage")
                yield self._bound(group, 2 * chains * len(kind), outputs, work[kind[0]])

    def rounds(self, name: str, tolerance: float, budget: float) -> Iterator[Bound]:
        chains = self._chains
        yield self._bound(f"round1/{name}", chains, outputs_for(self._target), sketch_work(self._target))
        pilots = np.array([pilot_work(self._target, window.steps) for window in self._windows])
        yield from self._bounds(f"round2/{name}", pilots, chains)  # with the descents, which close the run
        sweeps = np.full(len(self._windows), FIRST_SWEEPS)
        progress = Progress(self._lags, sweeps, np.full(len(sweeps), chains), self._sweep_work)
        work = PASS_COST * sweeps * self._sweep_work
        for number in range(3, 100):
            yield from self._bounds(f"round{number}/{name}", work, chains)
            budget -= 2 * chains * work.sum()
            sweeps, chains, _ = next_round(progress, self._chains, tolerance, not self._target.is_strict)
            work = PASS_COST * sweeps * self._sweep_work * (sweeps > progress.sweeps)
            if progress.uncertainty <= tolerance or 2 * chains * work.sum() > budget:
                return
            progress = progress.after(sweeps, chains)
