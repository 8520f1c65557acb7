"""FUSE's equations, for eight members at once. Fluxes are in mm/day."""

from typing import NamedTuple

import numpy as np

from hpcmfp.fuse import switches as s
from hpcmfp.fuse.powers import logistic, power, two_powers
from hpcmfp.fuse.stores import Constants, Stores
from hpcmfp.fuse.topography import mean_log_index, share_below
from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import Lanes, both, lane_bits, splat, where
from hpcmfp.numerics.vector_math import ln, maximum, minimum

SPILL_SHARPNESS = 100.0
_NEARLY_FULL = 0.01
_LEAST_FREE_WATER = 1e-6  # mm, in a single upper store


class Response(NamedTuple):
    """The costly part of the fluxes. It depends on the stores alone, so it outlives a change of forcing."""

    infiltrating: Lanes  # the share of the rain
    infiltrating_slope: Lanes  # its fall with the upper layer's water, where that is steep
    recharge_spill: Lanes  # the share of its inflow that a store passes on
    tension_spill: Lanes
    upper_spill: Lanes
    lower_tension_spill: Lanes
    lower_spill: Lanes
    secondary_spill: Lanes
    percolation: Lanes
    percolation_slope: Lanes
    baseflow: Lanes
    baseflow_slope: Lanes


class Fluxes(NamedTuple):
    infiltration: Lanes
    recharge_spill: Lanes
    tension_spill: Lanes
    upper_spill: Lanes
    lower_tension_spill: Lanes
    lower_spill: Lanes
    secondary_spill: Lanes
    recharge_evaporation: Lanes
    tension_evaporation: Lanes
    upper_evaporation: Lanes
    lower_tension_evaporation: Lanes
    lower_evaporation: Lanes
    percolation: Lanes
    interflow: Lanes
    baseflow: Lanes
    secondary_baseflow: Lanes


@inline
def _spill_share(c: Constants, fill: Lanes) -> Lanes:
    return logistic(SPILL_SHARPNESS * (maximum(fill, splat(0.0)) - 0.95), c.exact)


@inline
def _fill(level: Lanes, per_capacity: Lanes) -> Lanes:
    """As the base of a power."""
    return minimum(maximum(level * per_capacity, splat(1e-30)), splat(1e3))


@inline
def free_water(structure: s.Structure, c: Constants, level: Stores) -> tuple[Lanes, Lanes]:
    """That of the upper layer, and its slope with the store that holds it."""
    if structure.arch1 != s.ONESTATE_1:
        return level.upper, splat(1.0)
    excess = level.upper - c.upper_tension
    least = minimum(1e-3 * level.upper, splat(_LEAST_FREE_WATER))
    return maximum(excess, least), where(excess > 0.0, 1.0, 0.0)


@inline
def layers(level: Stores) -> tuple[Lanes, Lanes]:
    return level.recharge + level.tension + level.upper, level.lower_tension + level.lower + level.secondary


@inline
def _arno(c: Constants, level: Stores) -> tuple[Lanes, Lanes]:
    """The power has an infinite slope at a full layer, so its last stretch, far inside the tolerance, is a line."""
    room = minimum(1.0 - layers(level)[0] * c.per_upper, splat(1.0))
    share = power(maximum(room, c.least_room), c.surface, c.exact)
    if not lane_bits(room < _NEARLY_FULL):
        return share, splat(0.0)
    steepness = share / maximum(room, c.least_room)
    on_line = room < c.least_room
    slope = where(on_line, steepness, c.surface * steepness) * c.per_upper
    share = where(on_line, steepness * maximum(room, splat(0.0)), share)
    return share, where(both(room < _NEARLY_FULL, room > 0.0), slope, 0.0)


@inline
def _infiltrating(structure: s.Structure, c: Constants, topography: np.ndarray, level: Stores) -> Lanes:
    upper, lower = layers(level)
    if structure.qsurf == s.PRMS_VARNT:
        tension = upper if structure.arch1 == s.ONESTATE_1 else level.recharge + level.tension
        return 1.0 - c.surface * minimum(tension * c.per_upper_tension, splat(1.0))
    fill = maximum(lower * c.per_lower, splat(0.0)) + 1e-8
    return share_below(topography, mean_log_index(topography) - c.baseflow_exponent * ln(fill))


