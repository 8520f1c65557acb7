"""Run FUSE from Python."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas
import xarray
from numpy.typing import ArrayLike

from hpcmfp.errors import InputError
from hpcmfp.fuse import members, switches
from hpcmfp.fuse.perturbations import Perturbations
from hpcmfp.fuse.runs import LEVELS
from hpcmfp.fuse.snow_forcing import ONE_BAND, Band, Hemisphere, SnowForcing, snow_forcing


def _index(series: Any) -> Any:
    if isinstance(series, xarray.DataArray):
        return next(iter(series.indexes.values()), None)
    return series.index if isinstance(series, pandas.Series) else None


def _shared_dates(forcing: Mapping[str, Any], step_days: float) -> pandas.DatetimeIndex | None:
    indexes = {name: _index(series) for name, series in forcing.items()}
    dated = {name: index for name, index in indexes.items() if isinstance(index, pandas.DatetimeIndex)}
    if not dated:
        return None
    first, dates = next(iter(dated.items()))
    for name, index in dated.items():
        if not np.array_equal(index.values, dates.values):
            raise InputError(f"{first} and {name} have different dates. Select the same period of each.")
    steps = np.diff(dates.values) / np.timedelta64(1, "D")
    # Months and local days vary in length, by up to a tenth.
    for at in np.flatnonzero(~np.isclose(steps, step_days, rtol=0.1))[:1]:
        raise InputError(
            f"step_days is {step_days:g}, but {dates[at]} is followed by {dates[at + 1]}. "
            "Correct step_days, or sort the series and fill its gaps."
        )
    return dates


def simulate(
    structure: switches.Choice,
    parameters: Mapping[str, ArrayLike],
    *,
    rain: ArrayLike,
    pet: ArrayLike,
    step_days: float,
    temperature: ArrayLike | None = None,
    bands: Sequence[Band] = ONE_BAND,
    hemisphere: Hemisphere | None = None,
    details: bool = False,
    tolerance: float = members.TOLERANCE,
    initial_fill: float = members.INITIAL_FILL,
    perturbations: Perturbations | None = None,
    draw: ArrayLike = 0,
    magnitude: ArrayLike = 1.0,
) -> xarray.Dataset:
    """Run one FUSE structure for one or many parameter sets, which are called members.

    Forcing and fluxes are in mm/day whatever the step. A member's result does not depend on the other members.

    Args:
        structure: An id from 1 to 1248, or a mapping of switches.
        parameters: A mapping or DataFrame with a number for each parameter, or one value for each member.
            Those that the structure does not use are ignored.
        rain: All precipitation, without gaps. A pandas or xarray series brings its dates along.
        pet: Potential evaporation, at the same steps.
        step_days: The length of a step, such as `1 / 24`. It may be up to 366 days.
        temperature: The mean air temperature of each step, in °C. It turns snow on. The melt follows the seasons of
            the series' dates, and series without dates start on 1 January.
        bands: The snow's elevation bands. By default there is one, at the height of the forcing.
        hemisphere: `"north"` or `"south"`. By default it is the one that the temperatures show.
        details: Whether to add each store at the end of each step, the water `in_transit`, and the mean fluxes.
        tolerance: The solver's, from 1e-10 to 0.1. In most runs, the error in flow is under this share of the peak.
        initial_fill: The share of each store's capacity that is full at the start.
        perturbations: The noise to apply, if any.
        draw: The number of the perturbation to apply, or one number for each member.
        magnitude: A factor on every perturbation's sd, or one factor for each member.

    Returns:
        A dataset whose `discharge` (member, time) is routed runoff, as the mean over each step. A member whose
        parameters are invalid, or that the solver gives up on, is NaN throughout and is marked in `failed`.
    """
    if not isinstance(step_days, Real):
        raise InputError(f"step_days must be a number of days, such as 1 / 24, not {step_days!r}.")
    chosen = switches.structure(structure)
    dates = _index(rain)
    calendar = _shared_dates({"rain": rain, "pet": pet, "temperature": temperature}, step_days)
    snow: SnowForcing | None = None
    if temperature is not None:
        if np.shape(temperature) not in (np.shape(rain), ()):
            shapes = f"{np.shape(rain)}, {np.shape(temperature)}"
            raise InputError(f"rain and temperature must be series of one length, not of shapes {shapes}.")
        degrees = np.broadcast_to(np.ma.filled(np.ma.asarray(temperature, float), np.nan), np.size(rain))
        time = None if calendar is None else calendar.tz_localize(None).to_numpy()
        snow = snow_forcing(degrees, time, step_days, bands, hemisphere)
    elif bands is not ONE_BAND:
        raise InputError("Elevation bands act only on snow. Give `temperature` too, or leave `bands` out.")
    runs = members.run(
        chosen,
        members.parameter_table(chosen, parameters, bool(snow)),
        rain,
        pet,
        step_days,
        snow=snow,
        tolerance=tolerance,
        initial_fill=initial_fill,
        details=details,
        perturbations=perturbations,
        draw=draw,
        magnitude=magnitude,
    )
    variables = {
        name: (("member", "time"), values, {"units": "mm" if name in LEVELS else "mm/day"})
        for name, values in {"discharge": runs.discharge, **runs.details}.items()
    }
    return xarray.Dataset(
        {**variables, "failed": ("member", runs.failed)},
        coords={} if dates is None else {"time": ("time", dates.to_numpy())},
        attrs={"structure": chosen.id, **chosen.names, "step_days": step_days},
    )
