"""Save a long task's state now and then, so that it resumes after a kill."""

import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcmfp.batch.store import drafts

State = dict[str, np.ndarray]

INTERVAL_SECONDS = 30.0

_SHARE = "share_done"
_DAMAGE = OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile


class Stopped(Exception):
    """The worker is closing. The state is saved."""


def saved_share(file: Path) -> float:
    """How much of its task a checkpoint holds."""
    try:
        with file.open("rb") as stream, np.load(stream) as saved:
            return float(saved[_SHARE])
    except _DAMAGE:
        return 0.0


class Checkpoint:
    def __init__(self, file: Path, stopping: Callable[[], bool]) -> None:
        self._file = file
        self._stopping = stopping
        self._saved_at = time.monotonic()

    def load(self) -> State | None:
        try:
            with self._file.open("rb") as stream, np.load(stream) as saved:
                return {name: saved[name] for name in saved if name != _SHARE}
        except _DAMAGE:  # the task starts again
            return None

    def offer(self, state: State, share: float = 0.0) -> None:
        """Call this often; it saves when that is due. The `share` of the task that is done tells the time left."""
        stopping = self._stopping()
        if stopping or time.monotonic() - self._saved_at >= INTERVAL_SECONDS:
            with drafts.replacing(self._file) as stream:
                np.savez(stream, allow_pickle=False, **state, **{_SHARE: share})
            self._saved_at = time.monotonic()
        if stopping:
            raise Stopped

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
