"""Read binary movies and masks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.percolation.lattice import check_shape
from hpcmfp.percolation.movie import Movie
from hpcmfp.readers.arrays import open_array, read_array

MAX_FRAMES = 2_000_000
MAX_VALUES = 2**40


def _binary(frames: Iterable[np.ndarray], path: Path) -> Iterator[np.ndarray]:
    """Frames of 0 and one positive value, such as 1 or 255, as booleans."""
    level = None
    for frame in frames:
        mask = frame.astype(bool, copy=False)
        if frame.dtype != bool and (values := frame[mask]).size:
            level = values[0] if level is None else level
            if not level > 0 or (values != level).any():
                odd = ", ".join(map(str, np.union1d(values, [level])[:4]))
                raise InputError(
                    f"{path} is not binary: it holds the values {odd}. "
                    "Threshold it to 0 and one positive value, such as 1 or 255."
                )
        yield mask


def read_movie(path: Path, variable: str | None = None, window: Sequence[int] | None = None) -> Movie:
    """A (frame, row, column) or (frame, row, column, layer) array. `window` is the first and last frame to keep."""
    with open_array(path, "movie", variable) as stored:
        if len(stored.shape) not in (3, 4) or stored.shape[0] < 2:
            raise InputError(
                f"{path} has the shape {stored.shape}. A movie is (frame, row, column), or (frame, row, column, layer) "
                "in 3D, with at least two frames."
            )
        check_shape(stored.shape[1:])
        if stored.shape[0] > MAX_FRAMES or math.prod(stored.shape) > MAX_VALUES:
            raise InputError(
                f"{path} has the shape {stored.shape}, over the limit of {MAX_FRAMES:,} frames or {MAX_VALUES:,} "
                "values. Split or coarsen it."
            )
        first, last = window or (0, stored.shape[0] - 1)
        if not 0 <= first < last < stored.shape[0]:
            raise InputError(
                f"The frames [{first}, {last}] are not a window of {path}. Give the first and the last frame, "
                f"both included, between 0 and {stored.shape[0] - 1}."
            )
        return Movie.from_frames(_binary(islice(stored.slices(), first, last + 1), path), first)


def read_mask(path: Path, usual_name: str) -> np.ndarray:
    return next(_binary([read_array(path, usual_name)], path))
