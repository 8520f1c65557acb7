import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import dask.config
import numpy as np
import psutil
import pytest
import threadpoolctl
from distributed import Client, LocalCluster

import hpcmfp
from hpcmfp.batch import journal
from hpcmfp.batch.clusters import WORKER_ENVIRONMENT
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.local import local_pool
from hpcmfp.batch.store.store import Output, Round, Store
from tests.batch.gated import (
    CHUNKS,
    RUN,
    assert_undisturbed,
    driver,
    held_workers,
    look,
    release,
    wait_until,
    write_gated_study,
)
from tests.batch.strangers import assert_refuse_strangers
from tests.support import listening_addresses, write_study

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def local_engine(holds_gil):
    store = Store.create(Path("store"), {}, {})
    with journal.claim(store.path) as ours, Engine(store, ours, lambda: local_pool(2, holds_gil, ours)) as engine:
        yield engine


@pytest.mark.parametrize("holds_gil", [False, True])
def test_a_local_cluster_is_private(holds_gil):
    users_routes = {"distributed.scheduler.http.routes": ["distributed.http.scheduler.api", "distributed.http.proxy"]}
    with dask.config.set(users_routes), local_engine(holds_gil) as engine:
        client = engine.pool.client
        engine.pool.tend(tasks_left=2, progress=None)
        wait_until(lambda: sum(client.nthreads().values()) == 2)
        assert listening_addresses([psutil.Process(), *psutil.Process().children(recursive=True)]) == {"127.0.0.1"}
        site = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}"
        token = engine.pool.dashboard_token
        for shown, word in ("status", b"bokeh"), ("info/main/logs.html", b"Logs"):
            with DIRECT.open(f"{site}/{token}/{shown}") as page:
                assert word in page.read()
        acting = "api/v1", "api/v1/get_workers", "jupyter/", "hardware", "proxy/1/127.0.0.1/", "sitemap.json"
        without_token = (
            "",
            "status",
            "sitemap.json",
            "info/main/logs.html",
            "json/identity.json",
            f"{token[:-1]}/status",
        )
        pages = [f"{site}/{page}" for page in (*without_token, *(f"{token}/{page}" for page in acting))]
        for port in client.run(lambda dask_worker: dask_worker.http_server.port).values():
            pages += [f"http://127.0.0.1:{port}/{page}" for page in ("status", "metrics")]
        for page in pages:
            with pytest.raises(urllib.error.HTTPError, match="404"):
                DIRECT.open(page)
        assert (engine.store.path / "runs/1.token").stat().st_mode & 0o777 == 0o600
        assert_refuse_strangers([client.scheduler.address, *client.nthreads()])
        for scratch in client.run(lambda dask_worker: dask_worker.local_directory).values():  # on the import path
            assert Path(scratch).parents[1].stat().st_mode & 0o777 == 0o700
        if holds_gil:
            for environment in client.run(lambda: psutil.Process().environ()).values():
                assert {name: int(environment[name]) for name in WORKER_ENVIRONMENT} == WORKER_ENVIRONMENT
        pools = engine.map("threads", lambda _: threadpoolctl.threadpool_info(), [0])[0]
        assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}


def test_a_large_item_brings_no_warning():
    with local_engine(holds_gil=False) as engine:
        assert engine.map("large", np.sum, [np.ones(2_000_000)]) == [2_000_000]


def test_worker_processes_are_started_only_for_tasks():
    with local_engine(holds_gil=True) as engine:
        engine.map("one", abs, [-1])
        assert len(engine.pool._nannies) == 1
        engine.map("many", abs, range(9))
        wait_until(lambda: len(engine.pool.client.nthreads()) == 2)


@pytest.mark.slow
def test_the_dashboard_shows_the_studys_tasks(browser):
    write_gated_study()
    with driver(*RUN, "--workers", "1") as run:
        held_workers()
        address = re.search(
            r"http://127.0.0.1:(\d+)/(\w{32})/status", notice := wait_until(lambda: look()["dashboard"])
        )
        for readable in "driver.log", "store/runs/1.json":
            assert address[2] not in Path(readable).read_text()
        assert "`hpcmfp status` shows its address" in Path("driver.log").read_text() and "ssh" not in notice
        page = browser.new_page()
        page.goto(address[0], timeout=120_000)
        page.locator("canvas").first.wait_for(timeout=120_000)
        bars = """() => [...Bokeh.documents[0]._all_models.values()].map(model => model.data)
            .filter(data => data?.["show-name"]?.length).map(data => [data.name[0], data.done[0]])"""
        assert wait_until(lambda: page.evaluate(bars)) == [["forced probabilities (markov)", f"3 / {CHUNKS}"]]
        release()
        assert run.wait(120) == 0


@pytest.mark.parametrize("processes", [False, True])
def test_a_users_own_client_is_used_and_left_open(processes, monkeypatch):
    write_gated_study(hold=False)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=processes, protocol="tcp://", **addresses) as cluster,
        Client(cluster) as client,
    ):

        def seen():
            [found] = client.run(
                lambda dask_worker: (set(dask_worker.plugins), dask_worker.state.executed_count)
            ).values()
            return found

        plugins, _ = seen()
        Path("elsewhere").mkdir()
        with monkeypatch.context() as patch:
            patch.chdir("elsewhere")  # the workers' folder need not be ours
            result = hpcmfp.run("../study.toml", "../store", client=client)
        assert result == hpcmfp.load("store") and seen()[0] == plugins and seen()[1] > CHUNKS
        assert client.submit(abs, -1).result() == 1
        with pytest.raises(hpcmfp.InputError, match="just one"):
            hpcmfp.run("study.toml", "store", client=client, workers=2)
    assert_undisturbed()
    with pytest.raises(hpcmfp.InputError, match="running"):
        hpcmfp.run("study.toml", "other", client=client)


def test_a_local_run_opens_no_socket_beyond_loopback(monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "any")
    write_study()
    program = """
import os, sys
from hpcmfp.cli import main

def watch(event, arguments):
    if event in ("socket.connect", "socket.bind") and arguments[1][0] not in ("127.0.0.1", "::1"):
        print(event, arguments[1], flush=True)
        os._exit(9)

sys.addaudithook(watch)
sys.exit(main(["run", "study.toml", "--out", "store"]))
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
    assert re.search(r"Dashboard: http://127.0.0.1:(\d+)/\w{32}/status\n.*ssh -N -L \1:127.0.0.1:\1 ", finished.stderr)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_the_critical_path_is_each_stages_longest_task_and_the_drivers_own_time():
    """The two threads share the GIL, so each task takes much longer than it computes for."""

    def compute(rows, checkpoint):
        spin(0.1 * (rows.start + 1))
        return {"y": np.zeros(1)}

    with local_engine(holds_gil=False) as engine:
        engine.fill("first", [Round("first", 3, 1, {"y": Output(("row",), (), "")}, compute)])
        spin(0.2)
        engine.map("second", spin, [0.2, 0.2])
        engine.map("waiting", time.sleep, [0.3])
        assert look()["critical_path_seconds"] is None
        engine.store.finish({}, {}, {})
    driver_seconds = journal.history(Path("store"))[0].record.driver_seconds
    assert 0.2 < driver_seconds < 1.2
    assert look()["critical_path_seconds"] - driver_seconds == pytest.approx(0.3 + 0.2 + 0.3, abs=0.09)
    assert look()["cpu_seconds"] - driver_seconds == pytest.approx(0.6 + 0.4 + 0.3, abs=0.09)
