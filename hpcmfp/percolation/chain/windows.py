"""The tasks that measure ln P(window | earlier frames), for one window of a movie and one chain.

A *pilot* finds a state of the posterior at the window's end, by growing the movie through it gap by gap. A *pass*
anneals the window up from the state at its start, or down from the state at its end. Each is a pure function of its
arguments, and returns its state with draws from the posterior, to which later bases are fitted.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.evidence.brackets import FIRST_SWEEPS, STAGES, first_schedule
from hpcmfp.percolation.chain.base import PRIOR_SHARE, Base, entry_pressures
from hpcmfp.percolation.chain.course import SETTLING_DRAWS, Course, legs_of
from hpcmfp.percolation.chain.cuts import evenly
from hpcmfp.percolation.chain.levels import is_off_level, levelled
from hpcmfp.percolation.chain.sampler import MEMORY, Sampler, Target

Arrays = dict[str, Any]

KEPT_DRAWS = 16  # of each watched block, evenly spaced in rank

_LONG_WAIT = 100  # steps. A longer wait gets less of the prior in its base, which cut a long movie's work by 40%
_USUAL_WAIT = 200  # steps, on average. Longer waits make a sweep dearer, so pilots of growth make fewer
_SKETCH_STEPS = 20  # in each stretch of a sketch
_LEAST_PILOT_SWEEPS = 1600  # in all, since a short movie can afford them
_WHOLE_SWEEPS = 3  # over all earlier blocks, which a sketch has tuned to frames that are yet to come
_LEVELLINGS, _SWEEPS_BETWEEN_LEVELLINGS = 32, 20  # a closed cell of 6,000 steps needed about half as many
_SMOOTHING = 0.7  # sd. It cut the lag of atomic growth by a third
_POSTERIOR_DRAWS = 24
_POSTERIOR_WORK = 3e6  # moves, and at least one sweep for each draw
_WORK_FOR_A_STEP = 8.0  # moves, in a sweep
_STEPS_IN_REACH = 125


class _Care(NamedTuple):
    sketch_sweeps: float  # for each step
    pilot_sweeps: float
    memory: float  # in steps, while the movie grows


def _care(target: Target) -> _Care:
    """Re-invasion makes modes, which a hurried pilot often misses. Growth alone has none."""
    if target.timeline.reinvasion:
        care = _Care(1.5, 8, MEMORY)
    else:
        care = _Care(1, 5 / max(target.mean_wait / _USUAL_WAIT, 1.0), 12)
    return care._replace(pilot_sweeps=max(care.pilot_sweeps, _LEAST_PILOT_SWEEPS / target.steps))


def sketch(target: Target, random: np.ndarray, effort: float = 1.0) -> np.ndarray:
    """A rough state for the whole movie, from which all windows' pilots can start at once."""
    sampler = Sampler(target, target.from_the_prior(random), random)
    sampler.grow(evenly(target, _SKETCH_STEPS), effort * _care(target).sketch_sweeps, _care(target).memory)
    return target.stored(sampler.state)


def _thinned(draws: np.ndarray) -> np.ndarray:
    """From (draw, block) to (block, KEPT_DRAWS)."""
    ranks = (2 * np.arange(KEPT_DRAWS) + 1) * len(draws) // (2 * KEPT_DRAWS)
    return np.sort(draws.T)[:, ranks]


def smoothed(draws: np.ndarray) -> np.ndarray:
    """Each of the (block, draw) quantiles with a neighbour on either side, since a few slow chains cover too little."""
    spread = _SMOOTHING * draws.std(axis=1, keepdims=True)
    return 1 - np.abs(1 - np.abs(np.hstack([draws - spread, draws, draws + spread])))  # reflected at 0 and 1


