"""A study's Zarr store: what it was made from, its rounds of chunks, and its result."""

import json
import math
import platform
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr

from hpcmfp import __version__
from hpcmfp.batch.store import drafts
from hpcmfp.batch.store.arrays import DAMAGE, Column, Output, Variable, read_variables, write_variables
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.errors import InputError

__all__ = ["Output", "Round", "Store", "Variable"]

FORMAT_VERSION = 1

_CHECKPOINTS = "checkpoints"
_LIBRARIES = "numpy", "numba", "scipy", "dask", "zarr"
_FEW_CHUNKS, _MOST_FILES = 256, 4096  # in a round that has grown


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


def _flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {path: leaf for key, branch in tree.items() for path, leaf in _flatten(branch, f"{prefix}{key}.").items()}


class Store:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        self._kept_groups: set[str] = set()  # those that this run has used, and that its result will need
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
            if made := cls.existing(path, identity):  # by another driver, just now
                return made
            raise InputError(f"Cannot make the store {path}: {error.strerror}. Choose another --out.") from error
        return cls(path)

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(zarr.open_group(self.path, mode="r", use_consolidated=False).attrs)

    def array(self, group: str, name: str) -> zarr.Array:
        return zarr.open_array(self.path / group / name, mode="r")

    def read(self, group: str, name: str) -> np.ndarray:
        return np.asarray(self.array(group, name)[...])

    def _group(self, name: str) -> zarr.Group:
        """Made, with its parents, where it is absent or damaged. The arrays in it stay."""
        group = zarr.open_group(self.path, mode="r+", use_consolidated=False)
        for depth in range(len(parts := Path(name).parts)):
            folder = self.path.joinpath(*parts[: depth + 1])
            try:
                group = zarr.open_group(folder, mode="r+", zarr_format=3, use_consolidated=False)
            except DAMAGE:
                (folder / "zarr.json").unlink(missing_ok=True)
                group = zarr.create_group(folder)
        return group

    def _consolidate(self) -> None:
        """Gather the metadata where xarray looks for it. This reads every array's, so it is done seldom."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata|Object at")
            zarr.consolidate_metadata(self.path)

    def declare(self, rounds: Sequence[Round]) -> None:
        """Make the rounds' arrays, or bring them to the rounds' sizes. A row must not depend on how many there are."""
        for work in rounds:
            columns = {name: Column.find(self.path / work.group / name) for name in work.outputs}
            stored = next((column for column in columns.values() if column), None)
            size = work.chunk_rows
            if stored:
                size = stored.chunk_rows if stored.rows == work.rows else work.chunk_rows_beside(stored.chunk_rows)
            known = self.attributes["rounds"]
            self._group(work.group)
            if work.group in known and all(c and (c.rows, c.chunk_rows) == (work.rows, size) for c in columns.values()):
                continue
            self.forget_result()
            for name, column in columns.items():
                if column:
                    column.refit(work.outputs[name], work.rows, size)
                else:
                    Column.create(self.path / work.group / name, work.outputs[name], work.rows, size)
            self._group("").update_attributes({"rounds": known | {work.group: list(work.outputs)}})
            if not work.group:
                self._consolidate()

    def keep(self, group: str, variables: dict[str, Variable], attributes: dict[str, Any]) -> None:
        """Save something that the driver made, in a group other than the root. `attributes` must be JSON."""
        self.forget_result()
        node = self._group(group)
        node.attrs.put(attributes | {"seal": write_variables(self.path / group, variables, attributes)})
        self._kept_groups.add(group)

    def kept(self, group: str) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """The arrays and attributes that were kept there; None if they are absent or damaged."""
        try:
            attributes: dict[str, Any] = dict(zarr.open_group(self.path / group, mode="r", zarr_format=3).attrs)
            seal = attributes.pop("seal")
            arrays = read_variables(self.path / group, seal, attributes)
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
            and read_variables(self.path, attributes["seal"], attributes["result"]) is not None
            and all(map(self.kept, attributes["kept"]))
        )

    def chunks(self, group: str) -> list[tuple[range, bool]]:
        """Each chunk's rows, and whether it is done: every output has its file, which passes its checksum."""
        found = [Column.find(self.path / group / name) for name in self.attributes["rounds"][group]]
        columns = [column for column in found if column]
        if len(columns) < len(found):
            return [(range(0), False)]
        return [(rows, all(column.holds(rows) for column in columns)) for rows in columns[0].chunks()]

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
        """With its arrays, so that a partial store cannot pass for a finished one."""
        if (attributes := self.attributes).get("result") is not None:
            self._group("").update_attributes({"result": None})
            for name in attributes["seal"]["arrays"]:
                shutil.rmtree(self.path / name, ignore_errors=True)

    def clear_drafts(self) -> None:
        """Of writers that were killed, or found the disk full."""
        for draft in list(self.path.rglob(f"*{drafts.SUFFIX}")):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)

    def finish(self, result: dict[str, Any], variables: dict[str, Variable], config: dict[str, Any]) -> None:
        self.forget_result()
        shutil.rmtree(self.path / _CHECKPOINTS, ignore_errors=True)
        self.clear_drafts()
        seal = write_variables(self.path, variables, result)
        self._consolidate()
        record: dict[str, Any] = {"result": result, "seal": seal, "kept": sorted(self._kept_groups), "config": config}
        record["versions"] = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        zarr.open_group(self.path, mode="r+").update_attributes(record)

    def checkpoint_file(self, group: str, rows: range) -> Path:
        return self.path / _CHECKPOINTS / f"{group.replace('/', '.')}-{rows.start}-{rows.stop}.npz"

    def holds(self, work: Round, rows: range) -> bool:
        return all(Column(self.path / work.group / name).holds(rows) for name in work.outputs)

    def write(self, work: Round, rows: range, values: dict[str, np.ndarray]) -> None:
        for name, output in work.outputs.items():
            if not output.allow_nan and np.isnan(values[name]).any():
                raise FloatingPointError(f"{name} is NaN in rows {rows.start} to {rows.stop - 1}")
            Column(self.path / work.group / name).write(rows, values[name])
