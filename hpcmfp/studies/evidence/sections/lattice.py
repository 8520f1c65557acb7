"""The settings of [movie] that describe a lattice."""

from typing import Any

import numpy as np
from pydantic import Field, field_validator

from hpcmfp.config import FilePath, Section
from hpcmfp.percolation import Fields, Lattice
from hpcmfp.readers.movies.movies import read_mask


class LatticeSection(Section):
    source: Any
    block_mm: float = Field(default=1.0, gt=0, le=1e9)
    solid: FilePath | None = None
    solid_variable: str | None = None
    solid_invert: bool = False

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: Any) -> Any:
        if isinstance(source, str):
            return source
        blocks = np.array(source, object)
        if blocks.ndim not in (1, 2) or not all(np.issubdtype(type(index), np.integer) for index in blocks.flat):
            raise ValueError('give a block such as [235, 125], a list of blocks, or an edge such as "bottom"')
        return np.vectorize(int, [object])(blocks).tolist()

    def read_solid(self) -> np.ndarray | None:
        return read_mask(self.solid, self.solid_variable, self.solid_invert) if self.solid else None

    def lattice(self, shape: tuple[int, ...], fields: Fields, mask: np.ndarray | None) -> Lattice:
        """Blocks are solid where the mask says so, and where a given entry pressure is inf."""
        solid = Lattice(shape, self.source, mask).solid
        if fields.solid is not None and fields.solid.shape == shape:
            solid = solid | fields.solid
        lattice = Lattice(shape, self.source, solid, self.block_mm)
        fields.check(lattice)
        return lattice
