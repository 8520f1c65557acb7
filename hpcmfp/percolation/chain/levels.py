"""Raise or lower many thresholds together, where a pilot has left them at the wrong level.

Gas that fills a space takes thousands of blocks in turn, and each threshold is held between those of others. Moves of
one block then shift the level very slowly. But the likelihood hardly minds a rising map of all thresholds, which keeps
their order. So the level belongs where the prior puts it, and that can be solved for. This is a search, and no move of
a Markov chain.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from hpcmfp.percolation.chain.base import Prior, entry_pressures, quantiles_of
from hpcmfp.percolation.priors import BY_FAMILY, NORMAL
from hpcmfp.percolation.rules import entry_threshold

_BLOCKS_BETWEEN_KNOTS = 400
_MOST_KNOTS = 16
_EDGE = 0.15  # in deviates. Nearer than this to its prior's least value, a block follows the map only in part
_MOST_STRAIN = 0.5  # of one step, as a share of the distance between two thresholds
_FALSE_ALARMS = 1e-5  # of draws from the posterior


class Levelling(NamedTuple):
    quantiles: np.ndarray
    is_needed: bool  # whether the thresholds were further off than those of a draw from the posterior would be


def levelled(prior: Prior, quantiles: np.ndarray, blocks: np.ndarray) -> Levelling:
    """One step of Fisher scoring, towards the piecewise linear map that makes these blocks' thresholds likeliest."""
    all_pressures = entry_pressures(prior, quantiles)
    pressures = all_pressures[blocks]
    spread = prior.spread[blocks]
    deviates = np.log(pressures / prior.scale[blocks]) / spread
    thresholds = entry_threshold(pressures, prior.water[blocks])

    count = min(len(blocks) // _BLOCKS_BETWEEN_KNOTS, _MOST_KNOTS)
    knots = np.quantile(thresholds, np.linspace(0, 1, count + 2))
    pieces = np.clip(knots.searchsorted(thresholds) - 1, 0, count)
    hats = np.eye(count + 2)[:, 1:-1]  # at the knots; the ends stay where they are
    slopes = (np.diff(hats, axis=0) / np.diff(knots)[:, None])[pieces]
    values = hats[pieces] + slopes * (thresholds - knots[pieces])[:, None]

    freedom = np.minimum((deviates - BY_FAMILY[prior.family].least_deviate) / _EDGE, 1)
    freedom_slopes = (freedom < 1) / (_EDGE * spread * pressures)
    shifts = freedom[:, None] * values
    strains = freedom[:, None] * slopes + freedom_slopes[:, None] * values
    density_slopes = -((deviates if prior.family == NORMAL else 1) / spread + 1) / pressures
    scores = strains + density_slopes[:, None] * shifts

    heights = np.linalg.lstsq(scores, np.ones(len(blocks)))[0]
    is_needed = count > 0 and chdtrc(count, (scores @ heights).sum()) < _FALSE_ALARMS  # Rao's score test
    heights /= max(np.abs(strains @ heights).max() / _MOST_STRAIN, 1)
    all_pressures[blocks] += shifts @ heights
    return Levelling(quantiles_of(prior, all_pressures), is_needed)
