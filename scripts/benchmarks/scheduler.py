"""How many cores one driver can keep busy.

Tasks sleep, so that two cores can stand in for thousands. Dask, TLS, the engine and the store are the real ones.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from distributed.scheduler import heartbeat_interval

from hpcmfp.batch import journal
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.local import local_pool
from hpcmfp.batch.store.store import Output, Round, Store

PROCESSES, THREADS = 16, 128
MOST_CHUNKS, ROUND_SECONDS = 4096, 60
JOB_CORES, TASK_SECONDS = 16, 2


def _sleep(seconds: float, rows: range, _: object) -> dict[str, np.ndarray]:
    time.sleep(seconds)
    return {"y": np.random.default_rng(rows.start).random((len(rows), 3))}


@contextmanager
def _engine(processes: int, threads: int) -> Iterator[Engine]:
    with tempfile.TemporaryDirectory() as folder:
        store = Store.create(Path(folder), {}, {})
        with (
            journal.claim(store.path) as ours,
            Engine(store, ours, partial(local_pool, processes, True, ours, threads)) as engine,
        ):
            engine.pool.tend(tasks_left=processes, progress=None)
            engine.pool.client.wait_for_workers(processes)
            _timed(engine, "warm", processes * threads, 1)
            yield engine


def _timed(engine: Engine, name: str, chunks: int, seconds: float) -> tuple[float, float]:
    """The wall time of a round, and the driver's CPU time."""
    work = Round(name, 1000 * chunks, 1000, {"y": Output(("row", "column"), (3,), "")}, partial(_sleep, seconds))
    wall, cpu = time.perf_counter(), time.process_time()
    engine.fill(name, [work])
    return time.perf_counter() - wall, time.process_time() - cpu


def _efficiency(cores: int, seconds: float, task_cpu: float, beat_cpu: float) -> float:
    """At worst: no core works while the driver handles a task, and heartbeats come first."""
    jobs, tasks = cores // JOB_CORES, cores * max(min(MOST_CHUNKS // cores, seconds // TASK_SECONDS), 1)
    free = max(1 - beat_cpu * jobs / heartbeat_interval(jobs), 1e-9)
    return seconds / (seconds + tasks * task_cpu / free)


if __name__ == "__main__":
    with _engine(PROCESSES, THREADS) as engine:
        cores, cpu = PROCESSES * THREADS, time.process_time()
        time.sleep(5)
        idle = (time.process_time() - cpu) / 5
        wall, cpu = _timed(engine, "ceiling", MOST_CHUNKS, 0)
        each = cpu / MOST_CHUNKS
        print(f"Empty tasks: {MOST_CHUNKS / wall:.0f} a second here; {each * 1e3:.2f} ms of the driver's CPU each")
        print(f"So the ceiling of a driver with a core to itself is {1 / each:.0f} tasks a second")
        print(f"The idle driver takes {idle:.1%} of a core with {PROCESSES} worker processes")
        wall, _ = _timed(engine, "minute", MOST_CHUNKS, ROUND_SECONDS * cores / MOST_CHUNKS)
        print(f"{cores} sleeping cores, a round of {ROUND_SECONDS} s: efficiency {ROUND_SECONDS / wall:.1%}")
    beat = idle * heartbeat_interval(PROCESSES) / PROCESSES
    for seconds in 10, 30, ROUND_SECONDS:
        counts = range(JOB_CORES, 10**5, JOB_CORES)
        most = max((cores for cores in counts if _efficiency(cores, seconds, each, beat) >= 0.9), default=0)
        print(f"Projection for rounds of {seconds} s, in jobs of {JOB_CORES} cores: 90% efficiency up to {most} cores")