@inline
def _drains(structure: s.Structure, c: Constants, level: Stores) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Percolation and its slope with the level, then the same of baseflow."""
    free, free_slope = free_water(structure, c, level)
    per_free = c.per_upper_free
    if structure.qperc == s.PERC_W2SAT:
        free = level.upper
        free_slope = splat(1.0)
        per_free = c.per_upper
    by_demand = structure.qperc == s.PERC_LOWER
    base = _fill(free, per_free)
    exponent = c.percolation_exponent - 1.0
    if by_demand:
        base = minimum(maximum(1.0 - layers(level)[1] * c.per_lower, splat(1e-30)), splat(1.0))
        exponent = c.percolation_exponent

    if structure.arch2 == s.FIXEDSIZ_2 or structure.arch2 == s.UNLIMPOW_2:
        lower_base = _fill(level.lower, c.per_lower)
        factor, lower_factor = two_powers(base, exponent, lower_base, c.baseflow_exponent - 1.0, c.exact)
        baseflow_per_mm = c.baseflow_rate * c.per_lower * lower_factor
        baseflow_slope = baseflow_per_mm * c.baseflow_exponent
    else:
        factor = power(base, exponent, c.exact)
        baseflow_per_mm = baseflow_slope = c.baseflow_rate

    per_mm = c.percolation_rate * per_free * (1.0 + c.demand * factor if by_demand else factor)
    slope = per_mm if by_demand else per_mm * c.percolation_exponent
    return per_mm * free, slope * free_slope, baseflow_per_mm * level.lower, baseflow_slope


@inline
def respond(structure: s.Structure, c: Constants, topography: np.ndarray, level: Stores, wet: bool) -> Response:
    """Unless it is `wet`, the shares that only rain needs are skipped."""
    percolation, percolation_slope, baseflow, baseflow_slope = _drains(structure, c, level)
    per = c.per_capacity
    lower_tension = lower = secondary = splat(0.0)
    if structure.arch2 == s.FIXEDSIZ_2 or structure.arch2 == s.TENS2PLL_2:
        lower = _spill_share(c, level.lower * per.lower)
    if structure.arch2 == s.TENS2PLL_2:
        lower_tension = _spill_share(c, level.lower_tension * per.lower_tension)
        secondary = _spill_share(c, level.secondary * per.secondary)

    infiltrating = recharge = tension = upper = splat(1.0)  # a store that the structure lacks passes all on
    infiltrating_slope = splat(0.0)
    if wet:
        upper = _spill_share(c, level.upper * per.upper)
        if structure.qsurf == s.ARNO_X_VIC:
            infiltrating, infiltrating_slope = _arno(c, level)
        else:
            infiltrating = _infiltrating(structure, c, topography, level)
        if structure.arch1 != s.ONESTATE_1:
            tension = _spill_share(c, level.tension * per.tension)
        if structure.arch1 == s.TENSION2_1:
            recharge = _spill_share(c, level.recharge * per.recharge)
    return Response(
        infiltrating,
        infiltrating_slope,
        recharge,
        tension,
        upper,
        lower_tension,
        lower,
        secondary,
        percolation,
        percolation_slope,
        baseflow,
        baseflow_slope,
    )


@inline
def _from_whole_layer(demand: Lanes, fill: Lanes, per_capacity: Lanes) -> tuple[Lanes, Lanes]:
    return demand * minimum(fill, splat(1.0)), where(fill < 1.0, demand * per_capacity, 0.0)


@inline
def evaporation(structure: s.Structure, c: Constants, level: Stores, pet: Lanes) -> tuple[Stores, Stores]:
    """From each store, and its slope with that store's level."""
    recharge = tension = upper = lower_tension = lower = none = splat(0.0)
    recharge_slope = tension_slope = upper_slope = lower_tension_slope = lower_slope = none
    demand = pet * c.root_share
    if structure.arch1 == s.TENSION2_1:
        recharge_slope = demand * c.per_capacity.recharge
        first = recharge = recharge_slope * level.recharge
    elif structure.arch1 == s.TENSION1_1:
        tension_slope = demand * c.per_capacity.tension
        first = tension = tension_slope * level.tension
    else:
        upper, upper_slope = _from_whole_layer(demand, level.upper * c.per_upper_tension, c.per_upper_tension)
        first = upper

    # An overfull first store meets more than the demand, which must not turn into condensation on the second.
    demand = maximum(pet - (first if structure.esoil == s.SEQUENTIAL else demand), none)
    if structure.arch1 == s.TENSION2_1:
        tension_slope = demand * c.per_capacity.tension
        tension = tension_slope * level.tension
    elif structure.arch2 == s.TENS2PLL_2:
        lower_tension_slope = demand * c.per_lower_tension
        lower_tension = lower_tension_slope * level.lower_tension
    elif structure.arch2 == s.FIXEDSIZ_2:
        lower, lower_slope = _from_whole_layer(demand, level.lower * c.per_lower_tension, c.per_lower_tension)
    return (
        Stores(recharge, tension, upper, lower_tension, lower, none),
        Stores(recharge_slope, tension_slope, upper_slope, lower_tension_slope, lower_slope, none),
    )


