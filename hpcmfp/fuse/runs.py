"""The time loop. Eight members share the forcing steps, and within one each takes sub-steps of its own length."""

from typing import NamedTuple

import numpy as np

from hpcmfp.fuse import noise, routing, snow, topography
from hpcmfp.fuse import switches as s
from hpcmfp.fuse.bundles import choose, plus
from hpcmfp.fuse.fluxes import Fluxes, layers, respond, runoff
from hpcmfp.fuse.parameters import PARAMETERS
from hpcmfp.fuse.solver import attempt, growth, next_duration, scaled_error
from hpcmfp.fuse.stores import ROW, Stores, constants, total
from hpcmfp.numerics.jit import inline, unsigned
from hpcmfp.numerics.lanes import LANES, Lanes, aligned_empty, both, lane_bits, load, mask_of, splat, store, where
from hpcmfp.numerics.vector_math import maximum

# What `details` holds for each step: levels at its end in mm, then its mean fluxes in mm/day.
LEVELS = "upper_store", "lower_store", "in_transit", "snow_water", *(f"store_{name}" for name in Stores._fields)
FLUXES = (
    "rain",
    "pet",
    "liquid_water",
    "runoff",
    "state_perturbation",
    "surface_runoff",
    "upper_overflow",
    "interflow",
    "percolation",
    "lower_overflow",
    "baseflow",
    "upper_evaporation",
    "lower_evaporation",
)
OF_SNOW = "snow_water", "liquid_water"
_RAIN, _PET, _TEMPERATURE, _SUMMER = range(4)  # rows of the forcing
_ALL_LANES = 2**LANES - 1
_FIRST_FLUX = len(LEVELS)
_FIRST_SUMMED = _FIRST_FLUX + FLUXES.index("surface_runoff")
_DETAILS = _FIRST_FLUX + len(FLUXES)


class Settings(NamedTuple):
    step_days: float
    tolerance: float
    most_attempts: int  # in one step
    initial_fill: float


class Batch(NamedTuple):
    """What to run, and room for the results. `values`, `keys`, `magnitudes` and `failed` fill whole vectors."""

    forcing: np.ndarray
    values: np.ndarray  # (member, parameter)
    keys: np.ndarray
    magnitudes: np.ndarray
    schedule: np.ndarray
    varying: np.ndarray  # the parameters that noise may change
    discharge: np.ndarray
    details: np.ndarray
    failed: np.ndarray


class Tables(NamedTuple):
    """Scratch, with a column for each lane."""

    base: np.ndarray
    values: np.ndarray
    topography: np.ndarray
    routing: np.ndarray
    noise: np.ndarray
    record: np.ndarray
    snow: np.ndarray  # empty if there is no snow model


def new_tables(bands: np.ndarray) -> Tables:
    """`bands` is (band, 2): each one's share of the area, and its height above the forcing in km."""
    rows = len(PARAMETERS), len(PARAMETERS), topography.TABLE_ROWS, routing.TABLE_ROWS, noise.TABLE_ROWS, _DETAILS + 1
    tables = Tables(*(aligned_empty(count, LANES) for count in (*rows, len(bands) * snow.BAND_ROWS)))
    snow.describe_bands(tables.snow, bands)
    return tables


@inline
def _add_fluxes(record: np.ndarray, f: Fluxes, rain: Lanes, share: Lanes) -> None:
    values = (
        rain - f.infiltration,
        f.upper_spill,
        f.interflow,
        f.percolation,
        f.lower_spill + f.secondary_spill,
        f.baseflow + f.secondary_baseflow,
        f.recharge_evaporation + f.tension_evaporation + f.upper_evaporation,
        f.lower_tension_evaporation + f.lower_evaporation,
    )
    for row, value in enumerate(values, _FIRST_SUMMED):
        store(record, row, load(record, row) + where(share > 0.0, share * value, 0.0))


@inline
def _record(record: np.ndarray, values: tuple[Lanes, ...], details: np.ndarray, first: int, step: int) -> None:
    for row, value in enumerate(values):
        store(record, row, value)
    for row in range(_DETAILS):
        for lane in range(min(LANES, details.shape[1] - first)):
            details[row, first + lane, step] = record[row, lane]
        store(record, row, 0.0)


