"""The config sections that describe a lattice, its fields and SIP models."""

import math
from itertools import product
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from hpcmfp.config import FilePath, Section, validate
from hpcmfp.errors import InputError
from hpcmfp.percolation import Fields, Lattice, Model
from hpcmfp.readers.movies.movies import read_mask

MAX_MODELS = 1000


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


def expand_models(section: dict[str, Any]) -> list[Model]:
    """Every combination of the listed values, the last key varying fastest."""
    choices = {key: list(value) if isinstance(value, list | tuple) else [value] for key, value in section.items()}
    for key, values in choices.items():
        if not values:
            raise InputError(f"model.{key} is an empty list. Give at least one value.")
    if (count := math.prod(map(len, choices.values()))) > MAX_MODELS:
        raise InputError(f"[model] has {count:,} combinations, over the limit of {MAX_MODELS:,}. Shorten its lists.")
    combinations = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    if True in choices.get("reinvasion", []) and "mobility" in choices:
        combinations = [settings for settings in combinations if settings["reinvasion"] or not settings["mobility"]]
    return [validate(Model, settings, "model") for settings in combinations]
