"""Time a run's parts in ways that neither a busy machine nor the number of cores distorts."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LEAST_CPU_SHARE = 0.02  # work that uses less of a core is taken to be waiting, as for another program
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def collect_garbage_seldom() -> None:
    """For a process of our own. By default, imports and compiling sweep their objects again and again."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)


def computing_seconds(cpu: float, wall: float) -> float:
    """CPU time, unless the work mostly waited."""
    return cpu if cpu > _LEAST_CPU_SHARE * wall else wall


class DriverClock:
    """The CPU time of this process from now on, but for that of workers that are its threads."""

    def __init__(self) -> None:
        self._not_counted = time.process_time()

    def seconds(self) -> float:
        return time.process_time() - self._not_counted

    @contextmanager
    def stage(self) -> Iterator[None]:
        """While tasks run, only the calling thread is the driver's."""
        others = time.process_time() - time.thread_time()
        try:
            yield
        finally:
            self._not_counted += time.process_time() - time.thread_time() - others
