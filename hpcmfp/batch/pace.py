"""How long a stage has left, from its finished tasks and from how far the long ones have come."""

import time
from collections.abc import Sequence
from pathlib import Path

from hpcmfp.batch.store.checkpoint import saved_share

_READ_EVERY_SECONDS = 15.0


class Pace:
    def __init__(self, tasks: int, checkpoints: Sequence[Path] = ()) -> None:
        self._left = set(range(tasks))
        self._numbers = {file: number for number, file in enumerate(checkpoints)}
        self._folder = checkpoints[0].parent if checkpoints else None
        self._shares = self._read()
        self._work = tasks - sum(self._shares.values())
        self._first_seen: dict[int, tuple[float, float]] = {}  # a task's first new share, and when
        self._slowest = 0.0
        self._worked = 0.0
        self._ticked_at = self._read_at = time.monotonic()

    def _read(self) -> dict[int, float]:
        files = self._folder.glob("*.npz") if self._folder else ()
        return {self._numbers[file]: saved_share(file) for file in files if self._numbers.get(file) in self._left}

    def finish(self, number: int) -> None:
        self._left.discard(number)
        self._shares.pop(number, None)

    def _follow_long_tasks(self) -> None:
        before = self._shares
        self._shares = self._read()
        self._slowest = 0.0
        for number, share in self._shares.items():
            if share != before.get(number):
                self._first_seen.setdefault(number, (share, self._worked))
            first, since = self._first_seen.get(number, (share, 0.0))
            if share > first:
                self._slowest = max(self._slowest, (1 - share) * (self._worked - since) / (share - first))

    def seconds_left(self, threads: int) -> float | None:
        """Time spent waiting for workers is no guide, and is left out."""
        now = time.monotonic()
        self._worked = self._worked + bool(threads) * (now - self._ticked_at)
        self._ticked_at = now
        if now - self._read_at >= _READ_EVERY_SECONDS:
            self._read_at = now
            self._follow_long_tasks()
        left = len(self._left) - sum(self._shares.values())
        # The first few to end say nothing of the pace, as the others that began with them are nearly done too.
        too_early = not self._shares and self._work - left < min(threads, self._work) / 2
        if too_early or left >= self._work:
            return None
        return max(left * self._worked / (self._work - left), self._slowest)
