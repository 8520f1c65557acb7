"""Read each file of a [forcing] section once, and put its times on the forcing's clock."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from hpcmfp.errors import InputError
from hpcmfp.forcing.config import Series, Source
from hpcmfp.forcing.rows import Rows
from hpcmfp.forcing.units import DAY, Quantity
from hpcmfp.readers.tables.series import NETCDF, Records, read_netcdf, read_table
from hpcmfp.readers.tables.tables import Table


def _in_utc(time: np.ndarray, source: Source) -> np.ndarray:
    """In the hour that a clock repeats, the rows after it goes back are the later ones."""
    forwards = slice(None, None, 1 if time[0] <= time[-1] else -1)
    time = time[forwards]
    is_first_pass = np.append(True, time[1:] > np.maximum.accumulate(time)[:-1])
    zoned = pd.DatetimeIndex(time).tz_localize(source.timezone, ambiguous=is_first_pass, nonexistent="NaT")
    if zoned.hasnans:
        raise InputError(
            f"{source.path} has a row for {time[zoned.isna().argmax()]}, a time that clocks in {source.timezone} "
            "skipped. If the logger ignores daylight saving, remove timezone."
        )
    return zoned.tz_convert(None).to_numpy("M8[s]")[forwards]


def _read(source: Source, columns: Sequence[str]) -> Records:
    assert source.path
    missing = source.missing or ()
    select = source.select or {}
    if source.path.suffix.lower() in NETCDF:
        records = read_netcdf(source.path, columns, source.time, select, missing, source.stamp == "end")
    else:
        table = Table(source.path, [*columns, *(source.time or ())], source.names, source.sheet)
        records = read_table(
            table, columns, source.time, select, source.date_order, source.time_format, source.decimal, missing
        )
    if source.timezone and not records.is_utc and not _is_daily(records):
        return records._replace(time=_in_utc(records.time, source), is_utc=True)
    return records


def _is_daily(records: Records) -> bool:
    return not (np.diff(records.time).astype(int) % DAY).any()


def _stamped(series: Series) -> Series:
    """A running total holds what has fallen up to its time."""
    return series.model_copy(update={"stamp": "end"}) if series.accumulated and not series.stamp else series


def read_rows(wanted: Mapping[str, tuple[Series, Quantity]], utc_offset: float | None) -> dict[str, Rows]:
    wanted = {key: (_stamped(series), quantity) for key, (series, quantity) in wanted.items()}
    groups = defaultdict(list)
    for key, (series, _) in wanted.items():
        groups[series.model_dump_json(include=set(Source.model_fields))].append(key)
    rows = {}
    paths_by_clock = {}
    for keys in groups.values():
        source = wanted[keys[0]][0]
        records = _read(source, [wanted[key][0].column for key in keys])
        time = records.time.astype(np.int64) + records.is_utc * round(3600 * (utc_offset or 0))
        if records.is_utc or not _is_daily(records):
            paths_by_clock[records.is_utc] = source.path
        for key in keys:
            series, quantity = wanted[key]
            values = records.values[series.column]
            units = records.units.get(series.column, "")
            rows[key] = Rows(key, series, quantity, time, values, units).as_amounts()
    if len(paths_by_clock) > 1 and utc_offset is None:
        raise InputError(
            f"The times in {paths_by_clock[True]} have a zone, and those in {paths_by_clock[False]} have none. "
            "Set forcing.utc_offset to the hours by which the second file's clock is ahead of UTC."
        )
    return rows
