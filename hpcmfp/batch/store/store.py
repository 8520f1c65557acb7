"""A study's Zarr store: what it was made from, its rounds of chunks, and its result."""

import math
import os
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr

from hpcmfp.batch.store import drafts, metadata, root
from hpcmfp.batch.store.arrays import Column, Output, Variable, read_variables, write_variables
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.metadata import DAMAGE
from hpcmfp.errors import InputError

__all__ = ["Output", "Round", "Store", "Variable"]

_MANIFEST = "seal"  # the attribute that names the arrays which the driver wrote in a group, with their checksum
_CHECKPOINTS = "checkpoints"
_LIBRARIES = "numpy", "numba", "scipy", "dask", "zarr"
_FEW_CHUNKS = 256  # a round that has grown keeps its chunk size up to this many chunks
_MOST_FILES = 4096  # or up to this many files, if its chunks are not far too small


@dataclass(frozen=True)
class Round:
    """Independent rows of work. Each chunk of rows is one task, and one file of each output."""

    group: str  # "" for the store's root; may be nested, as "wave1/runs"
    rows: int
    chunk_rows: int
    outputs: dict[str, Output]
    compute: Callable[[range, Checkpoint], dict[str, np.ndarray]]  # the outputs of these rows; it must pickle
    grain: int | None = None  # if given, chunks may be of any multiple of this many rows

    def shared_by(self, cores: int | None) -> "Round":
        """With no more chunks, and about as many for each core, so that no last few keep the rest waiting."""
        if not (cores and self.grain and (each := math.ceil(self.rows / self.chunk_rows) // cores)):
            return self
        return replace(self, chunk_rows=math.ceil(self.rows / (each * cores * self.grain)) * self.grain)

    def chunk_rows_beside(self, stored: int) -> int:
        """A round that is there already keeps its chunk size, unless it has outgrown it."""
        wanted = math.ceil(self.rows / self.chunk_rows)
        bearable = max(wanted, _FEW_CHUNKS, min(4 * wanted, _MOST_FILES // len(self.outputs)))
        return stored if self.rows <= bearable * stored else self.chunk_rows


class Store:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        self._kept_groups: set[str] = set()  # those that this run has used, and that its result will need
        root.check_format(self.path, shown=path)

    @classmethod
    def existing(cls, path: Path, identity: dict[str, Any]) -> Self | None:
        """The store of this very study, or None if the path is free. Anything else there is refused."""
        if root.is_free(path):
            return None
        try:
            store = cls(path)
        except InputError as error:
            raise InputError(f"{error} It was left as it is: choose another --out.") from error
        root.check_identity(path, store.attributes["identity"], identity)
        return store

    @classmethod
    def create(cls, path: Path, identity: dict[str, Any], config: dict[str, Any]) -> Self:
        """`identity` is everything that the chunks depend on."""
        try:
            root.create(path.resolve(), identity, config)
        except OSError as error:
            if made := cls.existing(path, identity):  # by another driver, just now
                return made
            raise InputError(f"Cannot make the store {path}: {error.strerror}. Choose another --out.") from error
        return cls(path)

    @property
    def attributes(self) -> dict[str, Any]:
        return root.read(self.path)

    @property
    def result_arrays(self) -> list[str]:
        """The names of the arrays that a finished store holds at its root."""
        return self.attributes[_MANIFEST]["arrays"]

    def array(self, group: str, name: str) -> zarr.Array:
        return zarr.open_array(self.path / group / name, mode="r")

    def read(self, group: str, name: str) -> np.ndarray:
        folder = self.path / group / name
        if Column.describes_one(metadata.read(folder)):
            return Column(folder).read()
        return np.asarray(self.array(group, name)[...])

    def _make_group(self, name: str) -> None:
        """With its parents, where it is absent or damaged. The arrays in it stay."""
        folder = self.path
        for part in Path(name).parts:
            folder /= part
            if not metadata.is_group(folder):
                metadata.write(folder, metadata.group({}))

    def declare(self, rounds: Sequence[Round]) -> None:
        """Make the rounds' arrays, or bring them to the rounds' sizes. A row must not depend on how many there are."""
        known = self.attributes["rounds"]
        changed: dict[str, list[str]] = {}
        for work in rounds:
            columns = {name: Column.find(self.path / work.group / name) for name in work.outputs}
            stored = next((column for column in columns.values() if column), None)
            size = work.chunk_rows
            if stored:
                size = stored.chunk_rows if stored.rows == work.rows else work.chunk_rows_beside(stored.chunk_rows)
            self._make_group(work.group)
            fits = all(column and (column.rows, column.chunk_rows) == (work.rows, size) for column in columns.values())
            if fits and set(known.get(work.group, ())) == set(work.outputs):
                continue
            if not changed:
                self.forget_result()
            for name, column in columns.items():
                if column:
                    column.refit(work.outputs[name], work.rows, size)
                else:
                    Column.create(self.path / work.group / name, work.outputs[name], work.rows, size)
            changed[work.group] = list(work.outputs)
        if changed:
            root.update(self.path, {"rounds": known | changed}, consolidate="" in changed)

    def keep(self, group: str, variables: dict[str, Variable], attributes: dict[str, Any]) -> None:
        """Save something that the driver made, in a group other than the root. `attributes` must be JSON."""
        self.forget_result()
        self._make_group(group)
        manifest = write_variables(self.path / group, variables, attributes)
        metadata.write(self.path / group, metadata.group(metadata.as_text(attributes | {_MANIFEST: manifest})))
        self._kept_groups.add(group)

    def kept(self, group: str) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """The arrays and attributes that were kept there; None if they are absent or damaged."""
        try:
            attributes = metadata.read(self.path / group)["attributes"]
            if isinstance(attributes[_MANIFEST], str):  # not so in format 1
                attributes = metadata.from_text(attributes)
            manifest = attributes.pop(_MANIFEST)
            arrays = read_variables(self.path / group, manifest, attributes)
        except DAMAGE:
            return None
        if arrays is None:
            return None
        self._kept_groups.add(group)
        return arrays, attributes

    def _holds_result(self) -> bool:
        attributes = self.attributes
        return (
            attributes.get("result") is not None
            and read_variables(self.path, attributes[_MANIFEST], attributes["result"]) is not None
            and all(map(self.kept, attributes["kept"]))
        )

    def chunks(self, group: str) -> list[tuple[range, bool]]:
        """Each chunk's rows, and whether it is done: every output has its file, which passes its checksum."""
        return self._chunks(group, self.attributes["rounds"][group])

    def _chunks(self, group: str, names: list[str]) -> list[tuple[range, bool]]:
        columns = [column for name in names if (column := Column.find(self.path / group / name))]
        if len(columns) < len(names) or len({(column.rows, column.chunk_rows) for column in columns}) > 1:
            return [(range(0), False)]
        done = map(all, zip(*(column.done() for column in columns), strict=True))
        return list(zip(columns[0].chunks(), done, strict=True))

    def blocks(self, group: str, name: str, rows: int = 2**17) -> Iterator[np.ndarray]:
        """An output in pieces whose bounds do not depend on its chunks, so that rounding cannot either."""
        array = self.array(group, name)
        return (np.asarray(array[start : start + rows]) for start in range(0, array.shape[0], rows))

    def progress(self) -> dict[str, Any]:
        rounds = self.attributes["rounds"]
        done = [intact for group, names in rounds.items() for _, intact in self._chunks(group, names)]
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
        """With its arrays, so that a partial store cannot pass for a finished one."""
        if (attributes := self.attributes).get("result") is not None:
            root.update(self.path, {"result": None})
            for name in attributes[_MANIFEST]["arrays"]:
                shutil.rmtree(self.path / name, ignore_errors=True)

    def clear_drafts(self) -> None:
        """Of writers that were killed, or found the disk full."""
        for parent, folders, files in os.walk(self.path):
            for draft in (Path(parent, name) for name in folders + files if name.endswith(drafts.SUFFIX)):
                if draft.is_dir():
                    shutil.rmtree(draft)
                else:
                    draft.unlink(missing_ok=True)

    def finish(self, result: dict[str, Any], variables: dict[str, Variable], config: dict[str, Any]) -> None:
        self.forget_result()
        shutil.rmtree(self.path / _CHECKPOINTS, ignore_errors=True)
        self.clear_drafts()
        record = {
            "result": result,
            _MANIFEST: write_variables(self.path, variables, result),
            "kept": sorted(self._kept_groups),
            "config": config,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        }
        root.update(self.path, record, consolidate=True)

    def checkpoint_file(self, group: str, rows: range) -> Path:
        return self.path / _CHECKPOINTS / f"{group.replace('/', '.')}-{rows.start}-{rows.stop}.npz"

    def holds(self, work: Round, rows: range) -> bool:
        return all(Column(self.path / work.group / name).holds(rows) for name in work.outputs)

    def write(self, work: Round, rows: range, values: dict[str, np.ndarray]) -> None:
        for name, output in work.outputs.items():
            if not output.allow_nan and np.isnan(values[name]).any():
                raise FloatingPointError(f"{name} is NaN in rows {rows.start} to {rows.stop - 1}")
            Column(self.path / work.group / name).write(rows, values[name])
