"""A wave's runs of the simulator, as rounds for the engine."""

import shutil
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.bayes_linear.emulator import LARGEST_OUTPUT
from hpcmfp.errors import InputError
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.simulator import RunFailed, Runner, without_diverged

_REASON_BYTES = 320


class Runs(NamedTuple):
    x: np.ndarray  # (run, input)
    y: np.ndarray  # (run, output), NaN where a run failed
    failure: str | None = None  # why the first that failed did so


@dataclass
class _RunRows:
    """With perturbations, row r is perturbation r % count at the point r // count."""

    runner: Runner
    names: list[str]
    points: np.ndarray
    outputs: int
    perturbations: int

    def __call__(self, rows: range, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        point, perturbation = np.divmod(np.arange(rows.start, rows.stop), self.perturbations or 1)
        arguments = dict(zip(self.names, self.points[point].T, strict=True))
        arguments |= {"perturbation": perturbation} if self.perturbations else {}
        state = checkpoint.load() or {
            "y": np.full((len(rows), self.outputs), np.nan),
            "failure": np.zeros((len(rows), _REASON_BYTES), np.uint8),
            "done": np.array(0),
        }

        def attempt(start: int, stop: int) -> None:
            try:
                part = {name: values[start:stop] for name, values in arguments.items()}
                state["y"][start:stop] = self.runner(part, lambda: checkpoint.offer(state))
            except RunFailed as failure:
                if stop - start > 1:  # halved, so that one bad run does not take others with it
                    attempt(start, (start + stop) // 2)
                    attempt((start + stop) // 2, stop)
                else:
                    reason = list(str(failure).encode()[:_REASON_BYTES])
                    state["failure"][start, : len(reason)] = reason

        while (start := int(state["done"])) < len(rows):
            checkpoint.offer(state)
            attempt(start, stop := len(rows) if self.runner.together else start + 1)
            state["done"] = np.array(stop)
        return {"x": self.points[point], "y": without_diverged(state["y"]), "failure": state["failure"]}


def simulator_round(setup: Setup, number: int, kind: str, points: np.ndarray) -> Round:
    """`kind` is "runs", "fast_runs" or "experiments". Each row holds its own inputs."""
    simulator = setup.simulator
    runner, count = simulator.fast if kind == "fast_runs" else simulator.run, len(simulator.outputs)
    assert runner
    perturbations = simulator.perturbations if kind == "experiments" else 0
    outputs = {
        "x": Output(("run", "input"), points.shape[1:], "the run's inputs"),
        "y": Output(("run", "output"), (count,), "its outputs; NaN if it failed", allow_nan=True),
        "failure": Output(("run", "byte"), (_REASON_BYTES,), "why it failed, in UTF-8", dtype="uint8"),
    }
    rows = len(points) * (perturbations or 1)
    compute = _RunRows(runner, setup.inputs[: points.shape[1]], points, count, perturbations)
    size, grain = (simulator.chunk_size, None) if simulator.chunk_size else (runner.chunk_rows(rows), runner.grain)
    return Round(f"wave{number}/{kind}", rows, size, outputs, compute, grain)


def read_runs(store: Store, group: str) -> Runs:
    """A round in which every run failed is forgotten, so that it is run again once the cause is mended."""
    x, y = (store.read(group, name) for name in ("x", "y"))
    if not len(failed := np.flatnonzero(np.isnan(y).any(axis=1))):
        return Runs(x, y)
    reason = bytes(np.asarray(store.array(group, "failure")[int(failed[0])])).rstrip(b"\0").decode(errors="replace")
    reason = reason or f"an output was not a number, or was larger than {LARGEST_OUTPUT:g}"
    if np.isnan(y).all():
        shutil.rmtree(store.path / group / "y")
        raise InputError(f"All {len(y)} runs of {group} failed. The first, at {x[0].tolist()}: {reason}")
    return Runs(x, y, reason)
