"""Which pixels of a frame are gas."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.colours import has_label, name_labels
from hpcmfp.readers.movies.lamp import Lamp
from hpcmfp.readers.movies.settings import MovieSettings

MOST_LABELS = 16  # a frame with more values is taken for grey footage
LOSSY_NOTE = "The file is compressed with loss, so its near-black and near-white pixels are split at 128."

_NEAR_BLACK = 85  # of 255: compression may move a mask's pixel a third of the way
_NEAR_WHITE = 170
_REFERENCE_FRAMES = 5
_MOVIE_ADVICE = (
    "If its values or colours are labels, set movie.label to that of gas, and movie.solid_label to that of any grains. "
    "For grey footage, set movie.threshold (with movie.invert = true if gas is dark) or movie.optical_density, and "
    "perhaps movie.channel. For a map of arrival times, set movie.arrival = true."
)


def name_values(frame: np.ndarray) -> str:
    values = np.unique(frame)
    if len(values) <= MOST_LABELS:
        return ", ".join(name_labels(values))
    least, most = name_labels(values[[0, -1]])
    return f"{len(values):,} values from {least} to {most}"


def masks(frames: Iterable[np.ndarray], path: Path, lossy: bool, advice: str = _MOVIE_ADVICE) -> Iterator[np.ndarray]:
    """Frames of 0 and one positive value, such as 1 or 255, as booleans."""
    level = None
    for frame in frames:
        if frame.dtype == bool:
            yield frame
            continue
        if lossy:
            mask = frame > _NEAR_BLACK
            binary = np.count_nonzero(mask) == np.count_nonzero(frame > _NEAR_WHITE)
        else:
            mask = frame != 0
            level = frame.flat[mask.argmax()] if level is None and mask.any() else level
            binary = level is None or (level > 0 and np.count_nonzero(mask) == np.count_nonzero(frame == level))
        if not binary:
            found = name_values(np.append(frame, [] if level is None else [level]))
            raise InputError(f"{path} is not binary: it holds {found}. {advice}")
        yield mask


class Segmenter:
    """Gas is bright against a threshold, and dark against a background. `invert` swaps either.

    `visible` marks the pixels in which gas can be seen.
    """

    lamp: Lamp | None = None
    last_pixels: np.ndarray | None = None  # of grey footage, corrected for the lamp

    def __init__(self, settings: MovieSettings, background: np.ndarray | None, visible: np.ndarray) -> None:
        self._settings = settings
        self._background = background
        self._visible = visible
        self._is_dark = bool(settings.invert) == (background is None)
        self._limit: np.ndarray = np.array(settings.threshold, float)
        if background is not None:  # OD = -log10(I / I_background)
            self._limit = background * 10.0 ** ((-1 if self._is_dark else 1) * (settings.optical_density or 0))

    def gas(self, frames: Iterator[np.ndarray], path: Path, lossy: bool) -> Iterator[np.ndarray]:
        if self._settings.is_grey:
            return self._in_grey(frames, path)
        labels = self._settings.label
        found = (has_label(frame, labels, lossy) for frame in frames) if labels else masks(frames, path, lossy)
        return (~mask if self._settings.invert else mask for mask in found)

    def beyond_limit(self, frame: np.ndarray, light: float = 1.0) -> np.ndarray:
        limit = self._limit if light == 1 else self._limit * light
        return frame < limit if self._is_dark else frame > limit

    def _lamp(self, first_frames: list[np.ndarray]) -> Lamp | None:
        """A threshold holds for the light of the first frames, unless water is too black to show it."""
        reference = np.median(np.array(first_frames, float), axis=0) if self._background is None else self._background
        water = self._visible & ~self.beyond_limit(reference)
        lit = water & (reference > self._limit / 4) & (self._limit > 0)
        if 2 * lit.sum() <= water.sum():
            return None
        contrast = np.median(np.broadcast_to(self._limit, lit.shape)[lit] / reference[lit]) - 1
        lamp = Lamp(reference, lit, float(contrast))
        return lamp if lamp.can_follow(first_frames) else None

    def _in_grey(self, frames: Iterator[np.ndarray], path: Path) -> Iterator[np.ndarray]:
        first_frames = list(islice(frames, _REFERENCE_FRAMES))
        self.lamp = self._lamp(first_frames) if self._settings.lamp else None
        gas = None
        owed = 0  # a dark frame repeats the one before or, at the start, the first that is lit
        for frame in chain(first_frames, frames):
            owed += 1
            light = self.lamp.measure(frame) if self.lamp else 1.0
            if light is not None:
                gas = self.beyond_limit(frame, light)
                self.last_pixels = frame if light == 1 else frame / np.float32(light)
                if self.lamp:
                    self.lamp.exclude(gas)
            if gas is not None:
                yield from [gas] * owed
                owed = 0
        if gas is None:
            raise InputError(f"Every frame of {path} is far darker than the background. Give one with the same light.")
