"""Simple growth rules that need no field. A model that cannot beat them explains little."""

import numpy as np
from scipy.special import ndtri

from hpcmfp.evidence.ranking import Estimate
from hpcmfp.evidence.trace import Trace
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation import Fields, Model
from hpcmfp.percolation.growth import Block, GrowthRule
from hpcmfp.percolation.growth.layout import Layout, lay_out
from hpcmfp.percolation.growth.rule import NO_THRESHOLDS, ArrayRule
from hpcmfp.percolation.growth.scorer import RuleScorer
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.refinement import Finding


class _StandardNormal:
    """As scipy.stats.norm(), which takes half a second to import."""

    def ppf(self, quantiles: np.ndarray) -> np.ndarray:
        return ndtri(quantiles)

    def isf(self, quantiles: np.ndarray) -> np.ndarray:
        return -ndtri(quantiles)


def _uniform(block: Block) -> float:
    return 0.0


def _by_age(block: Block, beta: float) -> float:
    return beta * block.age


def _by_gas_neighbours(block: Block, beta: float) -> float:
    return beta * block.gas_neighbours


def _by_depth(block: Block, beta: float) -> float:
    return beta * block.depth


_PRIOR = {"beta": _StandardNormal()}

BASELINES: dict[str, GrowthRule] = {
    "uniform growth": ArrayRule(_uniform),
    "growth by age": ArrayRule(_by_age, _PRIOR, ages_alike=True),
    "growth by gas neighbours": ArrayRule(_by_gas_neighbours, _PRIOR),
    "growth by depth": ArrayRule(_by_depth, _PRIOR),
}


def _finding(rule: GrowthRule, layout: Layout, model: Model, seed: int) -> Finding:
    scorer = RuleScorer(rule, layout, model, Fields())
    width = scorer.rough_width if scorer.priors else scorer.usual_width  # without parameters, there are few passes
    found = scorer.integral(NO_THRESHOLDS, width, 1, np.random.default_rng([seed, Stream.ORDERINGS]))
    is_judged = found.error < np.inf
    estimate = Estimate(found.log_evidence, found.error + found.bias if is_judged else None, is_judged, 1.0)
    trace = Trace(found.increments, scorer.strays(found.best, NO_THRESHOLDS, seed, width))
    return Finding(estimate, trace, {}, parameters=scorer.values(found.draws))


def baselines(replicates: Replicates, model: Model, seed: int) -> dict[str, Finding]:
    """By label. `model` gives `neighbours`, `stray_rate` and `mobility`."""
    layout = lay_out(replicates, model.rules)
    return {label: _finding(rule, layout, model, seed) for label, rule in BASELINES.items()}
