"""Zarr arrays that can prove themselves whole: every chunk is one file, which ends in a checksum of the rest."""

import json
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import zarr
from numcodecs import Zstd
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore, StorePath

from hpcmfp.batch.store import drafts

DAMAGE = FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError  # what Zarr raises for a damaged node

_LEVEL = -1  # it shrinks padding and repeats. Higher levels take several times as long to save a tenth on real numbers


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    values: np.ndarray  # numbers, booleans or strings
    description: str
    units: str | None = None  # xarray makes dates of "seconds since 1970-01-01"


class Output(NamedTuple):
    dimensions: tuple[str, ...]
    row_shape: tuple[int, ...]
    description: str
    allow_nan: bool = False
    dtype: str = "float64"


def _create(folder: Path, like: Output | Variable, shape: tuple[int, ...], rows: int, **settings: Any) -> zarr.Array:
    shutil.rmtree(folder, ignore_errors=True)
    units = like.units if isinstance(like, Variable) else None
    return zarr.create_array(
        folder,
        shape=shape,
        chunks=tuple(max(size, 1) for size in (rows, *shape[1:])[: len(shape)]),
        fill_value=np.nan if np.dtype(settings["dtype"]).kind == "f" else None,
        compressors=[ZstdCodec(level=_LEVEL), Crc32cCodec()],
        dimension_names=like.dimensions,
        attributes={"description": like.description} | ({"units": units} if units else {}),
        **settings,
    )


def write_variables(folder: Path, variables: dict[str, Variable], attributes: Any) -> dict[str, Any]:
    """Returns the seal that `read_variables` needs, to be recorded after the data."""
    arrays = {name: _plain(variable.values) for name, variable in variables.items()}
    for name, values in arrays.items():
        dtype = str if values.dtype.kind == "U" else values.dtype
        keys = {"name": "default", "separator": "."}  # no folder for each dimension
        rows = len(values) if values.ndim else 1
        _create(folder / name, variables[name], values.shape, rows, dtype=dtype, chunk_key_encoding=keys)[...] = values
    return {"arrays": list(arrays), "crc32": _checksum(arrays.values(), attributes)}


def read_variables(folder: Path, seal: dict[str, Any], attributes: Any) -> dict[str, np.ndarray] | None:
    """None if the arrays or the attributes are not those that were sealed."""
    try:
        arrays = {name: _plain(zarr.open_array(folder / name, mode="r", zarr_format=3)[...]) for name in seal["arrays"]}
    except DAMAGE:
        return None
    return arrays if _checksum(arrays.values(), attributes) == seal["crc32"] else None


def _plain(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return np.array(array.tolist(), str).reshape(array.shape) if array.dtype.kind in "OTU" else array


def _checksum(arrays: Iterable[np.ndarray], attributes: Any) -> int:
    """With one bit pattern for NaN: a chunk that is all NaN is not written, and reads back as the fill value."""
    checksum = zlib.crc32(json.dumps(json.loads(json.dumps(attributes)), sort_keys=True).encode())
    for values in arrays:
        canonical = np.where(np.isnan(values), np.nan, values + 0.0) if values.dtype.kind == "f" else values
        checksum = zlib.crc32(str(values.shape).encode() + canonical.tobytes(), checksum)
    return checksum


class Column:
    """One output of a round: an array that is chunked by rows, and filled by many workers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Every task does this. `open_array` would queue them all for the one thread of Zarr's event loop.
        metadata = json.loads((folder / "zarr.json").read_bytes())
        self._array = zarr.Array.from_dict(StorePath(LocalStore(folder, read_only=True)), metadata)
        self.rows, self.chunk_rows = self._array.shape[0], self._array.chunks[0]

    @classmethod
    def create(cls, folder: Path, output: Output, rows: int, chunk_rows: int) -> "Column":
        _create(folder, output, (rows, *output.row_shape), chunk_rows, dtype=output.dtype)
        return cls(folder)

    @classmethod
    def find(cls, folder: Path) -> "Column | None":
        try:
            return cls(folder)
        except DAMAGE:
            return None

    def _file(self, row: int) -> Path:
        return self.folder.joinpath("c", str(row // self.chunk_rows), *"0" * (self._array.ndim - 1))

    def chunks(self) -> list[range]:
        return [range(start, min(start + self.chunk_rows, self.rows)) for start in range(0, self.rows, self.chunk_rows)]

    def holds(self, rows: range) -> bool:
        starts = range(rows.start - rows.start % self.chunk_rows, rows.stop, self.chunk_rows)
        return rows.stop <= self.rows and all(_intact(self._file(start)) for start in starts)

    def write(self, rows: range, values: np.ndarray) -> None:
        """Encoded here, since Zarr would leave no file for a chunk of NaN, and would first read a damaged one."""
        if rows.start % self.chunk_rows or rows.stop != min(rows.start + self.chunk_rows, self.rows):
            raise ValueError(f"Rows {rows.start} to {rows.stop - 1} are no longer a chunk of {self.folder}")
        chunk = np.full(self._array.chunks, self._array.fill_value, self._array.dtype)
        chunk[tuple(map(slice, (len(rows), *self._array.shape[1:])))] = values
        data = bytes(Zstd(level=_LEVEL).encode(chunk))
        with drafts.replacing(self._file(rows.start)) as stream:
            stream.write(data + google_crc32c.value(data).to_bytes(4, "little"))

    def refit(self, output: Output, rows: int, chunk_rows: int) -> None:
        """Change the size, keeping finished rows. A kill at any point leaves no wrong chunk that counts as done."""
        if chunk_rows != self.chunk_rows:
            draft = Column.create(self.folder.with_name(self.folder.name + drafts.SUFFIX), output, rows, chunk_rows)
            for chunk in filter(self.holds, draft.chunks()):
                draft.write(chunk, np.asarray(self._array[chunk.start : chunk.stop]))
            shutil.rmtree(self.folder)
            draft.folder.rename(self.folder)
        elif rows != self.rows:
            if self.rows % chunk_rows:
                self._file(self.rows).unlink(missing_ok=True)  # it is padded with fill values
            # Chunks past a lowered end stay on disk, for when it is raised again.
            metadata = json.loads((file := self.folder / "zarr.json").read_bytes())
            with drafts.replacing(file) as stream:
                stream.write(json.dumps(metadata | {"shape": [rows, *output.row_shape]}, indent=2).encode())


def _intact(file: Path) -> bool:
    try:
        data = file.read_bytes()
    except FileNotFoundError:
        return False
    return len(data) > 4 and google_crc32c.value(data[:-4]) == int.from_bytes(data[-4:], "little")
