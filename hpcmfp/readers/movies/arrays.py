"""Open an array in any of the formats that hpcmfp reads."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.doubts import check_orientation
from hpcmfp.readers.movies.folders import frame_files
from hpcmfp.readers.movies.stored import Request, StoredArray, in_sequence

# Imported by name, so that a movie pays only for its own format.
_FORMATS = {
    "array_files:open_npy": ".npy",
    "array_files:open_npz": ".npz",
    "matlab:open_matlab": ".mat",
    "array_files:open_hdf5": ".h5 .hdf5 .hdf",
    "array_files:open_netcdf": ".nc .nc4 .cdf",
    "array_files:open_zarr": ".zarr",
    "tiff:open_tiff": ".tif .tiff",
    "pictures:open_picture": ".png .apng .gif .bmp .jpg .jpeg .webp .pbm .pgm .ppm",
    "videos:open_video": ".mp4 .m4v .mov .avi .mkv .webm",
}
_OPENERS = {suffix: opener for opener, suffixes in _FORMATS.items() for suffix in suffixes.split()}
_FRAME_SUFFIXES = [suffix for suffix, opener in _OPENERS.items() if opener.endswith(("npy", "tiff", "picture"))]
_ZARR_MARKS = "zarr.json", ".zarray", ".zgroup"


def _open_folder(folder: Path, request: Request) -> StoredArray:
    files, notes = frame_files(folder, _FRAME_SUFFIXES, request.pattern, request.numbering)
    each = replace(request, is_still=request.is_still or len(files) > 1)

    def frames(indices: range) -> Iterator[np.ndarray]:
        for index in indices:
            with open_array(files[index], each) as picture:
                check_orientation(files[index], picture.orientation, files[0].name, first.orientation, request)
                if picture.shape != first.shape:
                    raise InputError(
                        f"{files[index]} has the shape {picture.shape}, but {files[0].name} has {first.shape}. "
                        "Give all frames one size, or choose them with movie.pattern."
                    )
                frame = picture.whole()
            yield frame

    with open_array(files[0], each) as first:
        if len(files) > 1 and first.axis_names[:1] == ("time",):
            raise InputError(
                f"{files[0]} is a movie itself. Join the folder's files into one, or give each frame its own."
            )
        facts = {name: getattr(first, name) for name in ("lossy", "zero_is_white", "orientation")}
        stored = in_sequence(len(files), frames, first.axis_names, notes=notes + first.notes, **facts)
    return stored.as_layers() if request.is_still and len(files) > 1 else stored


def _open(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    path.stat()
    suffix = ".zarr" if any((path / mark).exists() for mark in _ZARR_MARKS) else path.suffix.lower()
    if path.is_dir() and suffix != ".zarr":
        return _open_folder(path, request)
    if suffix not in _OPENERS:
        raise InputError(f"{path} is in no known format. Give a folder of pictures, or one of {' '.join(_OPENERS)}.")
    return resolve_name(f"hpcmfp.readers.movies.{_OPENERS[suffix]}")(path, request, opened)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Each library has errors of its own for a file that it cannot read."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except MemoryError as error:
        raise InputError(f"{path} is too large: {error}. Crop or split it.") from error
    except Exception as error:
        raise InputError(f"{path} is damaged, or not what its suffix says ({error}). Copy or save it again.") from error


@contextmanager
def open_array(path: Path, request: Request) -> Iterator[StoredArray]:
    def slices(axis: int, indices: range) -> Iterator[np.ndarray]:
        with _explained(path):
            yield from stored.slices(axis, indices)

    def whole() -> np.ndarray:
        with _explained(path):
            return stored.whole()

    with ExitStack() as opened:
        with _explained(path):
            stored = _open(path, request, opened)
        yield replace(stored, slices=slices, whole=whole)


def read_array(path: Path, usual_name: str, name: str | None = None, least_axes: int = 0) -> np.ndarray:
    """From a file of several arrays, take `name`; without one, `usual_name` or else the only candidate."""
    with open_array(path, Request(usual_name, name, least_axes, as_shown=False)) as stored:
        return stored.whole()


def read_extra(path: Path, name: str) -> np.ndarray | None:
    """An array that an .npz may hold beside the one that has been read from it."""
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            if f"{name}.npy" in archive.namelist():
                return read_array(path, name, name)
    return None
