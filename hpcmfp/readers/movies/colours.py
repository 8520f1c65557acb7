"""One number for each pixel of a colour picture: a shade of grey, or a code that tells all colours apart."""

from collections.abc import Sequence

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.stored import Request

Label = float | str  # a value, or a colour as "#rrggbb"

_CHANNELS = "red", "green", "blue", "alpha"
_BASE = 2.0**16
_FIRST_CODE = _BASE**3  # a colour's code follows it with three digits in that base. A grey's code is its shade
_LOSSY_TOLERANCE = 40  # of 255, in each channel


def channel_index(channel: str | int, count: int) -> int:
    index = _CHANNELS.index(channel) if isinstance(channel, str) else channel
    if index >= count:
        raise InputError(f"movie.channel = {channel!r}, but the frames have {count} channels. Count them from 0.")
    return index


def _code(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    is_grey = (red == green) & (green == blue)
    if is_grey.all():
        return red
    return np.where(is_grey, red, _FIRST_CODE + (red.astype(float) * _BASE + green) * _BASE + blue)


def _channels(codes: np.ndarray) -> np.ndarray:
    """Red, green and blue, along a new first axis."""
    digits = [(codes - _FIRST_CODE) // _BASE**power % _BASE for power in (2, 1, 0)]
    return np.where(codes >= _FIRST_CODE, digits, codes)


def shades(pixels: np.ndarray, request: Request, lossy: bool = False) -> np.ndarray:
    """From a last axis of grey or RGB, perhaps with alpha. Unless one channel is wanted, the ground is black."""
    planes = list(np.moveaxis(pixels, -1, 0))
    if isinstance(request.channel, int):
        return planes[channel_index(request.channel, len(planes))]
    colours, alpha = (planes, []) if len(planes) % 2 else (planes[:-1], planes[-1:])
    if request.channel == "alpha" and not alpha:
        raise InputError('The pictures have no transparency. Remove movie.channel = "alpha".')
    if request.channel:
        return alpha[0] if request.channel == "alpha" else colours[_CHANNELS.index(request.channel) % len(colours)]
    if len(colours) == 1:
        shade = colours[0]
    elif request.labels or (request.is_mask and not lossy):
        shade = _code(*colours)
    else:
        shade = sum(colours[1:], colours[0].astype(np.float32)) / len(colours)
    return np.where(alpha[0] > 0, shade, 0) if alpha else shade


def wants_indices(request: Request, palette: np.ndarray) -> bool:
    """Whether to read a picture's numbers, and not the (entry, channel) palette that maps them to colours."""
    has_numbers = any(not isinstance(label, str) for label in request.labels)
    return not request.as_shown or (has_numbers and bool(np.ptp(palette, axis=1).any()))


def has_label(frame: np.ndarray, labels: Sequence[Label], lossy: bool) -> np.ndarray:
    found = np.zeros(frame.shape, bool)
    for label in labels:
        wanted = np.array(list(bytes.fromhex(label[1:])) if isinstance(label, str) else [label] * 3, float)
        if lossy:
            found |= (np.abs(np.moveaxis(_channels(frame.astype(float)), 0, -1) - wanted) <= _LOSSY_TOLERANCE).all(-1)
        else:
            found |= frame == _code(*wanted).item()
    return found


def name_labels(codes: np.ndarray) -> list[str]:
    """As a config would give them."""
    channels = _channels(np.asarray(codes, float)).T
    if np.max(codes) < _FIRST_CODE:
        return [f"{code:g}" for code in codes]
    return ['"#{:02x}{:02x}{:02x}"'.format(*colour) for colour in channels.astype(int)]
