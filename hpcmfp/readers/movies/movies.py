"""Read users' files as binary movies and masks, a frame at a time."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.percolation.lattice import Lattice, Source
from hpcmfp.percolation.movie import Movie
from hpcmfp.readers.movies import doubts, segmentation
from hpcmfp.readers.movies.arrays import open_array
from hpcmfp.readers.movies.arrivals import MAX_FRAMES, arrival_movie, arrival_times
from hpcmfp.readers.movies.geometry import Geometry
from hpcmfp.readers.movies.pictures import grey
from hpcmfp.readers.movies.settings import MovieSettings
from hpcmfp.readers.movies.stored import Request, StoredArray

MAX_VALUES = 2**40

_TIME_NAMES = "t", "time", "times", "frame", "frames", "step", "steps", "timestep", "time_step"
_COLOUR_NAMES = "channel", "channels", "colour", "color", "rgb", "rgba", "band"


def read_mask(path: Path, name: str | None = None, invert: bool = False) -> np.ndarray:
    """Of solid blocks."""
    with open_array(path, Request("solid", name, 2, "movie.solid_variable")) as stored:
        advice = "Save a mask of 0 and one positive value, such as 1 or 255."
        return next(segmentation.masks([stored.whole()], path, stored.lossy, advice)) != invert


class MovieReader:
    """`source` and `solid` are those of the study, where they are known. They settle some doubts and raise others."""

    geometry: Geometry
    last_pixels: np.ndarray | None = None  # the last frame of grey footage, cropped

    def __init__(
        self, path: Path, settings: MovieSettings, source: Source | None = None, solid: np.ndarray | None = None
    ) -> None:
        self.path, self.settings, self.source, self.solid = path, settings, source, solid
        self._listed = None if source is None or isinstance(source, str) else np.atleast_2d(np.array(source))
        self.notes: list[str] = []  # the choices made in reading

    def read(self) -> Movie:
        with open_array(self.path, self.settings.request()) as stored:
            self.notes += stored.notes
            movie = self._from_arrivals(stored) if self.settings.arrival else self._from_frames(stored)
        self._check_source(movie, stored.time_last)
        return movie

    def _lay_out(self, pixel_shape: tuple[int, ...], axis_names: list[str]) -> None:
        if axis_names[:2] in (["x", "y"], ["x", "z"], ["column", "row"]) and self.settings.transpose is None:
            raise InputError(
                f"The axes of a frame in {self.path} are named {' and '.join(axis_names[:2])}, but rows must come "
                "first. Set movie.transpose = true to swap them (and movie.flip = true if row 0 is the bottom), "
                "or movie.transpose = false."
            )
        self.geometry = Geometry(pixel_shape, self.settings)
        self.notes += self.geometry.notes
        if self.solid is not None and self.solid.shape == pixel_shape:
            self.solid = self.geometry.coarsen(self.geometry.crop(self.solid))

    def _window(self, span: list[int] | None, first: int, last: int) -> range:
        start, end = span or (first, last)
        if not first <= start <= end - (span is self.settings.frames) or end > last:
            raise InputError(
                f"The frames [{start}, {end}] are not a window of {self.path}. Give the first and the last frame, "
                f"both included, between {first} and {last}."
            )
        return range(start, end + 1)

    def _from_arrivals(self, stored: StoredArray) -> Movie:
        if len(stored.shape) not in (2, 3):
            raise InputError(f"{self.path} has the shape {stored.shape}. A map of arrival times has 2 or 3 axes.")
        self._lay_out(stored.shape, [str(name).lower() for name in stored.axis_names])
        geometry, sources = self.geometry, None
        times = arrival_times(geometry.crop(stored.whole()), self.settings.never, self.path)
        times = geometry.coarsen_times(times if geometry.inside is None else np.where(geometry.inside, times, np.inf))
        with suppress(InputError):  # a bad source is explained later
            sources = None if self.source is None else Lattice(geometry.shape, self.source).sources
        movie, note = arrival_movie(times, sources, self.path)
        self.notes.append(note)
        window = self._window(self.settings.frames, movie.first_frame, movie.first_frame + movie.gaps)
        starts = movie.starts[window.start - movie.first_frame : window.stop - movie.first_frame]
        initial, events = np.union1d(movie.initial, movie.blocks[: starts[0]]), slice(starts[0], starts[-1])
        return Movie(
            movie.shape, initial, starts - starts[0], movie.blocks[events], movie.invades[events], window.start
        )

    def _time_axis(self, stored: StoredArray, names: list[str]) -> tuple[int, bool]:
        """Also whether the config or the file says so."""
        axes, given = len(stored.shape), self.settings.time_axis
        if given is not None and not -axes <= given < axes:
            raise InputError(f"movie.time_axis = {given}, but {self.path} has the shape {stored.shape}. Count from 0.")
        named = [axis for axis, name in enumerate(names) if name in _TIME_NAMES]
        if given is not None or len(named) == 1:
            return (named[0] if given is None else given % axes), True
        if stored.time_last:
            self.notes.append(f"Time is the last axis of {stored.shape}, as in MATLAB. movie.time_axis changes that.")
        return (axes - 1 if stored.time_last else 0), False

    def _is_colour(self, shape: list[int], names: list[str], first: np.ndarray) -> bool:
        """Whether a frame's last axis is colour, and not the layers of a 3D lattice."""
        if self.settings.colour is not None:
            return self.settings.colour
        if len(shape) == 4 or self.settings.channel or names[-1] in _COLOUR_NAMES:
            return True
        if self._listed is not None:
            return self._listed.shape[1] == 2
        if first.dtype == bool or shape[-1] < 3:
            return False
        raise InputError(
            f"A frame of {self.path} has the shape {tuple(shape)}. Its last axis may be colour, or the layers of a 3D "
            "lattice. Set movie.colour = true or false."
        )

    def _from_frames(self, stored: StoredArray) -> Movie:
        path, settings = self.path, self.settings
        names = [str(name).lower() for name in stored.axis_names] or [""] * len(stored.shape)
        axis, axis_is_known = self._time_axis(stored, names)
        others = [other for other in range(len(stored.shape)) if other != axis]
        shape, names = [stored.shape[other] for other in others], [names[other] for other in others]
        if not (len(shape) in (2, 3) or (len(shape) == 4 and shape[-1] <= 4)) or 0 in shape or stored.shape[axis] < 2:
            raise InputError(
                f"{path} has the shape {stored.shape}. A movie is (frame, row, column), or (frame, row, column, layer) "
                "in 3D, with at least two frames. For a map of arrival times, set movie.arrival = true; for one file "
                "a frame, give their folder."
            )
        if stored.shape[axis] > MAX_FRAMES or math.prod(stored.shape) > MAX_VALUES or math.prod(shape) > 2**30:
            raise InputError(
                f"{path} has the shape {stored.shape}, over the limit of {MAX_FRAMES:,} frames, {2**30:,} values in a "
                f"frame or {MAX_VALUES:,} in all. Split or coarsen it."
            )
        if len(shape) > 2 and shape[-1] <= 4 and self._is_colour(shape, names, next(stored.slices(axis, range(1)))):
            stored, shape, others = stored.map(lambda pixels: grey(pixels, settings.channel)), shape[:-1], others[:-1]
            self.notes.append("The last axis of a frame is read as colour. movie.colour changes that.")
        self._lay_out(tuple(shape), names)

        movie, in_view = self._segment(stored, axis, settings)
        if not len(movie.blocks) and (settings.is_grey or len(movie.initial) in (0, in_view)):
            found = "nothing changes" if len(movie.initial) else "no frame holds gas"
            raise InputError(f"As {path} is read, {found}. Check movie.threshold, crop, channel and variable.")
        if not axis_is_known:
            doubts.check_time_axis(movie, axis, [*others[1::-1], *others[2:]] if settings.transpose else others, path)
        if settings.invert is None:
            # Some programs mean such a file's numbers, and others the shades that they stand for.
            if stored.zero_is_white and not settings.is_grey and doubts.looks_inverted(movie, in_view):
                movie, _ = self._segment(stored, axis, settings.model_copy(update={"invert": True}))
                self.notes.append("The file shows 0 as white, and its black grows, so black is gas (movie.invert).")
            doubts.check_polarity(movie, in_view, path)
        if stored.lossy and not settings.is_grey:
            self.notes.append(segmentation.LOSSY_NOTE)
        return movie

    def _background(self, stored: StoredArray, axis: int) -> np.ndarray:
        if path := self.settings.background:
            request = Request("background", None, 2, "the name 'background'", self.settings.channel)
            with open_array(path, request) as picture:
                pixels, shape = picture.whole(), self.geometry.pixel_shape
            if pixels.shape[:-1] == shape and pixels.shape[-1] <= 4:
                pixels = grey(pixels, self.settings.channel)
            if pixels.shape != shape:
                raise InputError(f"The background {path} has the shape {pixels.shape}, but a frame has {shape}.")
            ratio = np.nanmedian(pixels) / max(np.nanmedian(next(stored.slices(axis, range(1)))), 1e-30)
            if not 0.1 < ratio < 10:
                raise InputError(
                    f"The background {path} is {ratio:.3g} times as bright as frame 0. Save both with one bit depth."
                )
            return self.geometry.crop(pixels).astype(float)
        window = self._window(self.settings.background_frames or [0, 0], 0, stored.shape[axis] - 1)
        if self.settings.background_frames is None:
            self.notes.append("Frame 0 is the background, so gas in it is not seen. movie.background changes that.")
        return sum(self.geometry.crop(frame).astype(float) for frame in stored.slices(axis, window)) / len(window)  # type: ignore[return-value]

    def _segment(self, stored: StoredArray, axis: int, settings: MovieSettings) -> tuple[Movie, int]:
        """Also returns the count of blocks in which gas could be seen."""
        geometry, window = self.geometry, self._window(self.settings.frames, 0, stored.shape[axis] - 1)
        background = self._background(stored, axis) if settings.optical_density else None
        missing = np.isnan(geometry.crop(next(stored.slices(axis, window[:1]))))
        visible = ~missing if geometry.inside is None else geometry.inside & ~missing
        all_visible, any_missing = visible.all(), missing.any()

        def pixels() -> Iterator[np.ndarray]:
            for number, frame in enumerate(map(geometry.crop, stored.slices(axis, window)), window.start):
                if frame.dtype.kind == "f" and (np.isnan(frame) != missing).any():
                    raise InputError(
                        f"Frame {number} of {self.path} lacks other values (NaN) than frame {window.start}. "
                        "Fill them in, or leave such frames out with movie.frames."
                    )
                self.last_pixels = frame if settings.is_grey else None
                yield np.where(missing, 0, frame) if any_missing else frame

        found = segmentation.gas(pixels(), settings, background, self.path, stored.lossy)
        frames = (geometry.coarsen(mask if all_visible else mask & visible) for mask in found)
        if settings.is_grey and self.solid is not None and self.solid.shape == geometry.shape:
            pores = ~self.solid  # to a camera, grains can look like gas
            frames = (frame & pores for frame in frames)
        movie = Movie.from_frames(frames, window.start)
        if background is not None and self.last_pixels is not None and settings.invert is None:
            seen = self.last_pixels, np.where(visible, background, np.nan)
            doubts.check_contrast(*seen, settings.optical_density or 0, self.path)
        return movie, max(int(geometry.coarsen(visible).sum()), 1)

    def _check_source(self, movie: Movie, matlab: bool) -> None:
        listed, geometry = self._listed, self.geometry
        if listed is None or listed.shape[1] != len(movie.shape) or listed.dtype.kind != "i" or not len(movie.blocks):
            return
        if matlab:
            doubts.check_source(movie, listed, listed - 1, "MATLAB counts from 1, but hpcmfp from 0")
        mistake = "The source is counted in blocks, after movie.crop and movie.coarsen"
        doubts.check_source(movie, listed, (listed - geometry.corner) // geometry.factor, mistake)


def read_movie(path: Path | str, **settings: Any) -> Movie:
    """`settings` are the keys of [movie] that concern reading."""
    return MovieReader(Path(path), MovieSettings(**settings)).read()
