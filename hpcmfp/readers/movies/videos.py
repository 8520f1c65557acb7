"""Videos, as a player shows them."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from hpcmfp.readers.movies.colours import shades
from hpcmfp.readers.movies.stored import Request, StoredArray, in_sequence


def _count_frames(file: Any) -> int:
    """FFmpeg reads a file that is cut short without complaint, so the count is held against the header."""
    video = file.streams.video[0]
    ticks: list[int] = []
    shown = 0
    seconds = 0.0
    for packet in (packet for packet in file.demux() if packet.size):
        seconds = max(seconds, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
        if packet.stream is video and not packet.is_corrupt:
            ticks.append(packet.dts or 0)
            shown += not packet.is_discard
    if "matroska" in file.format.name:
        complete = seconds + 0.1 >= (file.duration or 0) / 1e6
    elif file.format.name == "avi" and len(ticks) > 1:
        # Its header counts ticks. A frame lasts several if the camera dropped some, or the stream was copied in.
        complete = ticks[-1] + 1.5 * np.median(np.diff(ticks)) >= video.frames
    else:
        complete = len(ticks) >= video.frames
    if not complete:
        raise EOFError(f"it ends early, after {shown:,} frames")
    return shown


def _shades(frame: Any, request: Request) -> np.ndarray:
    """From 0 to 255, with fractions where the video has more bits. 16-bit grey keeps its own numbers."""
    bits = frame.format.components[0].bits
    if bits <= 8:
        return shades(frame.to_ndarray(format="rgb24"), request, lossy=True)
    is_grey = len(frame.format.components) == 1
    pixels = frame.to_ndarray(format="gray16le")[..., None] if is_grey else frame.to_ndarray(format="rgb48le")
    full = 2**bits - 1
    counts = np.rint(pixels * np.float32(full / 65535))
    if not (request.in_counts or (is_grey and bits == 16)):
        counts = counts / np.float32(full / 255)
    return shades(counts.round() if request.labels else counts, request, lossy=True)


def _as_displayed(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """A display matrix moves (x, y) to (a x + c y, b x + d y), and so can mirror as well as turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]
    if abs(b) > abs(a):
        return pixels.T[:: np.sign(b), :: np.sign(c) or 1]
    return pixels[:: np.sign(d) or 1, :: np.sign(a) or 1]


def open_video(path: Path, request: Request, opened: ExitStack) -> StoredArray:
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
                yield _as_displayed(_shades(frame, request), frame)

    return in_sequence(count, frames, lossy=True)
