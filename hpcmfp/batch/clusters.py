"""Start Dask clusters that only their owner can use."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:8787"


class Connection(NamedTuple):
    client: Client
    dashboard: str
    check: Callable[[], None] = lambda: None  # raises RunError once the cluster can no longer finish the work


@contextmanager
def connect(start: Callable[[], Any]) -> Iterator[Connection]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port 8787 is already in use")  # Dask takes another, which is then shown
        cluster = start()
    with cluster, Client(cluster, set_as_default=False) as client:
        yield Connection(client, f"http://{LOOPBACK}:{cluster.scheduler.http_server.port}/status")


def local_cluster(workers: int | None, holds_gil: bool) -> Any:
    """Threads for kernels that release the GIL, as they start at once and share one plan; else processes."""
    workers = workers or CPU_COUNT
    return connect(
        lambda: LocalCluster(
            n_workers=workers if holds_gil else 1,
            threads_per_worker=1 if holds_gil else workers,
            processes=holds_gil,
            host=LOOPBACK,
            protocol="tls://",
            security=True,
            dashboard_address=DASHBOARD,
            worker_dashboard_address=f"{LOOPBACK}:0",
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
    )
