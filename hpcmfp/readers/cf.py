"""Stored numbers as the values that they stand for, by the CF conventions of NetCDF, HDF5 and Zarr files."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

_DECODED_BY_XARRAY = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"
_LIMITS = "valid_range", "valid_min", "valid_max"


def default_fill(dtype: np.dtype) -> dict[str, Any]:
    """The attribute that a NetCDF variable has unless it gives its own: what is read where nothing was written."""
    from netCDF4 import default_fillvals

    is_marked = dtype.kind in "iuf" and dtype.itemsize > 1  # bytes have no value to spare
    return {"_FillValue": dtype.type(default_fillvals[dtype.str[1:]])} if is_marked else {}


def _is_outside(raw: np.ndarray, values: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """xarray leaves valid ranges alone. They are in stored numbers, unless they are floats and those are not."""
    limits = attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")])
    outside = np.zeros(raw.shape, bool)
    for limit, is_beyond in zip(limits, (np.less, np.greater), strict=True):
        if limit is None:
            continue
        limit = np.asarray(limit)
        if limit.dtype.kind == "f" and raw.dtype.kind != "f":
            outside |= is_beyond(values, limit) & ~np.isclose(values, limit, atol=attributes.get("scale_factor", 0) / 2)
        elif raw.dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true":
            unsigned = raw.dtype.str.replace("i", "u")
            outside |= is_beyond(raw.astype(unsigned), limit.astype(unsigned))
        else:
            outside |= is_beyond(raw, limit.astype(raw.dtype) if raw.dtype.kind == "f" else limit)
    return outside


def decoded(raw: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """Unpacked, with NaN for fill values and for those outside the valid range."""
    used = {key: attributes[key] for key in _DECODED_BY_XARRAY if key in attributes}
    if "_FillValue" in used and not (raw == used["_FillValue"]).any():  # as in most frames of most movies
        del used["_FillValue"]
    values = raw
    if used:
        import xarray as xr

        stored = xr.Dataset({"values": ([f"axis {axis}" for axis in range(raw.ndim)], raw, used)})
        with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):  # of several fill values
            values = xr.decode_cf(stored)["values"].to_numpy()
    if any(key in attributes for key in _LIMITS):
        values = np.where(_is_outside(raw, values, attributes), np.nan, values)
    return values
