"""The Method of Forced Probabilities for the SIP model: ln P(movie | field, model), Eq. 7."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.numerics.lanes import LANES, aligned_empty
from hpcmfp.percolation import tuning
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.laws import LAW_ROWS, law, log_stray_losses
from hpcmfp.percolation.likelihood.exact import add_exact_gaps
from hpcmfp.percolation.likelihood.sampled import SampledGap, affordable
from hpcmfp.percolation.likelihood.span_sums import HIGHEST, LOWEST, TOTAL, reduce_sets, sum_below
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.plan.plan import Plan
from hpcmfp.percolation.rules import entry_threshold, fixed_thresholds, terminal_threshold


def _beam_widths(gaps: list[SampledGap], fields: Fields) -> list[int]:
    """Gaps without losses are precise in a narrow beam. The others share a budget."""
    easy_width = tuning.PRIOR_WIDTH if fields.entry_pressure is None else tuning.NOISY_WIDTH
    moves = tuning.SHARED_MOVES
    if fields.fixed:
        easy_width = tuning.FIXED_WIDTH
        moves = tuning.FIXED_SHARED_MOVES
    hard_work = sum(gap.work for gap in gaps if gap.graph.losses)
    hard_width = int(np.clip(moves / max(hard_work, 1), tuning.LEAST_WIDTH, tuning.MOST_WIDTH))
    return [hard_width if gap.graph.losses else easy_width for gap in gaps]


class Scorer:
    """Computes ln P(movie | field, model) by the Method of Forced Probabilities.

    Args:
        plan: The movie's plan, from `make_plan`.
        models: Models that have the plan's `rules`, and one `medium`.
        fields: The distribution from which fields are drawn.
        beam_width: The states that a sampled gap keeps at each step. By default it is chosen for each gap.
    """

    def __init__(self, plan: Plan, models: Sequence[Model], fields: Fields, beam_width: int | None = None) -> None:
        if {(model.rules, model.medium) for model in models} != {(plan.rules, models[0].medium)}:
            raise ValueError("The models of one Scorer must share the plan's rules and one medium.")
        for lattice in plan.replicates.lattices:
            fields.check(lattice)
        self.plan = plan
        self.models = list(models)
        self.fields = fields
        widths = [beam_width] * len(plan.sampled) if beam_width else _beam_widths(plan.sampled, fields)
        self.beam_widths = [affordable(gap.graph, width) for gap, width in zip(plan.sampled, widths, strict=True)]
        self._medium = models[0].medium
        water = self._medium.water_pressure(plan.depth_m)
        if fields.fixed:
            self._known = fixed_thresholds(fields.prior(self._medium, plan.blocks).scale, water, self._medium.alpha)
        self._water = water.repeat(LANES).reshape(-1, LANES)

    def is_exact(self, model: int) -> bool:
        """Whether all members give this model the same, exact value."""
        # A lone ordering has its lane's whole survival weight, so a beam with a state for each lane holds it.
        lone = self.models[model].one_ordering and min(self.beam_widths, default=LANES) >= LANES
        return not len(self.plan.blocks) or (self.fields.fixed and (lone or not self.plan.sampled))

    @property
    def member_seconds(self) -> float:
        """A rough cost of one member, the same on every machine."""
        moves = sum(gap.work * width for gap, width in zip(self.plan.sampled, self.beam_widths, strict=True))
        seconds = tuning.ROW_SECONDS * self.plan.rows.end + tuning.MOVE_SECONDS * moves
        return seconds + tuning.WORD_SECONDS * len(self.plan.exact.code) * len(self.models) + tuning.MEMBER_SECONDS

    def log_likelihood(self, members: Sequence[int] | np.ndarray) -> np.ndarray:
        """ln P(movie | field, model), as an array of shape (member, model).

        Args:
            members: The numbers of the fields to draw, such as `range(1000)`.
        """
        members = np.asarray(members, np.int64)
        step = LANES * max(1, tuning.TABLE_BYTES // (8 * LANES * (self.plan.rows.end + len(self.models))))
        pieces = (self._score(members[start : start + step], False) for start in range(0, len(members), step))
        return np.concatenate([piece[:, 0] for piece in pieces])

    def by_gap(self, members: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln P of each gap, and the expected count of its events that are strays, both as (member, gap, model)."""
        members = np.asarray(members, np.int64)
        log_probability = self._score(members, True)
        strays = np.zeros_like(log_probability)
        if self.plan.rules.strays:  # each model and its tilted twin share a beam, so only the tilt parts them
            twins = self._score(members, True, (0.0, tuning.STRAY_TILT))
            np.subtract(twins[..., 1::2], twins[..., 0::2], out=strays, where=twins[..., 0::2] > -np.inf)
        return log_probability, strays / tuning.STRAY_TILT

    def _table(self, members: np.ndarray) -> np.ndarray:
        plan, rows = self.plan, self.plan.rows
        table = aligned_empty(len(members) // LANES, rows.end, LANES)
        entry, terminal = table[:, : rows.terminal], table[:, rows.terminal : rows.total]
        if self.fields.fixed:
            entry[:] = self._known[0][:, None]
            terminal[:] = self._known[1][: terminal.shape[1], None]
        else:
            pressure = self.fields.draw(self._medium, plan.blocks, members)
            entry[:] = entry_threshold(pressure, self._water)
            if plan.rules.reinvasion:
                terminal[:] = terminal_threshold(pressure, self._water, self._medium.alpha)
        reduce_sets(table, plan.frontiers, TOTAL, rows.total, rows.lowest - rows.total)
        sum_below(table, plan.frontier_queries, plan.queries, rows.below)
        if plan.rules.reinvasion:
            reduce_sets(table, plan.frontiers, LOWEST, rows.lowest, rows.below - rows.lowest)
            reduce_sets(table, plan.parts, HIGHEST, rows.highest, rows.end - rows.highest)
        return table

    def _score(self, members: np.ndarray, by_gap: bool, tilts: tuple[float, ...] = (0.0,)) -> np.ndarray:
        plan, models, columns = self.plan, len(self.models) * len(tilts), list(product(self.models, tilts))
        table = self._table(np.resize(members, -(-len(members) // LANES) * LANES))
        laws = np.array([law(model, tilt) for model, tilt in columns])
        closing = np.transpose([log_stray_losses(model, plan.lost, plan.old, tilt) for model, tilt in columns])
        closing = closing if by_gap else closing.sum(axis=0, keepdims=True)

        lanes = np.zeros((len(table), len(closing), models, LANES))
        add_exact_gaps(plan.exact, table, laws.repeat(LANES).reshape(models, LAW_ROWS, LANES), lanes)
        result = np.moveaxis(lanes, 3, 1).reshape(len(table) * LANES, len(closing), models)[: len(members)] + closing

        keys = member_keys(stream_key(self.fields.seed, Stream.ORDERINGS), members)
        for gap, width in zip(plan.sampled, self.beam_widths, strict=True):
            for group in (slice(first, first + LANES) for first in range(0, models, LANES)):
                result[:, gap.number * by_gap, group] += gap.log_probability(table, laws[group], keys, width)
        return result
