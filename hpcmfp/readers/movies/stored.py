"""An array in a file, whatever the format, that is read a slice at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from hpcmfp.errors import InputError

MAX_BYTES_IN_MEMORY = 2**32

_SLAB_BYTES = 2**22  # read at once, so that a long movie takes little memory
_LARGEST_SLAB_BYTES = 2**28  # where the file's layout makes small slabs slow
_LISTED = 12


@dataclass(frozen=True)
class Request:
    """What is wanted from a file."""

    usual_name: str
    name: str | None = None
    least_axes: int = 0  # arrays with fewer are not candidates
    name_setting: str = "`variable`, beside the path"
    channel: str | int | None = None
    as_shown: bool = True  # a picture's shades, and not the numbers that its palette maps to them
    pattern: str | None = None
    frame_ms: float | None = None
    numbering: str | None = None
    orientation: int | str | None = None
    is_mask: bool = False  # so no two colours may be taken for one
    labels: tuple[float | str, ...] = ()
    is_still: bool = True  # one moment, so several pages are layers
    in_counts: bool = False  # a deep video's own numbers, and not 0 to 255

    def choose(self, path: Path, shapes: Mapping[str, tuple[int, ...]]) -> str:
        """The array that is named; or else the one with the usual name, or the only candidate."""
        if self.name is None:
            matches = [name for name in shapes if name.rpartition("/")[2].lower() == self.usual_name]
            matches = matches or [name for name, shape in shapes.items() if self._fits(shape)] or list(shapes)
        else:
            matches = [name for name in shapes if name == self.name.strip("/")]
        if len(matches) != 1:
            listed = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:_LISTED])
            raise InputError(
                f"{path} has no single array named {self.name or self.usual_name!r}; it holds "
                f"{listed or 'no plain array of numbers'}{', ...' * (len(shapes) > _LISTED)}. "
                f"Name the right one with {self.name_setting}."
            )
        return matches[0]

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return sum(size > 1 for size in shape) >= self.least_axes


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    slices: Callable[[int, range], Iterator[np.ndarray]]  # along that axis, at those indices
    whole: Callable[[], np.ndarray]
    axis_names: Sequence[str | None] = ()
    time_last: bool = False  # by the format's custom
    lossy: bool = False
    zero_is_white: bool = False
    orientation: int = 1  # the picture's tag
    notes: list[str] = field(default_factory=list)  # choices made in reading, for the user to see

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(self, slices=lambda *where: map(change, self.slices(*where)), whole=lambda: change(self.whole()))

    def as_layers(self) -> Self:
        """Pictures that make up one volume, with the pictures as its last axis."""
        if len(self.shape) != 3:
            return self
        volume = in_slabs(np.moveaxis(self.whole(), 0, -1))
        layers = replace(self, shape=volume.shape, slices=volume.slices, whole=volume.whole)
        note = f"A stack of {self.shape[0]:,} pictures is read as the layers of a volume."
        return replace(layers, axis_names=(None, None, "layer"), notes=[*self.notes, note])

    def transposed(self) -> Self:
        def slices(axis: int, indices: range) -> Iterator[np.ndarray]:
            return map(np.transpose, self.slices(len(self.shape) - 1 - axis, indices))

        return replace(self, shape=self.shape[::-1], slices=slices, whole=lambda: self.whole().T)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES_IN_MEMORY:
        raise MemoryError(f"{size:,} bytes at once are over the limit of {MAX_BYTES_IN_MEMORY:,}")


def in_slabs(array: Any, chunks: Sequence[int] | None = None) -> StoredArray:
    """Anything that is sliced like a NumPy array. Slabs cover whole chunks, so that each is unpacked only once."""
    shape = tuple(array.shape)
    dtype = np.dtype(array.dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"The array holds values of type {dtype}. Save one array of numbers or booleans.")

    def whole() -> np.ndarray:
        check_bytes(dtype.itemsize * math.prod(shape))
        return np.asarray(array[(slice(None),) * bool(shape)])

    def slices(axis: int, indices: range) -> Iterator[np.ndarray]:
        size = max(dtype.itemsize * math.prod(shape[:axis] + shape[axis + 1 :]), 1)
        check_bytes(size)
        grain = chunks[axis] if chunks else shape[axis] if axis else 1
        count = max(min(grain * max(_SLAB_BYTES // (grain * size), 1), _LARGEST_SLAB_BYTES // size), 1)
        for start in range(indices.start, indices.stop, count):
            slab = array[(*[slice(None)] * axis, slice(start, min(start + count, indices.stop)))]
            yield from np.moveaxis(slab, axis, 0)

    return StoredArray(shape, slices, whole)


def in_sequence(
    count: int, frames: Callable[[range], Iterator[np.ndarray]], names: Sequence[str | None] = (), **facts: Any
) -> StoredArray:
    """Pictures that follow each other in time. A single one is no sequence. `names` are those of a frame's axes."""
    first = next(frames(range(1)))
    if count == 1:
        return replace(in_slabs(first), **facts)

    def slices(axis: int, indices: range) -> Iterator[np.ndarray]:
        if axis:
            raise InputError("Pictures follow each other in time. Remove movie.time_axis.")
        for index, frame in zip(indices, frames(indices), strict=True):
            if frame.shape != first.shape:
                raise InputError(
                    f"Frame {index} has the shape {frame.shape}, but frame 0 has {first.shape}. Give all one size."
                )
            yield frame

    def whole() -> np.ndarray:
        check_bytes(count * first.nbytes)
        return np.stack(list(slices(0, range(count))))

    return StoredArray((count, *first.shape), slices, whole, ("time", *(names or [None] * first.ndim)), **facts)


@dataclass
class Packed:
    """An array that lies in a stream in C order."""

    stream: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        if len(index) > 1:  # one pass through the stream
            step = max(_SLAB_BYTES // row_bytes, 1)
            rows = (self[(slice(start, start + step),)] for start in range(0, self.shape[0], step))
            return np.concatenate([part[index].copy() for part in rows])
        start, stop, _ = index[0].indices(self.shape[0]) if index else (0, 1, 1)
        check_bytes(size := (stop - start) * row_bytes)
        self.stream.seek(self.offset + start * row_bytes)
        if len(data := self.stream.read(size)) < size:
            raise EOFError("it ends before its last value")
        return np.frombuffer(data, self.dtype).reshape((stop - start, *self.shape[1:]) if index else ())
