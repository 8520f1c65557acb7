"""A user's function or program as a runner. Each run is made in a host process, which serves many."""

import hashlib
import math
import os
import pickle
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.studies.history import host
from hpcmfp.studies.history.host import Interrupted, RunFailed

_POLL_SECONDS = 0.2  # between checks of a run's time limit, and of whether the worker is closing
_PAUSE_SECONDS = 1.0  # after a run is signalled, for the signal to reach the worker too
_START = f"import sys; sys.path[:] = sys.argv[3:]; import {host.__name__} as host; host.serve(*map(int, sys.argv[1:3]))"


def file_digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class Watch:
    """The simulator's files, as they were when the study began."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}
        self.digests = {path: file_digest(path) for path in self._stamps}

    def _is_same(self, path: Path) -> bool:
        with suppress(OSError):
            if (stamp := _stamp(path)) == self._stamps[path] or file_digest(path) == self.digests[path]:
                self._stamps[path] = stamp
                return True
        return False

    def check(self) -> None:
        for path in self.digests:
            if not self._is_same(path):
                raise InputError(
                    f"{path} changed while the study ran, and no run made since then was stored. If you rebuilt or "
                    "edited it, restore it to go on, or choose another --out. If the runs write to it, they would all "
                    "share it: delete it or name it as simulator.output_file, so that each run writes its own."
                )


def _end(process: subprocess.Popen[bytes], *ends: Any) -> None:
    for end in ends:
        end.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()


class _Host:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        watched, parent_pipe = Pipe(duplex=False)
        with theirs, watched:
            numbers = theirs.fileno(), watched.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, numbers), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=numbers,
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _end, self._process, parent_pipe, self._connection)

    def ask(self, message: bytes, wait: Callable[[], None], timeout_seconds: float | None = None) -> Any:
        deadline = time.monotonic() + (timeout_seconds or math.inf)
        with suppress(EOFError, ConnectionError):
            self._connection.send_bytes(message)
            while self._process.poll() is None:
                if self._connection.poll(_POLL_SECONDS):
                    return self._connection.recv()
                if time.monotonic() > deadline:
                    raise RunFailed(f"it took more than timeout_seconds = {timeout_seconds:g}")
                wait()
        code = self._process.wait()
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise host.failure(code, f"it ended its process ({cause})")


@dataclass
class Isolated:
    simulate: Callable[[dict[str, Any]], Any]  # gives (run, output), or raises RunFailed
    watch: Watch
    together: bool
    chunks: int  # in a round
    timeout_seconds: float | None = None
    grain: int = 1
    _idle: list[_Host] = field(default_factory=list, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    def chunk_rows(self, rows: int) -> int:
        return math.ceil(rows / self.chunks)

    def __call__(self, arguments: dict[str, np.ndarray], wait: Callable[[], None]) -> np.ndarray:
        message = pickle.dumps(arguments if self.together else {name: one.item() for name, one in arguments.items()})
        try:
            return self._run(message, wait)
        except Interrupted:  # perhaps with the whole job, in which case `wait` raises
            time.sleep(_PAUSE_SECONDS)
            wait()
            return self._run(message, wait)

    def _take_host(self, wait: Callable[[], None]) -> _Host:
        with suppress(IndexError):
            return self._idle.pop()
        started = _Host()
        if error := started.ask(cloudpickle.dumps(self.simulate), wait):
            raise InputError(f"A worker cannot load the simulator: {error!r}. What it imports must be installed there.")
        return started

    def _run(self, message: bytes, wait: Callable[[], None]) -> np.ndarray:
        self.watch.check()
        process = self._take_host(wait)
        try:
            answer = process.ask(message, wait, self.timeout_seconds)
        except BaseException:
            process.close()
            raise
        finally:
            self.watch.check()
        self._idle.append(process)
        if isinstance(answer, Exception):
            raise answer
        return np.array(answer, float)
