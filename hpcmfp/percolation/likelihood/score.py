"""The Method of Forced Probabilities for the SIP model: ln P(movie | field, model), Eq. 7."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.numerics.lanes import LANES, aligned_empty
from hpcmfp.percolation.fields import Fields, fixed_thresholds
from hpcmfp.percolation.laws import LAW_ROWS, law, log_stray_losses
from hpcmfp.percolation.likelihood.exact import add_exact_gaps
from hpcmfp.percolation.likelihood.sampled import SampledGap, affordable
from hpcmfp.percolation.likelihood.span_sums import HIGHEST, LOWEST, TOTAL, reduce_sets, sum_below
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.plan.plan import Plan

_TABLE_BYTES = 4 << 20  # many members to a kernel call, yet within the CPU's cache
_TILT = 1e-6


def _beam_widths(gaps: list[SampledGap], fields: Fields) -> list[int]:
    """Gaps without losses are precise in a narrow beam. The others share a budget of about 0.3 s for each member.

    A known field needs wider beams than a prior draw, under which no ordering stands out; and with a fixed one
    there are few members to pay for.
    """
    easy_width = 1024 if fields.fixed else 64 if fields.entry_pressure is None else 128
    hard_work = sum(gap.work for gap in gaps if gap.graph.losses)
    hard_width = int(np.clip((1e8 if fields.fixed else 1e7) / max(hard_work, 1), 8, 16384))
    return [hard_width if gap.graph.losses else easy_width for gap in gaps]


class Scorer:
    """Scores members under models that share the plan's rules and one medium."""

    def __init__(self, plan: Plan, models: Sequence[Model], fields: Fields, beam_width: int | None = None) -> None:
        if {(model.rules, model.medium) for model in models} != {(plan.rules, models[0].medium)}:
            raise ValueError("The models of one Scorer must share the plan's rules and one medium.")
        for lattice in plan.replicates.lattices:
            fields.check(lattice)
        self.plan, self.models, self.fields = plan, list(models), fields
        widths = [beam_width] * len(plan.sampled) if beam_width else _beam_widths(plan.sampled, fields)
        self.beam_widths = [affordable(gap.graph, width) for gap, width in zip(plan.sampled, widths, strict=True)]
        self._medium = models[0].medium
        water = self._medium.water_pressure(plan.depth_m)
        if fields.fixed:
            self._known = fixed_thresholds(fields.shape_at(self._medium, plan.blocks)[0], water, self._medium.alpha)
        self._water = water.repeat(LANES).reshape(-1, LANES)

    def is_exact(self, model: int) -> bool:
        """Whether all members give this model the same, exact value."""
        # A lone ordering has its lane's whole promise, so a beam with room for every lane's always holds it.
        lone = self.models[model].one_ordering and min(self.beam_widths, default=LANES) >= LANES
        return not len(self.plan.blocks) or (self.fields.fixed and (lone or not self.plan.sampled))

    @property
    def member_seconds(self) -> float:
        """A rough cost of one member, the same on every machine."""
        moves = sum(gap.work * width for gap, width in zip(self.plan.sampled, self.beam_widths, strict=True))
        return 1e-8 * (self.plan.rows.end + 2 * moves) + 3e-10 * len(self.plan.exact.code) * len(self.models) + 1e-7

    def log_likelihood(self, members: Sequence[int] | np.ndarray) -> np.ndarray:
        """ln P(movie) as (member, model)."""
        members = np.asarray(members, np.int64)
        step = LANES * max(1, _TABLE_BYTES // (8 * LANES * (self.plan.rows.end + len(self.models))))
        pieces = (self._score(members[start : start + step], False) for start in range(0, len(members), step))
        return np.concatenate([piece[:, 0] for piece in pieces])

    def by_gap(self, members: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln P of each gap, and the expected count of its events that are strays, both as (member, gap, model)."""
        members = np.asarray(members, np.int64)
        log_probability = self._score(members, True)
        strays = np.zeros_like(log_probability)
        if self.plan.rules.strays:  # each model and its tilted twin share a beam, so only the tilt parts them
            twins = self._score(members, True, (0.0, _TILT))
            np.subtract(twins[..., 1::2], twins[..., 0::2], out=strays, where=twins[..., 0::2] > -np.inf)
        return log_probability, strays / _TILT

    def _table(self, members: np.ndarray) -> np.ndarray:
        plan, rows = self.plan, self.plan.rows
        table = aligned_empty(len(members) // LANES, rows.end, LANES)
        entry, terminal = table[:, : rows.terminal], table[:, rows.terminal : rows.total]
        if self.fields.fixed:
            entry[:] = self._known[0][:, None]
            terminal[:] = self._known[1][: terminal.shape[1], None]
        else:
            pressure = self.fields.draw(self._medium, plan.blocks, members)
            np.add(pressure, self._water, out=entry)  # Eq. 10
            if plan.rules.reinvasion:
                pressure *= self._medium.alpha
                np.add(pressure, self._water, out=terminal)  # Eq. 16 and 17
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
