"""The zarr.json of groups and arrays.

These are read and written here as plain JSON. A call into Zarr costs a millisecond or more, and waits its turn for the
one thread of Zarr's event loop, and a run makes thousands.
"""

import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from hpcmfp.batch.store import drafts

Document = dict[str, Any]

FILE = "zarr.json"
DAMAGE = FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError  # what reading a damaged node raises
ZSTD_LEVEL = -1  # it shrinks padding and repeats. Higher levels take several times as long to save a tenth

_CONSOLIDATED = "consolidated_metadata"


def read(folder: Path) -> Document:
    return json.loads((folder / FILE).read_bytes())


def write(folder: Path, document: Document) -> None:
    with drafts.replacing(folder / FILE) as stream:
        stream.write(json.dumps(document).encode())


def group(attributes: dict[str, Any]) -> Document:
    return {"attributes": attributes, "zarr_format": 3, "node_type": "group"}


def as_text(attributes: dict[str, Any]) -> dict[str, Any]:
    """Each value but a number as JSON text. NetCDF has no nested attributes, and xarray would hand them to it."""
    return {key: value if type(value) in (int, float) else json.dumps(value) for key, value in attributes.items()}


def from_text(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: json.loads(value) if isinstance(value, str) else value for key, value in attributes.items()}


def is_group(folder: Path) -> bool:
    try:
        return read(folder)["node_type"] == "group"
    except DAMAGE:
        return False


@cache
def _array_of(dtype: np.dtype) -> Document:
    """Zarr's own way to write this type, its fill value and its codecs."""
    files: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(files),
        shape=(1,),
        dtype=str if dtype.kind == "U" else dtype,
        fill_value=np.nan if dtype.kind == "f" else None,
        compressors=[ZstdCodec(level=ZSTD_LEVEL), Crc32cCodec()],
    )
    return json.loads(files[FILE].to_bytes())


def array(
    dtype: np.dtype,
    shape: tuple[int, ...],
    chunk_rows: int,
    dimensions: tuple[str, ...],
    attributes: dict[str, str],
    separator: str,
) -> Document:
    """Of an array that is chunked along its first dimension alone. `separator` joins the parts of a chunk's name."""
    if len(dimensions) != len(shape):
        raise ValueError(f"An array of shape {shape} cannot have the dimensions {dimensions}")
    chunk_shape = [max(int(size), 1) for size in (chunk_rows, *shape[1:])[: len(shape)]]
    return _array_of(dtype) | {
        "shape": [int(size) for size in shape],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": separator}},
        "dimension_names": list(dimensions),
        "attributes": attributes,
    }


def nodes(folder: Path, prefix: str = "") -> Iterator[tuple[str, Document]]:
    """The path and document of each readable group and array below a group."""
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        try:
            document = read(folder / name)
            is_parent = document["node_type"] == "group"
        except (*DAMAGE, NotADirectoryError):
            continue
        yield prefix + name, document
        if is_parent:
            yield from nodes(folder / name, f"{prefix}{name}/")


def _inline(documents: dict[str, Document]) -> Document:
    return {_CONSOLIDATED: {"kind": "inline", "must_understand": False, "metadata": documents}}


def consolidated(folder: Path) -> Document:
    """What `zarr.consolidate_metadata` adds to a root's document, so that xarray finds all in one file."""
    by_depth = sorted(nodes(folder), key=lambda node: node[0].count("/"))
    return _inline({path: node | _inline({}) if node["node_type"] == "group" else node for path, node in by_depth})
