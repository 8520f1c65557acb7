"""Run FUSE from Python."""

from collections.abc import Mapping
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


def _index(series: Any) -> Any:
    if isinstance(series, xarray.DataArray):
        return next(iter(series.indexes.values()), None)
    return series.index if isinstance(series, pandas.Series) else None


def _check_dates(rain_index: Any, pet_index: Any, step_days: float) -> None:
    dated = [index for index in (rain_index, pet_index) if isinstance(index, pandas.DatetimeIndex)]
    if len(dated) == 2 and not np.array_equal(dated[0].values, dated[1].values):
        raise InputError("rain and pet have different dates. Select the same period of each.")
    for dates in dated[:1]:
        steps = np.diff(dates.values) / np.timedelta64(1, "D")
        # Months and local days vary in length, by up to a tenth.
        for at in np.flatnonzero(~np.isclose(steps, step_days, rtol=0.1))[:1]:
            raise InputError(
                f"step_days is {step_days:g}, but {dates[at]} is followed by {dates[at + 1]}. "
                "Correct step_days, or sort the series and fill its gaps."
            )


def simulate(
    structure: switches.Choice,
    parameters: Mapping[str, ArrayLike],
    *,
    rain: ArrayLike,
    pet: ArrayLike,
    step_days: float,
    details: bool = False,
    tolerance: float = members.TOLERANCE,
    initial_fill: float = members.INITIAL_FILL,
    perturbations: Perturbations | None = None,
    draw: ArrayLike = 0,
    magnitude: ArrayLike = 1.0,
) -> xarray.Dataset:
    """Routed step-mean runoff, as `discharge` (member, time). Forcing and fluxes are in mm/day, whatever the step.

    `structure` is an id or a mapping of switches. Each parameter is a number, or has a value for each member.
    `details` adds the stores at the end of each step, and its mean fluxes.
    With `perturbations`, a member gets perturbation number `draw`, with each sd times `magnitude`.
    A member whose parameters are invalid, or that the solver gives up on, is NaN throughout and marked in `failed`.
    """
    if not isinstance(step_days, Real):
        raise InputError(f"step_days must be a number of days, such as 1 / 24, not {step_days!r}.")
    chosen, dates = switches.structure(structure), _index(rain)
    _check_dates(dates, _index(pet), step_days)
    runs = members.run(
        chosen,
        members.parameter_table(chosen, parameters),
        rain,
        pet,
        step_days,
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
