"""Forced probabilities for a growth rule: ln P(gap | earlier frames, parameters, field)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation import tuning
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.growth.integration import Integral, integrate
from hpcmfp.percolation.growth.layout import Layout
from hpcmfp.percolation.growth.orderings import NO_PATH, Beams, add_gaps
from hpcmfp.percolation.growth.rule import LOSS_PROBABILITY, NO_THRESHOLDS, ArrayRule, GrowthRule, Tabulator
from hpcmfp.percolation.growth.steps import LOSS_ROW
from hpcmfp.percolation.growth.weights import Census, Weights
from hpcmfp.percolation.laws import LAW_ROWS, law, log_stray_losses
from hpcmfp.percolation.likelihood.sampled import SampledGap, affordable
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.plan.records import BULK_BELOW
from hpcmfp.percolation.ranges import Range

_WIDTHS = np.unique(np.round(2 ** np.arange(1, 14.5, 0.5)).astype(np.int64))
# A pass may cost as much as a beam of some width, and so many states of a small gap besides.
_USUAL_WIDTH, _USUAL_SPARE_WORK = 8, 5e4
_ROUGH_WIDTH, _ROUGH_SPARE_WORK = 2, (2e3, 3e4)  # between these, by the length of the movie
_ROUGH_WORK_FOR_EACH_STEP = 30
_STATE_OVERHEAD = 30  # a state costs as much as this many of its singles
_MOST_VALUES = 1 << 23  # rows of singles times columns, in one pass


def _value_at(prior: Any, scores: np.ndarray) -> np.ndarray:
    """An upper quantile rounds to 1 at a score of 8, so that tail is taken from above where the prior allows it."""
    tail = np.maximum(ndtr(-np.abs(scores)), 1e-300)
    upper = prior.isf(tail) if hasattr(prior, "isf") else prior.ppf(np.minimum(1 - tail, 1 - 2**-53))
    return np.where(scores > 0, upper, prior.ppf(tail)).astype(float)


class _Uniform:
    def ppf(self, quantiles: np.ndarray) -> np.ndarray:
        return quantiles


class RuleScorer:
    """Parameters are given as *scores*, (column, parameter), whose prior is standard normal.

    They are the rule's own, then the settings in `ranges`, then `loss_probability` if the movies have losses.
    """

    def __init__(
        self, rule: GrowthRule, layout: Layout, model: Model, fields: Fields, ranges: Sequence[Range] = ()
    ) -> None:
        self.rule = rule
        self.layout = layout
        self.model = model
        self.fields = fields
        self.census = Census(layout, rule.reads, isinstance(rule, ArrayRule) and rule.ages_alike)
        self._settings = [limits.name for limits in ranges]
        self.priors = dict(rule.prior) | {limits.name: limits for limits in ranges}
        if layout.gaps.reinvasion:
            self.priors[LOSS_PROBABILITY] = _Uniform()
        self._lost = layout.replicates.counts(False)
        self._old = layout.replicates.old_counts()
        self._beams: dict[int, Beams] = {}
        self.has_hidden_field = len(self.census.field_blocks) > 0 and not fields.fixed
        self.usual_width = self.width_for(_USUAL_SPARE_WORK + self.work(_USUAL_WIDTH))
        spare = np.clip(_ROUGH_WORK_FOR_EACH_STEP * layout.gaps.records["invasions"].sum(), *_ROUGH_SPARE_WORK)
        self.rough_width = self.width_for(spare + self.work(_ROUGH_WIDTH))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tabulator"}

    @cached_property
    def tabulator(self) -> Tabulator:
        return self.rule.tabulator()

    def values(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {name: _value_at(prior, scores[:, index]) for index, (name, prior) in enumerate(self.priors.items())}

    def own_values(self, values: dict[str, np.ndarray], columns: int) -> np.ndarray:
        """Those that the rule takes, as (column, parameter)."""
        return np.array([values[name] for name in self.rule.prior]).reshape(-1, columns).T.copy()

    def water_pressures(self) -> np.ndarray:
        return self.model.medium.water_pressure(self.layout.replicates.depth_m(self.census.field_blocks))

    def thresholds(self, members: np.ndarray) -> np.ndarray:
        """T_e of the blocks that matter, as (block, member)."""
        blocks = self.census.field_blocks
        if not len(blocks):
            return NO_THRESHOLDS
        drawn = self.fields.draw(self.model.medium, blocks, np.resize(members, -(-len(members) // LANES) * LANES))
        return drawn.transpose(1, 0, 2).reshape(len(blocks), -1)[:, : len(members)] + self.water_pressures()[:, None]

    def _states(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """For each gap, the states of a pass at about this width, and whether they are a sample."""
        gaps = self.layout.gaps.records
        beam = width * gaps["invasions"] * (1 + self.layout.gaps.reinvasion)
        is_sampled = (gaps["states"] == 0) | (gaps["states"] > beam)
        return np.where(is_sampled, beam, gaps["states"]), is_sampled

    def is_sampled(self, width: int) -> bool:
        return bool(self._states(width)[1].any())

    def work(self, width: int) -> float:
        """Of one pass, in states of a small gap."""
        return float(self._states(width)[0] @ (1 + self.layout.gaps.records["singles"] / _STATE_OVERHEAD))

    def width_for(self, work: float) -> int:
        """The largest that costs no more."""
        return int(max((width for width in _WIDTHS if self.work(width) <= work), default=_WIDTHS[0]))

    def moves(self, width: int, columns: int) -> float:
        """The rough cost of so many columns, in moves of about 0.1 microseconds."""
        stays = self.census.stays
        added = (stays.stops - stays.starts).sum() if stays.reads_age else len(stays.rows)
        return float(columns * (self.work(width) / 5 + self.census.bulks.ages.sum() / 10 + added / 200 + 100))

    def beams(self, width: int) -> Beams:
        if width not in self._beams:
            gaps = self.layout.gaps.records
            invasions = gaps["invasions"].sum()
            beams = Beams(
                gaps["widest"].copy(), self._states(width)[1], np.ones(invasions), np.zeros(2 * invasions, "u8")
            )
            for index in np.flatnonzero(beams.is_sampled).tolist():
                graph = self.layout.graph(index)
                inputs = graph.singles + graph.bulks * (BULK_BELOW + graph.invasions) + len(graph.old_counts)
                sampled = SampledGap.of(index, graph, np.zeros(inputs, np.int64))
                first = gaps["first_invasion"][index]
                beams.widths[index] = affordable(graph, width)
                beams.dependants[first : first + graph.invasions] = sampled.dependants
                beams.reference_paths[2 * first : 2 * (first + graph.invasions)] = sampled.reference_path
            self._beams[width] = beams
        return self._beams[width]

    def laws(self, values: dict[str, np.ndarray], tilts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns' laws as kernels read them; and ln P of each gap's closing losses, as (gap, column)."""
        settings = np.transpose([*(values[name] for name in self._settings), tilts])
        distinct, columns = np.unique(settings, axis=0, return_inverse=True)
        laws = []
        closing = []
        for *inferred, tilt in distinct.tolist():
            model = self.model.model_copy(update=dict(zip(self._settings, inferred, strict=True)))
            laws.append(law(model, tilt))
            closing.append(log_stray_losses(model, self._lost, self._old, tilt))
        table = np.array(laws)[columns]
        table[:, LOSS_ROW] = values.get(LOSS_PROBABILITY, 0.0)
        lanes = table.reshape(-1, LANES, LAW_ROWS).transpose(0, 2, 1).reshape(-1, LANES)
        return np.ascontiguousarray(lanes), np.array(closing)[columns].T.copy()

    def weights(self, values: dict[str, np.ndarray], thresholds: np.ndarray, columns: int) -> Weights:
        return self.census.weights(self.tabulator, self.own_values(values, columns), thresholds)

    def _pass(
        self, scores: np.ndarray, thresholds: np.ndarray, wanted: np.ndarray, tilts: np.ndarray, key: int, width: int
    ) -> np.ndarray:
        """Of the wanted columns."""
        columns = np.resize(wanted, -(-len(wanted) // LANES) * LANES)
        values = self.values(scores[columns])
        if len(thresholds):
            thresholds = np.ascontiguousarray(thresholds[:, columns % thresholds.shape[1]])
        laws, log_probability = self.laws(values, tilts[columns])
        weights = self.weights(values, thresholds, len(columns))
        add_gaps(self.layout.gaps, self.beams(width), weights, laws, np.uint64(key), log_probability, NO_PATH)
        return log_probability[:, : len(wanted)]

    def by_gap(self, scores: np.ndarray, thresholds: np.ndarray, key: int, width: int) -> np.ndarray:
        """ln P as (gap, column). `thresholds` is (block, 1), or has a column for each row of scores.

        Where gaps are sampled it is the logarithm of an unbiased estimate, which is most precise near the first column.
        """
        room = LANES * max(_MOST_VALUES // (LANES * (len(self.census.singles.ages) + len(self._lost) + 1)), 1) - 1
        pieces = []
        for first in range(1, max(len(scores), 2), room):
            columns = np.append(0, np.arange(first, min(first + room, len(scores))))
            pieces.append(self._pass(scores, thresholds, columns, np.zeros(len(scores)), key, width)[:, first > 1 :])
        return np.concatenate(pieces, axis=1)

    def integral(self, thresholds: np.ndarray, width: int, effort: int, random: np.random.Generator) -> Integral:
        """Over the parameters, in one field."""
        return integrate(
            lambda scores, key: self.by_gap(scores, thresholds, key, width),
            len(self.priors),
            self.is_sampled(width),
            effort,
            random,
        )

    def strays(self, scores: np.ndarray, thresholds: np.ndarray, key: int, width: int) -> np.ndarray:
        """The expected count of each gap's events that are strays, for one set of scores and thresholds."""
        counts = np.zeros(len(self._lost))
        if self.layout.gaps.strays:
            tilts = np.array([0, tuning.STRAY_TILT])
            plain, tilted = self._pass(np.array([scores, scores]), thresholds, np.arange(2), tilts, key, width).T
            np.subtract(tilted, plain, out=counts, where=plain > -np.inf)
        return counts / tuning.STRAY_TILT
