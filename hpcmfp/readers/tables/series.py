"""Time series from a table or a NetCDF file."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.tables.dates import read_times
from hpcmfp.readers.tables.files import MAX_ROWS
from hpcmfp.readers.tables.numbers import MISSING_CODES, is_code
from hpcmfp.readers.tables.tables import Table, locate

NETCDF = ".nc", ".nc4", ".cdf", ".netcdf"

_CALENDAR = "year", "month", "day", "hour", "minute"
_TIME_NAMES = "datetime", "date time", "timestamp", "date", "time"


class Records(NamedTuple):
    time: np.ndarray  # datetime64[s], in the file's order
    is_utc: bool
    values: dict[str, np.ndarray]  # float64, NaN where missing
    units: dict[str, str]  # as the file states them


def _time_columns(table: Table) -> Sequence[str]:
    if "date" in table and (clock := [name for name in ("time", "hour") if name in table]):
        return "date", clock[0]
    if named := [name for name in _TIME_NAMES if name in table]:
        return named[:1]
    if all(name in table for name in _CALENDAR[:3]):
        return [name for name in _CALENDAR if name in table]
    return [name for name in table.names if name][:1] if table.names.count("") > 1 else table.names[:1]


def read_table(
    table: Table,
    columns: Collection[str],
    time: Sequence[str] | None,
    select: Mapping[str, str | float],
    date_order: str | None,
    decimal: str | None,
    missing: Collection[float | str],
) -> Records:
    time = time or _time_columns(table)
    table.load([*columns, *time, *select])
    for column, label in select.items():
        table.keep(column, label)
    with table.naming_cells():
        times, is_utc = read_times({name: table.cells[name] for name in time}, date_order)
    return Records(times, is_utc, table.numbers(columns, columns, decimal, missing), {})


def _select(data: Any, select: Mapping[str, str | float], path: Path) -> Any:
    """Labels are matched as text or, in single precision, as numbers. A dimension with no labels counts from 0."""
    for key, label in select.items():
        names = list(dict.fromkeys(map(str, [*data.dims, *data.variables])))
        labels = data[names[locate(key, names, path, "coordinate")]]
        if labels.dtype.kind in "iuf" and not isinstance(label, str):
            found = labels.values == np.array(label).astype(labels.dtype if labels.dtype.kind == "f" else float)
        else:
            found = np.char.strip(labels.values.astype(str)) == str(label)
        if labels.ndim != 1 or found.sum() != 1:
            some = ", ".join(labels.values.ravel()[:5].astype(str))
            raise InputError(f"{path} has no single {key} = {label!r} to select. Its values start with {some}.")
        data = data.isel({labels.dims[0]: found.argmax()})
    return data


def _as_toml(label: Any) -> str:
    return str(label) if isinstance(label, np.number) else f'"{np.array(label).astype(str)}"'


def _time_axis(data: Any, variable: Any, time: Sequence[str] | None, at_end: bool, path: Path) -> Any:
    import xarray as xr

    names = list(map(str, data.variables))
    axes = [name for name in names if data[name].ndim == 1 and " since " in str(data[name].attrs.get("units"))]
    axes = [name for name in axes if data[name].dims[0] in variable.dims]
    axes = [names[locate(time[0], names, path, "variable")]] if time else [a for a in axes if a in data.dims] or axes
    if len(axes) != 1:
        advice = 'Set time to a variable with units such as "days since 1970-01-01"'
        raise InputError(f"{path}: cannot tell the times of {variable.name}. {advice}.")
    if data[axes[0]].size > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} times. Keep only what the study needs.")
    axis = data[axes[0]]
    bounds = data.get(axis.attrs.get("bounds"))
    counts = axis.values if bounds is None else bounds.transpose(*axis.dims, ...).values[:, int(at_end)]
    axis = xr.decode_cf(xr.Dataset({"axis": (axis.dims, counts, axis.attrs)}))["axis"]
    if axis.dtype.kind != "M" or axis.isnull().any() or not axis.size:
        raise InputError(f"{path}: {axes[0]} does not give every record a date on the standard calendar. Convert it.")
    return axis


def read_netcdf(
    path: Path,
    columns: Collection[str],
    time: Sequence[str] | None,
    select: Mapping[str, str | float],
    missing: Collection[float | str],
    at_end: bool,
) -> Records:
    """Where the times have bounds, `at_end` says which bound to give."""
    import xarray as xr

    codes = [*MISSING_CODES, *(code for code in missing if not isinstance(code, str))]
    values, units, axis = {}, {}, None
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False) as whole:
            data = _select(whole, select, path)
            names = list(map(str, data.data_vars))
            for column in columns:
                variable = data[names[locate(column, names, path, "variable")]]
                axis = _time_axis(data, variable, time, at_end, path) if axis is None else axis
                if axis.dims[0] not in variable.dims:
                    raise InputError(f"{path}: {column} does not run along {axis.dims[0]}. Set time for that series.")
                for dimension, size in variable.sizes.items():
                    if size != 1 and dimension != axis.dims[0]:
                        raise InputError(
                            f"{path}: {column} has {size} values along {dimension}. Choose one, as in "
                            f"select = {{ {dimension} = {_as_toml(data[dimension].values[0])} }}."
                        )
                series = variable.values.astype(float).ravel()
                values[column] = np.where(is_code(series, codes), np.nan, series)
                units[column] = str(variable.attrs.get("units", ""))
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, OverflowError, IndexError) as error:
        reason = getattr(error, "strerror", None) or str(error).split(". ")[0]
        raise InputError(f"Cannot read {path} as NetCDF: {reason}. Check the path and the file.") from error
    assert axis is not None
    return Records(axis.dt.round("s").values.astype("M8[s]"), False, values, units)
