"""The tasks that anneal a movie in windows, as rounds for the engine. They start from states in the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.evidence.brackets import STAGES
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation.chain import ramps, windows
from hpcmfp.percolation.chain.course import Course
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.windows import KEPT_DRAWS, Arrays, Window

SWEEP_WORK, FAULT, SWEEPS, FIRST_GAP = range(4)  # columns of a task's `summary`

_TASK_WORK = 3e6  # moves. Shorter rows share a task
_MOST_VALUES_IN_A_CHUNK = 2**22


class Rows(NamedTuple):
    """Where one window's states are in the store."""

    group: str
    first: int
    size: int
    survivors: tuple[int, ...]  # for each chain, which of those rows it goes on from


Reader = Callable[[Rows, str], np.ndarray]
Task = Callable[[Reader, Checkpoint | None], Arrays]


def read_rows(store: Store, rows: Rows, name: str) -> np.ndarray:
    values = np.asarray(store.array(rows.group, name)[rows.first : rows.first + rows.size])
    if np.isnan(values).any():
        raise OSError(f"A chunk of {store.path / rows.group / name} cannot be seen from this worker")
    return values


def random_state(seed: int, *counters: int) -> np.ndarray:
    return np.random.SeedSequence([seed, Stream.CHAINS, *counters]).generate_state(1, np.uint64)


def _summarised(window: Window, found: Arrays, sweeps: int) -> Arrays:
    faults = np.flatnonzero(found.pop("faults"))
    fault = window.target.timeline.gaps["number"][window.first + faults[0]] if len(faults) else -1
    return found | {"summary": np.array([found.pop("sweep_work"), fault, sweeps, window.first])}


def sketch(target: Target, random: np.ndarray, *_: object) -> Arrays:
    return {"state": windows.sketch(target, random.copy())}


def pilot(window: Window, sketches: Rows, chain: int, random: np.ndarray, read: Reader, _: object) -> Arrays:
    return _summarised(window, window.pilot(read(sketches, "state")[chain], random.copy()), 0)


def guess(window: Window, bounds: np.ndarray, random: np.ndarray, *_: object) -> Arrays:
    quantiles = ramps.draw_ramps(window.target, bounds, np.random.default_rng(random))
    return _summarised(window, window.guess(quantiles, random.copy()), 0)


@dataclass(frozen=True)
class Passes:
    """What the passes through one window start from."""

    window: Window
    start: Rows
    end: Rows
    ramp_bounds: np.ndarray | None

    def _draws(self, chain: int, random: np.ndarray, read: Reader) -> np.ndarray:
        """To fit the base to."""
        window = self.window
        if self.ramp_bounds is not None:  # A fit to the posterior is too loose to hold chains in a ramp.
            return ramps.draw_ramps(window.target, self.ramp_bounds, np.random.default_rng(random))[window.watched]
        # A base that had seen this chain's own draws would flatter its pass down.
        others = np.delete(read(self.end, "draws"), self.end.survivors[chain], axis=0)[:, : len(window.watched)]
        return windows.smoothed(np.concatenate(others, axis=1))

    def anneal(
        self, course: Course, chain: int, random: np.ndarray, read: Reader, checkpoint: Checkpoint | None
    ) -> Arrays:
        origin = self.start if course.upward else self.end
        state = read(origin, "state")[origin.survivors[chain]]
        resume = (checkpoint.load(), checkpoint.offer) if checkpoint else ()
        found = self.window.anneal(course, state, self._draws(chain, random, read), random.copy(), *resume)
        return _summarised(self.window, found, course.sweeps)

    def round_trip(self, store: Store, first: int, sweeps: int, chain: int, random: np.ndarray) -> np.ndarray:
        read = partial(read_rows, store)
        state = read(self.end, "state")[self.end.survivors[chain]]
        return self.window.round_trip(first, sweeps, state, self._draws(chain, random, read), random.copy())


def _compute(
    store: Store, tasks: Sequence[Task], outputs: dict[str, Output], rows: range, checkpoint: Checkpoint
) -> dict[str, np.ndarray]:
    """Only a chunk of one row is long enough to need the checkpoint. Short results are padded with zeros."""
    read = cache(partial(read_rows, store))
    values = {name: np.zeros((len(rows), *output.row_shape), output.dtype) for name, output in outputs.items()}
    for index, row in enumerate(rows):
        found = tasks[row](read, checkpoint if len(rows) == 1 else None)
        for name in outputs:
            values[name][index][tuple(map(slice, found[name].shape))] = found[name]
    return values


def outputs_for(target: Target, some: Sequence[Window] = (), gains: str | None = None) -> dict[str, Output]:
    """Of a sketch; or of tasks in these windows, whose gains are a "total", by "gap" or by "stage"."""
    about = "the blocks' quantiles, the steps' places, and their path"
    outputs = {"state": Output(("task", "value"), (target.state_size,), about, dtype="float32")}
    if some:
        shape = max(max(len(window.watched) for window in some), 1), KEPT_DRAWS
        outputs["draws"] = Output(("task", "block", "draw"), shape, "posterior quantiles", dtype="float32")
        about = "the work of a sweep; a gap that stayed impossible, or -1; the sweeps; the window's first gap"
        outputs["summary"] = Output(("task", "figure"), (4,), about)
    if gains == "total":
        outputs["gains"] = Output(("task", "window"), (1,), "ln weight gained")
    elif gains == "gap":
        longest = max(window.stop - window.first for window in some)
        outputs["gains"] = Output(("task", "gap"), (longest,), "ln weight gained in each gap of the window")
    elif gains == "stage":
        outputs["gains"] = Output(("task", "stage"), (STAGES,), "ln weight of each stage; up and down in turn")
    return outputs


def as_round(store: Store, group: str, tasks: Sequence[Task], outputs: dict[str, Output], longest_work: float) -> Round:
    values = sum(np.prod(output.row_shape) for output in outputs.values())
    chunk_rows = int(np.clip(min(_TASK_WORK / longest_work, _MOST_VALUES_IN_A_CHUNK / values), 1, len(tasks)))
    return Round(group, len(tasks), chunk_rows, outputs, partial(_compute, store, tasks, outputs))


def whole_state(store: Store, some: Sequence[Window], ends: Sequence[Rows], chain: int) -> np.ndarray:
    return windows.stitched(some, (read_rows(store, rows, "state")[rows.survivors[chain]] for rows in ends))


def descent(store: Store, window: Window, end: Rows, chain: int, random: np.ndarray) -> np.ndarray:
    return window.descent(read_rows(store, end, "state")[end.survivors[chain]], random.copy())


def posterior(target: Target, read_state: Callable[[], np.ndarray], random: np.ndarray) -> Arrays:
    return windows.posterior(target, read_state(), random.copy())
