"""The gamma-distributed delay of runoff, as recursions. They cost the same for any delay, and cut off no tail.

A gamma variable of shape 2.5 is one of shape 2, plus an exponential one scaled by cos² of a uniform angle. The midpoint
rule over that angle makes the share still in transit after z scales a sum of exponentials:

    (a + b z) exp(-z) + sum of c exp(-z / cos²)
"""

import numpy as np

from hpcmfp.numerics.jit import inline, routine
from hpcmfp.numerics.lanes import Lanes, load, splat, store
from hpcmfp.numerics.vector_math import expm1, maximum, minimum

_SHAPE = 2.5
_ANGLES = 16
_COTANGENTS = np.tan((np.arange(_ANGLES) + 0.5) * np.pi / (2 * _ANGLES)) ** -2
_RATES = np.append(1.0, 1 + 1 / _COTANGENTS)
_WEIGHTS = np.append(1 - np.mean(_COTANGENTS**2), _COTANGENTS**2 / _ANGLES)
_RAMP_WEIGHT = 1 + np.mean(_COTANGENTS)

# A table has three rows for each exponential, then two for the term in z.
_HELD, _KEPT, _RELEASED = range(3)
_TERMS = len(_RATES)
_RAMP = 3 * _TERMS
_PACE = 3 * _TERMS + 1
TABLE_ROWS = _PACE + 1


@routine
def set_delay(table: np.ndarray, delay_in_steps: Lanes) -> None:
    """What is in transit stays so, and goes on at the new pace."""
    pace = minimum(_SHAPE / delay_in_steps, splat(1e3))
    store(table, _PACE, pace)
    for term in range(_TERMS):
        change = expm1(pace * -_RATES[term])
        store(table, 3 * term + _KEPT, 1.0 + change)
        store(table, 3 * term + _RELEASED, change * -_WEIGHTS[term])


@inline
def route(table: np.ndarray, runoff: Lanes) -> Lanes:
    """Take one step's runoff, and give its discharge."""
    runoff += 1e-200  # a long dry spell would otherwise decay into subnormal numbers, which are slow
    ramp = load(table, _RAMP)
    raised = load(table, _KEPT) * (ramp + load(table, _PACE) * (load(table, _HELD) + runoff))
    store(table, _RAMP, raised)
    discharge = _RAMP_WEIGHT * (ramp - raised)
    for term in range(_TERMS):
        held = load(table, 3 * term + _HELD) + runoff
        store(table, 3 * term + _HELD, held * load(table, 3 * term + _KEPT))
        discharge += held * load(table, 3 * term + _RELEASED)
    return maximum(discharge, splat(0.0))


@routine
def in_transit(table: np.ndarray) -> Lanes:
    """In mm/day times steps."""
    water = _RAMP_WEIGHT * load(table, _RAMP)
    for term in range(_TERMS):
        water += _WEIGHTS[term] * load(table, 3 * term + _HELD)
    return water
