"""One adaptive step: the Rosenbrock pair of Shampine and Reichelt (1997), which is of second order whatever stands in
for the Jacobian. The step's result is its mean fluxes, and the stores follow from those, so no water is lost."""

import math
from typing import NamedTuple

import numpy as np

from hpcmfp.fuse import switches as s
from hpcmfp.fuse.bundles import choose, plus, times
from hpcmfp.fuse.fluxes import Fluxes, Response, fluxes, net, respond
from hpcmfp.fuse.limits import ROUNDING, least, limited
from hpcmfp.fuse.linearised import Slopes, slopes, solve
from hpcmfp.fuse.stores import Constants, Stores, present, total
from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import Lanes, lane_bits, splat, sqrt, where
from hpcmfp.numerics.vector_math import maximum, minimum

_IMPLICIT_SHARE = 1 / (2 + math.sqrt(2))
_MIDPOINT_WEIGHT = 6 + math.sqrt(2)
_STORE_STRICTNESS = 20.0  # a hundredth of its capacity can change a store's spill by a factor of e
_NEGLIGIBLE_RUNOFF = 0.1  # mm/day


class Step(NamedTuple):
    level: Stores
    response: Response
    mean: Fluxes
    store_error: Lanes  # squared, as a share of capacity
    water_error: Lanes  # squared, in mm


@inline
def _squares(structure: s.Structure, error: Stores, per: Stores) -> Lanes:
    shares = times(error, per)
    return total(present(structure, times(shares, shares)))


@inline
def _past_kink(
    structure: s.Structure, c: Constants, j: Slopes, start: Stores, level: Stores, f: Fluxes, duration: Lanes
) -> Lanes:
    """A single upper store's free outflows start at a kink, which the pair's own estimate can miss.

    This is the error in mm from taking `level` to lie on the same side of it as `start`.
    """
    slope = j.interflow
    flux = f.interflow
    if structure.qperc != s.PERC_W2SAT:
        slope = slope + j.percolation
        flux = flux + f.percolation
    excess = level.upper - c.upper_tension
    fallen = where(excess < 0.0, slope * (0.0 - excess), 0.0)
    risen = where(excess > 0.0, flux * duration * _IMPLICIT_SHARE, 0.0)
    return where(start.upper > c.upper_tension, fallen, risen) * j.damping.upper


@inline
def attempt(
    structure: s.Structure,
    c: Constants,
    topography: np.ndarray,
    level: Stores,
    response: Response,
    rain: Lanes,
    pet: Lanes,
    duration: Lanes,
    wet: bool,
    wet_next: bool,
) -> Step:
    one = splat(1.0)
    less = splat(-1.0)
    level = present(structure, level)
    start = fluxes(structure, c, level, response, rain, pet)
    jacobian = slopes(structure, c, level, response, start, rain, pet, _IMPLICIT_SHARE * duration)
    start_rate = net(structure, c, start)
    first = solve(structure, c, response, jacobian, start_rate)[0]

    halfway = present(structure, plus(level, 0.5 * duration, first))
    middle = fluxes(structure, c, halfway, respond(structure, c, topography, halfway, wet), rain, pet)
    middle_rate = net(structure, c, middle)
    change, correction = solve(structure, c, response, jacobian, plus(middle_rate, less, first))
    mean = plus(middle, one, correction)
    second = plus(first, one, change)
    reached = unlimited = present(structure, plus(level, duration, net(structure, c, mean)))
    unphysical = least(reached, mean, rain) < -ROUNDING
    if lane_bits(unphysical):
        mean = choose(unphysical, limited(structure, c, level, mean, rain, duration), mean)
        reached = choose(unphysical, plus(level, duration, net(structure, c, mean)), reached)

    reached = present(structure, reached)
    last = respond(structure, c, topography, reached, wet or wet_next)
    end = fluxes(structure, c, reached, last, rain, pet)
    right = plus(net(structure, c, end), splat(_MIDPOINT_WEIGHT), plus(middle_rate, less, second))
    third = solve(structure, c, response, jacobian, plus(right, splat(2.0), plus(start_rate, less, first)))[0]
    # A second solve takes out of the estimate what fast stores have already forgotten.
    error = solve(structure, c, response, jacobian, plus(plus(third, less, second), less, change))[0]
    error = present(structure, plus(plus(reached, less, unlimited), duration * (1 / 6), error))
    water = total(error)
    store_error = _squares(structure, error, c.per_capacity)
    water_error = water * water
    if structure.arch1 == s.ONESTATE_1:
        missed = _past_kink(structure, c, jacobian, level, halfway, middle, duration)
        missed += _past_kink(structure, c, jacobian, level, reached, end, duration)
        store_error += missed * missed * (c.per_upper * c.per_upper)
        water_error += missed * missed
    return Step(reached, last, mean, store_error, water_error)


@inline
def scaled_error(step: Step, tolerance: float, peak_runoff: Lanes, step_days: float) -> Lanes:
    """The square of the error over what is allowed. Water that is misplaced is judged against the peak so far."""
    allowed = tolerance * step_days * (peak_runoff + _NEGLIGIBLE_RUNOFF)
    return step.store_error * (_STORE_STRICTNESS / tolerance) ** 2 + step.water_error / (allowed * allowed)


@inline
def growth(error: Lanes) -> Lanes:
    """Of the next sub-step. Square roots give the power 3/16, which is near the ideal 1/6."""
    eighth = sqrt(sqrt(sqrt(error)))
    return minimum(maximum(0.85 / (eighth * sqrt(eighth)), splat(0.1)), splat(8.0))


@inline
def next_duration(proposed: Lanes, left: Lanes) -> Lanes:
    """It leaves no sliver at the end of the forcing step."""
    return where(1.1 * proposed > left, left, minimum(proposed, 0.5 * left))
