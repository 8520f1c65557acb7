"""Run FUSE from Python."""

from collections.abc import Mapping

import xarray
from numpy.typing import ArrayLike

from hpcmfp.fuse import members, switches
from hpcmfp.fuse.perturbations import Perturbations
from hpcmfp.fuse.runs import LEVELS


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
    chosen = switches.structure(structure)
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
    # A pandas or xarray series brings its dates along.
    dates = (
        next(iter(rain.indexes.values()), None) if isinstance(rain, xarray.DataArray) else getattr(rain, "index", None)
    )
    return xarray.Dataset(
        {**variables, "failed": ("member", runs.failed)},
        coords={} if dates is None or callable(dates) else {"time": ("time", dates.to_numpy())},
        attrs={"structure": chosen.id, **chosen.names, "step_days": step_days},
    )
