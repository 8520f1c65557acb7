"""Fan work out over Dask. Workers write their own chunks, and the driver holds none of them."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Self

from distributed import Future, KilledWorker, WorkerPlugin, get_worker
from distributed.core import Status

from hpcmfp.batch.checkpoint import Checkpoint
from hpcmfp.batch.clusters import Connection
from hpcmfp.batch.progress import progress_bar, say
from hpcmfp.batch.store import Round, Store
from hpcmfp.errors import RunError

_CHECK_EVERY_SECONDS = 5


@dataclass
class _Payload(WorkerPlugin):
    """The scheduler keeps it, and sends it once to each worker, late ones included."""

    function: Callable[[Any], Any]


# Workers that are threads of this process take their payload from here, which spares the copies.
_SHARED: dict[str, Any] = {}


def _call(item: Any, payload: str) -> Any:
    return (_SHARED.get(payload) or get_worker().plugins[payload]).function(item)  # type: ignore[union-attr]


@dataclass
class _ChunkWriter:
    store: Store
    rounds: Sequence[Round]

    def __call__(self, task: tuple[int, range]) -> None:
        work, rows, worker = self.rounds[task[0]], task[1], get_worker()
        closing = Status.closing, Status.closing_gracefully, Status.closed
        checkpoint = Checkpoint(self.store.checkpoint_file(work.group, rows), lambda: worker.status in closing)
        self.store.write(work, rows, work.compute(rows, checkpoint))
        checkpoint.discard()


class Engine:
    """Starts its cluster when there is first something to compute."""

    def __init__(self, store: Store, start_cluster: Callable[[], AbstractContextManager[Connection]]) -> None:
        self.store, self._start_cluster = store, start_cluster
        self._connection: Connection | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def fill(self, label: str, rounds: Sequence[Round]) -> None:
        """Compute the chunks of these rounds that the store lacks."""
        self.store.declare(rounds)
        chunks = [(index, *chunk) for index, work in enumerate(rounds) for chunk in self.store.chunks(work.group)]
        if missing := [(index, rows) for index, rows, done in chunks if not done]:
            self.store.forget_result()
            self.map(label, _ChunkWriter(self.store, rounds), missing, len(chunks) - len(missing))

    def map(self, label: str, function: Callable[[Any], Any], items: Sequence[Any], done: int = 0) -> list[Any]:
        """[function(item) for item in items], as tasks that the dashboard shows under `label`."""
        if self._connection is None:
            self._connection = self._stack.enter_context(self._start_cluster())
            say(f"Dashboard: {self._connection.dashboard}")
        client, payload = self._connection.client, uuid.uuid4().hex
        if self._connection.in_process:
            _SHARED[payload] = _Payload(function)
        else:
            client.register_plugin(_Payload(function), name=payload)
        keys = [(f"{label.replace(' ', '_')}-{payload}", number) for number in range(len(items))]
        futures = client.map(_call, items, key=keys, payload=payload)
        results: list[Any] = [None] * len(items)
        try:
            with progress_bar(label, done, done + len(items)) as advance:
                for future in _as_finished(futures, self._connection.check):
                    results[future.key[1]] = _result(future)  # type: ignore[index]
                    future.release()
                    advance()
        finally:
            client.cancel(futures)
            _SHARED.pop(payload, None)
        if not self._connection.in_process:
            client.unregister_worker_plugin(payload)
        return results


def _as_finished(futures: list[Future], check: Callable[[], None]) -> Iterator[Future]:
    finished: SimpleQueue[Future] = SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    remaining = len(futures)
    while remaining:
        try:
            yield finished.get(timeout=_CHECK_EVERY_SECONDS)
            remaining -= 1
        except Empty:
            check()


def _result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        raise RunError("One task has outlived several workers. Give the jobs more memory or wall time.") from error
    except OSError as error:
        raise RunError(f"A worker could not use the store: {error}") from error
