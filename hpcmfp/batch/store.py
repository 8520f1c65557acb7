"""A study's Zarr store: what it was made from, its rounds of chunks, and its result."""

import json
import shutil
import uuid
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from hpcmfp import __version__
from hpcmfp.batch.checkpoint import Checkpoint
from hpcmfp.errors import InputError

FORMAT_VERSION = 1

_CHECKPOINTS = "checkpoints"
_DAMAGE = FileNotFoundError, ValueError, RuntimeError


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    values: np.ndarray
    description: str


class Output(NamedTuple):
    dimensions: tuple[str, ...]
    row_shape: tuple[int, ...]
    description: str


@dataclass(frozen=True)
class Round:
    """Independent rows of work. Each chunk of rows is one task, and one file of each output."""

    group: str  # "" for the store's root
    rows: int
    chunk_rows: int
    outputs: dict[str, Output]
    compute: Callable[[range, Checkpoint], dict[str, np.ndarray]]  # the outputs of these rows; it must pickle


def _flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {path: leaf for key, branch in tree.items() for path, leaf in _flatten(branch, f"{prefix}{key}.").items()}


def _write_attributes(folder: Path, change: Callable[[zarr.Group], None]) -> None:
    """Change the store, then refresh the consolidated metadata that xarray looks for."""
    change(zarr.open_group(folder, mode="r+", use_consolidated=False))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata|Object at")
        zarr.consolidate_metadata(folder)


