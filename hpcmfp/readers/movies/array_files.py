"""Files that hold arrays of numbers: NumPy, HDF5, NetCDF and Zarr."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcmfp.readers import cf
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
    """In a mask, a missing value of 0 is just water."""
    marks = "_FillValue", "missing_value"
    attributes = {key: value for key, value in attributes.items() if key not in marks or np.any(value)}
    return replace(stored.map(lambda raw: cf.decoded(raw, attributes)), axis_names=tuple(axis_names or ()))


def hdf5_datasets(path: Path, opened: ExitStack) -> dict[str, Any]:
    import h5py

    found: dict[str, Any] = {}
    opened.enter_context(h5py.File(path, "r", locking=False)).visititems(found.__setitem__)
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset) and item.shape is not None}


def open_hdf5(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    datasets = hdf5_datasets(path, opened)
    data = datasets[request.choose(path, {name: data.shape for name, data in datasets.items()})]
    names = [axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else None) for axis in data.dims]
    return _by_cf_conventions(in_slabs(data, data.chunks), dict(data.attrs), names)


def _netcdf_variables(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, child in group.groups.items():
        yield from _netcdf_variables(child, f"{prefix}{name}/")


def _reaches_white(stored: StoredArray) -> bool:
    """NetCDF's default fill for 16 bits is also white: in a mask, and in footage that comes near to it."""
    white = 65535
    brightest = max(
        (part.max(where=part < white, initial=0) for part in stored.slices(0, range(stored.shape[0]))), default=0
    )
    return bool(brightest == 0 or brightest > 0.9 * white)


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
    stored = in_slabs(data, None if chunks == "contiguous" else chunks)
    usual = {} if data.dtype == np.uint16 and _reaches_white(stored) else cf.default_fill(data.dtype)
    return _by_cf_conventions(stored, usual | vars(data), data.dimensions)


def _as_xarray_wrote(path: Path, name: str, others: Iterable[str]) -> dict[str, Any]:
    """The attributes of an array in a Zarr group, whose fill value xarray keeps differently in each version."""
    import xarray as xr

    group, _, own = name.rpartition("/")
    unread = [other.rpartition("/")[2] for other in others if other != name and other.rpartition("/")[0] == group]
    options: dict[str, Any] = {"group": group or None, "drop_variables": unread, "consolidated": False}
    with xr.open_dataset(path, engine="zarr", decode_cf=False, **options) as dataset:
        return dataset[own].attrs


def open_zarr(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    import zarr

    data: Any = zarr.open(path, mode="r")
    arrays = {}
    if isinstance(data, zarr.Group):
        arrays = {name: item for name, item in data.members(max_depth=None) if isinstance(item, zarr.Array)}
        data = arrays[request.choose(path, {name: arrays[name].shape for name in sorted(arrays)})]
    names = getattr(data.metadata, "dimension_names", None) or data.attrs.get("_ARRAY_DIMENSIONS")
    attributes = dict(data.attrs)
    if names and data.dtype != bool:  # without them, a fill value is only what the array began with
        attributes = {"_FillValue": data.fill_value} | (
            _as_xarray_wrote(path, data.path, arrays) if arrays else attributes
        )
    return _by_cf_conventions(in_slabs(data, data.chunks), attributes, names)
