"""A Markov chain over the hidden field, the orderings and the parameters of a rule that reads `threshold`.

A step chooses a block of weight w with probability w / S, and

    1 / S = the integral of exp(-t S) over all times t > 0.

Given such a time for each step, S splits into its terms, so the blocks are independent and all move at once.

Annealing raises the field's *strength* from 0 to 1. Each ln weight goes linearly from its value in a flat reference
field to its true one. Every strength gives a proper model, and that at 0 needs only the sum over orderings.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, xlogy

from hpcmfp.errors import RunError
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation.growth.frontiers import Frontiers
from hpcmfp.percolation.growth.integration import REPEATS, log_prior, mean_of_repeats
from hpcmfp.percolation.growth.orderings import TURN, add_gaps
from hpcmfp.percolation.growth.paths import KEEPS, move_path, new_choices
from hpcmfp.percolation.growth.scorer import RuleScorer
from hpcmfp.percolation.growth.steps import LOSS_ROW
from hpcmfp.percolation.growth.weights import Weights
from hpcmfp.percolation.priors import NORMAL

_FADING = 8  # a forbidden block's weight falls as (1 - strength) to this power
_SHORTEST_STEP = 0.03  # of a block's normal score. Half of all proposals are fresh draws
_ACCEPTED_SHARE = 0.4  # at which the parameters' strides aim
_SWEEP_MOVES, _PAIR_MOVES, _STATE_MOVES = 2000, 0.5, 30  # rough costs
_NEVER = 2**62


def reference_thresholds(scorer: RuleScorer) -> np.ndarray:
    """As (block, 1)."""
    prior = scorer.fields.prior(scorer.model.medium, scorer.census.field_blocks)
    return (prior.scale + scorer.water_pressures())[:, None]


def state_size(scorer: RuleScorer) -> int:
    parameters = len(scorer.priors)
    turns = 2 * int(scorer.layout.gaps.records["invasions"].sum())
    return parameters + parameters**2 + len(scorer.census.field_blocks) + 2 * turns


def sweep_cost(scorer: RuleScorer) -> tuple[float, int]:
    """The moves of about 0.1 microseconds in one sweep, and how many sweeps there are to a move of the path."""
    census = scorer.census
    gaps = scorer.layout.gaps.records
    stays = census.stays
    pairs = (stays.stops - stays.starts).sum() if stays.reads_age else 8 * len(stays.rows)
    pairs += len(census.singles.ages) + gaps["invasions"] @ gaps["singles"] / 2
    field = _SWEEP_MOVES + _PAIR_MOVES * pairs
    path = _STATE_MOVES * scorer.work(1)
    has_one_path = (gaps["widest"] == 1).all() and not (scorer.layout.gaps.strays or scorer.layout.gaps.mobility)
    every = _NEVER if has_one_path else int(np.clip(2 * path / field, 1, 16))
    return float(field + path / every), every


class Pass(NamedTuple):
    """Its terms sum to ln of an estimate of P(movie | parameters)."""

    flat: float  # at strength 0
    flat_bias: float  # how far a beam may have left that too low
    gains: np.ndarray  # of each stage
    by_gap: np.ndarray  # all of that, by the gap whose steps earned it


class _Parameters(NamedTuple):
    scores: np.ndarray
    own: np.ndarray  # (1, parameter): the values that the rule takes
    laws: np.ndarray
    closing: np.ndarray  # ln P of each gap's closing losses, as (gap, LANES)


class FieldChain:
    """The field is held as normal scores, as the parameters are."""

    def __init__(self, scorer: RuleScorer, random: np.random.Generator) -> None:
        self.scorer = scorer
        self.random = random
        self._frontiers = Frontiers(scorer.census)
        self._prior = scorer.fields.prior(scorer.model.medium, scorer.census.field_blocks)
        self._water = scorer.water_pressures()
        self._room = new_choices(scorer.layout.gaps)
        self._path_every = sweep_cost(scorer)[1]
        self._sweeps = 0
        self.directions = np.eye(len(scorer.priors))  # of the parameters' proposals, each as long as its stride

    def state(self) -> np.ndarray:
        parts = self.parameters.scores, self.directions.ravel(), self._field, self._path["event"], self._path["anchor"]
        return np.concatenate(parts)

    def resume(self, state: np.ndarray) -> None:
        """At full strength."""
        ends = np.cumsum([len(self.directions), self.directions.size, self._frontiers.blocks])
        scores, directions, field, path = np.split(state.copy(), ends)
        self.parameters = self._parameters(scores)
        self.directions = directions.reshape(self.directions.shape)
        self._path = np.zeros(len(path) // 2, TURN)
        self._path["event"], self._path["anchor"] = path.reshape(2, -1)
        self._set_field(field)
        self._set_strength(1.0)
        self._move_path()

    def _parameters(self, scores: np.ndarray) -> _Parameters:
        values = self.scorer.values(np.tile(scores, (LANES, 1)))
        return _Parameters(
            scores, self.scorer.own_values(values, LANES)[:1], *self.scorer.laws(values, np.zeros(LANES))
        )

    def thresholds(self, field: np.ndarray) -> np.ndarray:
        """As (block, 1)."""
        deviates = field if self._prior.family == NORMAL else -log_ndtr(-field)
        return (self._prior.scale * np.exp(self._prior.spread * deviates) + self._water)[:, None]

    def _tabulate(self, own: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return self._frontiers.kinds.log_weights(self.scorer.tabulator, own, thresholds)[:, 0]

    def _set_field(self, field: np.ndarray) -> None:
        self._field = field
        self._table = self._tabulate(self.parameters.own, self.thresholds(field))

    def _set_reference(self) -> None:
        """It forbids nothing, since the real field may allow what the flat one would not."""
        table = self._tabulate(self.parameters.own, reference_thresholds(self.scorer))
        is_allowed = table > -np.inf
        self._reference = np.where(is_allowed, table, table[is_allowed].min() if is_allowed.any() else 0.0)

    def _weakened(self, table: np.ndarray) -> np.ndarray:
        if self._strength == 1:
            return table
        change = table - self._reference
        if table.min() > -np.inf:
            return self._reference + self._strength * change
        faded = _FADING * np.log1p(-self._strength)
        return self._reference + np.where(table > -np.inf, self._strength * np.nan_to_num(change), faded)

    def _set_strength(self, strength: float) -> None:
        self._strength = strength
        self._log_weights = self._weakened(self._table)

    def _weights(self, log_weights: np.ndarray) -> Weights:
        bulks = self._frontiers.bulk_totals(log_weights)
        return self.scorer.census.weights_from_logs(log_weights[: self._frontiers.singles], bulks)

    def _key(self) -> np.ndarray:
        return self.random.integers(2**63, size=1, dtype=np.uint64)

    def _move_path(self) -> None:
        room = self._room
        room.counts[:] = room.law_counts[:] = 0
        weights = self._weights(self._log_weights)
        move_path(self.scorer.layout.gaps, weights, self.parameters.laws, self._path, room, self._key())
        steps, pairs = room.counts
        self._choices = room._replace(
            rows=room.rows[:steps],
            gaps=room.gaps[:steps],
            pair_cells=room.pair_cells[:pairs],
            pair_steps=room.pair_steps[:pairs],
        )
        self._totals = self._frontiers.step_totals(self._log_weights, self._choices)

    def _log_shares(self, log_weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """ln P of each step's choice."""
        return log_weights[self._choices.rows] - np.maximum(totals, -1e300)

    def _block_log_likelihoods(self, log_weights: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        rows = self._choices.rows
        chosen = np.bincount(self._frontiers.row_blocks[rows], log_weights[rows], len(self._field))
        return chosen - np.exp(np.minimum(self._frontiers.by_block(log_weights + exposures), 700))

    def _move_field(self) -> None:
        random = self.random
        blocks = len(self._field)
        log_times = np.log(random.exponential(size=len(self._totals))) - self._totals
        log_times[self._totals == -np.inf] = -np.inf
        exposures = self._frontiers.exposures(log_times, self._choices)
        strides = np.minimum(_SHORTEST_STEP ** random.uniform(-1, 1, blocks), 1)
        field = np.sqrt(1 - strides**2) * self._field + strides * random.standard_normal(blocks)  # keeps the prior
        table = self._tabulate(self.parameters.own, self.thresholds(field))
        log_weights = self._weakened(table)
        old = self._block_log_likelihoods(self._log_weights, exposures)
        new = self._block_log_likelihoods(log_weights, exposures)
        accepted = new + random.exponential(size=blocks) >= old
        rows = accepted[self._frontiers.row_blocks]
        self._field = np.where(accepted, field, self._field)
        self._table = np.where(rows, table, self._table)
        self._log_weights = self._table if self._strength == 1 else np.where(rows, log_weights, self._log_weights)
        self._totals = self._frontiers.step_totals(self._log_weights, self._choices)

    def sweep(self) -> None:
        self._sweeps += 1
        self._move_field()
        if self._sweeps % self._path_every == 0:
            self._move_path()

    def _log_posterior(self, parameters: _Parameters, log_weights: np.ndarray, totals: np.ndarray) -> float:
        """Up to terms that no parameter changes."""
        counts = self._choices.law_counts
        law = parameters.laws[:, 0]
        kinds = xlogy(counts[:KEEPS], law).sum() + xlogy(counts[KEEPS], 1 - law[LOSS_ROW])
        choices = self._log_shares(log_weights, totals).sum()
        return float(log_prior(parameters.scores[None])[0] + kinds + parameters.closing[:, 0].sum() + choices)

    def move_parameters(self, adaptation: float) -> None:
        """At full strength, along each direction in turn. The strides change by about that share."""
        thresholds = self.thresholds(self._field)
        for direction in self.directions:
            stride = self.random.choice([-1, 1]) * self.random.uniform(0.5, 1.5)
            proposed = self._parameters(self.parameters.scores + stride * direction)
            table = self._table
            totals = self._totals
            if (proposed.own != self.parameters.own).any():
                table = self._tabulate(proposed.own, thresholds)
                totals = self._frontiers.step_totals(table, self._choices)
            old = self._log_posterior(self.parameters, self._table, self._totals)
            is_accepted = self._log_posterior(proposed, table, totals) + self.random.exponential() > old
            if is_accepted:
                self.parameters = proposed
                self._table = self._log_weights = table
                self._totals = totals
            direction *= min(np.exp(adaptation * (is_accepted - _ACCEPTED_SHARE)), 3 / np.linalg.norm(direction))

    def _sum_flat(self, width: int) -> tuple[np.ndarray, float]:
        """ln P of each gap at strength 0, and its bias. The path is drawn there."""
        scorer = self.scorer
        weights = self._weights(self._reference)
        self._path = np.zeros(2 * len(self._room.rows), TURN)
        repeats = []
        for _ in range(REPEATS if scorer.is_sampled(width) else 1):
            found = self.parameters.closing.copy()
            laws = self.parameters.laws
            add_gaps(scorer.layout.gaps, scorer.beams(width), weights, laws, self._key()[0], found, self._path)
            repeats.append(found[:, 0])
        by_gap, _, bias = mean_of_repeats(np.array(repeats))
        return by_gap, bias

    def _anneal(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change in ln P at each of these strengths, and its sum for each gap."""
        changes = np.empty(len(strengths))
        by_gap = np.zeros(len(self.parameters.closing))
        for index, strength in enumerate(strengths.tolist()):
            before = self._log_shares(self._log_weights, self._totals)
            self._set_strength(strength)
            self._totals = self._frontiers.step_totals(self._log_weights, self._choices)
            after = self._log_shares(self._log_weights, self._totals)
            terms = after - np.maximum(before, -1e300)
            changes[index] = terms.sum()
            by_gap += np.bincount(self._choices.gaps, terms, len(by_gap))
            self.sweep()
        return changes, by_gap

    def pass_up(self, scores: np.ndarray, strengths: np.ndarray, stages: int, width: int) -> Pass:
        """Start afresh at these parameters, and go through the strengths, which rise from 0 to 1."""
        self.parameters = self._parameters(scores)
        self._set_reference()
        flat, bias = self._sum_flat(width)
        if flat.sum() == -np.inf:
            raise RunError("No ordering of some gap's events was found. Allow strays with model.stray_rate = 0.01.")
        self._set_field(self.random.standard_normal(self._frontiers.blocks))
        self._set_strength(0.0)
        self._move_path()
        changes, by_gap = self._anneal(strengths[1:])
        return Pass(flat.sum(), bias, changes.reshape(stages, -1).sum(axis=1), flat + by_gap)

    def pass_down(self, strengths: np.ndarray, stages: int, width: int) -> Pass:
        """From the present state, which it uses up, back through the same strengths."""
        self._set_reference()
        changes, by_gap = self._anneal(strengths[-2::-1])
        flat, bias = self._sum_flat(width)
        return Pass(flat.sum(), bias, -changes[::-1].reshape(stages, -1).sum(axis=1), flat - by_gap)

    def strays(self, width: int) -> np.ndarray:
        """Their expected count in each gap, in the present field."""
        return self.scorer.strays(self.parameters.scores, self.thresholds(self._field), int(self._key()[0]), width)
