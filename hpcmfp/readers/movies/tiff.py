"""TIFF pictures, stacks and hyperstacks."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from hpcmfp.errors import InputError
from hpcmfp.readers.movies.pictures import grey
from hpcmfp.readers.movies.stored import Packed, Request, StoredArray, check_bytes, in_sequence, in_slabs

_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (0,), 7: (0, 1), 8: (1,)}  # by orientation; 5 to 8 also transpose


def _raise_errors(record: logging.LogRecord) -> bool:
    """tifffile only logs that a file is cut short, and returns the pages before the cut."""
    if record.levelno >= logging.ERROR or "corrupted" in record.getMessage():  # some versions only warn of that
        raise ValueError(record.getMessage())
    return False


def _shades(pixels: np.ndarray, axes: str, page: Any, request: Request) -> np.ndarray:
    """One frame as a viewer shows it, with its slices, if any, as layers."""
    if request.as_shown and page.photometric == PHOTOMETRIC.PALETTE:
        pixels, axes = page.colormap.T[pixels.astype(int)] >> 8 * int(page.colormap.max() > 255), axes + "S"
    elif request.as_shown and page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = ~pixels if pixels.dtype == bool else (2**page.bitspersample - 1) - pixels
    if "C" in axes:
        raise InputError(
            "The TIFF file is a hyperstack of several channels. Save the channel that shows the gas alone."
        )
    if "S" in axes:
        pixels, axes = grey(np.moveaxis(pixels, axes.index("S"), -1), request.channel), axes.replace("S", "")
    if axes in ("ZYX", "YX"):
        orientation = page.tags.valueof("Orientation", 1)
        pixels = np.flip(np.moveaxis(pixels, 0, -1) if "Z" in axes else pixels, _FLIPPED_AXES.get(orientation, ()))
        return pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels


def open_tiff(path: Path, request: Request, opened: ExitStack) -> StoredArray:
    tifffile.logger().addFilter(_raise_errors)
    opened.callback(tifffile.logger().removeFilter, _raise_errors)
    file = opened.enter_context(tifffile.TiffFile(path))
    parts = [series for series in file.series if not series.keyframe.is_reduced]
    series, page = parts[0], parts[0].keyframe
    check_bytes(page.nbytes)
    facts: dict[str, Any] = {
        "lossy": page.compression == COMPRESSION.JPEG,
        "zero_is_white": page.photometric == PHOTOMETRIC.MINISWHITE,
    }

    if len(parts) > 1 or series.axes in ("YX", "YXS") or (series.axes == "SYX" and series.kind != "shaped"):
        # Pages that were appended one by one are each a series.
        numbers = range(len(file.pages))
        kept = [number for number in numbers if not getattr(file.pages.get(number), "is_reduced", False)]

        def pages(indices: range) -> Iterator[np.ndarray]:
            for found in (file.pages.get(kept[index]) for index in indices):
                yield _shades(found.asarray(), found.axes, found, request)

        return in_sequence(len(kept), pages, **facts)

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

    return in_sequence(series.shape[0], frames, **facts)
