"""The SIP model's equations, stated once. docs/evidence/model.md gives them in words.

They take numbers or arrays in Python, and numbers in kernels; the thresholds also take `Lanes`. Where speed needs
another form, that form says "derived from", and tests/percolation/test_rules.py holds it to the one here.
The simulator has its own copy, as the independent check.
"""

from typing import Any

import numpy as np

from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.ties import break_ties

DETACHED = 0.0  # stands for the lowest T_e around a detached cluster, which always gives up its highest block


@inline
def entry_threshold(entry_pressure: Any, water_pressure: Any) -> Any:
    """T_e, which gas must overcome (Eq. 10)."""
    return entry_pressure + water_pressure


@inline
def terminal_threshold(entry_pressure: Any, water_pressure: Any, alpha: float) -> Any:
    """T_t, at which water returns (Eq. 16 and 17)."""
    return alpha * entry_pressure + water_pressure


def fixed_thresholds(pressure: np.ndarray, water: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """T_e and T_t of ascending blocks. A given field may hold ties: the lower index is invaded, or lost, first."""
    entry = break_ties(entry_threshold(pressure, water), descending=False)
    terminal = break_ties(terminal_threshold(pressure, water, alpha), descending=True)
    return entry, terminal


@inline
def selection_probability(own: Any, below: Any, total: Any, c: float) -> Any:
    """That a cluster invades the frontier block whose T_e is `own` (Eq. 20).

    `below` sums the frontier's T_e that are under it, and `total` all of them.
    """
    return ((below + own) / total) ** (1 / c) - (below > 0) * (below / total) ** (1 / c)


@inline
def rule_releases(lowest: Any, highest: Any) -> Any:
    """Whether the rule gives the old block of `highest` T_t back, given the `lowest` T_e on the frontier (Eq. 18)."""
    return highest > lowest


@inline
def follows_rule(lowest: float, highest: float, lost_threshold: float) -> bool:
    """Whether a step does as the rule says. `lost_threshold` is T_t of the block that it loses, or 0 for none."""
    return lost_threshold >= highest if rule_releases(lowest, highest) else lost_threshold == 0


@inline
def against_rule_probability(rule_probability: Any, old_blocks: int) -> Any:
    """Of each option but the rule's: to lose another of the cluster's old blocks, or none (Fig. 7)."""
    return (1.0 - rule_probability) * (1.0 / old_blocks)