@inline
def _run_lanes(structure: s.Structure, settings: Settings, exact: bool, batch: Batch, t: Tables, first: int) -> int:
    """Returns the bits of the lanes that failed."""
    forcing = batch.forcing
    schedule = batch.schedule
    keys = batch.keys[first:]
    step_days = settings.step_days
    steps = forcing.shape[1]
    detailed = batch.details.size > 0
    none = splat(0.0)
    rain_noise = pet_noise = splat(1.0)
    if structure.arch2 == s.UNLIMPOW_2 or structure.qsurf == s.TMDL_PARAM:
        topography.tabulate(
            t.topography, load(t.base, ROW.loglamb), load(t.base, ROW.tishape), load(t.base, ROW.qb_powr)
        )
    level = Stores(none, none, none, none, none, none)
    proposed = splat(step_days)
    peak = none
    failed = 0
    rain_due = pet_due = state_due = parameters_due = step = 0
    rain_apart = int(schedule[noise.RAIN, noise.STEPS_APART])
    pet_apart = int(schedule[noise.PET, noise.STEPS_APART])
    state_apart = int(schedule[noise.STATE, noise.STEPS_APART])
    parameters_apart = int(schedule[noise.PARAMETER, noise.STEPS_APART])
    drizzle = lane_bits(load(t.base, ROW.rferr_add) > 0.0) != 0
    snowy = t.snow.size > 0

    while step < steps:  # over stretches in which only the forcing changes
        if step == parameters_due:
            parameters_due += parameters_apart or steps
            if parameters_apart:
                noise.vary_parameters(t.noise, keys, schedule, step, batch.varying, t.base, t.values)
            routing.set_delay(t.routing, load(t.values, ROW.timedelay) / step_days)
            snow.set_heights(t.snow, t.values)
        c = constants(structure, t.values, t.topography, settings.tolerance, exact)
        before = total(level)
        if step == 0:
            level = plus(
                level,
                splat(settings.initial_fill),
                constants(structure, t.base, t.topography, settings.tolerance, exact).capacity,
            )
            before = total(level)
        source = noise.STATE if step else noise.INITIAL
        snow_added = none
        if step == state_due:
            state_due += state_apart or steps
            if schedule[source, noise.SD]:
                level = noise.disturb(t.noise, keys, schedule, source, step, level, c.limit)
                if snowy and step:
                    factor = noise.multiplier(t.noise, keys, schedule, source, noise.FIRST_OF_SNOW, step)
                    snow_added = snow.multiply(t.snow, factor)
        added = (total(level) - before + snow_added) / step_days
        response = respond(structure, c, t.topography, level, True)

        stop = min(parameters_due, state_due, steps)
        while step < stop:
            if rain_apart and step == rain_due:
                rain_noise = noise.multiplier(t.noise, keys, schedule, noise.RAIN, 0, step)
                rain_due += rain_apart
            if pet_apart and step == pet_due:
                pet_noise = noise.multiplier(t.noise, keys, schedule, noise.PET, 0, step)
                pet_due += pet_apart
            following = min(step + 1, steps - 1)
            gauged = forcing[_RAIN, step] * rain_noise
            pet = forcing[_PET, step] * pet_noise
            wet_next = drizzle or forcing[_RAIN, following] > 0
            if snowy:
                air = forcing[_TEMPERATURE, step]
                summer = forcing[_SUMMER, step]
                fallen, rain, thaw_point = snow.advance(t.snow, t.values, gauged, air, summer, step_days)
                wet = lane_bits(rain > 0.0) != 0
                wet_next = wet_next or lane_bits(thaw_point < forcing[_TEMPERATURE, following]) != 0
            else:
                fallen = rain = maximum(gauged * c.rain_factor + c.rain_added, none)
                wet = drizzle or forcing[_RAIN, step] > 0
            left = where(mask_of(failed), 0.0, step_days)
            flow = none
            attempts = 0
            while lane_bits(left > 0.0):
                active = left > 0.0
                duration = next_duration(proposed, left)
                tried = attempt(structure, c, t.topography, level, response, rain, pet, duration, wet, wet_next)
                share = duration * (1 / step_days)
                flowed = share * runoff(tried.mean, rain)
                error = scaled_error(tried, settings.tolerance, maximum(peak, flowed), step_days)
                accepted = both(active, error < 1.0)
                if detailed:
                    _add_fluxes(t.record, tried.mean, rain, where(accepted, share, 0.0))
                in_one = both(accepted, duration > step_days * (1 - 1e-9))
                if lane_bits(in_one) == _ALL_LANES:  # the usual case, which need not wait for the error's value
                    level = tried.level
                    response = tried.response
                    flow = flowed
                    proposed = splat(step_days)
                    break
                level = choose(accepted, tried.level, level)
                response = choose(accepted, tried.response, response)
                flow = flow + where(accepted, flowed, 0.0)
                left = left - where(accepted, duration, 0.0)
                proposed = where(in_one, step_days, where(active, duration * growth(error), proposed))
                attempts += 1
                if attempts == settings.most_attempts:
                    failed |= lane_bits(left > 0.0)
                    break
            peak = maximum(peak, flow)
            routed = routing.route(t.routing, flow) if structure.q_tdh == s.ROUT_GAMMA else flow
            store(t.record, _DETAILS, routed)
            for lane in range(min(LANES, len(batch.discharge) - first)):
                batch.discharge[unsigned(first + lane), unsigned(step)] = t.record[_DETAILS, unsigned(lane)]
            if detailed:
                levels = (*layers(level), routing.in_transit(t.routing) * step_days, snow.water(t.snow), *level[:])
                _record(t.record, (*levels, fallen, pet, rain, flow, added), batch.details, first, step)
                added = none
            step += 1
    return failed


@inline
def run_members(structure: s.Structure, settings: Settings, exact: bool, batch: Batch, t: Tables) -> None:
    values = batch.values
    for first in range(0, len(values), LANES):
        for lane in range(LANES):
            for row in range(values.shape[1]):
                t.base[row, lane] = t.values[row, lane] = values[first + lane, row]
            t.noise[noise.MAGNITUDE, lane] = batch.magnitudes[first + lane]
        for row in range(routing.TABLE_ROWS):
            store(t.routing, row, 0.0)
        for row in range(_DETAILS):
            store(t.record, row, 0.0)
        snow.clear(t.snow)
        bits = _run_lanes(structure, settings, exact, batch, t, first)
        for lane in range(LANES):
            batch.failed[first + lane] |= bits >> lane & 1
