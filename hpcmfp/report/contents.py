"""A store's report: the sections of its kind of study, then its provenance.

Each kind has a module with `sections(store, result)`, whose first section is what `hpcmfp run` prints. It may also have
`unfinished_sections(store)`, for a store that holds no result yet.
"""

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from hpcmfp.batch.store.store import Store
from hpcmfp.report.provenance import provenance
from hpcmfp.report.render.parts import Section
from hpcmfp.studies.kinds import KINDS


def _kind(store: Store) -> str:
    return store.attributes["identity"]["study"]


def _module(store: Store) -> ModuleType:
    return import_module(KINDS[_kind(store)].report)


def title(store: Store) -> str:
    return f"{_kind(store).replace('_', ' ').capitalize()} study: {store.path.name}"


def summary(store: Store, result: dict[str, Any]) -> Section:
    return next(iter(_module(store).sections(store, result)))


def sections(store: Store) -> Iterator[Section]:
    progress = store.progress()
    module = _module(store)
    if progress["complete"]:
        yield from module.sections(store, store.attributes["result"])
    else:
        state = (
            f"This study is not finished: {progress['done']} of the {progress['total']} chunks begun so far are done."
        )
        yield Section("Progress", [f"{state} If it is not running, repeat the `hpcmfp run` command to go on."])
        yield from getattr(module, "unfinished_sections", lambda _: ())(store)
    yield provenance(store)
