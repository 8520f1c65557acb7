"""Two growth rules for viscous fingering. docs/evidence/rules.md discusses them."""

from scipy import stats

import hpcmfp


def by_age(block, beta):
    return beta * block.age


def by_reach(block, reach, smoothing):
    """The longest fingers screen the others from the flow, and surface tension fills hollows."""
    return reach * block.distance + smoothing * block.gas_neighbours


older = hpcmfp.GrowthRule(by_age, prior={"beta": stats.norm(0, 1)})
tips = hpcmfp.GrowthRule(by_reach, prior={"reach": stats.norm(0, 1), "smoothing": stats.norm(0, 1)})
