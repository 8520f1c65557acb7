"""The [fields] section of a config: to `Fields`, into a store, and back."""

import hashlib
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import AnyCase, FilePath, Section
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation import Fields, Layers
from hpcmfp.percolation.model import DisplacementPressure, PoreSizeIndex
from hpcmfp.readers.movies.arrays import read_array
from hpcmfp.readers.movies.label_maps import Labels, read_layers

AXES = "row", "column", "layer"

_MEANINGS = {
    "entry_pressure": "as given, in cm of water",
    "displacement_pressure": "Brooks-Corey P_d of the block's sand, in cm of water",
    "pore_size_index": "Brooks-Corey lambda of the block's sand",
}


class LayerSection(Section):
    label: Labels
    displacement_pressure: DisplacementPressure | None = None
    pore_size_index: PoreSizeIndex | None = None
    solid: bool = False

    @model_validator(mode="after")
    def _check_sand(self) -> Self:
        given = [value is not None for value in (self.displacement_pressure, self.pore_size_index)]
        if given != [not self.solid] * 2:
            raise ValueError("give both displacement_pressure and pore_size_index, or else only solid = true")
        return self


class FieldsSection(Section):
    kind: Annotated[Literal["prior", "layered", "fixed", "noisy"], AnyCase] = "prior"
    path: FilePath | None = None
    variable: str | None = None
    noise: float = Field(default=0.01, ge=1e-9, le=3)
    layers: list[LayerSection] = Field(default_factory=list, max_length=256)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        has_kind = "kind" in self.model_fields_set
        if self.layers and not has_kind:
            self.kind = "layered"
        if self.layers and self.kind != "layered":
            raise ValueError(f'kind = "{self.kind}" has no layers. Remove kind, or else [[fields.layers]]')
        if self.kind == "layered" and (self.path is None or not self.layers):
            raise ValueError("layered sand needs path, a map of labels, and a [[fields.layers]] for each label")
        if self.kind != "prior" and self.path is None:
            raise ValueError(f'kind = "{self.kind}" needs path, a .npy of entry pressures in cm of water')
        if self.path is not None and not (has_kind or self.layers):
            raise ValueError('with a path, say kind = "fixed" or kind = "noisy", or list [[fields.layers]]')
        if self.kind != "noisy" and "noise" in self.model_fields_set and not has_kind:
            raise ValueError('noise needs kind = "noisy"')
        return self

    def fields(self, seed: int, stream: Stream = Stream.FIELDS) -> Fields:
        if self.kind == "prior" or self.path is None:
            return Fields(None, 0.0, seed, stream)
        if self.kind == "layered":
            indices = read_layers(self.path, self.variable, [layer.label for layer in self.layers])
            pressures = np.array([layer.displacement_pressure or np.inf for layer in self.layers])
            sizes = np.array([layer.pore_size_index or np.nan for layer in self.layers])
            return Fields(None, 0.0, seed, stream, layers=Layers(pressures[indices], sizes[indices]))
        known = read_array(self.path, "entry_pressure", self.variable, least_axes=2).astype(float)
        return Fields(known, self.noise if self.kind == "noisy" else 0.0, seed, stream)


def digest(array: np.ndarray | None) -> str | None:
    return None if array is None else hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()


def identity_of(section: FieldsSection, fields: Fields) -> tuple[dict[str, Any], str | None]:
    """For a store's identity: the settings, and the hash of the given arrays."""
    arrays = list(fields.arrays.values())
    return {"kind": section.kind, "noise": fields.noise}, digest(np.array(arrays) if arrays else None)


def stored_arrays(fields: Fields) -> dict[str, Variable]:
    return {name: Variable(AXES[: values.ndim], values, _MEANINGS[name]) for name, values in fields.arrays.items()}


def stored_fields(identity: dict[str, Any], arrays: dict[str, np.ndarray]) -> Fields:
    """From a store's identity, and its `stored_arrays`."""
    settings = identity["fields"]
    layers = Layers(*(arrays[name] for name in Layers._fields)) if settings["kind"] == "layered" else None
    return Fields(arrays.get("entry_pressure"), settings["noise"], identity["seed"], layers=layers)


def methods_sentence(attributes: dict[str, Any], displacement_pressure: str, pore_size_index: str) -> str:
    """For a paper, from a store's attributes. The models' Brooks-Corey parameters are given in words."""
    settings = attributes["identity"]["fields"]
    if settings["kind"] == "fixed":
        return "Entry pressures were a given field."
    if settings["kind"] == "noisy":
        return (
            "Entry pressures were a given field times independent lognormal noise, whose logarithm had an sd of "
            f"{settings['noise']:g}."
        )
    opening = "Entry pressures were independent Brooks-Corey draws, with"
    if settings["kind"] == "prior":
        return (
            f"{opening} a displacement pressure of {displacement_pressure} cm of water and a pore-size index of "
            f"{pore_size_index}."
        )
    sands = [layer for layer in attributes["config"]["fields"]["layers"] if not layer["solid"]]
    pairs = ", ".join(f"({sand['displacement_pressure']:g}, {sand['pore_size_index']:g})" for sand in sands)
    return (
        f"{opening} parameters from a map of the sand's layers. Their displacement pressures, in cm of water, and "
        f"pore-size indices were {pairs}."
    )
