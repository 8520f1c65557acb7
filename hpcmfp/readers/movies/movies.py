"""Read users' files as binary movies and masks, a frame at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.config import validate
from hpcmfp.errors import InputError
from hpcmfp.percolation.lattice import Lattice, Source
from hpcmfp.percolation.movie import Movie
from hpcmfp.readers.movies import doubts, segmentation
from hpcmfp.readers.movies.arrays import open_array
from hpcmfp.readers.movies.arrivals import arrival_movie, arrival_times
from hpcmfp.readers.movies.colours import has_label, shades
from hpcmfp.readers.movies.footage import Footage
from hpcmfp.readers.movies.geometry import Geometry
from hpcmfp.readers.movies.lamp import DARK, Lamp
from hpcmfp.readers.movies.settings import MovieSettings
from hpcmfp.readers.movies.stored import Request, StoredArray


def read_mask(path: Path, name: str | None = None, invert: bool = False) -> np.ndarray:
    """Of solid blocks."""
    with open_array(path, Request("solid", name, 2, "movie.solid_variable", is_mask=True)) as stored:
        advice = "Save a mask of 0 and one positive value, such as 1 or 255."
        return next(segmentation.masks([stored.whole()], path, stored.lossy, advice)) != invert


class MovieReader:
    """`source` and `solid` are those of the study, where they are known. They settle some doubts and raise others."""

    geometry: Geometry
    last_pixels: np.ndarray | None = None  # the last frame of grey footage, cropped
    lamp: Lamp | None = None  # with the light of each frame of grey footage

    def __init__(
        self, path: Path, settings: MovieSettings, source: Source | None = None, solid: np.ndarray | None = None
    ) -> None:
        self.path = path
        self.settings = settings
        self.source = source
        self.solid = solid
        self._listed = None if source is None or isinstance(source, str) else np.atleast_2d(np.array(source))
        self.notes: list[str] = []  # the choices made in reading

    def read(self) -> Movie:
        """As it was filmed, flicker included."""
        with open_array(self.path, self.settings.request()) as stored:
            self.notes += stored.notes
            movie = self._from_arrivals(stored) if self.settings.arrival else self._from_frames(stored)
        self._check_source(movie, stored.time_last)
        return movie

    def sources(self) -> np.ndarray | None:
        """As flat indices, if they are known. A bad source is explained when the study's lattice is made."""
        with suppress(InputError):
            return None if self.source is None else Lattice(self.geometry.shape, self.source).sources
        return None

    def _add_solid(self, blocks: np.ndarray) -> None:
        if self.solid is None:
            self.solid = blocks
        elif self.solid.shape == blocks.shape:  # another shape is explained with the lattice too
            self.solid = self.solid | blocks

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
        if self.geometry.inside is not None:
            self._add_solid(~self.geometry.coarsen(self.geometry.inside))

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
        geometry = self.geometry
        times = arrival_times(geometry.crop(stored.whole()), self.settings.never, self.path)
        times = geometry.coarsen_times(times if geometry.inside is None else np.where(geometry.inside, times, np.inf))
        movie, note = arrival_movie(times, self.sources(), self.path)
        self.notes.append(note)
        window = self._window(self.settings.frames, movie.first_frame, movie.first_frame + movie.gaps)
        starts = movie.starts[window.start - movie.first_frame : window.stop - movie.first_frame]
        initial = np.union1d(movie.initial, movie.blocks[: starts[0]])
        events = slice(starts[0], starts[-1])
        return Movie(
            movie.shape, initial, starts - starts[0], movie.blocks[events], movie.invades[events], window.start
        )

    def _footage(self, stored: StoredArray, settings: MovieSettings) -> Footage:
        return Footage(stored, self.path, settings, None if self._listed is None else self._listed.shape[1])

    def _from_frames(self, stored: StoredArray) -> Movie:
        path = self.path
        settings = self.settings
        footage = self._footage(stored, settings)
        self.notes += footage.notes
        self._lay_out(footage.shape, footage.axis_names)
        window = self._window(settings.frames, 0, footage.count - 1)
        movie, in_view = self._segment(footage, window, settings)
        if not len(movie.blocks) and (settings.is_grey or len(movie.initial) in (0, in_view)):
            found = "nothing changes" if len(movie.initial) else "no frame holds gas"
            held = segmentation.name_values(footage.frame(window[-1]))
            check = "label" if settings.label else "threshold"
            raise InputError(
                f"As {path} is read, {found}. Its last frame holds {held}. "
                f"Check movie.{check}, crop, channel and variable."
            )
        if not footage.time_is_known:
            others = footage.other_axes
            others = [*others[1::-1], *others[2:]] if settings.transpose else others
            doubts.check_time_axis(movie, footage.time_axis, others, path)
        if settings.invert is None:
            # Some programs mean such a file's numbers, and others the shades that they stand for.
            if (
                stored.zero_is_white
                and not (settings.is_grey or settings.label)
                and doubts.looks_inverted(movie, in_view)
            ):
                movie, _ = self._segment(footage, window, settings.model_copy(update={"invert": True}))
                self.notes.append("The file shows 0 as white, and its black grows, so black is gas (movie.invert).")
            doubts.check_polarity(movie, in_view, path)
        if stored.lossy and not (settings.is_grey or settings.label):
            self.notes.append(segmentation.LOSSY_NOTE)
        return movie

    def _background(self, footage: Footage) -> np.ndarray:
        settings = self.settings
        usual = np.median([np.nanmedian(frame) for frame in footage.frames(range(min(footage.count, 5)))])
        if path := settings.background:
            own = {"usual_name": "background", "name": None, "least_axes": 2, "name_setting": "the name 'background'"}
            request = replace(settings.request(), is_still=True, pattern=None, **own)  # type: ignore[arg-type]
            with open_array(path, request) as picture:
                pixels = picture.whole()
            if self.path.is_dir():  # whose pictures have tags too
                doubts.check_orientation(path, picture.orientation, "frame 0", footage.stored.orientation, request)
            if pixels.shape[:-1] == footage.shape and pixels.shape[-1] <= 4:
                pixels = shades(pixels, request)
            if pixels.shape != footage.shape:
                raise InputError(
                    f"The background {path} has the shape {pixels.shape}, but a frame has {footage.shape}."
                )
            if not 0.1 < (ratio := np.nanmedian(pixels) / max(usual, 1e-30)) < 10:
                raise InputError(
                    f"The background {path} is {ratio:.3g} times as bright as the first frames. "
                    "Save both with one bit depth."
                )
            return self.geometry.crop(pixels).astype(float)
        window = self._window(settings.background_frames or [0, 0], 0, footage.count - 1)
        if settings.background_frames is None:
            self.notes.append("Frame 0 is the background, so gas in it is not seen. movie.background changes that.")
        mean = np.divide(sum(frame.astype(float) for frame in footage.frames(window)), len(window))
        if np.nanmedian(mean) < DARK * usual:
            raise InputError(
                f"The background, frames {window[0]} to {window[-1]} of {self.path}, is dark. "
                "Set movie.background_frames to the first and last of some frames that are lit."
            )
        return self.geometry.crop(mean)

    def _segment(self, footage: Footage, window: range, settings: MovieSettings) -> tuple[Movie, int]:
        """Also returns the count of blocks in which gas could be seen."""
        geometry = self.geometry
        lossy = footage.stored.lossy
        background = self._background(footage) if settings.optical_density else None
        first = geometry.crop(footage.frame(window.start))
        missing = np.isnan(first)
        visible = ~missing if geometry.inside is None else geometry.inside & ~missing
        all_visible = visible.all()
        any_missing = missing.any()
        if settings.solid_label:
            if not (grains := has_label(first, settings.solid_label, lossy)).any():
                held = segmentation.name_values(first)
                raise InputError(f"No pixel of {self.path} has movie.solid_label. Its first frame holds {held}.")
            self._add_solid(geometry.coarsen(grains))
        # To a camera, grains can look like gas. A block that is half grain and half gas is solid too.
        hides_gas = settings.is_grey or settings.solid_label
        pores = ~self.solid if hides_gas and self.solid is not None and self.solid.shape == geometry.shape else None

        def pixels() -> Iterator[np.ndarray]:
            for number, frame in enumerate(map(geometry.crop, footage.frames(window)), window.start):
                if (frame.dtype.kind == "f" or any_missing) and (np.isnan(frame) != missing).any():
                    raise InputError(
                        f"Frame {number} of {self.path} lacks other values (NaN or fill values) than frame "
                        f"{window.start}. Fill them in, or leave such frames out with movie.frames."
                    )
                yield np.where(missing, 0, frame) if any_missing else frame

        segmenter = segmentation.Segmenter(settings, background, visible)
        found = segmenter.gas(pixels(), self.path, lossy)
        frames = (geometry.coarsen(mask if all_visible else mask & visible) for mask in found)
        movie = Movie.from_frames(frames if pores is None else (frame & pores for frame in frames), window.start)
        self.last_pixels = segmenter.last_pixels
        self.lamp = segmenter.lamp
        self.notes += self.lamp.notes(window.start) if self.lamp else []
        if self.last_pixels is not None and background is not None and settings.invert is None:
            seen = self.last_pixels, np.where(visible, background, np.nan)
            doubts.check_contrast(*seen, settings.optical_density or 0, self.path)
        if self.last_pixels is not None and background is None and not lossy:
            gas = segmenter.beyond_limit(self.last_pixels) & visible
            self._check_labels(window, gas if pores is None else gas & geometry.refine(pores))
        return movie, max(int(geometry.coarsen(visible).sum()), 1)

    def _check_labels(self, window: range, taken_for_gas: np.ndarray) -> None:
        """Two colours can have one shade of grey, so the frames are read again with their colours."""
        if len(np.unique(np.asarray(self.last_pixels))) <= segmentation.MOST_LABELS:
            as_mask = self.settings.model_copy(update={"threshold": None})
            with open_array(self.path, as_mask.request()) as stored:
                footage = self._footage(stored, as_mask)
                first, last = (self.geometry.crop(footage.frame(index)) for index in (window[0], window[-1]))
            doubts.check_labels(first, last, taken_for_gas, self.path)

    def _check_source(self, movie: Movie, matlab: bool) -> None:
        listed = self._listed
        geometry = self.geometry
        if listed is None or listed.shape[1] != len(movie.shape) or listed.dtype.kind != "i" or not len(movie.blocks):
            return
        if matlab:
            doubts.check_source(movie, listed, listed - 1, "MATLAB counts from 1, but hpcmfp from 0")
        mistake = "The source is counted in blocks, after movie.crop and movie.coarsen"
        doubts.check_source(movie, listed, (listed - geometry.corner) // geometry.factor, mistake)


def read_movie(path: Path | str, **settings: Any) -> Movie:
    """Read a file, or a folder of pictures, as a movie of gas and water.

    Args:
        path: The file or folder.
        **settings: The keys of `[movie]` that say how to read it, such as `threshold=90`. Flicker is set aside only
            if `persistence` is given.

    Raises:
        InputError: A setting is wrong, or the file cannot be read in just one way.
    """
    checked = validate(MovieSettings, settings, document="call of read_movie")
    movie = MovieReader(Path(path), checked).read()
    if not checked.persistence:
        return movie
    from hpcmfp.readers.movies.flicker import without_flicker

    return without_flicker(movie, checked.persistence).movie
