"""Pictures, animations and videos, as shades of grey."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.stored import Request, StoredArray, in_sequence

_CHANNELS = "red", "green", "blue", "alpha"


def grey(pixels: np.ndarray, channel: str | None) -> np.ndarray:
    """From a last axis of grey or RGB, perhaps with alpha: one channel, or the mean of all against a black ground."""
    planes = list(np.moveaxis(pixels, -1, 0))
    colours, alpha = (planes, []) if len(planes) % 2 else (planes[:-1], planes[-1:])
    if channel == "alpha" and not alpha:
        raise InputError('The pictures have no transparency. Remove movie.channel = "alpha".')
    if channel:
        return alpha[0] if channel == "alpha" else colours[_CHANNELS.index(channel) % len(colours)]
    mean = sum(colours[1:], colours[0].astype(np.float32)) / len(colours) if len(colours) > 1 else colours[0]
    return np.where(alpha[0] > 0, mean, 0) if alpha else mean


def _shades(image: Any, request: Request) -> np.ndarray:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")) or (image.mode == "P" and not request.as_shown):
        return np.asarray(image)
    if image.mode in ("1", "L") and not image.has_transparency_data and request.channel != "alpha":
        return np.asarray(image.convert("L"))
    return grey(np.asarray(image.convert("RGBA")), request.channel)


def open_picture(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    """Writers of animations merge identical frames into one that lasts longer, so it is repeated here."""
    from PIL import Image, ImageSequence

    image = opened.enter_context(Image.open(path))
    shown, notes = np.zeros(1, int), []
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
            yield _shades(image, request)

    return in_sequence(len(shown), frames, lossy=image.format in ("JPEG", "MPO", "WEBP"), notes=notes)


def _count_frames(file: Any) -> int:
    """FFmpeg reads a file that is cut short without complaint, so the count is held against the header."""
    video, packets, shown, ticks, seconds = file.streams.video[0], 0, 0, 0, 0.0
    for packet in (packet for packet in file.demux() if packet.size):
        seconds = max(seconds, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
        if packet.stream is video and not packet.is_corrupt:
            packets, shown, ticks = packets + 1, shown + (not packet.is_discard), (packet.dts or 0) + 1
    if "matroska" in file.format.name:
        complete = seconds + 0.1 >= (file.duration or 0) / 1e6
    else:  # an AVI file's count includes the frames that the camera dropped
        complete = (ticks if file.format.name == "avi" else packets) >= video.frames
    if not complete:
        raise EOFError(f"it ends early, after {shown:,} frames")
    return shown


def open_video(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    import av

    def container() -> Any:  # a playlist in disguise must not reach other files or the network
        return av.open(opened.enter_context(path.open("rb")), "r", container_options={"protocol_whitelist": "none"})

    with container() as file:
        if not file.streams.video:
            raise ValueError("it holds no video")
        count = _count_frames(file)

    def frames(indices: range) -> Iterator[np.ndarray]:
        with container() as file:
            for frame in islice(file.decode(video=0), indices.start, indices.stop):
                if frame.is_corrupt:
                    raise ValueError("a frame cannot be decoded")
                deep_grey = frame.format.name.startswith("gray16")
                pixels = frame.to_ndarray() if deep_grey else grey(frame.to_ndarray(format="rgb24"), request.channel)
                yield np.rot90(pixels, round(frame.rotation / 90))

    return in_sequence(count, frames, lossy=True)
