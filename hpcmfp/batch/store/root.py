"""A store's root attributes, which say what study it holds, and the backup that restores them."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from hpcmfp import __version__
from hpcmfp.batch import journal
from hpcmfp.batch.store import drafts, metadata
from hpcmfp.batch.store.arrays import Column
from hpcmfp.batch.store.metadata import DAMAGE
from hpcmfp.errors import InputError

FORMAT_VERSION = 2  # format 1 differs only in that its attributes are nested, and not JSON text

_BACKUP = Path(journal.FOLDER, "root.backup")
_BACKED_UP = "hpcmfp_format", "hpcmfp_version", "identity", "config"  # the rest can be found or computed again
_AS_TEXT = "identity", "config", "rounds", "result", "seal", "kept", "versions"  # users may add attributes of their own


def _back_up(file: Path, attributes: dict[str, Any]) -> None:
    """It is written once, and flushed to the disk, so a crash that empties the latest zarr.json spares it."""
    with drafts.replacing(file) as stream:
        stream.write(json.dumps({key: attributes[key] for key in _BACKED_UP}).encode())
        stream.flush()
        os.fsync(stream.fileno())


def _restored(store: Path) -> dict[str, Any]:
    attributes = json.loads((store / _BACKUP).read_bytes())
    rounds: dict[str, list[str]] = {}
    for path, document in metadata.nodes(store):
        group, _, name = path.rpartition("/")
        if Column.describes_one(document) and not name.endswith(drafts.SUFFIX):
            rounds.setdefault(group, []).append(name)
    return attributes | {"rounds": rounds}


def _stored(store: Path) -> dict[str, Any]:
    attributes = metadata.read(store)["attributes"]
    if attributes["hpcmfp_format"] != FORMAT_VERSION:
        return attributes
    return attributes | metadata.from_text({key: attributes[key] for key in _AS_TEXT if key in attributes})


def read(store: Path) -> dict[str, Any]:
    """If zarr.json is lost or damaged, these are the attributes of a store that lacks only its result."""
    try:
        return _stored(store)
    except DAMAGE:
        return _restored(store)


def _write(store: Path, attributes: dict[str, Any], consolidate: bool) -> None:
    texts = metadata.as_text({key: attributes[key] for key in _AS_TEXT if key in attributes})
    document = metadata.group(attributes | texts | {"hpcmfp_format": FORMAT_VERSION})
    metadata.write(store, document | (metadata.consolidated(store) if consolidate else {}))


def update(store: Path, changes: dict[str, Any], consolidate: bool = False) -> None:
    """To `consolidate` is to gather all metadata where xarray looks for it, which reads that of every array."""
    attributes = read(store) | changes
    if not (store / _BACKUP).exists():
        _back_up(store / _BACKUP, attributes)
    _write(store, attributes, consolidate)


def is_free(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and all(entry.suffix == drafts.SUFFIX for entry in path.iterdir()))


def create(store: Path, identity: dict[str, Any], config: dict[str, Any]) -> None:
    """An empty folder that is there already is used as it is: it may be the working folder, or a mount point.

    The store comes to be in one step, which only one driver can take, as the folder with the backup is renamed.
    """
    attributes = {
        "hpcmfp_format": FORMAT_VERSION,
        "hpcmfp_version": __version__,
        "rounds": {},
        "identity": identity,
        "config": config,
    }
    draft = store / (uuid.uuid4().hex + drafts.SUFFIX)
    try:
        _back_up(draft / _BACKUP.name, attributes)
        draft.rename(store / _BACKUP.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _write(store, attributes, consolidate=False)


def check_format(store: Path, shown: Path | str) -> None:
    try:
        found = read(store)["hpcmfp_format"]
    except PermissionError as error:
        raise InputError(f"Cannot read {shown}: {error.strerror}. Ask its owner for access.") from error
    except (OSError, *DAMAGE) as error:
        if (store / journal.FOLDER / "1.json").exists():
            raise InputError(
                f"{shown} has lost its {metadata.FILE}, which says what study it holds, and has no backup of it. "
                "Restore that file from a copy of the store."
            ) from error
        cause = "is not an hpcmfp store" if store.exists() else "does not exist"
        raise InputError(f"{shown} {cause}. A store is the folder that `hpcmfp run` makes for --out.") from error
    if found not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{shown} has store format {found}, and this hpcmfp reads up to {FORMAT_VERSION}. Upgrade hpcmfp."
        )


def _flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {path: leaf for key, branch in tree.items() for path, leaf in _flatten(branch, f"{prefix}{key}.").items()}


def check_identity(shown: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuse a store whose chunks do not mean what this study's would."""
    theirs = _flatten(stored)
    ours = _flatten(json.loads(json.dumps(wanted)))
    changed = [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
    if "computation" in changed and "study" not in changed:
        raise InputError(
            f"{shown} was computed by another version of hpcmfp, whose work cannot be mixed with this version's. "
            "It was left as it is, and `hpcmfp report` still opens it. To run the study again, give a new --out."
        )
    if changed:
        lines = [f"\n  {key}: {str(theirs.get(key))[:60]} there, {str(ours.get(key))[:60]} here" for key in changed]
        raise InputError(f"{shown} holds another study, and was left as it is. Choose another --out.{''.join(lines)}")
