"""Where each wave runs, and which runs its emulators then use."""

from typing import Any, NamedTuple

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.bayes_linear.designs import latin_hypercube, space_filling
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.bayes_linear.region import Region
from hpcmfp.bayes_linear.runs import equal_rows
from hpcmfp.errors import InputError
from hpcmfp.studies.history.config import Wave
from hpcmfp.studies.history.rounds import KINDS, Runs
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.space import Space

TOPPED_UP_TO = 1000  # a smaller design is joined by earlier runs that are still in the region

_LEAST_WORKING = 0.1  # with a smaller share of the region likely to work, runs must find out about the rest


class Request(NamedTuple):
    runs: int
    inputs: int  # the first so many of the space's
    seed: list[int]


def request(setup: Setup, number: int, kind: str) -> Request:
    wave = setup.waves[number - 1]
    inputs = len(setup.simulator.inputs) + bool(kind == "experiments" and wave.magnitude)
    return Request(getattr(wave, kind), inputs, [setup.seed, number, KINDS.index(kind)])


def in_box(space: Space, wanted: Request) -> np.ndarray:
    unit = latin_hypercube(wanted.runs, wanted.inputs, np.random.default_rng(wanted.seed))
    return space.at_choices(space.box.first(wanted.inputs).from_unit(unit))


def in_region(space: Space, sample: np.ndarray, failures: Failures | None, wanted: Request) -> np.ndarray:
    """Among a sample of the region, where the simulator is likely to work."""
    points = space.at_choices(sample[:, : wanted.inputs])
    points = points[equal_rows(points)[0]]
    if failures and (working := ~failures.likely(points)).sum() >= max(wanted.runs, _LEAST_WORKING * len(points)):
        points = points[working]
    unit = space.box.first(wanted.inputs).to_unit(points)
    return points[space_filling(unit, wanted.runs, np.random.default_rng(wanted.seed))]


def room_for_earlier(wanted: int, new: Runs | None) -> int:
    return max(wanted, TOPPED_UP_TO) - wanted if new else wanted


def still_inside(space: Space, region: Region, seed: list[int], task: tuple[np.ndarray, int]) -> np.ndarray:
    """The rows of x at up to so many distinct inputs in the region. Replicates stay together."""
    x, room = task
    firsts, kinds = equal_rows(x)
    inside = np.flatnonzero(region.contains(space.completed(x[firsts])))
    if len(inside) > room:
        unit = space.box.first(x.shape[1]).to_unit(x[firsts[inside]])
        inside = inside[space_filling(unit, room, np.random.default_rng(seed))]
    return np.flatnonzero(np.isin(kinds, inside))


def find_failures(space: Space, x: np.ndarray, failed: np.ndarray) -> Failures | None:
    """An input fails if all its replicates do."""
    box = space.box.first(x.shape[1])
    firsts, kinds = equal_rows(x)
    used = box.holds(x[firsts])
    return Failures.fit(x[firsts][used], (np.bincount(kinds, ~failed) == 0)[used], box)


def kinds_to_run(setup: Setup, wave: Wave) -> list[str]:
    return [kind for kind in KINDS if getattr(wave, kind) and setup.simulator.run]


def basis_of(setup: Setup, number: int) -> dict[str, Any]:
    """All that a wave's design depends on."""
    settings = [setup.settings(earlier) for earlier in range(1, number + 1)]
    settings[-1] = {key: settings[-1][key] for key in (*KINDS, "magnitude", "replicates")}
    settings[-1]["perturbations"] = setup.simulator.perturbations
    basis: dict[str, Any] = {}
    for at, wave in enumerate(settings, 1):
        outputs = wave.pop("outputs", None)
        basis |= {f"waves[{at}].{key}": item for key, item in wave.items()}
        if outputs:
            basis[f"waves[{at}].outputs"] = sorted(outputs)
            basis |= {f"outputs.{name}.{key}": item for name in outputs for key, item in outputs[name].items()}
    return basis


def check_waves(setup: Setup, store: Store) -> None:
    """Waves may be added, and the last cut again. Whatever has led to runs must stay as it was."""
    count = len(setup.waves)
    advice = "It was left as it is. Undo the change, or choose another --out."
    if store.kept(setup.group(count + 1, "design")):
        raise InputError(f"{store.path} holds more than the config's {count} waves. {advice}")
    for number in range(1, count + 1):
        theirs = (store.kept(setup.group(number, "design")) or ({}, {}))[1]
        ours = basis_of(setup, number)
        if key := next((key for key in theirs if key in ours and theirs[key] != ours[key]), None):
            change = f"{key} = {theirs[key]}, not {ours[key]}"
            raise InputError(f"Wave {number} in {store.path} was designed with {change}. {advice}")
