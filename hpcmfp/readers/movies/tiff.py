"""TIFF pictures, stacks and hyperstacks."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.colours import channel_index, shades, wants_indices
from hpcmfp.readers.movies.pictures import upright
from hpcmfp.readers.movies.stored import Packed, Request, StoredArray, check_bytes, in_sequence, in_slabs

_MOST_CHANNELS = 4  # tifffile calls any unnamed axis of an ImageJ file channels


def _raise_errors(record: logging.LogRecord) -> bool:
    """tifffile only logs that a file is cut short, and returns the pages before the cut."""
    if record.levelno >= logging.ERROR or "corrupted" in record.getMessage():  # some versions only warn of that
        raise ValueError(record.getMessage())
    return False


def _shades(pixels: np.ndarray, axes: str, page: Any, request: Request) -> np.ndarray:
    """One frame as a viewer shows it, with its slices, if any, as layers."""
    if "C" in axes:
        count = pixels.shape[axes.index("C")]
        if request.channel is None:
            raise InputError(
                f"The TIFF file has {count} channels. Set movie.channel to the one that shows the gas, from 0 to "
                f"{count - 1}: ImageJ's first channel is 0."
            )
        pixels = pixels.take(channel_index(request.channel, count), axes.index("C"))
        axes = axes.replace("C", "")
        request = replace(request, channel=None)
    if page.photometric == PHOTOMETRIC.PALETTE and not wants_indices(request, page.colormap.T):
        pixels = page.colormap.T[pixels.astype(int)] >> 8 * int(page.colormap.max() > 255)
        axes = axes + "S"
    elif request.as_shown and page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = ~pixels if pixels.dtype == bool else (2**page.bitspersample - 1) - pixels
    if "S" in axes:
        pixels = shades(np.moveaxis(pixels, axes.index("S"), -1), request, page.compression == COMPRESSION.JPEG)
        axes = axes.replace("S", "")
    if axes in ("ZYX", "YX"):
        pixels = np.moveaxis(pixels, 0, -1) if "Z" in axes else pixels
        return upright(pixels, page.tags.valueof("Orientation", 1), request)
    return pixels


def open_tiff(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    tifffile.logger().addFilter(_raise_errors)
    opened.callback(tifffile.logger().removeFilter, _raise_errors)
    file = opened.enter_context(tifffile.TiffFile(path))
    parts = [series for series in file.series if not series.keyframe.is_reduced]
    series = parts[0]
    page = parts[0].keyframe
    check_bytes(page.nbytes)
    facts: dict[str, Any] = {
        "lossy": page.compression == COMPRESSION.JPEG,
        "zero_is_white": page.photometric == PHOTOMETRIC.MINISWHITE,
        "orientation": int(page.tags.valueof("Orientation", 1)),
    }

    if len(parts) > 1 or series.axes in ("YX", "YXS") or (series.axes == "SYX" and series.kind != "shaped"):
        # Pages that were appended one by one are each a series.
        numbers = range(len(file.pages))
        kept = [number for number in numbers if not getattr(file.pages.get(number), "is_reduced", False)]

        def pages(indices: range) -> Iterator[np.ndarray]:
            for found in (file.pages.get(kept[index]) for index in indices):
                yield _shades(found.asarray(), found.axes, found, request)

        stored = in_sequence(len(kept), pages, **facts)
        return stored.as_layers() if request.is_still else stored

    has_channels = series.axes[0] == "C" and (request.channel is not None or series.shape[0] <= _MOST_CHANNELS)
    if request.is_still and (has_channels or series.axes == "ZCYX"):
        check_bytes(series.nbytes)
        names = (None, None, "layer") if "Z" in series.axes else ()
        return replace(in_slabs(_shades(series.asarray(), series.axes, page, request)), axis_names=names, **facts)

    def slices(indices: range) -> Iterator[np.ndarray]:
        if series.dataoffset is not None:  # beyond 4 GB, ImageJ lists only the first page
            dtype = series.dtype.newbyteorder(file.byteorder)
            packed = Packed(file.filehandle, series.dataoffset, series.shape, dtype)  # type: ignore[arg-type]
            return in_slabs(packed).slices(0, indices)
        if series.ndim == page.ndim:  # tifffile writes an array of three or four frames as one colour picture
            return iter(series.asarray()[indices.start : indices.stop])
        each = math.prod(series.shape[1:]) // page.size
        return (series.asarray(key=slice(i * each, (i + 1) * each)).reshape(series.shape[1:]) for i in indices)

    def frames(indices: range) -> Iterator[np.ndarray]:
        return (_shades(pixels, series.axes[1:], page, request) for pixels in slices(indices))

    stored = in_sequence(series.shape[0], frames, (None, None, "layer") if "Z" in series.axes[1:] else (), **facts)
    if not request.is_still or series.axes[0] == "T":
        return stored
    # An array that tifffile wrote with unnamed axes keeps their order.
    is_plain_array = series.kind == "shaped" and series.axes[0] != "Z"
    return replace(stored, axis_names=()) if is_plain_array else stored.as_layers()
