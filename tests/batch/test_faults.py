"""Faults on one machine. Each run ends as an undisturbed one would, or promptly with the real error."""

import json
import os
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hpcmfp import InputError, RunError
from hpcmfp.batch import journal, pace
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.local import local_pool
from hpcmfp.batch.store.checkpoint import Checkpoint, Stopped
from hpcmfp.batch.store.store import Output, Round, Store
from scripts.benchmarks.kills import survive_kills
from tests.batch.gated import (
    RUN,
    assert_undisturbed,
    driver,
    held_workers,
    look,
    release,
    wait_until,
    write_gated_study,
)
from tests.support import hpcmfp, refusal, succeed


@pytest.mark.slow
def test_random_kills_of_workers_and_drivers_change_no_bit():
    assert survive_kills(Path.cwd(), kills=4, seed=0).total() == 4


@pytest.mark.slow
def test_a_store_has_one_driver_until_it_is_cancelled():
    write_gated_study()
    with driver(*RUN, "--workers", "1") as run:
        first = held_workers()
        assert f"in use by another run: process {run.pid}" in refusal(*RUN)
        first[0].kill()
        held_workers(beside=first)
        status = wait_until(lambda: (status := look())["workers"] and status)
        assert (status["state"], status["done"], status["stage"]) == ("running", 3, "forced probabilities")
        assert "3 of 12 chunks done: running" in succeed("status", "store")
        succeed("cancel", "store")
        assert look()["state"] == "cancelled"
        assert run.wait(120) == 1
    release()
    succeed(*RUN, "--workers", 1)
    assert_undisturbed()
    assert look()["core_hours"] > 0 and 0 < look()["efficiency"] <= 1


def test_a_task_that_keeps_killing_its_worker_ends_the_run(monkeypatch):
    write_gated_study(hold=False)
    Path("fault.py").write_text("os._exit(1)")
    monkeypatch.setattr("hpcmfp.batch.tasks._MOST_CRASHES", 2)
    outcome = hpcmfp(*RUN, "--workers", 1)
    assert outcome.code == 1 and "has killed 2 workers" in outcome.err
    assert "has killed 2 workers" in succeed("status", "store")


def fill(compute, rows=6, holds_gil=False):
    store = Store.existing(Path("store"), {}) or Store.create(Path("store"), {}, {})
    with journal.claim(store.path) as ours, Engine(store, ours, lambda: local_pool(1, holds_gil, ours)) as engine:
        engine.fill("squares", [Round("", rows, 2, {"y": Output(("row",), (), "")}, compute)])
        engine.verify()
    return store.array("", "y")[:].tolist()


def squares(rows, _=None):
    return {"y": np.array(rows) ** 2}


def test_passing_errors_and_any_number_of_stops_are_tried_again():
    troubles = [*[Stopped()] * 20, OSError("stale file handle"), KeyError()]

    def compute(rows, _):
        if rows.start == 2 and troubles:
            raise troubles.pop()
        return squares(rows)

    assert fill(compute) == [0, 1, 4, 9, 16, 25]


def test_the_finished_chunks_of_a_lost_worker_are_not_computed_again():
    calls = Path("calls").resolve()

    def compute(rows, _):
        with calls.open("a") as stream:
            stream.write(f"{rows.start} ")
        if len(calls.read_text().split()) == 3:
            os._exit(1)
        return {"y": np.array(rows) ** 2}

    assert fill(compute, holds_gil=True) == [0, 1, 4, 9, 16, 25] and len(calls.read_text().split()) == 4


def test_a_worker_that_is_warned_saves_a_long_task_for_the_next():
    def compute(rows, checkpoint):
        if saved := checkpoint.load():
            return saved
        os.kill(os.getpid(), signal.SIGTERM)
        while True:
            checkpoint.offer({"y": np.array([4.0, 2.0])})
            time.sleep(0.01)

    assert fill(compute, rows=2, holds_gil=True) == [4, 2]


