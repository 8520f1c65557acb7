"""Check parameter sets and forcing, and run them."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hpcmfp.errors import InputError, unknown_key_message
from hpcmfp.fuse.kernels import kernel_for
from hpcmfp.fuse.parameters import DEFAULTS, HIGHEST, LOWEST, PARAMETERS, used_by
from hpcmfp.fuse.perturbations import Perturbations
from hpcmfp.fuse.runs import FLUXES, LEVELS, OF_SNOW, Batch, Settings, new_tables
from hpcmfp.fuse.snow_forcing import SnowForcing
from hpcmfp.fuse.switches import Structure
from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.numerics.lanes import LANES

TOLERANCE = 1e-3
LEAST_TOLERANCE = 1e-10
INITIAL_FILL = 0.25

# In one step, at the default tolerance. A full upper layer with a tiny axv_bexp can need tens of thousands.
_ATTEMPTS = 200_000
_STEADY = "rferr_add", "rferr_mlt", "loglamb", "tishape"  # these never vary in time
_STAND_INS = np.array([np.mean(parameter.usual) for parameter in PARAMETERS.values()])


class Runs(NamedTuple):
    discharge: np.ndarray  # (member, time)
    failed: np.ndarray
    details: dict[str, np.ndarray]


def parameter_table(structure: Structure, parameters: Mapping[str, ArrayLike], snow: bool = False) -> np.ndarray:
    """As (member, parameter), with a column for every parameter of FUSE."""
    if not hasattr(parameters, "items"):
        raise InputError("Give the parameters by name: as a dict, a DataFrame or one of its rows.")
    given = DEFAULTS | {str(name).lower(): value for name, value in parameters.items()}
    used = used_by(structure, snow)
    absent = [name for name in used if name not in given or given[name] is DEFAULTS.get(name)]
    for name in given.keys() - PARAMETERS.keys():
        if get_close_matches(name, absent, cutoff=0.8):
            raise InputError(unknown_key_message(name, absent, "the parameters"))
    if missing := [name for name in used if name not in given]:
        raise InputError(f"Structure {structure.id} also needs the parameters {', '.join(missing)}.")
    columns = [given[name] if name in used else value for name, value in zip(PARAMETERS, _STAND_INS, strict=True)]
    try:
        table = np.stack(np.broadcast_arrays(*(np.atleast_1d(np.asarray(column, float)) for column in columns)), axis=1)
    except (ValueError, TypeError):
        table = np.empty(())
    if table.ndim != 2:
        shapes = ", ".join(f"{name} {np.shape(given[name])}" for name in used if np.ndim(given[name]))
        raise InputError(f"Each parameter must be a number, or a 1-D array of numbers of one length. Shapes: {shapes}")
    return table


def _forcing(rain: ArrayLike, pet: ArrayLike) -> np.ndarray:
    if np.ndim(rain) != 1 or not np.size(rain) or np.shape(pet) not in (np.shape(rain), ()):
        raise InputError(f"rain and pet must be series of one length, not of shapes {np.shape(rain)}, {np.shape(pet)}.")
    forcing = np.array(np.broadcast_arrays(*(np.ma.filled(np.ma.asarray(x, float), np.nan) for x in (rain, pet))))
    for name, series in zip(("rain", "pet"), forcing, strict=True):
        if (bad := np.flatnonzero(~(np.isfinite(series) & (series >= 0)))).size:
            raise InputError(
                f"{name} is {series[bad[0]]} at step {bad[0]}, the first of {bad.size} that are missing or negative. "
                "Fill them in, or run a period without them."
            )
    return forcing


def run(
    structure: Structure,
    table: np.ndarray,
    rain: ArrayLike,
    pet: ArrayLike,
    step_days: float,
    *,
    snow: SnowForcing | None = None,
    tolerance: float = TOLERANCE,
    initial_fill: float = INITIAL_FILL,
    details: bool = False,
    perturbations: Perturbations | None = None,
    draw: Any = 0,
    magnitude: Any = 1.0,
) -> Runs:
    """`simulate`, from a `parameter_table` and to plain arrays."""
    if not (0 < step_days <= 366 and LEAST_TOLERANCE <= tolerance <= 0.1 and 0 <= initial_fill <= 1):
        raise InputError(
            f"step_days must be above 0 and at most 366, tolerance from {LEAST_TOLERANCE} to 0.1, and initial_fill "
            f"from 0 to 1. They are {step_days}, {tolerance} and {initial_fill}."
        )
    forcing = _forcing(rain, pet)
    perturbations = perturbations or Perturbations()
    if snow:
        forcing = np.vstack([forcing, snow.temperature[: forcing.shape[1]], snow.summer[: forcing.shape[1]]])
    try:
        rows, draw, magnitude = np.broadcast_arrays(np.arange(len(table)), draw, magnitude)
    except ValueError as error:
        raise InputError("`draw` and `magnitude` must be numbers, or have one value for each member.") from error
    members = len(rows)
    padded = np.minimum(np.arange(members + -members % LANES), members - 1)
    values = table[rows[padded]]
    magnitude = magnitude[padded].astype(float)
    valid = (np.isfinite(values) & (values >= LOWEST) & (values <= HIGHEST)).all(axis=1)
    failed = ~(valid & np.isfinite(magnitude) & (magnitude >= 0))
    values[failed] = _STAND_INS
    magnitude[failed] = 0.0

    attempts = round(_ATTEMPTS * max(step_days, 1) * max(TOLERANCE / tolerance, 1) ** 0.5)
    settings = Settings(float(step_days), float(tolerance), attempts, float(initial_fill))
    used = set(used_by(structure, bool(snow))) - set(_STEADY)
    varying = np.flatnonzero([name in used for name in PARAMETERS])
    discharge = np.empty((members, forcing.shape[1]))
    records = np.empty((len(LEVELS + FLUXES) * details, *discharge.shape))
    key = stream_key(perturbations.seed, Stream.PERTURBATIONS)
    schedule = perturbations.schedule(step_days)
    keys = member_keys(key, draw[padded].astype(np.int64))
    batch = Batch(forcing, values, keys, magnitude, schedule, varying, discharge, records, failed)
    tables = new_tables(snow.bands if snow else np.empty((0, 2)))
    kernel_for(structure, tolerance)(structure, settings, batch, tables)
    failed = failed[:members]
    discharge[failed] = np.nan
    records[:, failed] = np.nan
    named = zip(LEVELS + FLUXES, records, strict=False)
    return Runs(discharge, failed, {name: series for name, series in named if snow or name not in OF_SNOW})
