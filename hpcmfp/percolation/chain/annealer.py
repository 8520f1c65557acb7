"""Annealed chains for one SIP model."""

import copy
from typing import Self

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.evidence.annealing import State, Trace
from hpcmfp.numerics.counter_random import next_uniform, uniform_table
from hpcmfp.numerics.jit import kernel
from hpcmfp.numerics.lanes import LANES, aligned_empty
from hpcmfp.percolation.chain import course as columns
from hpcmfp.percolation.chain.course import Course
from hpcmfp.percolation.chain.dead_ends import draw_past_dead_ends, has_dead_ends
from hpcmfp.percolation.chain.orderings import Scratch, evaluate_all, rearrange, rearrangements
from hpcmfp.percolation.chain.pressures import DEVIATE, PROPOSAL_ROWS, Prior, Room, move_places, move_pressures, propose
from hpcmfp.percolation.chain.ramps import ramps
from hpcmfp.percolation.chain.state import (
    BELOW,
    NONE,
    PLACE,
    RULE_GAIN,
    RULE_TERM,
    STEP_ROWS,
    Chain,
    Law,
    log_ratio,
)
from hpcmfp.percolation.fields import Fields, fixed_thresholds
from hpcmfp.percolation.laws import law, log_stray_losses
from hpcmfp.percolation.likelihood.sampled import affordable
from hpcmfp.percolation.likelihood.score import Scorer
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.plan.moves import HEADER
from hpcmfp.percolation.plan.plan import Plan
from hpcmfp.percolation.plan.search import new_search

MAX_FLAGS = 2**27

_IMPOSSIBLE_COST = 30.0  # nats, for a step against c = inf or rule_probability = 1
_REARRANGEMENTS_PER_STEP = 0.25
_GUIDED_SHARE, _GUESSED_SHARE = 0.8, 0.9
_FULLY_VISITED_STEPS = 400  # a block that bears on more steps costs more to move, and is visited less often
_TRACE_BEAM_WIDTH = 32


@kernel
def _sweep(
    course: Course,
    law: Law,
    prior: Prior,
    chain: Chain,
    scratch: Scratch,
    deviates: np.ndarray,
    menu: np.ndarray,
    share: float,
    betas: np.ndarray,
) -> np.ndarray:
    """One sweep at each of betas[1:]. Returns the log weight gained on the way to each.

    `menu` lists (gap, kind) rearrangements, of which each sweep tries that share. Without deviates the field stays.
    """
    steps, gains = len(chain.path), np.empty(len(betas) - 1)
    proposals, uniforms = np.empty((PROPOSAL_ROWS, len(deviates))), np.empty(2 * LANES)
    room = Room(np.empty(steps + 1, np.int64), np.empty((steps, LANES)), np.empty((2 * steps, 4)))
    for sweep in range(len(gains)):
        beta = betas[sweep + 1]
        gains[sweep] = (beta - betas[sweep]) * log_ratio(law, chain.steps, steps)
        if len(deviates):
            gains[sweep] -= (beta - betas[sweep]) * propose(prior, deviates, proposals, scratch.draws, beta)
            move_pressures(course, law, prior, chain, deviates, proposals, room, beta)
        move_places(law, chain.steps, steps, uniforms, scratch.draws, beta)
        for item in range(len(menu)):
            if next_uniform(scratch.draws) < share:
                rearrange(course, law, chain, scratch, menu[item, 0], menu[item, 1], beta)
    return gains


def _law_of(model: Model) -> Law:
    with np.errstate(divide="ignore"):
        log_weights = np.log(law(model))
    log_inverse_c = -np.log(model.c) if model.c < np.inf else -_IMPOSSIBLE_COST
    log_against = np.log1p(-model.rule_probability) if model.rule_probability < 1 else -_IMPOSSIBLE_COST
    return Law(1 / model.c, log_inverse_c, np.log(model.rule_probability), log_against, log_weights)


def _whole_lanes(values: np.ndarray, padding: float = 1.0) -> np.ndarray:
    return np.pad(values.astype(float), (0, -len(values) % LANES), constant_values=padding)


