"""Zarr arrays that can prove themselves whole: every chunk is one file, which ends in a checksum of the rest."""

import json
import os
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import zarr
from numcodecs import Zstd
from zarr.storage import LocalStore, StorePath

from hpcmfp.batch.store import drafts, metadata
from hpcmfp.batch.store.metadata import DAMAGE, Document

_CHECKSUM_BYTES = 4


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


def _open(folder: Path, document: Document) -> zarr.Array:
    return zarr.Array.from_dict(StorePath(LocalStore(folder)), document)


def write_variables(folder: Path, variables: dict[str, Variable], attributes: Any) -> dict[str, Any]:
    """Returns the manifest that `read_variables` needs: the names and one checksum. Record it after the data."""
    arrays = {name: _plain(variable.values) for name, variable in variables.items()}
    for name, values in arrays.items():
        variable = variables[name]
        about = {"description": variable.description} | ({"units": variable.units} if variable.units else {})
        rows = len(values) if values.ndim else 1
        dtype = np.dtype(str) if values.dtype.kind == "U" else values.dtype
        document = metadata.array(dtype, values.shape, rows, variable.dimensions, about, separator=".")
        shutil.rmtree(folder / name, ignore_errors=True)
        metadata.write(folder / name, document)
        _open(folder / name, document)[...] = values
    return {"arrays": list(arrays), "crc32": _checksum(arrays.values(), attributes)}


def read_variables(folder: Path, manifest: dict[str, Any], attributes: Any) -> dict[str, np.ndarray] | None:
    """None if the arrays or the attributes are not those that were written."""
    try:
        arrays = {name: _plain(_open(folder / name, metadata.read(folder / name))[...]) for name in manifest["arrays"]}
    except DAMAGE:
        return None
    return arrays if _checksum(arrays.values(), attributes) == manifest["crc32"] else None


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

    _SEPARATOR = "/"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._document = metadata.read(folder)
        self._dtype = np.dtype(self._document["data_type"])
        self._chunk_shape = tuple(self._document["chunk_grid"]["configuration"]["chunk_shape"])
        self._row_shape = tuple(self._document["shape"][1:])
        self.rows: int = self._document["shape"][0]
        self.chunk_rows: int = self._chunk_shape[0]

    @classmethod
    def create(cls, folder: Path, output: Output, rows: int, chunk_rows: int) -> "Column":
        shutil.rmtree(folder, ignore_errors=True)
        shape = (rows, *output.row_shape)
        about = {"description": output.description}
        document = metadata.array(np.dtype(output.dtype), shape, chunk_rows, output.dimensions, about, cls._SEPARATOR)
        metadata.write(folder, document)
        return cls(folder)

    @classmethod
    def describes_one(cls, document: Document) -> bool:
        """The arrays that the driver writes name their one chunk in another way."""
        return document.get("chunk_key_encoding", {}).get("configuration") == {"separator": cls._SEPARATOR}

    @classmethod
    def find(cls, folder: Path) -> "Column | None":
        try:
            return cls(folder)
        except DAMAGE:
            return None

    def _file(self, row: int) -> str:
        """As text, since making a Path takes longer than reading a small file."""
        return os.sep.join([str(self.folder), "c", str(row // self.chunk_rows), *"0" * len(self._row_shape)])  # noqa: PTH118

    def _blank(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, np.nan if self._dtype.kind == "f" else 0, self._dtype)

    def chunks(self) -> list[range]:
        return [range(start, min(start + self.chunk_rows, self.rows)) for start in range(0, self.rows, self.chunk_rows)]

    def holds(self, rows: range) -> bool:
        starts = range(rows.start - rows.start % self.chunk_rows, rows.stop, self.chunk_rows)
        return rows.stop <= self.rows and all(_intact(self._file(start)) for start in starts)

    def done(self) -> list[bool]:
        """Whether each chunk is whole. Only files that their folders list are opened.

        NFS would remember for up to a minute that a name was not found, and so hide the chunk once a worker wrote it.
        """
        listed = {parent + os.sep + name for parent, _, names in os.walk(self.folder) for name in names}
        files = map(self._file, range(0, self.rows, self.chunk_rows))
        return [file in listed and _intact(file) for file in files]

    def read(self) -> np.ndarray:
        """As Zarr reads it, but several times as fast for small chunks."""
        values = self._blank((self.rows, *self._row_shape))
        for rows in self.chunks():
            try:
                data = _contents(self._file(rows.start))
            except FileNotFoundError:
                continue
            chunk = np.frombuffer(Zstd().decode(data), self._dtype).reshape(self._chunk_shape)
            values[rows.start : rows.stop] = chunk[tuple(map(slice, (len(rows), *self._row_shape)))]
        return values

    def write(self, rows: range, values: np.ndarray) -> None:
        """Encoded here, since Zarr would leave no file for a chunk of NaN, and would first read a damaged one."""
        if rows.start % self.chunk_rows or rows.stop != min(rows.start + self.chunk_rows, self.rows):
            raise ValueError(f"Rows {rows.start} to {rows.stop - 1} are no longer a chunk of {self.folder}")
        chunk = self._blank(self._chunk_shape)
        chunk[tuple(map(slice, (len(rows), *self._row_shape)))] = values
        data = bytes(Zstd(level=metadata.ZSTD_LEVEL).encode(chunk))
        with drafts.replacing(Path(self._file(rows.start))) as stream:
            stream.write(data + _crc32c(data))

    def refit(self, output: Output, rows: int, chunk_rows: int) -> None:
        """Change the size, keeping finished rows. A kill at any point leaves no wrong chunk that counts as done."""
        if chunk_rows != self.chunk_rows:
            draft = Column.create(self.folder.with_name(self.folder.name + drafts.SUFFIX), output, rows, chunk_rows)
            stored = _open(self.folder, self._document)
            for chunk in filter(self.holds, draft.chunks()):
                draft.write(chunk, np.asarray(stored[chunk.start : chunk.stop]))
            shutil.rmtree(self.folder)
            draft.folder.rename(self.folder)
        elif rows != self.rows:
            if self.rows % chunk_rows:
                Path(self._file(self.rows)).unlink(missing_ok=True)  # it is padded with fill values
            # Chunks past a lowered end stay on disk, for when it is raised again.
            metadata.write(self.folder, self._document | {"shape": [int(rows), *self._row_shape]})


def _crc32c(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(_CHECKSUM_BYTES, "little")


def _contents(file: str) -> bytes:
    """A chunk's compressed bytes. Raises ValueError if they fail their checksum."""
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        stored = stream.read()
    data = stored[:-_CHECKSUM_BYTES]
    if not data or _crc32c(data) != stored[-_CHECKSUM_BYTES:]:
        raise ValueError(f"{file} does not match its checksum")
    return data


def _intact(file: str) -> bool:
    try:
        _contents(file)
    except (FileNotFoundError, ValueError):
        return False
    return True
