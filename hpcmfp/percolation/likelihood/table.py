"""All that the gaps need to know of some members' fields, as a (batch, row, lane) table with a member in each lane."""

import numpy as np

from hpcmfp.numerics.jit import kernel
from hpcmfp.numerics.lanes import load, store
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.likelihood.span_sums import highest, sum_below, total_and_lowest
from hpcmfp.percolation.model import Medium
from hpcmfp.percolation.plan.plan import Plan
from hpcmfp.percolation.priors import draw_members
from hpcmfp.percolation.rules import entry_threshold, fixed_thresholds, terminal_threshold


@kernel
def _to_thresholds(table: np.ndarray, water: np.ndarray, alpha: float, reinvasion: bool) -> None:
    """From P_e, in the first rows."""
    for batch in range(len(table)):
        rows = table[batch]
        for block in range(len(water)):
            pressure = load(rows, block)
            store(rows, block, entry_threshold(pressure, water[block]))
            if reinvasion:
                store(rows, len(water) + block, terminal_threshold(pressure, water[block], alpha))


class TableFiller:
    def __init__(self, plan: Plan, fields: Fields, medium: Medium) -> None:
        self._plan = plan
        self._fields = fields
        self._alpha = medium.alpha
        self._prior = fields.prior(medium, plan.blocks)
        self._water = medium.water_pressure(plan.depth_m)
        if fields.fixed:
            self._known = np.concatenate(fixed_thresholds(self._prior.scale, self._water, medium.alpha))

    def fill(self, table: np.ndarray, members: np.ndarray) -> None:
        """The plan's `rows` say what goes where."""
        plan = self._plan
        rows = plan.rows
        prior = self._prior
        if self._fields.fixed:
            table[:, : rows.total] = self._known[: rows.total, None]
        else:
            draw_members(prior.family, prior.scale, prior.spread, plan.blocks, self._fields.keys(members), table)
            _to_thresholds(table, self._water, self._alpha, plan.rules.reinvasion)
        lowest_row = rows.lowest if plan.rules.reinvasion else -1
        total_and_lowest(table, plan.frontier_cover, rows.lowest - rows.total, rows.total, lowest_row)
        sum_below(table, *plan.query_sets, plan.queries, rows.below)
        if plan.rules.reinvasion:
            highest(table, plan.part_cover, rows.end - rows.highest, rows.highest)
