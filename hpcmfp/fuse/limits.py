"""Keep a step physical: no outflow runs backwards, and none takes water that its store does not have."""

from hpcmfp.fuse import switches as s
from hpcmfp.fuse.fluxes import Fluxes, to_lower_tension, to_tanks
from hpcmfp.fuse.stores import Constants, Stores
from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import Lanes, splat, where
from hpcmfp.numerics.vector_math import maximum, minimum

ROUNDING = 1e-13  # mm, or mm/day


@inline
def least(level: Stores, f: Fluxes, rain: Lanes) -> Lanes:
    """The smallest of all that must not be negative."""
    stores = minimum(
        minimum(minimum(level.recharge, level.tension), minimum(level.upper, level.lower_tension)),
        minimum(level.lower, level.secondary),
    )
    spills = minimum(minimum(f.upper_spill, f.lower_spill), minimum(f.secondary_spill, rain - f.infiltration))
    drains = minimum(minimum(f.percolation, f.interflow), minimum(f.baseflow, f.secondary_baseflow))
    return minimum(stores, minimum(spills, drains))


@inline
def _afford(supply: Lanes, spill: Lanes, losses: Lanes) -> tuple[Lanes, Lanes]:
    """The spill that the supply allows, and the share of the other outflows that the rest does."""
    spill = maximum(minimum(spill, supply), splat(0.0))
    rest = maximum(supply - spill, splat(0.0))
    return spill, where(losses > rest, rest / losses, 1.0)


@inline
def limited(structure: s.Structure, c: Constants, level: Stores, f: Fluxes, rain: Lanes, duration: Lanes) -> Fluxes:
    none = splat(0.0)
    per_day = 1.0 / duration
    infiltration = maximum(minimum(f.infiltration, rain), none)
    percolation = maximum(f.percolation, none)
    interflow = maximum(f.interflow, none)
    baseflow = maximum(f.baseflow, none)
    secondary_baseflow = maximum(f.secondary_baseflow, none)

    recharge_spill, recharge = _afford(
        level.recharge * per_day + infiltration, f.recharge_spill, f.recharge_evaporation
    )
    tension_spill, tension = _afford(level.tension * per_day + recharge_spill, f.tension_spill, f.tension_evaporation)
    upper_spill, upper = _afford(
        level.upper * per_day + tension_spill, f.upper_spill, f.upper_evaporation + percolation + interflow
    )
    percolation *= upper
    lower_tension_spill, lower_tension = _afford(
        level.lower_tension * per_day + to_lower_tension(structure, c, percolation),
        f.lower_tension_spill,
        f.lower_tension_evaporation,
    )
    to_lower, to_secondary = to_tanks(structure, c, percolation, lower_tension_spill)
    lower_spill, lower = _afford(level.lower * per_day + to_lower, f.lower_spill, f.lower_evaporation + baseflow)
    secondary_spill, secondary = _afford(
        level.secondary * per_day + to_secondary, f.secondary_spill, secondary_baseflow
    )
    return Fluxes(
        infiltration,
        recharge_spill,
        tension_spill,
        upper_spill,
        lower_tension_spill,
        lower_spill,
        secondary_spill,
        recharge * f.recharge_evaporation,
        tension * f.tension_evaporation,
        upper * f.upper_evaporation,
        lower_tension * f.lower_tension_evaporation,
        lower * f.lower_evaporation,
        percolation,
        upper * interflow,
        lower * baseflow,
        secondary * secondary_baseflow,
    )
