"""Start Dask clusters that only their owner can use, and keep track of their workers."""

import faulthandler
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import dask.config
from distributed import Client, Worker, WorkerPlugin
from distributed.scheduler import WorkerState

from hpcmfp.batch import dashboard
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.timing import collect_garbage_seldom
from hpcmfp.errors import RunError

LOOPBACK = "127.0.0.1"
# Each death of a worker comes back to the engine, which knows better whether a task was to blame.
SCHEDULER_OPTIONS = {"dashboard_address": f"{LOOPBACK}:8787", "dashboard": False, "allowed_failures": 0}
# By default Dask samples every thread's stack 100 times a second, holding the GIL, and wakes its loop 50 times.
QUIET: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.http.routes": [],  # its metrics would be open to every user of the node
}
# Dask's own setting makes glibc map every array over 128 kB afresh, which can take a third of a NumPy task's time.
WORKER_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}


class WorkerStatus(NamedTuple):
    name: str
    address: str
    busy: bool
    cpu_seconds: float

    @classmethod
    def of(cls, state: WorkerState) -> "WorkerStatus":
        return cls(str(state.name), state.address, bool(state.processing), state.metrics.get("cpu_seconds", 0.0))


class _WorkerSetup(WorkerPlugin):
    name = "hpcmfp-setup"

    def setup(self, worker: Worker) -> None:
        before = time.process_time()
        worker.metrics["cpu_seconds"] = lambda _: time.process_time() - before
        if threading.current_thread() is threading.main_thread():  # the process is the worker's own
            collect_garbage_seldom()
            faulthandler.enable(sys.__stderr__ or 2)
            # Closing lets long tasks save their state before SLURM's kill follows.
            signal.signal(signal.SIGTERM, lambda *_: worker.loop.add_callback(worker.close, nanny=False))


class Pool:
    """Workers behind a client. As it stands this suits a user's own, which is theirs to look after."""

    in_process = False
    threads = 1
    dashboard_token: str | None = None
    latency = 60.0  # the seconds that a worker's file may take to show here, as on NFS

    def __init__(self, client: Client) -> None:
        self.client = client

    def tend(self, tasks_left: int, progress: object) -> None:
        """Called about once a second. `progress` changes whenever work is saved. Raises RunError if all is lost."""
        if self.client.status not in ("running", "connecting"):
            raise RunError("The Dask client has lost its scheduler.")

    def crashed(self, name: str, address: str) -> bool:
        """Whether a dead worker failed by itself, and was not taken away."""
        return True

    def log_tail(self, name: str) -> str:
        return ""


class OwnPool(Pool):
    def __init__(self, client: Client, journal: Journal, held_cores: int) -> None:
        super().__init__(client)
        self.journal = journal
        self.record = journal.record
        self._held_cores = held_cores
        self.cluster = cast(Any, client.cluster)
        self.record.dashboard_port = self.cluster.scheduler.http_server.port
        self.dashboard_token = dashboard.serve(self.cluster.scheduler)
        journal.keep_token(self.dashboard_token)
        self.workers: list[WorkerStatus] = []
        self._cpu_seconds: dict[str, float] = {}
        self._counted_at = time.monotonic()

    def count(self) -> None:
        """Look at the workers, and add to the record of core time."""

        async def look() -> list[WorkerStatus]:
            self.threads = self.cluster.scheduler.total_nthreads
            return list(map(WorkerStatus.of, self.cluster.scheduler.workers.values()))

        self.workers = self.client.sync(look)
        now = time.monotonic()
        self._cpu_seconds |= {worker.address: worker.cpu_seconds for worker in self.workers}
        self.record.workers = len(self.workers)
        self.record.cpu_seconds = sum(self._cpu_seconds.values())
        self.record.core_seconds += self._held_cores * (now - self._counted_at)
        self._counted_at = now

    def tend(self, tasks_left: int, progress: object) -> None:
        super().tend(tasks_left, progress)
        self.count()


@contextmanager
def connect(start: Callable[[], Any]) -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="hpcmfp-", ignore_cleanup_errors=True) as scratch:
        settings: dict[str, Any] = {
            "temporary-directory": scratch,  # it joins the import path, so it must be private
            "distributed.scheduler.http.routes": [],  # `dashboard` adds those that only show
        }
        for name, value in WORKER_ENVIRONMENT.items():
            settings[f"distributed.nanny.pre-spawn-environ.{name}"] = value
        with dask.config.set(settings | QUIET):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Port 8787 is already in use")  # Dask takes another, which is shown
                cluster = start()
            with cluster, Client(cluster, set_as_default=False) as client:
                client.register_plugin(_WorkerSetup())
                yield client
