"""Cuts and their emulators in the store, as numbers and JSON."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Store, Variable
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.bayes_linear.implausibility import Cut, Target
from hpcmfp.bayes_linear.region import Region
from hpcmfp.config import strict_json
from hpcmfp.errors import InputError

Kept = tuple[dict[str, np.ndarray], dict[str, Any]]


class _Numbers:
    """One array for all the emulators, as a file for each of their parts would burden a cluster's file system."""

    def __init__(self) -> None:
        self._arrays = [np.empty(0)]
        self._size = 0
        self._starts: dict[bytes, int] = {}

    def add(self, item: Emulator | Failures) -> dict[str, Any]:
        """Its layout. Equal arrays, such as the runs' inputs, are kept once."""
        layout = {}
        for name, array in item.to_arrays().items():
            key = hashlib.sha256(array.tobytes()).digest()
            if key not in self._starts:
                self._starts[key] = self._size
                self._arrays.append(array.ravel())
                self._size += array.size
            layout[name] = {"start": self._starts[key], "shape": array.shape}
        return layout

    def variable(self) -> Variable:
        return Variable(("number",), np.concatenate(self._arrays), "the emulators' arrays, laid out as in `targets`")


def pack(targets: Mapping[str, Target], failures: Failures | None = None) -> tuple[dict[str, Variable], dict[str, Any]]:
    numbers = _Numbers()
    described = [
        {"name": name}
        | {key: numbers.add(item) if isinstance(item, Emulator) else item for key, item in vars(target).items()}
        for name, target in targets.items()
    ]
    attributes = {"targets": described} | ({"failures": numbers.add(failures)} if failures else {})
    return {"emulators": numbers.variable()}, strict_json(attributes)


def pack_cut(cut: Cut) -> tuple[dict[str, Variable], dict[str, Any]]:
    variables, attributes = pack(cut.targets, cut.failures)
    if cut.correlation is not None:
        variables["correlation"] = Variable(("target", "other_target"), cut.correlation, "of the discrepancies")
    return variables, attributes


def _reader(kept: Kept) -> Callable[[dict[str, Any]], dict[str, np.ndarray]]:
    """From a layout to its arrays. What is kept once is one object, and so is sent to workers once."""

    @cache
    def view(start: int, *shape: int) -> np.ndarray:
        return kept[0]["emulators"][start : start + math.prod(shape)].reshape(shape)

    return lambda layout: {name: view(place["start"], *place["shape"]) for name, place in layout.items()}


def unpack(kept: Kept) -> dict[str, Target]:
    read = _reader(kept)

    def restore(item: Any) -> Any:
        if isinstance(item, dict):
            return Emulator.from_arrays(read(item))
        return np.nan if item is None else item

    return {
        one["name"]: Target(**{key: restore(item) for key, item in one.items() if key != "name"})
        for one in kept[1]["targets"]
    }


def unpack_cut(kept: Kept) -> Cut:
    arrays, attributes = kept
    settings = attributes["settings"]
    failures = Failures.from_arrays(_reader(kept)(attributes["failures"])) if "failures" in attributes else None
    return Cut(unpack(kept), settings["cutoff"], settings["nth"], arrays.get("correlation"), failures)


def prefix_of(structure: int | None) -> str:
    """Of a match's groups. A store has one match, or one for each of several structures."""
    return "" if structure is None else f"structure{structure}/"


def region_group(structure: int | None) -> str:
    return "" if structure is None else f"{prefix_of(structure)}left"


@dataclass(frozen=True)
class StoredMatch:
    store: Store
    structure: int | None = None

    @property
    def prefix(self) -> str:
        return prefix_of(self.structure)

    @property
    def _space(self) -> dict[str, Any]:
        identity = self.store.attributes["identity"]
        return identity if self.structure is None else identity["structures"][str(self.structure)]

    @property
    def inputs(self) -> list[str]:
        return self._space["inputs"]

    @property
    def box(self) -> Box:
        space = self._space
        return Box(np.array(space["bounds"]), np.isin(space["inputs"], space.get("log", [])))

    def finished_waves(self) -> Iterator[Kept]:
        for number in count(1):
            if (kept := self.store.kept(f"{self.prefix}wave{number}/cut")) is None:
                return
            yield kept


def load_region(store: Path | str, structure: int | None = None) -> Region:
    """Rebuild the region that a finished history match leaves, with its cuts, targets and emulators.

    A point has its inputs in the order of the store's array `input`, which is that of `[inputs]`.

    Args:
        store: The folder that was given as `out`.
        structure: In a match of several FUSE structures, the one whose region is wanted.

    Raises:
        InputError: The store holds no finished history match, or none of that structure.
    """
    found = Store(store)
    if (identity := found.attributes["identity"])["study"] != "history_match":
        raise InputError(f"{store} holds no history match, so it has no region. Use `hpcmfp.load`.")
    found.result()  # refuses an unfinished store
    several = [int(number) for number in identity.get("structures", ())]
    own = identity.get("fuse", {}).get("structure", ())
    if structure not in (several or own) and (several or structure is not None):
        advice = f"Give `structure`, as one of {', '.join(map(str, several))}" if several else "Leave `structure` out"
        raise InputError(f"{store} has no region for structure={structure}. {advice}.")
    match = StoredMatch(found, structure if several else None)
    return Region(match.box.bounds, list(map(unpack_cut, match.finished_waves())), match.box.log)
