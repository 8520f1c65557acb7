"""From a file's pixels to the lattice's blocks: turn, crop and coarsen."""

import math

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.percolation.lattice import check_shape
from hpcmfp.readers.movies.settings import MovieSettings


class Geometry:
    def __init__(self, pixel_shape: tuple[int, ...], settings: MovieSettings) -> None:
        self.pixel_shape = pixel_shape
        self._settings = settings
        self.factor = settings.coarsen
        turned = (*pixel_shape[1::-1], *pixel_shape[2:]) if settings.transpose else pixel_shape
        spans = list(settings.crop or [])
        spans += [[0, size - 1] for size in turned[len(spans) :]]
        if len(spans) > len(turned) or not all(0 <= a <= b < n for (a, b), n in zip(spans, turned, strict=True)):
            raise InputError(
                f"movie.crop = {settings.crop} does not fit frames of the shape {turned}. Give [[first row, last row], "
                "[first column, last column]], both included, counted from 0."
            )
        sizes = [last - first + 1 for first, last in spans]
        if self.factor > min(sizes):
            raise InputError(f"movie.coarsen = {self.factor} is more than the {min(sizes)} pixels across. Lower it.")
        self.shape = tuple(size // self.factor for size in sizes)
        check_shape(self.shape)
        self.corner = np.array(spans)[:, 0]
        self._kept = tuple(slice(a, a + n * self.factor) for a, n in zip(self.corner, self.shape, strict=True))
        self.pixels_needed = max(math.ceil(settings.coverage * self.factor ** len(sizes) - 1e-9), 1)
        self.notes = []
        if any(spare := [size % self.factor for size in sizes]):
            self.notes.append(
                f"Pixels that fill no block are left out: {spare[0]} at the bottom, {spare[1]} at the right."
            )
        self.inside: np.ndarray | None = None  # of the cropped pixels
        if settings.circle:
            row, column, radius = settings.circle
            rows, columns = np.ogrid[self._kept][:2]
            disc = np.hypot(rows - row, columns - column) <= radius
            self.inside = np.broadcast_to(disc, np.multiply(self.shape, self.factor).tolist())
            if not self.inside.any():
                raise InputError(f"movie.circle = {settings.circle} covers no pixel. Give [row, column, radius].")

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self._settings.transpose else pixels
        return (pixels[::-1] if self._settings.flip else pixels)[self._kept]

    def coarsen(self, mask: np.ndarray) -> np.ndarray:
        if self.factor == 1:
            return mask
        counts = mask.astype(np.min_scalar_type(self.factor**mask.ndim))
        for axis in range(mask.ndim):  # far faster than a sum over short axes
            counts = sum(counts[(*[slice(None)] * axis, slice(i, None, self.factor))] for i in range(self.factor))  # type: ignore[assignment]
        return counts >= self.pixels_needed

    def refine(self, blocks: np.ndarray) -> np.ndarray:
        """Each block's value for each of its pixels."""
        return np.kron(blocks, np.ones([self.factor] * blocks.ndim, blocks.dtype))

    def coarsen_times(self, times: np.ndarray) -> np.ndarray:
        """When each block has enough pixels of gas."""
        split = times.reshape([size for blocks in self.shape for size in (blocks, self.factor)])
        pixels = split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2)).reshape(*self.shape, -1)
        return np.sort(pixels)[..., self.pixels_needed - 1]
