"""Start Dask clusters that only their owner can use."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:8787"


class Connection(NamedTuple):
    client: Client
    dashboard: str
    in_process: bool
    check: Callable[[], None] = lambda: None  # raises RunError once the cluster can no longer finish the work


@contextmanager
def connect(start: Callable[[], Any], in_process: bool = False) -> Iterator[Connection]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port 8787 is already in use")  # Dask takes another, which is then shown
        cluster = start()
    with cluster, Client(cluster, set_as_default=False) as client:
        yield Connection(client, f"http://{LOOPBACK}:{cluster.scheduler.http_server.port}/status", in_process)


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """A new process would run the user's script again. It need not: functions from there are sent by value."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def local_cluster(workers: int | None, holds_gil: bool) -> AbstractContextManager[Connection]:
    """Threads for kernels that release the GIL, as they start at once and share one plan; else processes."""
    cores = workers or CPU_COUNT

    @_main_script_hidden()
    def start() -> LocalCluster:
        return LocalCluster(
            n_workers=cores if holds_gil else 1,
            threads_per_worker=1 if holds_gil else cores,
            processes=holds_gil,
            host=LOOPBACK,
            protocol="tls://",
            security=True,
            dashboard_address=DASHBOARD,
            worker_dashboard_address=f"{LOOPBACK}:0",
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )

    return connect(start, in_process=not holds_gil)
