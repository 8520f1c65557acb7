"""Raise or lower many thresholds together, where a pilot has left them at the wrong level.

Gas that fills a space takes thousands of blocks in turn, and each threshold is held between those of others. Moves of
one block then shift the level very slowly. But the likelihood hardly minds a rising map of all thresholds, which keeps
their order. So the level belongs where the prior puts it, and that can be solved for. Blocks near their prior's least
value lag behind the map, and may change places. So this is a search, which sweeps must follow, and no exact move.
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


class _Map(NamedTuple):
    """A piecewise linear map of thresholds, by block."""

    shifts: np.ndarray
    strains: np.ndarray  # the slopes of the shifts
    knots: int
    chi_square: float  # twice the gain that it promises in ln of the prior


def _likeliest_map(prior: Prior, all_pressures: np.ndarray, blocks: np.ndarray) -> _Map:
    """By one step of Fisher scoring. The lowest threshold and the highest stay where they are."""
    pressures = all_pressures[blocks]
    spread = prior.spread[blocks]
    deviates = np.log(pressures / prior.scale[blocks]) / spread
    thresholds = entry_threshold(pressures, prior.water[blocks])

    pieces = 1 + min(len(blocks) // _BLOCKS_BETWEEN_KNOTS, _MOST_KNOTS)
    knots = np.unique(np.quantile(thresholds, np.linspace(0, 1, pieces + 1)))
    piece = knots[1:-1].searchsorted(thresholds)
    hats = np.eye(len(knots))[:, 1:-1]  # for each inner knot, a function that is 1 there and 0 at the others
    hat_slopes = (np.diff(hats, axis=0) / np.diff(knots)[:, None])[piece]
    hat_values = hats[piece] + hat_slopes * (thresholds - knots[piece])[:, None]

    freedom = np.minimum((deviates - BY_FAMILY[prior.family].least_deviate) / _EDGE, 1)
    freedom_slopes = (freedom < 1) / (_EDGE * spread * pressures)
    shifts = freedom[:, None] * hat_values
    strains = freedom[:, None] * hat_slopes + freedom_slopes[:, None] * hat_values
    log_density_slopes = -((deviates if prior.family == NORMAL else 1) / spread + 1) / pressures
    scores = strains + log_density_slopes[:, None] * shifts
    heights = np.linalg.lstsq(scores, np.ones(len(blocks)))[0]
    return _Map(shifts @ heights, strains @ heights, len(heights), (scores @ heights).sum())


def is_off_level(prior: Prior, quantiles: np.ndarray, blocks: np.ndarray) -> bool:
    """Whether a map would gain far more for these blocks than in a draw from the posterior (Rao's score test)."""
    pressures = entry_pressures(prior, quantiles)
    if len(np.unique(pressures[blocks])) < _BLOCKS_BETWEEN_KNOTS:
        return False
    found = _likeliest_map(prior, pressures, blocks)
    return chdtrc(found.knots, found.chi_square) < _FALSE_ALARMS


def levelled(prior: Prior, quantiles: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """The quantiles, after these blocks have gone some way to their level."""
    pressures = entry_pressures(prior, quantiles)
    found = _likeliest_map(prior, pressures, blocks)
    pressures[blocks] += found.shifts / max(np.abs(found.strains).max() / _MOST_STRAIN, 1)
    return quantiles_of(prior, pressures)