class PercolationAnnealer:
    """Each chain holds a field, an ordering of each gap, and a place within each invaded block."""

    chains, chains_together = 8, 1

    def __init__(self, plan: Plan, course: Course, model: Model, fields: Fields) -> None:
        self.plan, self.course, self.model, self.fields, self._law = plan, course, model, fields, _law_of(model)
        scale, spread = fields.shape_at(model.medium, plan.blocks)
        if course.flag_count > MAX_FLAGS:
            raise InputError('The gaps of this movie are too large to anneal. Add frames, or set method = "plain".')
        if spread > 1.5:
            raise InputError('Annealing needs pore_size_index >= 0.67 and noise <= 1.5. Else set method = "plain".')
        water = model.medium.water_pressure(plan.lattice.depth_m(plan.blocks))
        noisy, blocks = fields.entry_pressure is not None, len(plan.blocks)
        floor = scale.min() * np.exp(-9 * spread * noisy) / 2
        reach = np.diff(np.append(0, np.cumsum(course.runs[:, columns.RUN_LENGTH]))[course.run_starts[: blocks + 1]])
        visits = np.sqrt(_FULLY_VISITED_STEPS / np.maximum(reach, _FULLY_VISITED_STEPS))
        scale, water, visits = map(_whole_lanes, (scale, water, visits))
        unguided = 0.0, np.zeros_like(scale), np.ones_like(scale)
        self._prior = Prior(scale, spread, noisy, water, model.alpha, floor, visits, *unguided)
        self._menu = np.array(
            [
                (number, kind)
                for number, gap in enumerate(plan.gaps)
                for kind in rearrangements(gap.graph) * gap.graph.invasions
            ],
            np.int64,
        ).reshape(-1, 2)
        self._share = 1.0 if fields.fixed else _REARRANGEMENTS_PER_STEP
        self.log_constant = float(log_stray_losses(model, plan.lost, plan.old).sum())
        self.posterior_size = 0 if fields.fixed else 2 * blocks  # P_e, then the deviates

        # In moves of about 0.1 microseconds, by a fit to timings.
        scanned = np.add.reduceat(
            np.diff(course.entries[:, columns.FIRST_RUN :])[:, 0], course.gaps[:-1, columns.ENTRY]
        )
        step_work = 0.5 + scanned / 1000 + np.diff(course.gaps[:, columns.ENTRY]) / 50
        block_work = 0.6 + reach / 250 + np.diff(course.run_starts[: blocks + 1]) / 10
        pressures = (visits[:blocks] @ block_work + step_work[course.step_gaps].sum()) * (not fields.fixed)
        orderings = 7 * self._share * step_work[self._menu[:, 0]].sum()
        self.sweep_work = float((pressures + orderings) * (1 + course.reinvasion) + 10)

    def guided_by(self, mean: np.ndarray, sd: np.ndarray) -> Self:
        return self._centred(mean[len(self.plan.blocks) :], sd[len(self.plan.blocks) :], _GUIDED_SHARE)

    def guesses(self) -> list[Self]:
        if self.fields.fixed:
            return []
        prior, blocks, guesses = self._prior, self.plan.blocks, []
        scale, water, lowest = prior.scale[: len(blocks)], prior.water[: len(blocks)], -3.0 * prior.noisy
        draws = self.fields.draw(self.model.medium, blocks, np.arange(LANES))[0] + water[:, None]
        for levels, sizes in ramps(self.course, draws):
            deviates = np.log(np.maximum((levels - water) / scale, np.exp(prior.spread * lowest))) / prior.spread
            mean = np.where(sizes, deviates, np.maximum(deviates, lowest / 3) + 1)
            guesses.append(self._centred(mean, np.where(sizes, np.maximum(sizes, 1) ** -0.5, 0.9), _GUESSED_SHARE))
        return guesses

    def _centred(self, mean: np.ndarray, sd: np.ndarray, share: float) -> Self:
        """A copy that draws this share of its deviates with about these moments."""
        guided, prior, sd = copy.copy(self), self._prior, np.maximum(sd, 0.01)
        if prior.noisy:
            centres, widths = mean, 1.1 * sd
            floor = prior.floor * np.exp(prior.spread * min((centres - 9 * widths).min() + 9, 0))
        else:  # an exponential distribution with that mean, and a little more spread
            centres = np.maximum(mean - 1.15 * sd, 0)
            widths, floor = np.maximum(mean - centres, 0.01), prior.floor
        guided._prior = prior._replace(
            floor=floor, guided_share=share, centres=_whole_lanes(centres, 0), widths=_whole_lanes(widths)
        )
        return guided

    def start(self, keys: np.ndarray, sweeps: int) -> tuple[State, np.ndarray]:
        steps, blocks = len(self.course.step_gaps), len(self._prior.scale)
        draws, proposals = keys.copy(), np.empty((PROPOSAL_ROWS, blocks))
        propose(self._prior, np.zeros(blocks), proposals, draws, 0.0)
        state = {
            "deviates": proposals[DEVIATE],
            "places": uniform_table(~keys[0], np.arange(1), steps + -steps % LANES)[0],
            "path": np.full((steps, 3), NONE, np.int64),
            "draws": draws,
        }
        lifelines, log_weight = {gap.number: gap.lifeline for gap in self.plan.sampled}, 0.0
        for (number, graph, _), first in zip(self.plan.gaps, self.course.gaps[:-1, columns.STEP], strict=True):
            if has_dead_ends(graph):
                lifeline = lifelines.get(number, np.zeros(2 * graph.invasions, np.uint64))
                width = affordable(graph, int(np.clip(sweeps // 4, 32, 4096)))
                path = state["path"][first : first + graph.invasions]
                log_weight += draw_past_dead_ends(graph, lifeline, width, state["draws"], path)
        if log_weight > -np.inf:
            self._restore(state)
        return state, np.array([log_weight])

    def entry_pressure(self, state: State) -> np.ndarray:
        return (self._prior.scale * np.exp(self._prior.spread * state["deviates"]))[: len(self.plan.blocks)]

    def _restore(self, state: State) -> tuple[Chain, Scratch]:
        """Work out all that follows from a state. This also clears the rounding that updates gather."""
        course, plan = self.course, self.plan
        if self.fields.entry_pressure is not None and self.fields.fixed:
            thresholds = fixed_thresholds(self.fields.entry_pressure, self.model.medium, plan.lattice, plan.blocks)
        else:
            pressure, water = self.entry_pressure(state), self._prior.water[: len(plan.blocks)]
            thresholds = pressure + water, self.model.alpha * pressure + water
        values, run_values = np.concatenate(thresholds), np.zeros(len(course.run_stops))
        run_values[course.runs[:, columns.RUN_PLACE]] = values.repeat(np.diff(course.run_starts))
        steps = aligned_empty(STEP_ROWS, len(state["places"]))
        steps[:] = 1
        steps[BELOW], steps[PLACE] = 0, state["places"]  # the padding looks like strays, which no move changes
        flags, event_steps = np.zeros(course.flag_count + LANES, np.uint8), np.empty(len(course.event_rows), np.int64)
        chain = Chain(state["path"], steps, values, run_values, flags, event_steps)

        sizes = np.diff(course.gaps[:, columns.STEP :], axis=0)
        invasions, events, entries, nodes, _, cells = sizes.max(axis=0).tolist()
        scratch = Scratch(
            new_search(nodes, entries, events, 1, 3 * events + 1),
            np.empty((HEADER + 3) * (nodes + 1) + 3 * cells, np.int32),
            state["draws"],
            np.empty((invasions, 3), np.int64),
            np.empty((invasions, STEP_ROWS)),
            np.empty((sizes[:, 0] * sizes[:, 2]).max(), np.uint8),
        )
        evaluate_all(course, self._law, chain, scratch)
        return chain, scratch

    def advance(self, state: State, betas: np.ndarray, move_field: bool = True) -> np.ndarray:
        chain, scratch = self._restore(state)
        deviates = state["deviates"] if move_field and not self.fields.fixed else np.empty(0)
        gains = _sweep(self.course, self._law, self._prior, chain, scratch, deviates, self._menu, self._share, betas)
        state["places"] = chain.steps[PLACE].copy()
        return gains[None]

    def possible(self, state: State) -> np.ndarray:
        chain, _ = self._restore(state)
        steps = chain.steps[:, : len(chain.path)]
        faults = (
            self.model.c == np.inf and steps[BELOW].any(),
            self.model.rule_probability == 1 and (steps[RULE_TERM] != steps[RULE_GAIN]).any(),
        )
        return np.array([not any(faults)])

    def posterior_values(self, state: State) -> np.ndarray:
        return np.append(self.entry_pressure(state), state["deviates"][: len(self.plan.blocks)])[None]

    def trace(self, state: State) -> Trace:
        field = self.fields.entry_pressure
        if not self.fields.fixed:
            field = np.ones(self.plan.lattice.shape)
            field.flat[self.plan.blocks] = self.entry_pressure(state)
        scorer = Scorer(self.plan, [self.model], Fields(field, seed=int(state["draws"][0])), _TRACE_BEAM_WIDTH)
        return Trace(*(values[..., 0] for values in scorer.by_gap([0])))