@inline
def to_lower_tension(structure: s.Structure, c: Constants, percolation: Lanes) -> Lanes:
    return (1.0 - c.bypass) * percolation if structure.arch2 == s.TENS2PLL_2 else splat(0.0)


@inline
def to_tanks(structure: s.Structure, c: Constants, percolation: Lanes, tension_spill: Lanes) -> tuple[Lanes, Lanes]:
    """The inflows of the stores `lower` and `secondary`."""
    if structure.arch2 != s.TENS2PLL_2:
        return percolation, splat(0.0)
    half = 0.5 * (c.bypass * percolation + tension_spill)
    return half, half


@inline
def fluxes(structure: s.Structure, c: Constants, level: Stores, r: Response, rain: Lanes, pet: Lanes) -> Fluxes:
    evaporated = evaporation(structure, c, level, pet)[0]
    infiltration = rain * r.infiltrating
    recharge_spill = r.recharge_spill * infiltration if structure.arch1 == s.TENSION2_1 else infiltration
    tension_spill = recharge_spill if structure.arch1 == s.ONESTATE_1 else r.tension_spill * recharge_spill
    lower_tension_spill = secondary_spill = secondary_baseflow = splat(0.0)
    to_lower = r.percolation
    if structure.arch2 == s.TENS2PLL_2:
        lower_tension_spill = r.lower_tension_spill * to_lower_tension(structure, c, r.percolation)
        to_lower, to_secondary = to_tanks(structure, c, r.percolation, lower_tension_spill)
        secondary_spill = r.secondary_spill * to_secondary
        secondary_baseflow = c.secondary_rate * level.secondary
    return Fluxes(
        infiltration,
        recharge_spill,
        tension_spill,
        r.upper_spill * tension_spill,
        lower_tension_spill,
        r.lower_spill * to_lower,
        secondary_spill,
        evaporated.recharge,
        evaporated.tension,
        evaporated.upper,
        evaporated.lower_tension,
        evaporated.lower,
        r.percolation,
        c.interflow_rate * free_water(structure, c, level)[0],
        r.baseflow,
        secondary_baseflow,
    )


@inline
def net(structure: s.Structure, c: Constants, f: Fluxes) -> Stores:
    """Each store's inflow less its outflows."""
    to_lower, to_secondary = to_tanks(structure, c, f.percolation, f.lower_tension_spill)
    return Stores(
        f.infiltration - f.recharge_spill - f.recharge_evaporation,
        f.recharge_spill - f.tension_spill - f.tension_evaporation,
        (f.tension_spill - f.upper_spill) - (f.upper_evaporation + f.interflow) - f.percolation,
        to_lower_tension(structure, c, f.percolation) - f.lower_tension_spill - f.lower_tension_evaporation,
        (to_lower - f.lower_spill) - (f.lower_evaporation + f.baseflow),
        to_secondary - f.secondary_spill - f.secondary_baseflow,
    )


@inline
def runoff(f: Fluxes, rain: Lanes) -> Lanes:
    overflow = f.upper_spill + f.lower_spill + f.secondary_spill
    return (rain - f.infiltration) + overflow + (f.interflow + f.baseflow + f.secondary_baseflow)