@dataclass(frozen=True, eq=False)
class Window:
    target: Target
    first: int  # gaps, as chains count them
    stop: int

    @property
    def steps(self) -> int:
        return int(np.diff(self.target.timeline.gaps["step"][[self.first, self.stop]])[0])

    def is_split_by(self, gap: int) -> bool:
        return self.first < gap < self.stop

    @cached_property
    def watched(self) -> np.ndarray:
        """The blocks that are moved most, and so get a fitted base."""
        if self.target.known is not None:
            return np.empty(0, np.int64)
        timeline = self.target.timeline
        gaps = timeline.gaps
        recent = gaps[timeline.step_gaps[max(int(gaps["step"][self.first] - MEMORY), 0)]]
        is_new = (timeline.runs["joined"] >= recent["step"]) & (timeline.runs["first"] < gaps["step"][self.stop])
        joined = timeline.run_starts.searchsorted(np.flatnonzero(is_new), "right") - 1
        changed = timeline.event_rows[recent["event"] : gaps["event"][self.stop]]
        return np.unique(np.append(joined, changed) % self.target.blocks)

    def _base(self, draws: np.ndarray) -> Base:
        """A draw from the prior can cost a block dearly at each step that it waits."""
        joined, invaded = self.target.waits()
        waits = np.minimum(invaded, self.target.timeline.gaps["step"][self.stop]) - joined
        prior_shares = PRIOR_SHARE / np.clip(waits[self.watched] / _LONG_WAIT, 1, 10)
        return Base.fit(self.target.blocks, self.watched, draws, prior_shares)

    def _found(self, sampler: Sampler, state: np.ndarray, draws: np.ndarray) -> Arrays:
        sweep_work = sampler.sweep_work(self.first, self.stop)
        return {"state": self.target.stored(state), "draws": _thinned(draws), "sweep_work": sweep_work}

    def _at_its_level(self, sampler: Sampler, effort: float) -> Sampler:
        """If the thresholds of the window's own blocks are at the wrong level, move them together."""
        target = self.target
        if target.known is not None or target.timeline.reinvasion:  # a map of T_e would upset the re-invasion rule
            return sampler
        blocks = target.born_in(self.first, self.stop)
        if not is_off_level(target.prior, sampler.chain.quantiles, blocks):
            return sampler
        for _ in range(math.ceil(effort * _LEVELLINGS)):
            state = sampler.state
            state[: target.blocks] = levelled(target.prior, sampler.chain.quantiles, blocks)
            sampler = Sampler(target, state, sampler.chain.random)
            sampler.anneal(self.first, self.stop, np.ones(_SWEEPS_BETWEEN_LEVELLINGS + 1))
        return sampler

    def pilot(self, sketched: np.ndarray, random: np.ndarray, effort: float = 1.0) -> Arrays:
        """`gains` are the log weights of the gaps, whose sum is an unbiased estimate for the window."""
        target = self.target
        prior = Base.prior(target.blocks)
        sampler = Sampler(target, target.redrawn(sketched, prior, self.first, self.stop, random), random)
        if self.first:
            sampler.anneal(self.first, self.stop, np.zeros(_WHOLE_SWEEPS + 1), memory=np.inf)
            sampler.anneal(self.first, self.stop, np.zeros(SETTLING_DRAWS + 1))
            sampler = Sampler(target, sampler.state, random)
        care = _care(target)
        gains = sampler.grow(np.arange(self.first, self.stop + 1), effort * care.pilot_sweeps, care.memory)
        sampler = self._at_its_level(sampler, effort)
        draws = sampler.watch(self.first, self.stop, 4 * SETTLING_DRAWS, self.watched, SETTLING_DRAWS)
        faults = sampler.faults(self.first, self.stop)
        return self._found(sampler, sampler.state, draws) | {"gains": gains, "faults": faults}

    def descent(self, end: np.ndarray, random: np.ndarray) -> np.ndarray:
        """A pilot in reverse, from a state at the window's end. Its log weights err high, where a pilot's err low."""
        care = _care(self.target)
        sampler = Sampler(self.target, end, random)
        return -sampler.grow(np.arange(self.stop, self.first - 1, -1), care.pilot_sweeps, care.memory)[::-1]

    def round_trip(self, first: int, sweeps: int, end: np.ndarray, draws: np.ndarray, random: np.ndarray) -> np.ndarray:
        """Anneal the gaps from `first` on down, from a state at the window's end, and then up again.

        Returns the log weights up and down, for those gaps given the earlier ones.
        """
        sampler = Sampler(self.target, end, random, self._base(draws))
        betas = Course(True, first_schedule(), sweeps).betas
        down = -sampler.anneal(first, self.stop, betas[::-1]).sum()
        sampler.anneal(first, self.stop, np.zeros(sweeps // 8 + 1), memory=np.inf)  # so that the past forgets them
        return np.array([sampler.anneal(first, self.stop, betas).sum(), down])

    def guess(self, quantiles: np.ndarray, random: np.ndarray) -> Arrays:
        """For a first window: one pass up, from a base that is fitted to guessed (block, draw) quantiles."""
        target = self.target
        base = self._base(quantiles[self.watched])
        state = target.redrawn(target.from_the_prior(random), base, self.first, self.stop, random)
        sampler = Sampler(target, state, random, base)
        gains = sampler.anneal(self.first, self.stop, np.linspace(0, 1, FIRST_SWEEPS + 1) ** 1.5)
        draws = sampler.watch(self.first, self.stop, SETTLING_DRAWS, self.watched, SETTLING_DRAWS)
        faults = sampler.faults(self.first, self.stop)
        return self._found(sampler, sampler.state, draws) | {"gains": gains.sum(keepdims=True), "faults": faults}

    def anneal(
        self,
        course: Course,
        state: np.ndarray,
        draws: np.ndarray,
        random: np.ndarray,
        saved: Arrays | None = None,
        save: Callable[[Arrays, float], None] = lambda progress, share: None,
    ) -> Arrays:
        """A pass up from a state at the window's start, or down from one at its end.

        `gains` are its log weights by stage, signed as those of a pass up. Going on from `saved` gives the same bits.
        """
        target = self.target
        base = self._base(draws)
        progress = saved or {
            "state": target.redrawn(state, base, self.first, self.stop, random) if course.upward else state,
            "settled": state,
            "faults": np.zeros(self.stop - self.first, bool),
            "draws": np.zeros((SETTLING_DRAWS, len(self.watched))),
            "gains": np.zeros(STAGES),
            "random": random,
            "legs": np.array(0),
        }
        legs = legs_of(course)
        sampler = None
        for number in range(int(progress["legs"]), len(legs)):
            leg = legs[number]
            if sampler is None or course.pieces > 1:
                sampler = Sampler(target, progress["state"], progress["random"], base)
            if leg.draws:
                room = progress["draws"][leg.draws]
                room[:] = sampler.watch(self.first, self.stop, len(leg.betas) - 1, self.watched, len(room))
                progress["settled"] = sampler.state
                progress["faults"] = sampler.faults(self.first, self.stop)
            else:
                gains = sampler.anneal(self.first, self.stop, leg.betas)
                if leg.stages is not None:
                    np.add.at(progress["gains"], leg.stages, gains if course.upward else -gains)
            progress["state"] = sampler.state
            progress["legs"] = np.array(number + 1)
            if course.pieces > 1 and number + 1 < len(legs):
                save(progress, (number + 1) / len(legs))
        assert sampler is not None
        found = self._found(sampler, progress["settled"], progress["draws"])
        return found | {"gains": progress["gains"], "faults": progress["faults"]}


def stitched(windows: Sequence[Window], ends: Iterable[np.ndarray]) -> np.ndarray:
    """A state of the whole movie, from one at each window's end. A window's part comes from the end of the next."""
    target = windows[0].target
    whole = np.full(target.state_size, 0.5)
    for number, state in enumerate(ends):
        first = windows[max(number - 1, 0)].first
        stop = windows[number].stop
        steps = slice(*target.timeline.gaps["step"][[first, stop]])
        blocks = np.union1d(target.born_in(first, stop), windows[number].watched)
        quantiles, places, path = target.parts(whole)
        own_quantiles, own_places, own_path = target.parts(state)
        quantiles[blocks] = own_quantiles[blocks]
        places[steps] = own_places[steps]
        path[steps] = own_path[steps]
    return whole


def posterior(target: Target, state: np.ndarray, random: np.ndarray) -> Arrays:
    """Means over one chain on the whole movie: of each gap's strays, of P_e, and of its square.

    Blocks that bear on no step are NaN.
    """
    sampler = Sampler(target, state, random)
    sampler.anneal(0, target.gaps, np.ones(_WHOLE_SWEEPS + 1))
    spacing = math.ceil(_POSTERIOR_WORK / _POSTERIOR_DRAWS / sampler.sweep_work(0, target.gaps))
    sums = {"strays": np.zeros(len(target.lost)), "mean": np.zeros(target.blocks), "square": np.zeros(target.blocks)}
    unborn = np.setdiff1d(np.arange(target.blocks), target.born_in(0, target.gaps))
    sums["mean"][unborn] = sums["square"][unborn] = np.nan
    for _ in range(_POSTERIOR_DRAWS):
        sampler.anneal(0, target.gaps, np.ones(min(spacing, 64) + 1))
        pressures = entry_pressures(target.prior, sampler.chain.quantiles)
        sums["strays"] += sampler.strays()
        sums["mean"] += pressures
        sums["square"] += pressures**2
    return {name: total / _POSTERIOR_DRAWS for name, total in sums.items()}


def _growing_sweep_work(target: Target) -> float:
    """While a movie grows, a sweep visits only its latest steps."""
    return _WORK_FOR_A_STEP * min(target.steps / 2, _STEPS_IN_REACH)


def sketch_work(target: Target) -> float:
    return target.steps * _care(target).sketch_sweeps * _growing_sweep_work(target)


def pilot_work(target: Target, steps: int) -> float:
    """Of a pilot through this many steps, roughly."""
    return steps * _care(target).pilot_sweeps * _growing_sweep_work(target)