class Store:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        try:
            found = self.attributes["hpcmfp_format"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = "is not an hpcmfp store" if self.path.exists() else "does not exist"
            raise InputError(f"{path} {cause}. A store is the folder that `hpcmfp run` makes for --out.") from error
        if found != FORMAT_VERSION:
            raise InputError(
                f"{path} has store format {found}, and this hpcmfp reads {FORMAT_VERSION}. Upgrade hpcmfp."
            )

    @classmethod
    def existing(cls, path: Path, identity: dict[str, Any]) -> Self | None:
        """The store of this very study, or None if the path is free. Anything else there is refused."""
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return None
        try:
            store = cls(path)
        except InputError as error:
            raise InputError(f"{error} It was left as it is: choose another --out.") from error
        theirs, ours = _flatten(store.attributes["identity"]), _flatten(json.loads(json.dumps(identity)))
        changes = [
            f"\n  {key}: {str(theirs.get(key))[:60]} there, {str(ours.get(key))[:60]} here"
            for key in theirs | ours
            if theirs.get(key) != ours.get(key)
        ]
        if changes:
            raise InputError(
                f"{path} holds another study, and was left as it is. Choose another --out.{''.join(changes)}"
            )
        return store

    @classmethod
    def create(cls, path: Path, identity: dict[str, Any], config: dict[str, Any]) -> Self:
        """`identity` is everything that the chunks depend on."""
        path = path.resolve()
        draft = path.with_name(f".{path.name}-{uuid.uuid4().hex}")  # renamed into place, so never seen half made
        attributes = {"hpcmfp_format": FORMAT_VERSION, "hpcmfp_version": __version__, "rounds": {}}
        try:
            zarr.create_group(draft, attributes=attributes | {"identity": identity, "config": config})
            draft.replace(path)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise InputError(f"Cannot make the store {path}: {error.strerror}. Choose another --out.") from error
        return cls(path)

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(zarr.open_group(self.path, mode="r", use_consolidated=False).attrs)

    def array(self, group: str, name: str) -> zarr.Array:
        return zarr.open_array(self.path / group / name, mode="r")

    def declare(self, rounds: Sequence[Round]) -> None:
        """Make the rounds' arrays. A round that is there already keeps its chunk size."""

        def create(root: zarr.Group) -> None:
            for work in new:
                group = root.require_group(work.group) if work.group else root
                for name, output in work.outputs.items():
                    _create_array(group, name, output, (work.rows, *output.row_shape), work.chunk_rows)
            root.update_attributes({"rounds": known | {work.group: list(work.outputs) for work in new}, "result": None})

        known = self.attributes["rounds"]
        if new := [work for work in rounds if work.group not in known or not self._outputs(work.group)]:
            _write_attributes(self.path, create)

    def _outputs(self, group: str) -> list[zarr.Array]:
        """The arrays of a declared round; none if one has been lost."""
        try:
            return [self.array(group, name) for name in self.attributes["rounds"][group]]
        except _DAMAGE:
            return []

    def _holds_result(self) -> bool:
        attributes = self.attributes
        try:
            return attributes.get("result") is not None and all(
                _checksum(np.asarray(self.array("", name)[...])) == checksum
                for name, checksum in attributes["result_crc32"].items()
            )
        except _DAMAGE:
            return False

    def chunks(self, group: str) -> list[tuple[range, bool]]:
        """Each chunk's rows, and whether it is done: every output passes its checksum and holds no NaN."""
        if not (arrays := self._outputs(group)):
            return [(range(0), False)]
        rows, size = arrays[0].shape[0], arrays[0].chunks[0]
        chunks = [range(start, min(start + size, rows)) for start in range(0, rows, size)]
        return [(chunk, all(_intact(array, chunk) for array in arrays)) for chunk in chunks]

    def blocks(self, group: str, name: str, rows: int = 2**17) -> Iterator[np.ndarray]:
        """An output in pieces whose bounds do not depend on its chunks, so that rounding cannot either."""
        array = self.array(group, name)
        return (np.asarray(array[start : start + rows]) for start in range(0, array.shape[0], rows))

    def progress(self) -> dict[str, Any]:
        done = [intact for group in self.attributes["rounds"] for _, intact in self.chunks(group)]
        complete = all(done) and self._holds_result()
        # With every chunk there but no result, the reduction counts as the one chunk to go.
        return {"done": sum(done), "total": len(done) + (all(done) and not complete), "complete": complete}

    def result(self) -> dict[str, Any]:
        progress = self.progress()
        if not progress["complete"]:
            raise InputError(
                f"{self.path} is not finished: {progress['done']} of {progress['total']} chunks are done. "
                "Repeat the `hpcmfp run` command to compute the rest."
            )
        return self.attributes["result"]

    def forget_result(self) -> None:
        if self.attributes.get("result") is not None:
            _write_attributes(self.path, lambda root: root.attrs.update(result=None))

    def finish(self, result: dict[str, Any], variables: dict[str, Variable], config: dict[str, Any]) -> None:
        def write(root: zarr.Group) -> None:
            for name, (dimensions, values, description) in variables.items():
                output = Output(dimensions, values.shape[1:], description)
                _create_array(root, name, output, values.shape, max(len(values), 1), values.dtype)[...] = values
            checksums = {name: _checksum(variable.values) for name, variable in variables.items()}
            root.update_attributes({"result": result, "result_crc32": checksums, "config": config})

        self.forget_result()
        shutil.rmtree(self.path / _CHECKPOINTS, ignore_errors=True)
        _write_attributes(self.path, write)

    def checkpoint_file(self, group: str, rows: range) -> Path:
        return self.path / _CHECKPOINTS / f"{group}-{rows.start}.npz"


def write_rows(store: Path, group: str, rows: range, values: dict[str, np.ndarray]) -> None:
    for name, value in values.items():
        if np.isnan(value).any():
            raise FloatingPointError(f"{name} is NaN in rows {rows.start} to {rows.stop - 1}")
        zarr.open_array(store / group / name, mode="r+")[rows.start : rows.stop] = value


def _create_array(
    group: zarr.Group, name: str, output: Output, shape: tuple[int, ...], chunk_rows: int, dtype: Any = float
) -> zarr.Array:
    return group.create_array(
        name,
        shape=shape,
        chunks=(chunk_rows, *(max(size, 1) for size in shape[1:])),
        dtype=dtype,
        fill_value=np.nan if np.dtype(dtype).kind == "f" else 0,
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        dimension_names=output.dimensions,
        attributes={"description": output.description},
        overwrite=True,
    )


def _checksum(values: np.ndarray) -> int:
    """With one bit pattern for NaN: a chunk that is all NaN is not written, and reads back as the fill value."""
    return zlib.crc32(np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes())


def _intact(array: zarr.Array, rows: range) -> bool:
    try:
        return not np.isnan(array[rows.start : rows.stop]).any()
    except _DAMAGE:
        return False
