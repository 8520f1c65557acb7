"""Every structure and parameter set under one choice of perturbations, as a round of the store."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.numerics.lanes import LANES
from hpcmfp.studies.catchment.simulator import Catchment

_TASK_SECONDS = 1.0  # long beside a task's overhead of a few milliseconds
_MOST_CHUNKS = 1024  # each is a file
_USUAL_ROWS = 2**15  # at most, so that a task on a short record stays small
_SERIES_VALUES = 2**22  # in a chunk
_VALUES_READ_AT_ONCE = 2**21


@dataclass(frozen=True)
class Experiment:
    """Rows run over structures, sets and then perturbations, which vary fastest. A member is a structure and set."""

    group: str
    catchment: Catchment
    sets: np.ndarray  # (structure, set, parameter), or with one row that all the structures share
    draws: int  # 0 for unperturbed runs
    series: bool

    @property
    def members(self) -> int:
        return len(self.catchment.structures) * self.sets.shape[1]

    @property
    def runs(self) -> int:
        return self.members * max(self.draws, 1)

    def _by_structure(self, rows: np.ndarray) -> Iterator[tuple[Catchment, np.ndarray, np.ndarray | None]]:
        members, draws = np.divmod(rows, max(self.draws, 1))
        structures, sets = np.divmod(members, self.sets.shape[1])
        numbers = self.catchment.structures
        for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(structures)) + 1):
            row = structures[part[0]]
            x = self.sets[row % len(self.sets), sets[part]]
            yield self.catchment.changed(structure=numbers[row]), x, draws[part] if self.draws else None

    def discharge(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([catchment.discharge(x, draws) for catchment, x, draws in self._by_structure(rows)])

    def __call__(self, rows: range, _: Checkpoint) -> dict[str, np.ndarray]:
        indices = np.arange(rows.start, rows.stop)
        if self.series:
            discharge = self.discharge(indices)
            return {"summary": self.catchment.summarise(discharge), "discharge": discharge.astype(np.float32)}
        parts = [catchment.summaries(x, draws) for catchment, x, draws in self._by_structure(indices)]
        return {"summary": np.concatenate(parts)}

    def round(self) -> Round:
        steps = len(self.catchment.forcing.time)
        outputs = {
            "summary": Output(("run", "output"), (len(self.catchment.outputs),), "NaN if failed", allow_nan=True)
        }
        filled = min(self.runs / len(self.catchment.structures) / LANES, 1)  # of a vector's lanes
        size = max(min(_TASK_SECONDS * filled / self.catchment.run_seconds, _USUAL_ROWS), self.runs / _MOST_CHUNKS)
        if self.series:
            outputs["discharge"] = Output(("run", "time"), (steps,), "mm/day", allow_nan=True, dtype="float32")
            size = min(size, _SERIES_VALUES / steps)
        return Round(self.group, self.runs, min(math.ceil(size / LANES) * LANES, self.runs), outputs, self)

    def stored(self, store: Store) -> Iterator[np.ndarray]:
        """The summaries of a few members at a time, as (member, perturbation, output)."""
        shape = max(self.draws, 1), len(self.catchment.outputs)
        rows = shape[0] * max(_VALUES_READ_AT_ONCE // math.prod(shape), 1)
        return (block.reshape(-1, *shape) for block in store.blocks(self.group, "summary", rows))
