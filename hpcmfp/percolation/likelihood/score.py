"""The Method of Forced Probabilities for the SIP model: ln P(movie | field, model), Eq. 7."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.numerics.lanes import LANES, aligned_empty
from hpcmfp.percolation import tuning
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.laws import LAW_ROWS, law, log_stray_losses
from hpcmfp.percolation.likelihood.exact import score_exact_gaps
from hpcmfp.percolation.likelihood.sampled import SampledGap, affordable
from hpcmfp.percolation.likelihood.table import TableFiller
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.plan.plan import Plan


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
        self._filler = TableFiller(plan, fields, models[0].medium)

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
        return self._score(members, False)[:, 0]

    def by_gap(self, members: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln P of each gap, and the expected count of its events that are strays, both as (member, gap, model)."""
        log_probability = self._score(members, True)
        strays = np.zeros_like(log_probability)
        if self.plan.rules.strays:  # each model and its tilted twin share a beam, so only the tilt parts them
            twins = self._score(members, True, (0.0, tuning.STRAY_TILT))
            np.subtract(twins[..., 1::2], twins[..., 0::2], out=strays, where=twins[..., 0::2] > -np.inf)
        return log_probability, strays / tuning.STRAY_TILT

    def _tables(self, members: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Some of the members at a time, with their table. It is filled anew each time."""
        rows = self.plan.rows.end
        batches = max(1, tuning.TABLE_BYTES // (8 * LANES * (rows + len(self.models))))
        padded = np.resize(members, -(-len(members) // LANES) * LANES)
        room = aligned_empty(min(batches, len(padded) // LANES), rows, LANES)
        for start in range(0, len(members), batches * LANES):
            some = slice(start, start + batches * LANES)
            table = room[: len(padded[some]) // LANES]
            self._filler.fill(table, padded[some])
            yield some, table

    def _score(
        self, members: Sequence[int] | np.ndarray, by_gap: bool, tilts: tuple[float, ...] = (0.0,)
    ) -> np.ndarray:
        """As (member, gap, column), with a column for each model and tilt. Unless `by_gap`, gaps are summed."""
        plan = self.plan
        members = np.asarray(members, np.int64)
        columns = list(product(self.models, tilts))
        laws = np.array([law(model, tilt) for model, tilt in columns])
        lane_laws = laws.repeat(LANES).reshape(len(columns), LAW_ROWS, LANES)
        closing = np.transpose([log_stray_losses(model, plan.lost, plan.old, tilt) for model, tilt in columns])
        closing = closing if by_gap else closing.sum(axis=0, keepdims=True)
        keys = member_keys(stream_key(self.fields.seed, Stream.ORDERINGS), members)
        result = np.empty((len(members), *closing.shape))
        for some, table in self._tables(members):
            own = result[some]
            lanes = np.zeros((len(table), *closing.shape, LANES))
            score_exact_gaps(plan.exact, table, lane_laws, lanes)
            own[:] = np.moveaxis(lanes, 3, 1).reshape(len(table) * LANES, *closing.shape)[: len(own)] + closing
            for gap, width in zip(plan.sampled, self.beam_widths, strict=True):
                for group in (slice(first, first + LANES) for first in range(0, len(columns), LANES)):
                    own[:, gap.number * by_gap, group] += gap.log_probability(table, laws[group], keys[some], width)
        return result
