"""A stored array as frames of one number a pixel: which of its axes is time, and which is colour."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.arrivals import MAX_FRAMES
from hpcmfp.readers.movies.colours import shades
from hpcmfp.readers.movies.settings import MovieSettings
from hpcmfp.readers.movies.stored import StoredArray

MAX_VALUES = 2**40

_TIME_NAMES = "t", "time", "times", "frame", "frames", "step", "steps", "timestep", "time_step"
_COLOUR_NAMES = "c", "channel", "channels", "colour", "color", "rgb", "rgba", "band"


class Footage:
    """`dimensions` is the number of indices that the study's source has, if it is a block."""

    def __init__(self, stored: StoredArray, path: Path, settings: MovieSettings, dimensions: int | None) -> None:
        self.stored = stored
        self._path = path
        self._settings = settings
        self._request = settings.request()
        self.notes: list[str] = []
        names = [str(name).lower() for name in stored.axis_names] or [""] * len(stored.shape)
        self.time_axis, self.time_is_known = self._find_time(names)
        self.other_axes = [axis for axis in range(len(names)) if axis != self.time_axis]  # those of a frame
        self._check_shape(any(name in _COLOUR_NAMES for name in names))
        self._colour_axis = self._find_colour([names[axis] for axis in self.other_axes], dimensions)
        if self._colour_axis is not None:
            axis = self.other_axes.pop(self._colour_axis)
            self.notes.append(f"Axis {axis} of {stored.shape} is read as colour. movie.colour changes that.")
        self.count = stored.shape[self.time_axis]
        self.shape = tuple(stored.shape[axis] for axis in self.other_axes)
        self.axis_names = [names[axis] for axis in self.other_axes]

    def frames(self, indices: range) -> Iterator[np.ndarray]:
        frames = self.stored.slices(self.time_axis, indices)
        if (axis := self._colour_axis) is None:
            return frames
        return (shades(np.moveaxis(pixels, axis, -1), self._request) for pixels in frames)

    def frame(self, index: int) -> np.ndarray:
        return next(self.frames(range(index, index + 1)))

    def _find_time(self, names: list[str]) -> tuple[int, bool]:
        """Also whether the config or the file says so."""
        shape = self.stored.shape
        given = self._settings.time_axis
        if given is not None and not -len(shape) <= given < len(shape):
            raise InputError(f"movie.time_axis = {given}, but {self._path} has the shape {shape}. Count from 0.")
        named = [axis for axis, name in enumerate(names) if name in _TIME_NAMES]
        if given is not None or len(named) == 1:
            return (named[0] if given is None else given % len(shape)), True
        if self.stored.time_last:
            self.notes.append(f"Time is the last axis of {shape}, as in MATLAB. movie.time_axis changes that.")
        return (len(shape) - 1 if self.stored.time_last else 0), False

    def _check_shape(self, has_named_colour: bool) -> None:
        whole = self.stored.shape
        frame = [whole[axis] for axis in self.other_axes]
        fits = len(frame) in (2, 3) or (len(frame) == 4 and (frame[-1] <= 4 or has_named_colour))
        if not fits or 0 in frame or whole[self.time_axis] < 2:
            raise InputError(
                f"{self._path} has the shape {whole}. A movie is (frame, row, column), or (frame, row, column, layer) "
                "in 3D, with at least two frames. For a map of arrival times, set movie.arrival = true; for one file "
                "a frame, give their folder."
            )
        if whole[self.time_axis] > MAX_FRAMES or math.prod(whole) > MAX_VALUES or math.prod(frame) > 2**30:
            raise InputError(
                f"{self._path} has the shape {whole}, over the limit of {MAX_FRAMES:,} frames, {2**30:,} values in a "
                f"frame or {MAX_VALUES:,} in all. Split or coarsen it."
            )

    def _find_colour(self, names: list[str], dimensions: int | None) -> int | None:
        """The axis of a frame that is colour, and not the layers of a 3D lattice."""
        settings = self._settings
        shape = tuple(self.stored.shape[axis] for axis in self.other_axes)
        if len(shape) < 3 or settings.colour is False:
            return None
        for axis in (axis for axis, name in enumerate(names) if name in _COLOUR_NAMES):
            is_rgb = shape[axis] in (1, 3) or (shape[axis] <= 4 and axis == len(shape) - 1)
            if not (is_rgb or isinstance(settings.channel, int)):
                raise InputError(f"{self._path} has {shape[axis]} channels. Set movie.channel to the gas's, from 0.")
            return axis
        if shape[-1] > 4 or (names[-1] == "layer" and not settings.colour):
            return None
        if settings.colour or len(shape) == 4 or settings.channel is not None or dimensions == 2:
            return len(shape) - 1
        if dimensions or shape[-1] < 3 or next(self.stored.slices(self.time_axis, range(1))).dtype == bool:
            return None
        raise InputError(
            f"A frame of {self._path} has the shape {shape}. Its last axis may be colour, or the layers of a 3D "
            "lattice. Set movie.colour = true or false."
        )
