"""The fluxes' slopes, and the linear equations of an implicit step.

What makes FUSE stiff is a store's effect on its own outflows, and with only that the equations are triangular: one pass
downstream solves them. The one feedback that is kept is that of a nearly full upper layer on infiltration.
"""

from typing import NamedTuple

from hpcmfp.fuse import switches as s
from hpcmfp.fuse.bundles import choose, plus, times
from hpcmfp.fuse.fluxes import SPILL_SHARPNESS, Fluxes, Response, evaporation, free_water, to_lower_tension, to_tanks
from hpcmfp.fuse.stores import Constants, Stores, present
from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import Lanes, lane_bits, splat
from hpcmfp.numerics.vector_math import maximum


class Slopes(NamedTuple):
    """Of each outflow with its store's level, times the time over which the step is implicit."""

    infiltration: Lanes  # its fall with the upper layer's water
    spill: Stores
    evaporation: Stores
    percolation: Lanes
    interflow: Lanes
    baseflow: Lanes
    secondary_baseflow: Lanes
    damping: Stores  # 1 / (1 + the sum of a store's slopes)


@inline
def slopes(
    structure: s.Structure, c: Constants, level: Stores, r: Response, f: Fluxes, rain: Lanes, pet: Lanes, time: Lanes
) -> Slopes:
    per = c.per_capacity
    sharp = SPILL_SHARPNESS * time
    none = splat(0.0)
    spill = Stores(
        sharp * per.recharge * f.recharge_spill * (1.0 - r.recharge_spill),
        sharp * per.tension * f.tension_spill * (1.0 - r.tension_spill),
        sharp * per.upper * f.upper_spill * (1.0 - r.upper_spill),
        sharp * per.lower_tension * f.lower_tension_spill * (1.0 - r.lower_tension_spill),
        sharp * per.lower * f.lower_spill * (1.0 - r.lower_spill),
        sharp * per.secondary * f.secondary_spill * (1.0 - r.secondary_spill),
    )
    e = evaporation(structure, c, level, maximum(pet, none) * time)[1]
    percolation = time * r.percolation_slope
    interflow = time * c.interflow_rate * free_water(structure, c, level)[1]
    baseflow = time * r.baseflow_slope
    secondary = time * c.secondary_rate
    tanks = structure.arch2 == s.TENS2PLL_2
    damping = Stores(
        1.0 / (1.0 + e.recharge + spill.recharge) if structure.arch1 == s.TENSION2_1 else none,
        1.0 / (1.0 + e.tension + spill.tension),
        1.0 / ((1.0 + e.upper + interflow) + (percolation + spill.upper)),
        1.0 / (1.0 + e.lower_tension + spill.lower_tension) if tanks else none,
        1.0 / ((1.0 + e.lower) + (baseflow + spill.lower)),
        1.0 / (1.0 + secondary + spill.secondary) if tanks else none,
    )
    return Slopes(time * rain * r.infiltrating_slope, spill, e, percolation, interflow, baseflow, secondary, damping)


@inline
def _respond(right: Lanes, inflow: Lanes, share: Lanes, slope: Lanes, damping: Lanes) -> tuple[Lanes, Lanes]:
    """A store's part of the solution and the change in its spill, given the change in its inflow."""
    rate = (right + (1.0 - share) * inflow) * damping
    return rate, share * inflow + slope * rate


@inline
def _upper_layer(structure: s.Structure, r: Response, j: Slopes, right: Stores, inflow: Lanes) -> tuple[Lanes, ...]:
    """Its three stores' parts of the solution, then the changes in their spills."""
    spill = j.spill
    damping = j.damping
    recharge = splat(0.0)
    recharge_spill = inflow
    if structure.arch1 == s.TENSION2_1:
        recharge, recharge_spill = _respond(right.recharge, inflow, r.recharge_spill, spill.recharge, damping.recharge)
    tension = splat(0.0)
    tension_spill = recharge_spill
    if structure.arch1 != s.ONESTATE_1:
        tension, tension_spill = _respond(
            right.tension, recharge_spill, r.tension_spill, spill.tension, damping.tension
        )
    upper, upper_spill = _respond(right.upper, tension_spill, r.upper_spill, spill.upper, damping.upper)
    return recharge, tension, upper, recharge_spill, tension_spill, upper_spill


@inline
def _gain(layer: tuple[Lanes, ...]) -> Lanes:
    return layer[0] + layer[1] + layer[2]


@inline
def solve(structure: s.Structure, c: Constants, r: Response, j: Slopes, right: Stores) -> tuple[Stores, Fluxes]:
    """The rates k with (1 - time * Jacobian) k = right, and the change in the fluxes that k makes in that time."""
    spill = j.spill
    damping = j.damping
    infiltration = lower_tension = lower_tension_spill = secondary = secondary_spill = none = splat(0.0)
    layer = _upper_layer(structure, r, j, right, none)
    if lane_bits(j.infiltration > 0.0):
        unit = _upper_layer(structure, r, j, Stores(none, none, none, none, none, none), splat(1.0))
        infiltration -= j.infiltration * _gain(layer) / (1.0 + j.infiltration * _gain(unit))
        layer = choose(j.infiltration > 0.0, plus(layer, infiltration, unit), layer)
    recharge, tension, upper, recharge_spill, tension_spill, upper_spill = layer
    to_lower = percolation = j.percolation * upper
    if structure.arch2 == s.TENS2PLL_2:
        inflow = to_lower_tension(structure, c, percolation)
        lower_tension, lower_tension_spill = _respond(
            right.lower_tension, inflow, r.lower_tension_spill, spill.lower_tension, damping.lower_tension
        )
        to_lower, inflow = to_tanks(structure, c, percolation, lower_tension_spill)
        secondary, secondary_spill = _respond(
            right.secondary, inflow, r.secondary_spill, spill.secondary, damping.secondary
        )
    lower, lower_spill = _respond(right.lower, to_lower, r.lower_spill, spill.lower, damping.lower)
    rates = Stores(recharge, tension, upper, lower_tension, lower, secondary)
    evaporated = present(structure, times(j.evaporation, rates))
    return rates, Fluxes(
        infiltration,
        recharge_spill,
        tension_spill,
        upper_spill,
        lower_tension_spill,
        lower_spill,
        secondary_spill,
        evaporated.recharge,
        evaporated.tension,
        evaporated.upper if structure.arch1 == s.ONESTATE_1 else none,
        evaporated.lower_tension,
        evaporated.lower,
        percolation,
        j.interflow * upper,
        j.baseflow * lower,
        j.secondary_baseflow * secondary if structure.arch2 == s.TENS2PLL_2 else none,
    )
