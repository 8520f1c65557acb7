"""What rounds of work will take, from timing a few of their rows."""

import math
import os
import sys
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import psutil

from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Round
from hpcmfp.batch.timing import computing_seconds

_SAMPLE_SECONDS = 0.3
_COMPILING_SECONDS = 120  # a first call that is shorter may have been mostly compilation
_TASK_OVERHEAD_SECONDS = 0.005
_NEARLY_SHORTEST = 1.1  # more cores are said to help until the run is within this factor of its critical path
_COPIES_OF_A_CHUNK = 4  # in a worker, as it is computed, padded and compressed


@dataclass(frozen=True)
class Bound(Round):
    """A round whose size is only predicted, and whose rows cost `factor` times what `compute` takes for them."""

    factor: float = 1.0


class _Unsaved(Checkpoint):
    def __init__(self) -> None:
        super().__init__(Path(), lambda: False)

    def load(self) -> None:
        return None

    def offer(self, state: object, share: float = 0.0) -> None:
        pass


def _cpu_seconds() -> float:
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def _row_seconds(work: Round) -> float:
    def timed(rows: int) -> float:
        wall = time.perf_counter()
        cpu = _cpu_seconds()
        work.compute(range(rows), _Unsaved())
        return computing_seconds(_cpu_seconds() - cpu, time.perf_counter() - wall)

    rows = min(work.grain or 1, work.chunk_rows)
    if (seconds := timed(rows)) < _COMPILING_SECONDS:
        while (seconds := timed(rows)) < _SAMPLE_SECONDS and rows < work.chunk_rows:
            rows = min(4 * rows, work.chunk_rows)
    return seconds / rows


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _describe(work: Round, row_seconds: float) -> dict[str, Any]:
    tasks = math.ceil(work.rows / work.chunk_rows)
    outputs = work.outputs.values()
    row_bytes = sum(math.prod(output.row_shape) * np.dtype(output.dtype).itemsize for output in outputs)
    row_seconds *= work.factor if isinstance(work, Bound) else 1
    return {
        "group": work.group,
        "predicted": isinstance(work, Bound),
        "rows": work.rows,
        "tasks": tasks,
        "task_seconds": min(work.chunk_rows, work.rows) * row_seconds + _TASK_OVERHEAD_SECONDS,
        "core_hours": (work.rows * row_seconds + tasks * _TASK_OVERHEAD_SECONDS) / 3600,
        "chunk_bytes": work.chunk_rows * row_bytes,
        "store_bytes": work.rows * row_bytes,
        "files": (tasks + 1) * len(outputs) + 1,
    }


def _stages(parts: list[dict[str, Any]]) -> list[tuple[float, float]]:
    """The seconds of work, and of the longest task, in each of the stages that follow one another.

    Rounds run side by side if their groups have one parent, as those of a wave do.
    """
    stages: dict[PurePosixPath, list[dict[str, Any]]] = {}
    for part in parts:
        stages.setdefault(PurePosixPath(part["group"]).parent, []).append(part)
    return [
        (3600 * sum(part["core_hours"] for part in stage), max(part["task_seconds"] for part in stage))
        for stage in stages.values()
    ]


def forecast(rounds: Sequence[Round], cores: int, threads: int) -> dict[str, Any]:
    """For `cores` in all, and `threads` of them in each worker process."""
    seconds = {id(work.compute): _row_seconds(work) for work in {id(work.compute): work for work in rounds}.values()}
    parts = [_describe(work, seconds[id(work.compute)]) for work in rounds]
    totals = {key: sum(part[key] for part in parts) for key in ("tasks", "core_hours", "store_bytes", "files")}
    largest = max((part["chunk_bytes"] for part in parts), default=0)
    stages = _stages(parts)

    def wall_seconds(cores: float) -> float:
        return sum(max(work / cores, longest) for work, longest in stages)

    shortest = wall_seconds(math.inf)
    counts = range(1, totals["tasks"] + 1)
    useful = 1 + bisect_left(counts, True, key=lambda count: wall_seconds(count) <= _NEARLY_SHORTEST * shortest)
    return totals | {
        "predicted": any(part["predicted"] for part in parts),
        "cores": cores,
        "hours": wall_seconds(cores) / 3600,
        "critical_path_seconds": shortest,
        "useful_cores": useful,
        "process_bytes": _peak_bytes() + threads * _COPIES_OF_A_CHUNK * largest,
        "rounds": parts,
    }
