"""MATLAB files. SciPy lists the arrays of v5 to v7, but would read each whole, so their values are found here."""

import struct
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import io

from hpcmfp.readers.movies.array_files import hdf5_datasets
from hpcmfp.readers.movies.stored import Packed, Request, StoredArray, in_slabs

_NOT_NUMBERS = "cell", "char", "struct", "object", "sparse", "function", "opaque"
_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_HEADER_BYTES, _COMPRESSED, _COMPLEX = 128, 15, 0x800


class _Inflated:
    """The zlib stream at a file's position, as a stream that can seek."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._start = file, file.tell()
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(self._start)
        self._zlib, self._position = zlib.decompressobj(), 0

    def read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(2**16)
            data += (more := self._zlib.decompress(packed, size - len(data)))
            if not (packed or more):
                break
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            self._rewind()
        while self._position < position and self.read(min(position - self._position, 2**22)):
            pass


def _values(file: IO[bytes], index: int, shape: tuple[int, ...]) -> Packed:
    """Of the file's array number `index`. Each element of the file begins with its type and its size."""
    file.seek(_HEADER_BYTES - 2)
    order = "<" if file.read(2) == b"IM" else ">"

    def pair(stream: Any, position: int) -> tuple[int, int]:
        stream.seek(position)
        return struct.unpack(f"{order}II", stream.read(8))

    position = _HEADER_BYTES
    for _ in range(index):
        position += 8 + pair(file, position)[1]
    stream: Any = file
    if pair(file, position)[0] == _COMPRESSED:
        stream, position = _Inflated(file), 0
    if pair(stream, position + 16)[0] & _COMPLEX:
        raise ValueError("it holds complex numbers")
    position += 8
    for _ in ("flags", "shape", "name", "values"):
        kind, size = pair(stream, position)
        small = kind >> 16  # an element of up to four bytes shares its tag's eight
        offset, position = position + (4 if small else 8), position + 8 + (0 if small else -(-size // 8) * 8)
    return Packed(stream, offset, shape[::-1], np.dtype(order + _DTYPES[kind & 0xFFFF]))


def open_matlab(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    """Every version stores the axes in reverse."""
    file = opened.enter_context(path.open("rb"))
    version = io.matlab.matfile_version(file)[0]
    if version == 2:  # v7.3 is HDF5
        datasets = {name: data for name, data in hdf5_datasets(path, opened).items() if not name.startswith("#")}
        data = datasets[request.choose(path, {name: data.shape[::-1] for name, data in datasets.items()})]
        stored = in_slabs(data, data.chunks)
    elif version == 1:
        listed = io.whosmat(file)
        shapes = {name: shape for name, shape, kind in listed if kind not in _NOT_NUMBERS and not name.startswith("_")}
        name = request.choose(path, shapes)
        stored = in_slabs(_values(file, [entry[0] for entry in listed].index(name), shapes[name]))
    else:
        raise ValueError("it is older than MATLAB v5")
    return replace(stored.transposed(), time_last=True)
