"""Run one function over many items on a pool, trying again whatever is lost."""

import pickle
import threading
import time
import traceback
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import dask.config
from distributed import Future, KilledWorker, Worker, WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from hpcmfp.batch.clusters import Pool
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.store.checkpoint import Stopped
from hpcmfp.batch.timing import computing_seconds
from hpcmfp.errors import InputError, RunError

_MOST_ERRORS = 3  # of one task. A passing fault, such as a stale file handle, deserves another try
_MOST_CRASHES = 5  # of one task's workers. It is higher, as the task may not be to blame
_TEND_SECONDS = 1.0
# Dask warns of large items in case they are sent again and again. Here each goes to one task.
_NO_WARNING_OF_SIZE = {"distributed.admin.large-graph-warning-threshold": "1 TB"}

# Workers that are threads of this process take their function from here, which spares the copies.
_SHARED: dict[str, Callable[[Any], Any]] = {}


class _Payload(WorkerPlugin):
    """The scheduler keeps it, and sends it once to each worker, late ones included.

    The first task unpacks it, so that a module that a worker lacks is that task's error.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._packed = cloudpickle.dumps(function)

    def setup(self, worker: Worker) -> None:
        self._lock = threading.Lock()
        self._function: Callable[[Any], Any] | None = None

    def function(self) -> Callable[[Any], Any]:
        with self._lock:
            if self._function is None:
                self._function = pickle.loads(self._packed)
                self._limits = threadpool_limits(1)
        return self._function

    def teardown(self, worker: Worker) -> None:
        if self._function is not None:
            self._limits.restore_original_limits()


def _call(item: Any, payload: str) -> Any:
    worker = get_worker()
    wall = time.perf_counter()
    cpu = time.thread_time()
    function = _SHARED.get(payload) or worker.plugins[payload].function()  # type: ignore[attr-defined]
    result = function(item)
    # An event travels with the news that the task is done. Fetching a result would take a round trip of its own.
    worker.log_event(payload, computing_seconds(time.thread_time() - cpu, time.perf_counter() - wall))
    return result


class Tasks:
    """`saved_state(number)` must change whenever that task saves its state, and `saved_state(None)` when any does."""

    def __init__(
        self, pool: Pool, journal: Journal, name: str, items: Sequence[Any], saved_state: Callable[[int | None], object]
    ) -> None:
        self._pool = pool
        self._journal = journal
        self._items = items
        self._saved_state = saved_state
        self._id = uuid.uuid4().hex
        self._prefix = name.replace("-", " ")  # the dashboard shows a key up to its first hyphen
        self._running: dict[int, Future] = {}
        self._shown: list[Future] = []
        self._finished: SimpleQueue[Future] = SimpleQueue()
        self._longest_seconds = 0.0
        self._errors: Counter[int] = Counter()
        self._deaths: dict[tuple[int, object], list[tuple[str, str]]] = defaultdict(list)

    @contextmanager
    def sent(self, function: Callable[[Any], Any]) -> Iterator[None]:
        client = self._pool.client
        if self._pool.in_process:
            _SHARED[self._id] = function
        else:
            self._register(_Payload(function))
        client.subscribe_topic(self._id, self._note_seconds)
        try:
            yield
        finally:
            _SHARED.pop(self._id, None)
            if client.status == "running":
                client.unsubscribe_topic(self._id)
                client.cancel([*self._running.values(), *self._shown])
                if not self._pool.in_process:
                    with suppress(Exception):  # a worker may die just now
                        client.unregister_worker_plugin(self._id)

    def _note_seconds(self, event: tuple[float, float]) -> None:
        _, seconds = event
        record = self._journal.record
        record.task_seconds += seconds
        record.longest_task_seconds += max(seconds - self._longest_seconds, 0.0)
        self._longest_seconds = max(self._longest_seconds, seconds)

    def _register(self, payload: _Payload) -> None:
        for _ in range(_MOST_CRASHES):
            with suppress(OSError):  # a worker died as it was sent, and others may not have it yet
                self._pool.client.register_plugin(payload, name=self._id)
                return
        raise RunError("The scheduler cannot reach its workers. On a cluster, set `interface` in the profile.")

    def _submit(self, numbers: Sequence[int], priority: int = 0) -> None:
        attempt = f"{self._prefix}-{uuid.uuid4().hex}"
        items = [self._items[number] for number in numbers]
        keys = [(attempt, number) for number in numbers]
        with dask.config.set(_NO_WARNING_OF_SIZE):
            futures = self._pool.client.map(_call, items, key=keys, priority=priority, payload=self._id)
        for number, future in zip(numbers, futures, strict=True):
            self._running[number] = future
            future.add_done_callback(self._finished.put)

    def results(self, fetch: bool) -> Iterator[dict[int, Any]]:
        """As tasks end, and every second or so: the new results by item. They are None unless fetched.

        Unfetched tasks are kept, so that the dashboard's bar fills. Dask repeats those of a lost worker, so such a
        task must return at once if its work is done.
        """
        self._submit(range(len(self._items)))
        tend_at = 0.0
        untouched = self._saved_state(None)
        while self._running:
            if time.monotonic() >= tend_at:
                self._journal.check()
                saved = self._saved_state(None)
                self._journal.record.advanced |= saved != untouched
                self._pool.tend(len(self._running), (self._id, len(self._running), saved))
                tend_at = time.monotonic() + _TEND_SECONDS
            try:
                future = self._finished.get(timeout=_TEND_SECONDS)
            except Empty:
                yield {}
                continue
            number: int = future.key[1]  # type: ignore[index, assignment]
            if future.status == "cancelled":
                raise RunError("The Dask scheduler has gone, or has cancelled the study's tasks.")
            if future.status == "error":
                error = future.exception().with_traceback(future.traceback())
                self._judge(number, error)
                # At once, or a broken model would first fail in every task. A disk is given time to recover.
                self._submit([number], priority=0 if isinstance(error, OSError) else 1)
                continue
            try:
                result = future.result(timeout=5 * _TEND_SECONDS) if fetch else None
            except Exception:  # it was lost with its worker, and Dask is at it again
                future.add_done_callback(self._finished.put)
                continue
            del self._running[number]
            if fetch:
                future.release()
            else:
                self._shown.append(future)
            self._journal.record.advanced = True
            yield {number: result}

    def _judge(self, number: int, error: BaseException) -> None:
        """Raises unless the task deserves another try."""
        task = f"Task {number} of {self._prefix}"
        if isinstance(error, InputError):
            raise error
        if isinstance(error, KilledWorker):
            name = str(error.last_worker.name)
            deaths = self._deaths[number, self._saved_state(number)]
            deaths.append((name, error.last_worker.address))
            if len(crashes := [death for death in deaths if self._pool.crashed(*death)]) >= _MOST_CRASHES:
                advice = "It may need more memory, or the model may crash the interpreter."
                raise RunError(
                    f"{task} has killed {len(crashes)} workers. {advice}\n{self._pool.log_tail(crashes[-1][0])}"
                )
        elif not isinstance(error, Stopped):
            self._errors[number] += 1
            details = "".join(traceback.format_exception(error, limit=-3)).rstrip()
            self._journal.note_failure(f"{task} raised {type(error).__name__}", details)
            if self._errors[number] < _MOST_ERRORS:
                return
            if isinstance(error, OSError):
                advice = "Every worker must be able to write to the store, and its disk needs room."
                raise RunError(f"{task} failed {_MOST_ERRORS} times: {error}. {advice}") from error
            raise RunError(f"{task} failed {_MOST_ERRORS} times.\n{details}") from error
