"""Guesses at the field under a front that grows evenly.

A large c explains such growth only by thresholds that rise in the order of invasion, in a few long *ramps*. Moves of
one block form too many ramps and can hardly join them, so chains do far better if they start from the right ones.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from hpcmfp.percolation.chain.base import entry_pressures, quantiles_of
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.state import FAULT_COST
from hpcmfp.percolation.rules import entry_threshold

_FEWEST_STEPS = 100  # in a ramp, on average. Shorter ones form by themselves
_OPTIMISM = 0.3  # nats a step, by which chains may beat a layout's prediction
_DRAWS = 64
_PLACES = 128  # at which a ramp may end
_DISCOUNTS = -1.0, -0.5, 0.0, 0.5, 1.0  # nats. Chains find ways to cheapen an invasion out of turn, by about these


class _Layout(NamedTuple):
    bounds: np.ndarray  # the gaps at which ramps start, and the last one's end
    log_evidence: float  # a rough prediction


def _layouts(target: Target) -> list[_Layout]:
    """The cheapest ramps, by dynamic programming, at several prices for an invasion out of turn.

    A ramp pays for sorting the blocks that join and are invaded in it, and that price for each that is invaded later.
    """
    joined, invaded = target.waits()
    ends = target.timeline.gaps["step"]
    steps = target.steps
    places = np.unique(ends.searchsorted(np.linspace(0, steps, _PLACES + 1)))
    edges = ends[places]
    counts = np.histogram2d(joined, np.minimum(invaded, steps), [edges, np.append(edges, steps + 1)])[0]
    before = np.pad(counts.cumsum(axis=0).cumsum(axis=1), (1, 0))  # joined before one edge, and invaded before another
    frontier = (np.minimum(invaded, steps) - joined).sum() / steps + 1
    price = np.log(frontier / 2) + min(np.log(target.model.c), FAULT_COST)
    offset = gammaln(target.timeline.gaps["invasions"] + 1).sum() - steps * np.log(frontier) / target.model.c
    found = {}
    for discount in _DISCOUNTS:
        least = np.zeros(len(edges))
        previous = np.zeros(len(edges), int)
        for end in range(1, len(edges)):
            in_turn, ever, everyone = (before[end, column] - before[:end, column] for column in (end, -2, -1))
            totals = least[:end] + gammaln(everyone + 1) - gammaln(everyone - in_turn + 1)
            totals += (price - discount) * (ever - in_turn)
            least[end] = totals.min()
            previous[end] = totals.argmin()
        chosen = [len(edges) - 1]
        while chosen[-1]:
            chosen.append(previous[chosen[-1]])
        found[tuple(chosen)] = _Layout(places[chosen[::-1]], offset - least[-1])
    return list(found.values())


def promising(target: Target, estimate: float) -> list[list[int]]:
    """The bounds of the layouts that may beat an estimate. Ramps need the field to be free."""
    if target.known is not None:
        return []
    layouts = [layout for layout in _layouts(target) if target.steps >= _FEWEST_STEPS * (len(layout.bounds) - 1)]
    hopeful = any(layout.log_evidence + _OPTIMISM * target.steps > estimate for layout in layouts)
    return [layout.bounds.tolist() for layout in layouts] if hopeful else []


def draw_ramps(target: Target, bounds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Quantiles as (block, draw): in each ramp, thresholds from the prior, sorted into the order of invasion."""
    joined, invaded = target.waits()
    prior = target.prior
    ends = target.timeline.gaps["step"][bounds[1:]]
    ramps = ends.searchsorted(joined, "right")
    turns = np.where(invaded < np.append(ends, 0)[ramps], invaded, np.inf)
    draws = np.empty((_DRAWS, target.blocks))
    for draw in draws:
        thresholds = entry_threshold(entry_pressures(prior, random.uniform(1e-9, 1, target.blocks)), prior.water)
        by_turn = np.lexsort([random.random(target.blocks), turns, ramps])
        draw[by_turn] = thresholds[np.lexsort([thresholds, ramps])]
        draw[:] = quantiles_of(prior, draw - prior.water)
    return draws.T
