"""A wave's runs of the simulator, as rounds for the engine."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round, Store
from hpcmfp.bayes_linear.runs import LARGEST_OUTPUT
from hpcmfp.errors import InputError
from hpcmfp.studies.history.host import RunFailed
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.simulator import Runner, without_diverged

KINDS = "runs", "fast_runs", "experiments"
CONTROLS = "controls"  # unperturbed runs at the experiments' inputs

_REASON_BYTES = 320
_SEEDS = 2**31 - 1  # any language's generator takes 1 to this


class Runs(NamedTuple):
    x: np.ndarray  # (run, input)
    y: np.ndarray  # (run, output), NaN where a run failed
    failure: str | None = None  # where and why the first that failed did so


def joined(parts: Sequence[Runs]) -> Runs:
    return Runs(np.vstack([runs.x for runs in parts]), np.vstack([runs.y for runs in parts]))


@dataclass
class _RunRows:
    """Each point has `repeats` consecutive rows: its replicates, or its perturbations."""

    runner: Runner
    names: list[str]
    points: np.ndarray
    outputs: int
    repeats: int
    perturbed: bool
    seeds: np.ndarray | None  # for each row

    def __call__(self, rows: range, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        point, repeat = np.divmod(np.arange(rows.start, rows.stop), self.repeats)
        seeds = {} if self.seeds is None else {"seed": self.seeds[rows.start : rows.stop]}
        arguments = seeds | dict(zip(self.names, self.points[point].T, strict=True))
        arguments |= {"perturbation": repeat} if self.perturbed else {}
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
        return {"x": self.points[point], "y": without_diverged(state["y"]), "failure": state["failure"]} | seeds


def _seeds(setup: Setup, number: int, kind: str, points: int, repeats: int) -> np.ndarray | None:
    """An experiment's runs and its control share one seed, so that the simulator's own noise is not counted again."""
    if not (setup.simulator.stochastic or setup.waves[number - 1].replicates != 1):
        return None
    rng = np.random.default_rng([setup.seed, number, 5, KINDS.index("experiments" if kind == CONTROLS else kind)])
    sharing = repeats if kind == "experiments" else 1
    return np.repeat(1 + rng.choice(_SEEDS, points * repeats // sharing, replace=False), sharing)


def simulator_round(setup: Setup, number: int, kind: str, points: np.ndarray) -> Round:
    """`kind` is one of KINDS, or CONTROLS. Each row holds its own inputs."""
    simulator = setup.simulator
    runner = simulator.fast if kind == "fast_runs" else simulator.run
    assert runner
    count = len(simulator.outputs)
    perturbed = kind == "experiments"
    replicates = 1 if kind == CONTROLS else setup.waves[number - 1].replicates or 1
    repeats = simulator.perturbations if perturbed else replicates
    # A dimension has one length throughout a store, and only some rounds have the magnitude.
    inputs = "input" if points.shape[1] == len(setup.inputs) else "simulator_input"
    outputs = {
        "x": Output(("run", inputs), points.shape[1:], "the run's inputs"),
        "y": Output(("run", "output"), (count,), "its outputs; NaN if it failed", allow_nan=True),
        "failure": Output(("run", "byte"), (_REASON_BYTES,), "why it failed, in UTF-8", dtype="uint8"),
    }
    if (seeds := _seeds(setup, number, kind, len(points), repeats)) is not None:
        outputs["seed"] = Output(("run",), (), "the seed that it was given", dtype="int64")
    rows = len(points) * repeats
    compute = _RunRows(runner, setup.inputs[: points.shape[1]], points, count, repeats, perturbed, seeds)
    size, grain = (simulator.chunk_size, None) if simulator.chunk_size else (runner.chunk_rows(rows), runner.grain)
    return Round(setup.group(number, kind), rows, size, outputs, compute, grain)


def wave_rounds(setup: Setup, number: int, designs: Mapping[str, np.ndarray]) -> dict[str, Round]:
    if "experiments" in designs:
        designs = {**designs, CONTROLS: designs["experiments"][:, : len(setup.simulator.inputs)]}
    return {kind: simulator_round(setup, number, kind, points) for kind, points in designs.items()}


def read_runs(store: Store, group: str, inputs: list[str]) -> Runs:
    """A round in which every run failed is forgotten, so that it is run again once the cause is mended."""
    x, y = (store.read(group, name) for name in ("x", "y"))
    if not len(failed := np.flatnonzero(np.isnan(y).any(axis=1))):
        return Runs(x, y)
    reason = bytes(np.asarray(store.array(group, "failure")[int(failed[0])])).rstrip(b"\0").decode(errors="replace")
    reason = reason or f"an output was not a number, or was larger than {LARGEST_OUTPUT:g}"
    place = ", ".join(f"{name} = {value:.6g}" for name, value in zip(inputs, x[failed[0]], strict=False))
    if np.isnan(y).all():
        shutil.rmtree(store.path / group / "y")
        raise InputError(f"All {len(y)} runs of {group} failed. The first, at {place}: {reason}")
    return Runs(x, y, f"at {place}: {reason}")
