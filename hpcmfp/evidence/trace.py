"""The evidence gap by gap."""

from typing import NamedTuple

import numpy as np


class Trace(NamedTuple):
    """For each gap: ln P(gap | earlier frames), and the expected count of its events that are strays.

    A first axis may be members, and the probability is then that under each member's parameters.
    """

    log_probability: np.ndarray
    strays: np.ndarray


def adding_up_to(total: float, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rough terms, with their distance from a better total shared out in proportion to the weights."""
    if not (np.isfinite(total) and np.isfinite(terms).all() and weights.any()):
        return terms
    return terms + (total - terms.sum()) * weights / weights.sum()


def mean_increments(log_probability: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """From (member, gap) terms, the increments of ln of the members' weighted mean probability of the gaps so far."""
    running = np.logaddexp.reduce(np.cumsum(log_probability, axis=1) + np.log(shares)[:, None], axis=0)
    before = np.append(0.0, running[:-1])
    return np.subtract(running, before, out=np.full_like(running, -np.inf), where=before > -np.inf)
