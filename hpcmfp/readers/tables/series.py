"""Time series from a table or a NetCDF file."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers import cf
from hpcmfp.readers.tables.dates import DAY_OF_YEAR, read_times
from hpcmfp.readers.tables.files import MAX_ROWS
from hpcmfp.readers.tables.numbers import MISSING_CODES, is_code
from hpcmfp.readers.tables.tables import Table, locate

NETCDF = ".nc", ".nc4", ".cdf", ".netcdf"

_CALENDAR = "year", "month", "day", "hour", "minute"
_TIME_NAMES = "datetime", "date time", "timestamp", "date", "time"
# What follows the time of day in units such as "hours since 2020-06-01 00:00:00 +10:00".
_ZONE = re.compile(
    r"(?P<local>.* since +\d+-\d+-\d+(?:[ T]+[\d:.]+)?)"
    r"(?: *(?:Z|UTC|GMT)| *(?:UTC|GMT)? *(?P<sign>[ +-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)? *"
)


class Records(NamedTuple):
    time: np.ndarray  # datetime64[s], in the file's order
    is_utc: bool
    values: dict[str, np.ndarray]  # float64, NaN where missing
    units: dict[str, str]  # as the file states them


def _time_columns(table: Table) -> Sequence[str]:
    if "date" in table and "time" in table:
        return "date", "time"
    if "date" in table and "hour" in table:
        return [name for name in ("date", "hour", "minute") if name in table]
    if named := [name for name in _TIME_NAMES if name in table]:
        return named[:1]
    if all(name in table for name in _CALENDAR[:3]):
        return [name for name in _CALENDAR if name in table]
    if "year" in table and any(name in table for name in DAY_OF_YEAR):
        return [name for name in ("year", *DAY_OF_YEAR, *_CALENDAR[3:]) if name in table]
    return [name for name in table.names if name][:1] if table.names.count("") > 1 else table.names[:1]


def read_table(
    table: Table,
    columns: Collection[str],
    time: Sequence[str] | None,
    select: Mapping[str, str | float],
    date_order: str | None,
    time_format: str | None,
    decimal: str | None,
    missing: Collection[float | str],
) -> Records:
    time = time or _time_columns(table)
    table.load([*columns, *time, *select])
    for column, label in select.items():
        table.keep(column, label)
    with table.naming_cells():
        times, is_utc = read_times({name: table.cells[name] for name in time}, date_order, time_format)
    return Records(times, is_utc, table.numbers(columns, columns, decimal, missing), {})


def _select(data: Any, select: Mapping[str, str | float], path: Path) -> Any:
    """Labels are matched as text or, in single precision, as numbers. A dimension with no labels counts from 0."""
    for key, label in select.items():
        names = list(dict.fromkeys(map(str, [*data.dims, *data.variables])))
        labels = data[names[locate(key, names, path, "coordinate")]]
        labels = labels.copy(data=cf.decoded(labels.values, labels.attrs)) if labels.dtype.kind in "iuf" else labels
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


def _time_axis(data: Any, variable: Any, time: Sequence[str] | None, path: Path) -> Any:
    names = list(map(str, data.variables))
    axes = [name for name in names if data[name].ndim == 1 and " since " in str(data[name].attrs.get("units"))]
    axes = [name for name in axes if data[name].dims[0] in variable.dims]
    axes = [names[locate(time[0], names, path, "variable")]] if time else [a for a in axes if a in data.dims] or axes
    if len(axes) != 1:
        advice = 'Set time to a variable with units such as "days since 1970-01-01"'
        raise InputError(f"{path}: cannot tell the times of {variable.name}. {advice}.")
    if data[axes[0]].size > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} times. Keep only what the study needs.")
    return data[axes[0]]


def _times(data: Any, axis: Any, at_end: bool, path: Path) -> tuple[np.ndarray, bool]:
    """Also whether they had a zone, in which case they are now in UTC. Midnights are dates, whatever their zone."""
    import xarray as xr

    bounds = data.get(axis.attrs.get("bounds"))
    stored = axis if bounds is None else bounds.transpose(*axis.dims, ...)[:, int(at_end)]
    counts = cf.decoded(stored.values, cf.default_fill(stored.dtype) | stored.attrs)
    units = str(axis.attrs.get("units", "")).strip()
    zone = _ZONE.fullmatch(units)
    attributes = {"units": zone["local"] if zone else units, "calendar": axis.attrs.get("calendar", "standard")}
    decoded = xr.decode_cf(xr.Dataset({"axis": (axis.dims, counts, attributes)}))["axis"]
    if decoded.dtype.kind != "M" or decoded.isnull().any() or not decoded.size:
        raise InputError(f"{path}: {axis.name} does not give every record a date on the standard calendar. Convert it.")
    times = decoded.dt.round("s").values.astype("M8[s]")
    if not zone or zone["local"] == units or (times == times.astype("M8[D]")).all():
        return times, False
    ahead = np.timedelta64(60 * int(zone["hours"] or 0) + int(zone["minutes"] or 0), "m")
    return (times + ahead if zone["sign"] == "-" else times - ahead), True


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
    values = {}
    units = {}
    axis = None
    try:
        with xr.open_dataset(
            path, engine="netcdf4", decode_times=False, decode_timedelta=False, mask_and_scale=False
        ) as whole:
            data = _select(whole, select, path)
            names = list(map(str, data.data_vars))
            for column in columns:
                variable = data[names[locate(column, names, path, "variable")]]
                axis = _time_axis(data, variable, time, path) if axis is None else axis
                if axis.dims[0] not in variable.dims:
                    raise InputError(f"{path}: {column} does not run along {axis.dims[0]}. Set time for that series.")
                for dimension, size in variable.sizes.items():
                    if size != 1 and dimension != axis.dims[0]:
                        raise InputError(
                            f"{path}: {column} has {size} values along {dimension}. Choose one, as in "
                            f"select = {{ {dimension} = {_as_toml(data[dimension].values[0])} }}."
                        )
                series = (
                    cf.decoded(variable.values, cf.default_fill(variable.dtype) | variable.attrs).astype(float).ravel()
                )
                values[column] = np.where(is_code(series, codes), np.nan, series)
                units[column] = str(variable.attrs.get("units", ""))
            return Records(*_times(data, axis, at_end, path), values, units)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, OverflowError, IndexError) as error:
        reason = getattr(error, "strerror", None) or str(error).split(". ")[0]
        raise InputError(f"Cannot read {path} as NetCDF: {reason}. Check the path and the file.") from error
