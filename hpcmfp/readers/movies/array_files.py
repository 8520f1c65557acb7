"""Files that hold arrays of numbers: NumPy, HDF5, NetCDF and Zarr."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcmfp.readers.movies.stored import Packed, Request, StoredArray, in_slabs


def _npy(stream: IO[bytes]) -> tuple[Packed, bool]:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    return Packed(stream, stream.tell(), shape, dtype), fortran_order


def _numpy_array(packed: Packed, fortran_order: bool) -> StoredArray:
    return in_slabs(replace(packed, shape=packed.shape[::-1])).transposed() if fortran_order else in_slabs(packed)


def open_npy(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    return _numpy_array(*_npy(opened.enter_context(path.open("rb"))))


def open_npz(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    archive = opened.enter_context(zipfile.ZipFile(path))
    members = [member for member in archive.namelist() if member.endswith(".npy")]
    arrays = {member.removesuffix(".npy"): _npy(opened.enter_context(archive.open(member))) for member in members}
    return _numpy_array(*arrays[request.choose(path, {name: packed.shape for name, (packed, _) in arrays.items()})])


def _by_cf_conventions(stored: StoredArray, attributes: Mapping[str, Any], axis_names: Any) -> StoredArray:
    """Unpack values, and make missing ones NaN. In a mask, a missing value of 0 is just water."""
    marks = [mark for key in ("_FillValue", "missing_value") for mark in np.ravel(attributes.get(key, []))]
    marks = [mark for mark in marks if isinstance(mark, np.number) and mark != 0 and mark == mark]
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    unsigned = str(attributes.get("_Unsigned")).lower() == "true"

    def decode(raw: np.ndarray) -> np.ndarray:
        values = raw.view(raw.dtype.str.replace("i", "u")) if unsigned else raw
        values = values if scale == 1 and offset == 0 else values * np.float64(scale) + offset
        return np.where(np.isin(raw, marks), np.nan, values) if marks else values

    return replace(stored.map(decode), axis_names=tuple(axis_names or ()))


def hdf5_datasets(path: Path, opened: ExitStack) -> dict[str, Any]:
    import h5py

    found: dict[str, Any] = {}
    opened.enter_context(h5py.File(path, "r", locking=False)).visititems(found.__setitem__)
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset) and item.shape is not None}


def open_hdf5(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    datasets = hdf5_datasets(path, opened)
    data = datasets[request.choose(path, {name: data.shape for name, data in datasets.items()})]
    names = [axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else None) for axis in data.dims]
    return _by_cf_conventions(in_slabs(data, data.chunks), data.attrs, names)


def _netcdf_variables(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, child in group.groups.items():
        yield from _netcdf_variables(child, f"{prefix}{name}/")


def open_netcdf(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    import netCDF4

    file = opened.enter_context(netCDF4.Dataset(path))
    variables = dict(_netcdf_variables(file))
    classic = file.data_model.startswith("NETCDF3")  # which reads zeros beyond its end
    if classic and path.stat().st_size < sum(data.size * data.dtype.itemsize for data in variables.values()):
        raise EOFError("it ends before its last value")
    data = variables[request.choose(path, {name: data.shape for name, data in variables.items()})]
    data.set_auto_maskandscale(False)  # or else 255 would be missing from every mask of bytes
    chunks = data.chunking()
    return _by_cf_conventions(in_slabs(data, None if chunks == "contiguous" else chunks), vars(data), data.dimensions)


def open_zarr(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    import zarr

    data: Any = zarr.open(path, mode="r")
    if isinstance(data, zarr.Group):
        arrays = {name: item for name, item in data.members(max_depth=None) if isinstance(item, zarr.Array)}
        data = arrays[request.choose(path, {name: arrays[name].shape for name in sorted(arrays)})]
    names = getattr(data.metadata, "dimension_names", None) or data.attrs.get("_ARRAY_DIMENSIONS")
    return _by_cf_conventions(in_slabs(data, data.chunks), data.attrs, names)
