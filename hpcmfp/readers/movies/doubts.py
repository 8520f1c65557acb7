"""Signs that a movie was not read as it was meant. Each names the setting that settles it."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.colours import name_labels
from hpcmfp.readers.movies.stored import Request

if TYPE_CHECKING:  # plain arrays are read without loading the percolation model
    from hpcmfp.percolation.movie import Movie

_FEW_EVENTS = 8  # say nothing of the time axis


def _gas_at_ends(movie: "Movie") -> tuple[int, int]:
    return len(movie.initial), len(movie.initial) + 2 * int(movie.invades.sum()) - len(movie.invades)


def looks_inverted(movie: "Movie", blocks_in_view: int) -> bool:
    first, last = _gas_at_ends(movie)
    return first > 0.9 * blocks_in_view or (first > 0.5 * blocks_in_view and last < first - 2)


def check_polarity(movie: "Movie", blocks_in_view: int, path: Path) -> None:
    first, last = _gas_at_ends(movie)
    if looks_inverted(movie, blocks_in_view) or last < 0.95 * first - 2:
        raise InputError(
            f"As {path} is read, gas fills {first / blocks_in_view:.1%} of the first frame and "
            f"{last / blocks_in_view:.1%} of the last. Gas and water may be swapped (is gas drawn black?), or time may "
            "run backwards. Set movie.invert = true to swap them, or movie.invert = false if this is right."
        )


def check_contrast(last_frame: np.ndarray, background: np.ndarray, optical_density: float, path: Path) -> None:
    factor = 10**optical_density
    darker = (last_frame < background / factor).sum()
    brighter = (last_frame > background * factor).sum()
    if brighter > 1.5 * darker:
        raise InputError(
            f"In the last frame of {path}, {brighter:,} pixels are brighter than the background and {darker:,} darker. "
            "Set movie.invert = true if gas is brighter, or movie.invert = false if it is darker."
        )


def check_orientation(path: Path, tag: int, other: str, usual_tag: int, request: Request) -> None:
    """A camera that looks down cannot tell which way is up, and tags its pictures at random."""
    if tag != usual_tag and request.orientation is None:
        raise InputError(
            f"{path} has the orientation tag {tag} (EXIF), but {other} has {usual_tag}, so they would be turned "
            f"differently. If the camera did not move, set movie.orientation = {usual_tag} to turn all pictures alike. "
            'If each tag is right, set movie.orientation = "tags".'
        )


def check_labels(first: np.ndarray, last: np.ndarray, taken_for_gas: np.ndarray, path: Path) -> None:
    """A threshold cannot pick a label that lies between two others. The frames hold the codes of their colours."""
    values = np.unique(last[taken_for_gas])
    is_fixed = np.array([np.array_equal(first == value, last == value) for value in values], bool)
    if is_fixed.any() and not is_fixed.all():
        names = np.array(name_labels(values))
        gas, solid = (
            f"[{', '.join(each)}]" if len(each) > 1 else each[0] for each in (names[~is_fixed], names[is_fixed])
        )
        raise InputError(
            f"{path} holds labels, and movie.threshold takes {solid} for gas, although it never changes. In place of "
            f"the threshold, set movie.label = {gas}, and movie.solid_label = {solid} if that marks grains. "
            "If all are gas, list them all in movie.label."
        )


def _changes_if_time(movie: "Movie", axis: int) -> float:
    """The count of changes along that axis; inf unless it looks more like time than the frames' order does.

    Along time, few blocks change, and mostly in one direction. Across space, gas begins and ends in every frame.
    """
    events = len(movie.invades)
    gains = 0
    changes = 0
    for frame in movie.frames():
        steps = np.diff(frame.view(np.int8), axis=axis)
        gains = gains + int((steps > 0).sum())
        changes = changes + int(np.count_nonzero(steps))
        if changes >= events:
            return np.inf
    reversals = min(movie.invades.mean(), 1 - movie.invades.mean())
    steadier = min(gains, changes - gains) < changes * reversals / 2
    far_fewer = changes < events / 3 and reversals > 0.25
    (first, last) = _gas_at_ends(movie)
    blocks = np.prod(movie.shape)
    # Only a tiny cell fills up, so the frames may be rows, down to a source edge.
    ends_at_an_edge = last > 0.9 * blocks and (first == 0 or (blocks > 100 and first < last / 2))
    return changes if changes and (steadier or far_fewer or ends_at_an_edge) else np.inf


def check_time_axis(movie: "Movie", time_axis: int, other_axes: list[int], path: Path) -> None:
    """`other_axes` are the file's numbers for the axes of a frame."""
    if len(movie.invades) < _FEW_EVENTS:
        return
    changes, likelier = min((_changes_if_time(movie, axis), number) for axis, number in enumerate(other_axes))
    if changes < np.inf:
        raise InputError(
            f"Time is taken to be axis {time_axis} of {path}, but the gas changes more steadily along axis {likelier}. "
            f"Set movie.time_axis = {likelier} if that is time, or movie.time_axis = {time_axis} if not."
        )


def check_source(movie: "Movie", source: np.ndarray, meant: np.ndarray, mistake: str) -> None:
    """Refuse listed blocks that lie off the earliest gas, where another reading of their numbers, `meant`, is on it."""
    earliest = movie.initial if len(movie.initial) else movie.changed(int(movie.event_gaps[0]), True)

    def on_gas(blocks: np.ndarray) -> bool:
        inside = blocks[((blocks >= 0) & (blocks < movie.shape)).all(axis=1)]
        return bool(np.isin(np.ravel_multi_index(tuple(inside.T), movie.shape), earliest).any())

    if on_gas(meant) and not on_gas(source):
        raise InputError(
            f"The earliest gas is at {meant.squeeze().tolist()}, and not at the source {source.squeeze().tolist()}. "
            f"{mistake}, so set movie.source = {meant.squeeze().tolist()}. If both are sources, list both."
        )
