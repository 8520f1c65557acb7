"""Which pixels of a frame are gas."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.settings import MovieSettings

_NEAR_BLACK, _NEAR_WHITE = 85, 170  # of 255

LOSSY_NOTE = "The file is compressed with loss, so its near-black and near-white pixels are split at 128."
_MOVIE_ADVICE = (
    "For grey footage, set movie.threshold (with movie.invert = true if gas is dark) or movie.optical_density. "
    "For a map of arrival times, set movie.arrival = true."
)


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
            values = np.union1d(frame, [] if level is None else [level])
            found = f"{len(values):,} values from {values[0]:g} to {values[-1]:g}"
            raise InputError(f"{path} is not binary: it holds {found}. {advice}")
        yield mask


def gas(
    frames: Iterable[np.ndarray], settings: MovieSettings, background: np.ndarray | None, path: Path, lossy: bool
) -> Iterator[np.ndarray]:
    """Gas is bright against a threshold, and dark against a background. `invert` swaps either."""
    if not settings.is_grey:
        return (~mask if settings.invert else mask for mask in masks(frames, path, lossy))
    if background is None:
        limit, dark = np.float64(settings.threshold), settings.invert
    else:  # OD = -log10(I / I_background)
        dark = not settings.invert
        limit = background * 10.0 ** ((-1 if dark else 1) * (settings.optical_density or 0))
    return (frame < limit if dark else frame > limit for frame in frames)
