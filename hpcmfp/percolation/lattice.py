"""The blocks of the cell: which are neighbours, solid or a source.

Kernels address *sites*: flat indices into the grid with a solid border around it, so that a neighbour is always
`site + offset`. Sites and the grid's own flat indices, *blocks*, have the same order.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from hpcmfp.errors import InputError

WATER = 0
GAS = 1
SOLID = 2

MAX_BLOCKS = 2**26

Source = str | Sequence[int] | Sequence[Sequence[int]]

_REACH = {2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}  # along how many axes a neighbour may differ
_EDGES = {"top": (0, 0), "bottom": (0, -1), "left": (1, 0), "right": (1, -1), "front": (2, 0), "back": (2, -1)}


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in _REACH or min(shape) < 1:
        raise InputError(f"A lattice has 2 or 3 axes of at least one block each, not the shape {shape}.")
    if np.prod(shape, dtype=float) > MAX_BLOCKS:
        raise InputError(f"The shape {shape} is over the limit of {MAX_BLOCKS:,} blocks. Crop or coarsen it.")


class Lattice:
    """A 2D or 3D grid of blocks with closed edges. Axis 0 is depth, with row 0 at the top.

    Args:
        shape: The numbers of rows and columns, and in 3D of layers.
        source: Where gas enters: a block's indices, a list of blocks, or an edge such as `"bottom"`.
        solid: A mask of that shape, true where no fluid can go.
        block_mm: The height of a block, which sets the water pressure in each row.
    """

    def __init__(
        self, shape: Sequence[int], source: Source, solid: np.ndarray | None = None, block_mm: float = 1.0
    ) -> None:
        self.shape = tuple(shape)
        check_shape(self.shape)
        self.block_mm = block_mm
        self.solid = np.zeros(self.shape, bool) if solid is None else np.asarray(solid, bool)
        if self.solid.shape != self.shape:
            raise InputError(f"The solid mask has the shape {self.solid.shape}, but a frame has {self.shape}.")
        self._padded_shape = tuple(size + 2 for size in self.shape)
        self.sources = self._edge_blocks(source) if isinstance(source, str) else self._listed_blocks(source)

    @property
    def site_count(self) -> int:
        return int(np.prod(self._padded_shape))

    def _edge_blocks(self, edge: str) -> np.ndarray:
        edges = {name: side for name, side in _EDGES.items() if side[0] < len(self.shape)}
        if edge.lower() not in edges:
            raise InputError(f"The source {edge!r} is not an edge. Use {', '.join(edges)}, or a block's indices.")
        axis, end = edges[edge.lower()]
        mask = np.zeros(self.shape, bool)
        np.moveaxis(mask, axis, 0)[end] = True
        blocks = np.flatnonzero(mask & ~self.solid)
        if not len(blocks):
            raise InputError(f"Every block of the {edge} edge is solid. Choose another source.")
        return blocks

    def _listed_blocks(self, source: Sequence[int] | Sequence[Sequence[int]]) -> np.ndarray:
        listed = source if len(source) and np.ndim(source[0]) else [source]
        for block in map(np.asarray, listed):
            if block.shape != (len(self.shape),) or (block < 0).any() or (block >= self.shape).any():
                raise InputError(
                    f"The source {block.tolist()} is not a block of the {' x '.join(map(str, self.shape))} lattice. "
                    f"Give {len(self.shape)} indices that count from 0, with the row first. "
                    "If that is not a frame's shape, save the movie with time first and no colour axis."
                )
            if self.solid[tuple(block)]:
                raise InputError(f"The source {block.tolist()} is a solid block. Move it, or correct the solid mask.")
        return np.unique(np.ravel_multi_index(tuple(np.transpose(listed)), self.shape))

    def offsets(self, neighbours: int | None) -> np.ndarray:
        """From a site to each of its neighbours. None means those that share a face."""
        choices = _REACH[len(self.shape)]
        if neighbours is not None and neighbours not in choices:
            raise InputError(
                f"A {len(self.shape)}D lattice cannot have {neighbours} neighbours. "
                f"Set model.neighbours to {' or '.join(map(str, choices))}."
            )
        steps = np.array(list(product((-1, 0, 1), repeat=len(self.shape))))
        reach = np.abs(steps).sum(axis=1)
        strides = np.cumprod((1, *self._padded_shape[:0:-1]))[::-1]
        return steps[(reach > 0) & (reach <= (1 if neighbours is None else choices[neighbours]))] @ strides

    def phases(self, gas_blocks: np.ndarray) -> np.ndarray:
        """WATER, GAS or SOLID for each site. Sources are always gas."""
        grid = np.where(self.solid, np.uint8(SOLID), np.uint8(WATER))
        grid.flat[gas_blocks] = grid.flat[self.sources] = GAS
        return np.pad(grid, 1, constant_values=SOLID).ravel()

    def sites(self, blocks: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(i + 1 for i in np.unravel_index(blocks, self.shape)), self._padded_shape)

    def blocks(self, sites: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(i - 1 for i in np.unravel_index(sites, self._padded_shape)), self.shape)

    def positions(self, blocks: np.ndarray) -> list[tuple[int, ...]]:
        return list(zip(*(axis.tolist() for axis in np.unravel_index(blocks, self.shape)), strict=True))

    def position(self, block: int) -> tuple[int, ...]:
        return self.positions(np.array([block]))[0]

    def depth_m(self, blocks: np.ndarray) -> np.ndarray:
        return (blocks // np.prod(self.shape[1:]) + 0.5) * self.block_mm / 1000