def test_the_time_left_follows_the_slowest_long_task(tmp_path, monkeypatch):
    now, files = [0.0], [tmp_path / f"{name}.npz" for name in "ab"]
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr("hpcmfp.batch.store.checkpoint.INTERVAL_SECONDS", 0)
    stage = pace.Pace(2, files)
    now[0] = 5000.0
    assert stage.seconds_left(threads=0) is None
    for seconds in 100, 200:
        now[0] = 5000.0 + seconds
        for file, length in zip(files, (400, 1000), strict=True):
            Checkpoint(file, lambda: False).offer({}, seconds / length)
        left = stage.seconds_left(threads=2)
    assert left == pytest.approx(800)


def test_the_first_of_many_tasks_to_end_gives_no_time_left(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now[0]))
    stage, now[0] = pace.Pace(300), 10.0
    stage.finish(0)
    assert stage.seconds_left(threads=100) is None
    for number in range(1, 100):
        stage.finish(number)
    assert stage.seconds_left(threads=100) == pytest.approx(20)


def test_a_task_that_keeps_failing_ends_the_run_with_its_error():
    tried = []

    def compute(rows, _):
        tried.append(rows)
        time.sleep(0.02)
        return 1 / 0

    with pytest.raises(RunError, match=r"(?s)failed 3 times.*ZeroDivisionError"):
        fill(compute, rows=400)
    assert len(tried) < 100  # of 200 tasks: the verdict does not wait for the others' first tries
    assert "ZeroDivisionError" in look()["failures"][-1]["log_tail"]


def test_a_chunk_that_is_damaged_during_the_run_is_computed_again():
    calls = []

    def compute(rows, _):
        calls.append(rows.start)
        if len(calls) == 3:
            Path(f"store/y/c/{calls[0] // 2}").write_bytes(b"damaged")
        return squares(rows)

    assert fill(compute) == [0, 1, 4, 9, 16, 25] and len(calls) == 4


@pytest.mark.slow
def test_a_full_disk_ends_the_run_and_loses_nothing():
    """A limit on the size of files stands in for it: writes are cut short and then fail, in the driver too."""
    write_gated_study()
    with driver(*RUN, "--workers", "1", stderr=subprocess.PIPE) as run:
        for process in *held_workers(), run:
            process.rlimit(resource.RLIMIT_FSIZE, (20, 20))
        release()
        assert "its disk needs room" in run.stderr.read().decode() and run.wait(120) == 1
    assert (look()["done"], look()["complete"]) == (3, False)
    succeed(*RUN, "--workers", 1)
    assert_undisturbed()
    assert not list(Path("store").rglob("*.partial"))


def elsewhere(store):
    """The record of a driver on another machine."""
    file = store / "runs/1.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"machine": "node7 1", "pid": os.getpid()}))
    return file


@pytest.fixture
def _quick_beats(monkeypatch):
    monkeypatch.setattr(journal, "HEARTBEAT_SECONDS", 0.1)


@pytest.mark.parametrize("skew", [0, -70, 70, -7200])
@pytest.mark.usefixtures("_quick_beats")
def test_a_driver_on_another_machine_holds_the_store_only_while_it_beats(tmp_path, monkeypatch, skew):
    """Whatever the file server's clock says."""
    file, over = elsewhere(tmp_path), threading.Event()
    os.utime(file, (time.time() + skew,) * 2)

    def beat():
        while not over.wait(0.01):
            os.utime(file, (time.time() + skew,) * 2)

    (beater := threading.Thread(target=beat)).start()
    try:
        with pytest.raises(InputError, match="on node7"), journal.claim(tmp_path):
            pass
        assert journal.history(tmp_path)[-1].seems_running()
    finally:
        over.set()
        beater.join()
    monkeypatch.setattr(journal, "LEASE_SECONDS", 0.5)
    with journal.claim(tmp_path), pytest.raises(RunError, match="another has taken over"):
        journal.Journal(file, submitted=False).check()


@pytest.mark.usefixtures("_quick_beats")
def test_of_many_drivers_that_start_at_once_one_gets_the_store(tmp_path):
    os.utime(elsewhere(tmp_path), (0, 0))
    start, end, owners = threading.Barrier(8), threading.Barrier(8), []

    def contend():
        start.wait()
        try:
            with journal.claim(tmp_path) as ours:
                owners.append(ours)
                end.wait(120)
        except InputError:
            end.wait(120)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: contend(), range(8)))
    assert len(owners) == 1
