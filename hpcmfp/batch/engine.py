"""Fan work out over Dask. Workers write their own chunks, and the driver holds none of them."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from distributed import get_worker
from distributed.core import Status
from threadpoolctl import threadpool_limits

from hpcmfp.batch.clusters import Pool
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.pace import Pace
from hpcmfp.batch.progress import dashboard_notice, others_may_read_stderr, progress_bar, say
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Round, Store
from hpcmfp.batch.tasks import Tasks
from hpcmfp.batch.timing import DriverClock
from hpcmfp.errors import RunError

_PASSES = 3  # over chunks that turn out damaged
_LOOK_AGAIN_SECONDS = 0.5  # for chunks that a shared file system does not show yet


@dataclass
class _ChunkWriter:
    store: Store
    rounds: Sequence[Round]

    def __call__(self, task: tuple[int, range]) -> None:
        work = self.rounds[task[0]]
        rows = task[1]
        worker = get_worker()
        if self.store.holds(work, rows):
            return
        closing = Status.closing, Status.closing_gracefully, Status.closed
        checkpoint = Checkpoint(self.store.checkpoint_file(work.group, rows), lambda: worker.status in closing)
        self.store.write(work, rows, work.compute(rows, checkpoint))
        checkpoint.discard()


def _call_one(tasks: Sequence[Callable[[], Any]], number: int) -> Any:
    return tasks[number]()


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


class Engine:
    """Starts its pool when there is first something to compute. `cores` is the pool's size, if it is a cluster's."""

    def __init__(
        self,
        store: Store,
        journal: Journal,
        start_pool: Callable[[], AbstractContextManager[Pool]],
        cores: int | None = None,
        clock: DriverClock | None = None,
    ) -> None:
        self._clock = clock or DriverClock()
        self.store = store
        self._journal = journal
        self._start_pool = start_pool
        self._cores = cores
        self._pool: Pool | None = None
        self._stack = ExitStack()
        self._filled: list[str] = []

    def __enter__(self) -> Self:
        # The cores are the tasks'. One thread also makes sums independent of how many cores there are.
        self._stack.enter_context(threadpool_limits(1))
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            self._stack.__exit__(*error)
        finally:
            self._journal.record.driver_seconds = self._clock.seconds()

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            self._pool = self._stack.enter_context(self._start_pool())
            if self._pool.dashboard_token:
                say(self._dashboard_notice(self._pool.dashboard_token))
        return self._pool

    def _dashboard_notice(self, token: str) -> str:
        record = self._journal.record
        if others_may_read_stderr():
            return "Dashboard: `hpcmfp status` shows its address, which is kept out of logs that others can read."
        assert record.dashboard_port
        remote = bool(record.logs or record.job or "SSH_CONNECTION" in os.environ)
        return dashboard_notice(record.dashboard_port, token, record.host if remote else None, record.login)

    def fill(self, label: str, rounds: Sequence[Round]) -> None:
        """Compute the chunks of these rounds that the store lacks."""
        self._journal.check()
        self.store.declare([work.shared_by(self._cores) for work in rounds])
        self._filled += [work.group for work in rounds]
        for attempt in range(_PASSES + 1):
            missing, done = self._missing(rounds, self.pool.latency if attempt else 0)
            if not missing:
                return
            if attempt == _PASSES:
                raise RunError(
                    f"What the workers write does not stay in {self.store.path}. Do they all share its disk?"
                )
            self.store.forget_result()
            files = [self.store.checkpoint_file(rounds[index].group, rows) for index, rows in missing]
            self._run(label, _ChunkWriter(self.store, rounds), missing, done, files)

    def _missing(self, rounds: Sequence[Round], patience: float) -> tuple[list[tuple[int, range]], int]:
        deadline = time.monotonic() + patience
        while True:
            chunks = [(index, *chunk) for index, work in enumerate(rounds) for chunk in self.store.chunks(work.group)]
            missing = [(index, rows) for index, rows, done in chunks if not done]
            if not missing or time.monotonic() >= deadline:
                return missing, len(chunks) - len(missing)
            time.sleep(_LOOK_AGAIN_SECONDS)

    def map(self, label: str, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """[function(item) for item in items], as tasks that the dashboard shows under `label`."""
        return self._run(label, function, items) if len(items) else []

    def call_each(self, label: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """[task() for task in tasks], for tasks that only read large shared inputs. A worker is sent those once."""
        return self.map(label, partial(_call_one, tasks), range(len(tasks)))

    def _run(
        self,
        label: str,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        done: int = 0,
        checkpoints: Sequence[Path] = (),
    ) -> list[Any]:
        def saved_state(number: int | None) -> object:
            if checkpoints:
                return _changed_at(checkpoints[0].parent if number is None else checkpoints[number])
            return None

        study = self.store.attributes["identity"].get("study", "study")
        record = self._journal.record
        tasks = Tasks(self.pool, self._journal, f"{label} ({study})", items, saved_state)
        results: list[Any] = [None] * len(items)
        record.stage = label
        record.seconds_left = None
        pace = Pace(len(items), checkpoints)
        total = done + len(items)
        record.driver_seconds = self._clock.seconds()
        with self._clock.stage(), progress_bar(label, done, total) as show, tasks.sent(function):
            for finished in tasks.results(fetch=not checkpoints):  # chunks are in the store
                for number, result in finished.items():
                    results[number] = result
                    pace.finish(number)
                done += len(finished)
                record.seconds_left = pace.seconds_left(self.pool.threads)
                show(done, record.seconds_left)
        return results

    def verify(self) -> None:
        """Before a result is recorded: the store is still ours, and no chunk was lost while it was being read."""
        self._journal.check()
        if not all(done for group in set(self._filled) for _, done in self.store.chunks(group)):
            raise RunError(f"A chunk of {self.store.path} was damaged during the run, so no result was recorded.")
