"""Save a long task's state now and then, so that it resumes after a kill."""

import time
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

State = dict[str, np.ndarray]

INTERVAL_SECONDS = 30.0


class Stopped(Exception):
    """The worker is closing. The state is saved."""


class Checkpoint:
    def __init__(self, file: Path, stopping: Callable[[], bool]) -> None:
        self._file, self._stopping, self._saved_at = file, stopping, time.monotonic()

    def load(self) -> State | None:
        try:
            with self._file.open("rb") as stream, np.load(stream) as saved:
                return dict(saved)
        except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):  # a damaged one is redone
            return None

    def offer(self, state: State) -> None:
        """Call this often; it saves when that is due."""
        stopping = self._stopping()
        if stopping or time.monotonic() - self._saved_at >= INTERVAL_SECONDS:
            self._file.parent.mkdir(exist_ok=True)
            draft = self._file.with_name(f"{uuid.uuid4().hex}.partial")
            with draft.open("wb") as stream:
                np.savez(stream, allow_pickle=False, **state)
            draft.replace(self._file)
            self._saved_at = time.monotonic()
        if stopping:
            raise Stopped

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
