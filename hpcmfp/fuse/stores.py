"""The six stores that structures choose among, and the constants of their equations."""

from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.fuse import switches as s
from hpcmfp.fuse.parameters import PARAMETERS
from hpcmfp.fuse.topography import mean_log_index
from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import Lanes, load, splat
from hpcmfp.numerics.vector_math import exp

ROW: Any = namedtuple("Row", PARAMETERS)(*range(len(PARAMETERS)))


class Stores(NamedTuple):
    """One value for each store, in the order that water passes them. A store that the structure lacks stays empty."""

    recharge: Lanes  # the first of two tension stores
    tension: Lanes
    upper: Lanes  # free water; or the whole layer, if it has one store
    lower_tension: Lanes
    lower: Lanes  # the primary tank; or the whole layer, if it has one store
    secondary: Lanes


class Constants(NamedTuple):
    """Names that start with per_ hold reciprocals of capacities."""

    capacity: Stores
    limit: Stores  # the capacity; infinite for an unbounded lower layer
    per_capacity: Stores  # 0 for a store that the structure lacks
    upper_tension: Lanes
    per_upper: Lanes
    per_upper_tension: Lanes
    per_upper_free: Lanes
    per_lower: Lanes
    per_lower_tension: Lanes
    root_share: Lanes
    surface: Lanes  # the exponent, or the largest saturated share
    percolation_rate: Lanes
    percolation_exponent: Lanes
    demand: Lanes  # how much an empty lower layer raises percolation
    bypass: Lanes  # the share of percolation that passes the lower tension store by
    interflow_rate: Lanes  # per day
    baseflow_rate: Lanes  # of the full store for a power law; else per day
    baseflow_exponent: Lanes
    secondary_rate: Lanes
    rain_factor: Lanes
    rain_added: Lanes
    least_room: Lanes  # the share of the upper layer in which infiltration falls to zero
    exact: bool  # whether powers need double precision


@inline
def total(stores: Stores) -> Lanes:
    return (stores[0] + stores[1]) + (stores[2] + stores[3]) + (stores[4] + stores[5])


@inline
def present(structure: s.Structure, stores: Stores) -> Stores:
    """With plain zeros for the stores that the structure lacks, so that the compiler drops the work on them."""
    none = splat(0.0)
    tanks = structure.arch2 == s.TENS2PLL_2
    return Stores(
        stores.recharge if structure.arch1 == s.TENSION2_1 else none,
        none if structure.arch1 == s.ONESTATE_1 else stores.tension,
        stores.upper,
        stores.lower_tension if tanks else none,
        stores.lower,
        stores.secondary if tanks else none,
    )


@inline
def constants(
    structure: s.Structure, values: np.ndarray, topography: np.ndarray, tolerance: float, exact: bool
) -> Constants:
    """From a row of `values` for each parameter."""
    upper = load(values, ROW.maxwatr_1)
    lower = load(values, ROW.maxwatr_2)
    share = load(values, ROW.fracten)
    upper_tension = share * upper
    upper_free = (1.0 - share) * upper
    lower_tension = share * lower
    lower_free = (1.0 - share) * lower
    none = splat(0.0)
    one_upper = structure.arch1 == s.ONESTATE_1
    two_tension = structure.arch1 == s.TENSION2_1
    tanks = structure.arch2 == s.TENS2PLL_2
    by_demand = structure.qperc == s.PERC_LOWER

    recharge = load(values, ROW.frchzne) * upper_tension if two_tension else none
    primary = load(values, ROW.fprimqb) * lower_free if tanks else lower
    capacity = Stores(
        recharge,
        none if one_upper else upper_tension - recharge,
        upper if one_upper else upper_free,
        lower_tension if tanks else none,
        primary,
        lower_free - primary if tanks else none,
    )
    per_capacity = Stores(
        1.0 / capacity.recharge if two_tension else none,
        none if one_upper else 1.0 / capacity.tension,
        1.0 / capacity.upper,
        1.0 / capacity.lower_tension if tanks else none,
        1.0 / capacity.lower,
        1.0 / capacity.secondary if tanks else none,
    )

    exponent = load(values, ROW.qb_powr)
    secondary_rate = load(values, ROW.qbrate_2b)
    if tanks:
        baseflow_rate = load(values, ROW.qbrate_2a)
        full_baseflow = baseflow_rate * capacity.lower + secondary_rate * capacity.secondary
    elif structure.arch2 == s.UNLIMFRC_2:
        baseflow_rate = load(values, ROW.qb_prms)
        full_baseflow = baseflow_rate * lower
    else:
        baseflow_rate = load(values, ROW.baserte)
        if structure.arch2 == s.UNLIMPOW_2:
            baseflow_rate *= lower / (1000.0 * exponent * exp(mean_log_index(topography)))
        full_baseflow = baseflow_rate

    unbounded = structure.arch2 == s.UNLIMFRC_2 or structure.arch2 == s.UNLIMPOW_2
    ceiling = splat(np.inf) if unbounded else primary
    limit = Stores(recharge, capacity.tension, capacity.upper, capacity.lower_tension, ceiling, capacity.secondary)
    return Constants(
        capacity,
        limit,
        per_capacity,
        upper_tension,
        1.0 / upper,
        1.0 / upper_tension,
        1.0 / upper_free,
        1.0 / lower,
        1.0 / lower_tension,
        load(values, ROW.rtfrac1) if structure.esoil == s.ROOTWEIGHT else splat(1.0),
        load(values, ROW.axv_bexp if structure.qsurf == s.ARNO_X_VIC else ROW.sareamax),
        full_baseflow if by_demand else load(values, ROW.percrte),
        load(values, ROW.sacpexp if by_demand else ROW.percexp),
        load(values, ROW.sacpmlt),
        load(values, ROW.percfrac),
        load(values, ROW.iflwrte) / upper_free if structure.qintf == s.INTFLWSOME else none,
        baseflow_rate,
        exponent,
        secondary_rate if tanks else none,
        load(values, ROW.rferr_mlt),
        load(values, ROW.rferr_add),
        splat(tolerance / 100),
        exact,
    )
