"""A Markov chain over the entry pressures and the orderings of one SIP model, driven from Python."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import uniform_table
from hpcmfp.numerics.lanes import LANES, aligned_empty
from hpcmfp.percolation.chain.base import Base, Prior, draw_blocks, entry_pressures, inside
from hpcmfp.percolation.chain.pressures import UPDATE, Proposals
from hpcmfp.percolation.chain.state import (
    BELOW,
    FAULT_COST,
    FAULTS,
    INVADED,
    LOG_WEIGHT,
    LOST,
    MISS,
    NONE,
    PLACE,
    STEP_ROWS,
    WEIGHT_ROW,
    Chain,
    Law,
)
from hpcmfp.percolation.chain.sweeps import Activity, Pace, anneal
from hpcmfp.percolation.chain.timeline import Timeline
from hpcmfp.percolation.chain.workspace import Workspace
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.laws import KIND_WEIGHTS, STRAY, law, log_stray_losses
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.plan.plan import Plan
from hpcmfp.percolation.rules import entry_threshold, terminal_threshold

_LARGEST_C = 1e12  # that is finite. Beyond it, the products of `pressures` would leave the range of a float

MEMORY = 40.0  # steps
_LONG_STRETCH = 200  # steps. A sweep's cost grows as their square, so a longer one grows with fewer sweeps
# With losses, paths must cross impossible ones to get from one ordering to another. Without, swaps connect them all.
_EARLY_FAULT_COST = 13.0  # nats. Both 4 and 20 annealed gaps of 20 steps worse
_BLOCKED_WEIGHT_WITH_LOSSES = 2.0  # from 1 to 4 did alike
_BLOCKED_WEIGHT = 0.02
_EARLY_SLACK = 1.5  # in spreads of T_t
_LONG_AGO = -(2**30)
_NOTHING = np.empty(0, np.int64)


def _law_of(model: Model, prior: Prior) -> Law:
    with np.errstate(divide="ignore"):
        log_weights = np.log(law(model))
    log_inverse_c = -np.log(model.c) if model.c < np.inf else -FAULT_COST
    log_against = np.log1p(-model.rule_probability) if model.rule_probability < 1 else -FAULT_COST
    return Law(
        inverse_c=1 / model.c,
        log_inverse_c=log_inverse_c,
        first_place=np.exp(log_inverse_c / (1 - 1 / model.c) if model.c != 1 else -1.0),
        log_rule=np.log(model.rule_probability),
        log_against_rule=log_against,
        log_weights=log_weights,
        early_fault_cost=_EARLY_FAULT_COST if model.reinvasion else FAULT_COST,
        early_slack=_EARLY_SLACK * model.alpha * np.mean(prior.scale * prior.spread),
        blocked_weight=_BLOCKED_WEIGHT_WITH_LOSSES if model.reinvasion else _BLOCKED_WEIGHT,
    )


@dataclass(frozen=True)
class Target:
    """One model's posterior on one movie: all that its chains share."""

    timeline: Timeline
    model: Model
    prior: Prior
    known: np.ndarray | None  # the thresholds by row, if the field is fixed
    lost: np.ndarray  # counts for each of the movie's gaps
    old: np.ndarray

    @classmethod
    def of(cls, plan: Plan, timeline: Timeline, model: Model, fields: Fields) -> Self:
        if _LARGEST_C < model.c < np.inf:
            raise InputError(f"Annealing needs c <= {_LARGEST_C:g}. For ordinary invasion percolation, set c = inf.")
        prior = Prior.of(fields, model.medium, plan.blocks, plan.depth_m)
        return cls(timeline, model, prior, prior.fixed_thresholds() if fields.fixed else None, plan.lost, plan.old)

    def under(self, model: Model) -> Self:
        """For a model of the same rules and medium, but perhaps another alpha. States carry over."""
        prior = self.prior._replace(alpha=model.alpha)
        changed = self.known is not None and model.alpha != self.model.alpha
        return replace(self, model=model, prior=prior, known=prior.fixed_thresholds() if changed else self.known)

    @property
    def blocks(self) -> int:
        return len(self.prior.scale)

    @property
    def steps(self) -> int:
        return len(self.timeline.step_gaps)

    @property
    def gaps(self) -> int:
        """Those with an invasion, by which chains count."""
        return len(self.timeline.gaps) - 1

    @property
    def is_strict(self) -> bool:
        """Whether most fields make the movie impossible."""
        return self.model.c == np.inf or (self.timeline.reinvasion and self.model.rule_probability == 1)

    @cached_property
    def mean_wait(self) -> float:
        """The steps that a block bears on."""
        runs = self.timeline.runs
        return float((runs["stop"] - runs["first"]).sum() / self.blocks)

    @property
    def state_size(self) -> int:
        return self.blocks + 3 * self.steps

    @property
    def closing_terms(self) -> np.ndarray:
        """For each of the movie's gaps, the part of ln P that no move changes."""
        return log_stray_losses(self.model, self.lost, self.old)

    def parts(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views of a state's quantiles, places and path."""
        quantiles, places, path = np.split(state, [self.blocks, self.blocks + self.steps])
        return quantiles, places, path.reshape(-1, 2)

    def waits(self) -> tuple[np.ndarray, np.ndarray]:
        """For each block, the step from which it is on a frontier, and the middle of the gap that first invades it."""
        timeline = self.timeline
        joined = np.empty(self.blocks)
        joined[timeline.by_birth] = timeline.births
        gaps = timeline.gaps["event"].searchsorted(np.arange(len(timeline.event_rows)), "right") - 1
        middles = timeline.gaps["step"][gaps] + (timeline.gaps["invasions"][gaps] - 1) / 2
        invaded = np.full(2 * self.blocks, np.inf)
        np.minimum.at(invaded, timeline.event_rows, middles)
        return joined, invaded[: self.blocks]

    def born_in(self, first_gap: int, stop_gap: int) -> np.ndarray:
        """The blocks that first bear on these gaps."""
        start, stop = self.timeline.births.searchsorted(self.timeline.gaps["step"][[first_gap, stop_gap]])
        return self.timeline.by_birth[start:stop]

    def redrawn(self, state: np.ndarray, base: Base, first_gap: int, stop_gap: int, random: np.ndarray) -> np.ndarray:
        """The state with a draw from the base for these gaps' places and newborn blocks.

        Their paths are only a filler, which a sampler replaces by a draw when it reaches them at beta = 0.
        """
        state = state.astype(float)
        quantiles, places, path = self.parts(state)
        steps = slice(*self.timeline.gaps["step"][[first_gap, stop_gap]])
        places[steps] = uniform_table(~random[0], np.arange(1), len(places[steps]))[0]
        draw_blocks(base, self.born_in(first_gap, stop_gap), quantiles, random)
        gap_starts = self.timeline.gaps["step"][self.timeline.step_gaps[steps]]
        path[steps, INVADED] = np.arange(steps.start, steps.stop) - gap_starts
        path[steps, LOST] = NONE
        return state

    def from_the_prior(self, random: np.ndarray) -> np.ndarray:
        return self.redrawn(np.full(self.state_size, 0.5), Base.prior(self.blocks), 0, self.gaps, random)

    def stored(self, state: np.ndarray) -> np.ndarray:
        """In single precision, which holds a path exactly."""
        continuous = self.blocks + self.steps
        return np.concatenate([inside(state[:continuous]), state[continuous:].astype(np.float32)])


def _proposals(blocks: int, steps: int) -> Proposals:
    return Proposals(
        blocks=np.empty(blocks, np.int64),
        quantiles=np.empty(blocks),
        pressures=np.zeros(blocks + LANES),
        bars=np.ones((2, blocks + LANES)),
        updates=np.empty(2 * steps, UPDATE),
    )


class Sampler:
    """A chain. It works out a gap's steps when a stretch reaches them."""

    def __init__(self, target: Target, state: np.ndarray, random: np.ndarray, base: Base | None = None) -> None:
        timeline = target.timeline
        self.target = target
        self.base = base or Base.prior(target.blocks)
        self.work = 0.0
        self._law = _law_of(target.model, target.prior)
        quantiles, places, path = target.parts(state.astype(float))
        thresholds = target.known
        if thresholds is None:
            pressures = entry_pressures(target.prior, quantiles)
            entry = entry_threshold(pressures, target.prior.water)
            thresholds = np.append(entry, terminal_threshold(pressures, target.prior.water, target.prior.alpha))
        steps = aligned_empty(STEP_ROWS, target.steps - target.steps % LANES + 2 * LANES)
        steps[:] = 1
        steps[BELOW] = 0  # so that steps to come look like strays
        steps[PLACE, : target.steps] = places
        self.chain = Chain(
            path=path.astype(np.int64),
            steps=steps,
            quantiles=quantiles,
            thresholds=thresholds,
            run_values=np.zeros(len(timeline.run_stops)),
            sets=np.zeros((2, timeline.gaps["word"][-1]), np.int64),
            flags=np.zeros(timeline.flag_count, np.uint8),
            invasion_steps=np.full(len(timeline.event_rows), NONE),
            random=random,
        )
        self._activity = Activity(
            gaps=np.zeros(1, np.int64),
            changed=np.full(target.blocks, _LONG_AGO),
            events=np.zeros(target.blocks, np.int64),
            changed_before=np.empty(len(timeline.event_rows), np.int64),
            runs=np.zeros(2 * target.blocks, np.int64),
            reach=np.zeros(target.blocks, np.int64),
            touched=np.zeros(target.blocks, bool),
        )
        self._scratch = Workspace.of(timeline), _proposals(target.blocks, target.steps)

    @property
    def state(self) -> np.ndarray:
        chain = self.chain
        return np.concatenate([chain.quantiles, chain.steps[PLACE, : self.target.steps], chain.path.ravel()])

    def _run(
        self,
        stretches: np.ndarray,
        schedules: list[np.ndarray],
        memory: float,
        watched: np.ndarray = _NOTHING,
        draw_count: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        target = self.target
        # One old block can decide the rule of a step, and a growing movie must clear old blocks out of its way.
        fades_fast = not (target.timeline.reinvasion or len(stretches) > 1)
        pace = Pace(float(memory), 1.0, fades_fast) if target.known is None else Pace(1.0, 0.0, fades_fast)
        starts = np.append(0, np.cumsum(list(map(len, schedules))))
        draws = np.empty((draw_count, len(watched)))
        shared = target.timeline, self._law, target.prior, self.base, self.chain, self._activity, *self._scratch
        gains, work = anneal(*shared, pace, stretches, starts, np.concatenate(schedules), watched, draws)
        self.work += work
        return gains, draws

    def anneal(self, first_gap: int, stop_gap: int, betas: np.ndarray, memory: float = MEMORY) -> np.ndarray:
        """Make a sweep at each of betas[1:]. Returns the log weight gained on the way to each."""
        return self._run(np.array([[first_gap, stop_gap]]), [betas], memory)[0][1:]

    def log_likelihood(self, stop_gap: int) -> float:
        """For a chain that has not run yet: ln P of its path and places up to this gap, given its field."""
        self.anneal(0, stop_gap, np.ones(1))
        end = self.target.timeline.gaps[stop_gap]
        steps = self.chain.steps[LOG_WEIGHT, : end["step"]]
        return float(steps.sum() + self.target.closing_terms[: end["number"]].sum())

    def sweep_work(self, first_gap: int, stop_gap: int) -> float:
        """Of one sweep, which this makes."""
        before = self.work
        self.anneal(first_gap, stop_gap, np.ones(2))
        return self.work - before

    def watch(
        self, first_gap: int, stop_gap: int, sweeps: int, blocks: np.ndarray, count: int, memory: float = MEMORY
    ) -> np.ndarray:
        """Stay at beta = 1, and watch these blocks. Returns `count` draws, from no fewer sweeps."""
        return self._run(np.array([[first_gap, stop_gap]]), [np.ones(sweeps + 1)], memory, blocks, count)[1]

    def grow(self, bounds: np.ndarray, sweeps_per_step: float, memory: float = MEMORY) -> np.ndarray:
        """Anneal the gaps between each pair of bounds in turn: up, or down if the bounds fall.

        Returns the log weight that each stretch gains.
        """
        steps = np.abs(np.diff(self.target.timeline.gaps["step"][bounds]))
        sweeps = np.ceil(sweeps_per_step * np.minimum(steps, _LONG_STRETCH**3 / steps**2)).astype(int)
        ends = (0, 1) if bounds[0] < bounds[-1] else (1, 0)
        schedules = {count: np.linspace(*ends, count + 1) ** 2 for count in set(sweeps.tolist())}
        stretches = np.sort(np.column_stack([bounds[:-1], bounds[1:]]))
        gains = self._run(stretches, [schedules[count] for count in sweeps.tolist()], memory)[0]
        return np.add.reduceat(gains, np.cumsum(sweeps + 1) - sweeps - 1)

    def faults(self, first_gap: int, stop_gap: int) -> np.ndarray:
        """For each of these gaps, whether it holds something to which the model gives probability zero."""
        bounds = self.target.timeline.gaps["step"][first_gap : stop_gap + 1]
        steps = self.chain.steps[:, bounds[0] : bounds[-1]]
        faults = steps[FAULTS] > 0
        if self.target.model.c == np.inf:
            faults |= steps[BELOW] > 0
        if self.target.model.rule_probability == 1:
            faults |= steps[MISS] > 0
        return np.logical_or.reduceat(faults, bounds[:-1] - bounds[0])

    def strays(self) -> np.ndarray:
        """The count of stray events in each of the movie's gaps."""
        target = self.target
        rows = self.chain.steps[WEIGHT_ROW, : target.steps]
        invasions = (rows >= KIND_WEIGHTS) & ((rows - KIND_WEIGHTS) % 3 == STRAY)
        excess = invasions.astype(int) - (self.chain.path[:, LOST] != NONE)
        return target.lost + np.bincount(
            target.timeline.gaps["number"][target.timeline.step_gaps], excess, len(target.lost)
        )
