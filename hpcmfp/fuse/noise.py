"""Draw the perturbations as a run goes. Each is a pure function of its key, so it needs no memory and no order."""

import math

import numpy as np

from hpcmfp.fuse.parameters import HIGHEST, LOWEST, SOIL
from hpcmfp.fuse.perturbations import SOURCES
from hpcmfp.fuse.stores import Stores
from hpcmfp.numerics.counter_random import uniform
from hpcmfp.numerics.jit import inline, routine, whole
from hpcmfp.numerics.lanes import LANES, Lanes, load, splat, sqrt, store
from hpcmfp.numerics.vector_math import cos_pi, exp, ln, maximum, minimum

RAIN, PET, INITIAL, PARAMETER, STATE = range(len(SOURCES))
SD, STEPS_APART, CORRELATION = range(3)

# A table holds each source's standard normal processes for the soil, and the same for the snow. Two rows of scratch
# and the members' magnitudes follow. The snow's counters are far from the soil's, whose noise is the same without it.
FIRST_OF_SNOW = _PROCESSES = len(SOIL)
_PART_ROWS = len(SOURCES) * _PROCESSES
_PART_COUNTERS = 2**60
_UNIFORM = 2 * _PART_ROWS
MAGNITUDE = _UNIFORM + 2
TABLE_ROWS = MAGNITUDE + 1


@routine
def multiplier(
    table: np.ndarray, keys: np.ndarray, schedule: np.ndarray, source: int, process: int, step: int
) -> Lanes:
    """Move one stationary AR(1) process on, and give its lognormal multiplier of mean 1."""
    part = process // _PROCESSES
    place = source * _PROCESSES + process % _PROCESSES
    row = part * _PART_ROWS + place
    counter = part * _PART_COUNTERS + 2 * (step * _PART_ROWS + place)
    for lane in range(LANES):
        table[_UNIFORM, lane], table[_UNIFORM + 1, lane] = (
            uniform(keys[lane], counter),
            uniform(keys[lane], counter + 1),
        )
    normal = sqrt(-2.0 * ln(load(table, _UNIFORM))) * cos_pi(load(table, _UNIFORM + 1))
    memory = schedule[source, CORRELATION]
    if step and memory:  # the state's first draw comes after step 0, when its row is still unwritten
        normal = memory * load(table, row) + math.sqrt(1 - memory**2) * normal
    store(table, row, normal)
    sd = schedule[source, SD] * load(table, MAGNITUDE)
    return exp(sd * (normal - 0.5 * sd))


@inline
def _moved(value: Lanes, highest: Lanes, factor: Lanes) -> Lanes:
    """The factor acts on the distance to 0 or to `highest`, whichever is less, so that the value stays between them."""
    room = maximum(highest - value, splat(0.0))
    return value + minimum(minimum(value, room) * (factor - 1.0), room)


@routine
def vary_parameters(
    table: np.ndarray,
    keys: np.ndarray,
    schedule: np.ndarray,
    step: int,
    varying: np.ndarray,
    base: np.ndarray,
    values: np.ndarray,
) -> None:
    for row in varying:
        factor = multiplier(table, keys, schedule, whole(PARAMETER), row, step)
        lowest = LOWEST[row]
        store(values, row, lowest + _moved(load(base, row) - lowest, splat(HIGHEST[row] - lowest), factor))


@inline
def disturb(
    table: np.ndarray, keys: np.ndarray, schedule: np.ndarray, source: int, step: int, level: Stores, limit: Stores
) -> Stores:
    return Stores(
        _moved(level[0], limit[0], multiplier(table, keys, schedule, source, whole(0), step)),
        _moved(level[1], limit[1], multiplier(table, keys, schedule, source, whole(1), step)),
        _moved(level[2], limit[2], multiplier(table, keys, schedule, source, whole(2), step)),
        _moved(level[3], limit[3], multiplier(table, keys, schedule, source, whole(3), step)),
        _moved(level[4], limit[4], multiplier(table, keys, schedule, source, whole(4), step)),
        _moved(level[5], limit[5], multiplier(table, keys, schedule, source, whole(5), step)),
    )
