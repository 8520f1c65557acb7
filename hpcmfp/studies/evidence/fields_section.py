"""The [fields] section of a config: to `Fields`, into a store, and back."""

import hashlib
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import AnyCase, FilePath, Section
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation import Fields
from hpcmfp.readers.movies.arrays import read_array

AXES = "row", "column", "layer"


class FieldsSection(Section):
    kind: Annotated[Literal["prior", "fixed", "noisy"], AnyCase] = "prior"
    path: FilePath | None = None
    variable: str | None = None
    noise: float = Field(default=0.01, ge=1e-9, le=3)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind != "prior" and self.path is None:
            raise ValueError(f'kind = "{self.kind}" needs path, a .npy of entry pressures in cm of water')
        if self.path is not None and "kind" not in self.model_fields_set:
            raise ValueError('with a path, say kind = "fixed" or kind = "noisy"')
        if self.kind != "noisy" and "noise" in self.model_fields_set and "kind" not in self.model_fields_set:
            raise ValueError('noise needs kind = "noisy"')
        return self

    def fields(self, seed: int, stream: Stream = Stream.FIELDS) -> Fields:
        if self.kind == "prior" or self.path is None:
            return Fields(None, 0.0, seed, stream)
        known = read_array(self.path, "entry_pressure", self.variable, least_axes=2).astype(float)
        return Fields(known, self.noise if self.kind == "noisy" else 0.0, seed, stream)


def digest(array: np.ndarray | None) -> str | None:
    return None if array is None else hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()


def identity_of(section: FieldsSection, fields: Fields) -> tuple[dict[str, Any], str | None]:
    """For a store's identity: the settings, and the hash of the given arrays."""
    return {"kind": section.kind, "noise": fields.noise}, digest(fields.entry_pressure)


def stored_arrays(fields: Fields) -> dict[str, Variable]:
    if fields.entry_pressure is None:
        return {}
    axes = AXES[: fields.entry_pressure.ndim]
    return {"entry_pressure": Variable(axes, fields.entry_pressure, "as given, in cm of water")}


def stored_fields(identity: dict[str, Any], arrays: dict[str, np.ndarray]) -> Fields:
    """From a store's identity, and its `stored_arrays`."""
    return Fields(arrays.get("entry_pressure"), identity["fields"]["noise"], identity["seed"], Stream.FIELDS)
