"""Cuts and their emulators in the store, as numbers and JSON."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Store, Variable
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.implausibility import Cut, Target
from hpcmfp.bayes_linear.region import Region
from hpcmfp.config import strict_json
from hpcmfp.errors import InputError

Kept = tuple[dict[str, np.ndarray], dict[str, Any]]


def pack(targets: Mapping[str, Target]) -> tuple[dict[str, Variable], dict[str, Any]]:
    """One array for all the emulators, as a file for each of their parts would burden a cluster's file system."""
    arrays: list[np.ndarray] = []

    def stow(emulator: Emulator) -> dict[str, Any]:
        layout, start = {}, sum(array.size for array in arrays)
        for name, array in emulator.to_arrays().items():
            layout[name], start = {"start": start, "shape": array.shape}, start + array.size
            arrays.append(array.ravel())
        return layout

    described = [
        {"name": name} | {key: stow(item) if isinstance(item, Emulator) else item for key, item in vars(target).items()}
        for name, target in targets.items()
    ]
    numbers = Variable(("number",), np.concatenate([[], *arrays]), "the emulators' arrays, laid out as in `targets`")
    return {"emulators": numbers}, {"targets": strict_json(described)}


def unpack(kept: Kept) -> dict[str, Target]:
    def restore(item: Any) -> Any:
        if not isinstance(item, dict):
            return np.nan if item is None else item
        numbers = kept[0]["emulators"]
        ends = {name: place["start"] + int(np.prod(place["shape"])) for name, place in item.items()}
        return Emulator.from_arrays({k: numbers[at["start"] : ends[k]].reshape(at["shape"]) for k, at in item.items()})

    return {
        one["name"]: Target(**{key: restore(item) for key, item in one.items() if key != "name"})
        for one in kept[1]["targets"]
    }


def unpack_cut(kept: Kept) -> Cut:
    settings = kept[1]["settings"]
    return Cut(unpack(kept), settings["cutoff"], settings["nth"], kept[0].get("correlation"))


def finished_waves(store: Store) -> Iterator[Kept]:
    for number in count(1):
        if (kept := store.kept(f"wave{number}/cut")) is None:
            return
        yield kept


def stored_box(identity: dict[str, Any]) -> Box:
    return Box(np.array(identity["bounds"]), np.isin(identity["inputs"], identity.get("log", [])))


def load_region(store: Path | str) -> Region:
    """The region that a finished history match's waves leave, with their cuts, targets and emulators."""
    found = Store(store)
    if (identity := found.attributes["identity"])["study"] != "history_match":
        raise InputError(f"{store} holds no history match, so it has no region. Use `hpcmfp.load`.")
    found.result()  # refuses an unfinished store
    box = stored_box(identity)
    return Region(box.bounds, list(map(unpack_cut, finished_waves(found))), box.log)
