"""Read .npy and .npz files, whole or one slice at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from hpcmfp.errors import InputError

MAX_BYTES_IN_MEMORY = 2**32


@dataclass
class StoredArray:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    stream: IO[bytes]

    def _next(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * self.dtype.itemsize
        if size > MAX_BYTES_IN_MEMORY:
            advice = " Save np.ascontiguousarray(movie), which is read frame by frame." if self.fortran_order else ""
            raise InputError(f"{self.path} needs {size:,} bytes at once; the limit is {MAX_BYTES_IN_MEMORY:,}.{advice}")
        data = self.stream.read(size)
        if len(data) < size:
            raise InputError(f"{self.path} ends before its last value. Copy or save it again.")
        return np.frombuffer(data, self.dtype).reshape(shape, order="F" if self.fortran_order else "C")

    def whole(self) -> np.ndarray:
        return self._next(self.shape)

    def slices(self) -> Iterator[np.ndarray]:
        """Along the first axis."""
        if self.fortran_order:
            return iter(self.whole())
        return (self._next(self.shape[1:]) for _ in range(self.shape[0]))


def _member(archive: zipfile.ZipFile, path: Path, name: str | None, usual_name: str) -> str:
    names = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
    if name is None and len(names) == 1:
        return names[0]
    matches = [found for found in names if found == name or (name is None and found.lower() == usual_name)]
    if len(matches) != 1:
        raise InputError(
            f"{path} has no array named {name or usual_name!r}; it holds {', '.join(names) or 'none'}. "
            "Name the right one with `variable`, beside the path."
        )
    return matches[0]


@contextmanager
def open_array(path: Path, usual_name: str, name: str | None = None) -> Iterator[StoredArray]:
    """From an .npz, take the array `name`; without one, its only array, or else `usual_name`."""
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"{path} is not a .npy or .npz file. Save the array with numpy.save or numpy.savez.")
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(_member(archive, path, name, usual_name) + ".npy"))
            major, _ = np.lib.format.read_magic(stream)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            shape, fortran_order, dtype = read_header(stream)
            if dtype.kind not in "biuf":
                raise InputError(f"{path} holds values of type {dtype}. Save one array of numbers or booleans.")
            yield StoredArray(path, shape, dtype, fortran_order, stream)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or not what its suffix says ({error}). Save it again.") from error


def read_array(path: Path, usual_name: str, name: str | None = None) -> np.ndarray:
    with open_array(path, usual_name, name) as stored:
        return stored.whole()


def read_extra(path: Path, name: str) -> np.ndarray | None:
    """An array that an .npz may hold beside the one that has been read from it."""
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            if f"{name}.npy" in archive.namelist():
                return read_array(path, name, name)
    return None
