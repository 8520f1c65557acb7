"""Load something of the user's, named in a config."""

import hashlib
import pkgutil
import runpy
from pathlib import Path
from typing import Any

from hpcmfp.errors import InputError


def source_file(target: str) -> Path:
    place = target.rpartition(":")[0]
    return Path(place if place.endswith(".py") else pkgutil.resolve_name(place).__file__)


def load_object(key: str, target: Any) -> tuple[Any, str | None]:
    """The object at "file.py:name" or "package.module:name", and its file's hash. Anything else is the object."""
    if not isinstance(target, str):
        return target, None
    place, _, attribute = target.rpartition(":")
    try:
        # run_path leaves no module to import, so functions from a file are sent to workers by value.
        found = runpy.run_path(place)[attribute] if place.endswith(".py") else pkgutil.resolve_name(target)
        source = source_file(target).read_bytes()
    except SystemExit as error:
        raise InputError(
            f"{key} = {target} called sys.exit({error.code!r}) as it was imported. Put whatever it does as a script, "
            'such as reading its arguments, under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise InputError(
            f'{key} = {target} failed with {error!r}. Give "file.py:name" or "package.module:name". '
            "Whatever it imports must be installed, or on PYTHONPATH, so that workers find it too."
        ) from error
    return found, hashlib.sha256(source).hexdigest()
