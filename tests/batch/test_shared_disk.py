"""A file layer between the driver and its store that behaves as nfs(5) says a client may."""

import builtins
import io
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from hpcmfp.batch import journal
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.local import local_pool
from hpcmfp.batch.store.store import Output, Round, Store


class LaggingClient:
    """The main thread is the driver's node. A name that it fails to find stays missing until it makes it itself, and
    the chunks that other threads write show only after a delay."""

    def __init__(self, store, delay, monkeypatch):
        self.store, self.delay = str(store), delay
        self.missing, self.written_at = set(), {}
        for module, name in (builtins, "open"), (io, "open"), (os, "stat"):
            monkeypatch.setattr(module, name, self._looking_up(getattr(module, name)))
        for name in "replace", "mkdir":
            monkeypatch.setattr(os, name, self._making(getattr(os, name), target=int(name == "replace")))
        walk = os.walk
        monkeypatch.setattr(os, "walk", lambda top: map(self._listing, walk(top)))

    @property
    def _is_driver(self):
        return threading.current_thread() is threading.main_thread()

    def _is_late(self, path):
        return time.monotonic() < self.written_at.get(path, -np.inf) + self.delay

    def _listing(self, entry):
        parent, folders, names = entry
        return parent, folders, [name for name in names if not self._is_late(f"{parent}/{name}")]

    def _looking_up(self, real):
        def look_up(path, *arguments, **options):
            if not (self._is_driver and str(path).startswith(self.store)):
                return real(path, *arguments, **options)
            try:
                if str(path) in self.missing or self._is_late(str(path)):
                    raise FileNotFoundError(2, "No such file or directory", path)
                return real(path, *arguments, **options)
            except FileNotFoundError:
                self.missing.add(str(path))
                raise

        return look_up

    def _making(self, real, target):
        def make(*arguments, **options):
            path = str(arguments[target])
            if self._is_driver:
                self.missing.discard(path)
            elif "/c/" in path:
                self.written_at[path] = time.monotonic()
            real(*arguments, **options)

        return make


@pytest.mark.parametrize("delay", [0, 0.7])
def test_the_driver_sees_chunks_as_soon_as_the_disk_shows_them(delay, monkeypatch):
    store = Store.create(Path("store"), {}, {})
    computed = []

    def compute(rows, _):
        computed.append(rows.start)
        return {"y": np.c_[rows, rows]}

    disk = LaggingClient(store.path, delay, monkeypatch)
    with journal.claim(store.path) as ours, Engine(store, ours, lambda: local_pool(1, False, ours)) as engine:
        engine.pool.latency = 10
        engine.fill("pairs", [Round("pairs", 6, 2, {"y": Output(("row", "column"), (2,), "")}, compute)])
        engine.verify()
        assert store.read("pairs", "y")[:, 1].tolist() == list(range(6))
        assert sorted(computed) == [0, 2, 4] and len(disk.written_at) >= 3
        assert not [path for path in disk.missing if "/c/" in path or "/store/runs/2.json" in path]
        canceller = threading.Thread(target=journal.history(store.path)[-1].ask_to_stop)
        canceller.start()
        canceller.join()
        with pytest.raises(journal.Cancelled):
            ours.check()
