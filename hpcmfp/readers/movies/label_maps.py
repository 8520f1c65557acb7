"""A map of labels, such as the layers of a sand: an array of numbers, or a picture in flat colours."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from hpcmfp.config import AsList
from hpcmfp.errors import InputError
from hpcmfp.readers.movies.arrays import open_array
from hpcmfp.readers.movies.colours import Label, has_label, name_labels
from hpcmfp.readers.movies.stored import Request

_LISTED = 8


def _check_colours(labels: list[Label]) -> list[Label]:
    if any(isinstance(label, str) and not re.fullmatch("#[0-9a-fA-F]{6}", label) for label in labels):
        raise ValueError('give a number, a colour such as "#8b0000", or a list of them')
    return labels


Labels = Annotated[list[Label], Field(min_length=1), AsList, AfterValidator(_check_colours)]


def read_layers(path: Path, name: str | None, layers: Sequence[Sequence[Label]]) -> np.ndarray:
    """For each block, the index of the layer that lists its label."""
    labels = tuple(label for layer in layers for label in layer)
    with open_array(path, Request("layers", name, 2, "fields.variable", is_mask=True, labels=labels)) as stored:
        if stored.lossy:
            raise InputError(f"{path} is in a lossy format, which blurs labels. Save the map as a PNG or a TIFF.")
        codes = np.asarray(stored.whole(), float)
    indices = np.full(codes.shape, -1)
    for index, layer in enumerate(layers):
        found = has_label(codes, layer, False)
        if (taken := found & (indices >= 0)).any():
            raise InputError(
                f"The label {name_labels(codes[taken][:1])[0]} is in two of fields.layers. Keep it in one."
            )
        indices[found] = index
    if (indices < 0).any():
        missing, counts = np.unique(codes[indices < 0], return_counts=True)
        commonest = missing[np.argsort(-counts, kind="stable")[:_LISTED]]
        names = ", ".join(name_labels(commonest[index : index + 1])[0] for index in range(len(commonest)))
        advice = "Add a [[fields.layers]] for each."
        if len(missing) > _LISTED:
            names += f" and {len(missing) - _LISTED:,} more"
            advice += " If the map was drawn with soft edges or resized, make it again without smoothing."
        raise InputError(f"{path} has labels without a layer: {names}. {advice}")
    return indices
