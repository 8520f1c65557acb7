"""Pictures and animations."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.readers.movies.colours import shades, wants_indices
from hpcmfp.readers.movies.stored import Request, StoredArray, in_sequence

_ORIENTATION = 274  # the tag's number
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (0,), 7: (0, 1), 8: (1,)}  # by orientation; 5 to 8 also transpose
_LOSSY = "JPEG", "MPO", "WEBP"


def upright(pixels: np.ndarray, tag: int, request: Request) -> np.ndarray:
    """Turned as the orientation tag of EXIF and TIFF says, unless the config gives another."""
    orientation = request.orientation if isinstance(request.orientation, int) else tag
    pixels = np.flip(pixels, _FLIPPED_AXES.get(orientation, ()))
    return pixels.swapaxes(0, 1) if 4 < orientation <= 8 else pixels


def _deep_colour(image: Any, path: Path) -> Any:
    """A reader of frames by number, for colour of over 8 bits a channel, which Pillow would cut to 8. Or None."""
    if not image.tile:
        return None
    decoder, _, offset, arguments = image.tile[0]
    if image.format == "PNG" and arguments in ("RGB;16B", "RGBA;16B", "LA;16B"):
        from imagecodecs import apng_decode

        return lambda index: apng_decode(path.read_bytes(), index=index)
    if decoder == "ppm" and image.mode == "RGB" and arguments[-1] > 255:
        return lambda _: np.fromfile(path, ">u2", offset=offset).reshape(image.height, image.width, 3)
    return None


def _shades(image: Any, request: Request) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    has_fixed_palette = image.mode == "P" and not (request.as_shown and image.format == "GIF")
    if has_fixed_palette and wants_indices(request, np.reshape(image.getpalette(), (-1, 3))):
        return np.asarray(image)
    if image.mode in ("1", "L") and not image.has_transparency_data and request.channel != "alpha":
        return np.asarray(image.convert("L"))
    return shades(np.asarray(image.convert("RGBA")), request, image.format in _LOSSY)


def open_picture(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    """Writers of animations merge identical frames into one that lasts longer, so it is repeated here."""
    from PIL import Image, ImageSequence

    image = opened.enter_context(Image.open(path))
    read_deep = _deep_colour(image, path)
    tag = image.getexif().get(_ORIENTATION, 1)
    shown = np.zeros(1, int)
    notes = []
    if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG, with its preview
        durations = np.array(
            [frame.load() and frame.info.get("duration", 0) for frame in ImageSequence.Iterator(image)]
        )
        step = request.frame_ms or min(durations[durations > 0], default=1)
        shown = np.repeat(np.arange(len(durations)), np.maximum(np.rint(durations / step), 1).astype(int))
        if len(shown) > len(durations):
            notes.append(
                f"Some of the {len(durations):,} pictures last longer than {step:g} ms, and are read as repeated "
                f"frames, {len(shown):,} in all. movie.frame_ms sets that step."
            )

    def frames(indices: range) -> Iterator[np.ndarray]:
        for index in indices:
            image.seek(shown[index])
            pixels = shades(read_deep(int(shown[index])), request) if read_deep else _shades(image, request)
            yield upright(pixels, tag, request)

    return in_sequence(len(shown), frames, lossy=image.format in _LOSSY, orientation=tag, notes=notes)
