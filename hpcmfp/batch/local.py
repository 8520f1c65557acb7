"""Workers on this machine."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing import spawn
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny

from hpcmfp.batch.clusters import LOOPBACK, SCHEDULER_OPTIONS, OwnPool, Pool, connect
from hpcmfp.batch.journal import Journal
from hpcmfp.errors import RunError

_MOST_FAILED_STARTS = 10  # of one worker, in a row
_LONGEST_SILENCE = "1000 days"  # of a worker. Dask would drop it after five minutes of Ctrl-Z, or of a laptop's sleep
_preparation = spawn.get_preparation_data


def _without_main_script(name: str) -> dict[str, Any]:
    """A new process would run the user's script again. It need not: functions from there are sent by value."""
    return {key: value for key, value in _preparation(name).items() if not key.startswith("init_main")}


class _Threads(OwnPool):
    in_process = True
    latency = 0.0

    def close(self) -> None:
        self.client.sync(self.cluster.workers[0].heartbeat)  # for the last of its CPU time
        self.count()


class _Processes(OwnPool):
    """No more are started than there have been tasks at once, as each takes seconds of CPU time and 200 MB."""

    latency = 0.0

    def __init__(self, client: Client, journal: Journal, cores: int) -> None:
        super().__init__(client, journal, cores)
        spawn.get_preparation_data = _without_main_script
        self._closing = False
        self._nannies: dict[int, Nanny] = {}
        self._supervisors: list[Future[None]] = []
        self._grow_to(1)

    def _grow_to(self, count: int) -> None:
        loop = self.cluster.loop.asyncio_loop
        for number in range(len(self._supervisors), count):
            self._supervisors.append(asyncio.run_coroutine_threadsafe(self._supervise(number), loop))

    async def _supervise(self, number: int) -> None:
        """A nanny restarts its worker, but gives up on one that dies while starting."""
        failed = 0
        while failed < _MOST_FAILED_STARTS and not self._closing:
            options = self.cluster.new_spec["options"] | {"name": number}
            self._nannies[number] = nanny = Nanny(self.cluster.scheduler_address, **options)
            failed += 1
            with suppress(RuntimeError):
                await nanny
                failed = 0
                await nanny.finished()

    def tend(self, tasks_left: int, progress: object) -> None:
        super().tend(tasks_left, progress)
        self._grow_to(min(tasks_left, self._held_cores))
        if all(supervisor.done() for supervisor in self._supervisors):
            cause = self._supervisors[0].exception() or "Is there memory for so many? Lower --workers."
            raise RunError(f"Local workers keep dying as they start. {cause}")

    def close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(nanny.close() for nanny in self._nannies.values()), return_exceptions=True)

        self._closing = True
        try:
            self.count()
            self.client.sync(close_all)
        finally:
            spawn.get_preparation_data = _preparation


@contextmanager
def local_pool(workers: int | None, holds_gil: bool, journal: Journal, process_threads: int = 1) -> Iterator[Pool]:
    """Threads for kernels that release the GIL, as they start at once and share one plan; else processes.

    Only the benchmark of the scheduler gives those several threads.
    """
    cores = workers or CPU_COUNT

    def start() -> LocalCluster:
        return LocalCluster(
            n_workers=0 if holds_gil else 1,
            threads_per_worker=process_threads if holds_gil else cores,
            processes=holds_gil,
            host=LOOPBACK,
            protocol="tls://",
            security=True,
            dashboard_address=SCHEDULER_OPTIONS["dashboard_address"],
            scheduler_kwargs=SCHEDULER_OPTIONS | {"worker_ttl": _LONGEST_SILENCE},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )

    with connect(start) as client:
        pool = _Processes(client, journal, cores) if holds_gil else _Threads(client, journal, cores)
        try:
            yield pool
        finally:
            pool.close()
