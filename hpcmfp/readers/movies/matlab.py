"""MATLAB files: v7.3 is HDF5, and SciPy reads the earlier versions whole."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import io

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.array_files import hdf5_datasets
from hpcmfp.readers.movies.stored import Request, StoredArray, in_slabs

MAX_WHOLE_BYTES = 2**31

_LARGE_BYTES = 2**28
_ADVICE = "A file saved with MATLAB's -v7.3 option is read a few frames at a time."


def _open_whole(path: Path, request: Request) -> StoredArray:
    if path.stat().st_size > MAX_WHOLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_WHOLE_BYTES:,} bytes for a file read whole. {_ADVICE}")
    with warnings.catch_warnings(action="ignore"):  # SciPy gives every string and table the name None
        variables = io.loadmat(path, variable_names=request.name)
        if request.name and request.name not in variables:  # the message lists the others
            variables = io.loadmat(path)
    arrays = {
        name: value
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and not name.startswith("_")
    }
    array = arrays[request.choose(path, {name: array.shape for name, array in arrays.items()})]
    notes = [f"The array takes {array.nbytes / 2**20:,.0f} MiB of memory. {_ADVICE}"]
    return replace(in_slabs(array), notes=notes if array.nbytes > _LARGE_BYTES else [])


def open_matlab(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    if io.matlab.matfile_version(opened.enter_context(path.open("rb")))[0] < 2:
        return replace(_open_whole(path, request), time_last=True)
    datasets = {name: data for name, data in hdf5_datasets(path, opened).items() if not name.startswith("#")}
    data = datasets[request.choose(path, {name: data.shape[::-1] for name, data in datasets.items()})]
    return replace(in_slabs(data, data.chunks).transposed(), time_last=True)  # its axes are stored in reverse
