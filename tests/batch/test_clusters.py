import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import dask.config
import psutil
import pytest
import threadpoolctl
from distributed import Client, LocalCluster

import hpcmfp
from hpcmfp.batch import journal
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.local import local_pool
from hpcmfp.batch.store.store import Store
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
        wait_until(lambda: sum(client.nthreads().values()) == 2)
        assert listening_addresses([psutil.Process(), *psutil.Process().children(recursive=True)]) == {"127.0.0.1"}
        site = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}"
        with DIRECT.open(f"{site}/status") as page:
            assert b"bokeh" in page.read()
        for acting in "api/v1", "api/v1/get_workers", "jupyter/", "hardware", "proxy/1/127.0.0.1/":
            with pytest.raises(urllib.error.HTTPError, match="404"):
                DIRECT.open(f"{site}/{acting}")
        assert_refuse_strangers([client.scheduler.address, *client.nthreads()])
        for scratch in client.run(lambda dask_worker: dask_worker.local_directory).values():  # on the import path
            assert Path(scratch).parents[1].stat().st_mode & 0o777 == 0o700
        pools = engine.map("threads", lambda _: threadpoolctl.threadpool_info(), [0])[0]
        assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}


def test_the_dashboard_shows_the_studys_tasks(browser, monkeypatch):
    write_gated_study()
    monkeypatch.setenv("SSH_CONNECTION", "any")
    with driver(*RUN, "--workers", "1") as run:
        held_workers()
        address = re.search(r"http://127.0.0.1:(\d+)/status", log := Path("driver.log").read_text())
        assert f"ssh -N -L {address[1]}:127.0.0.1:{address[1]} " in log
        page = browser.new_page()
        page.goto(address[0], timeout=120_000)
        page.locator("canvas").first.wait_for(timeout=120_000)
        bars = """() => [...Bokeh.documents[0]._all_models.values()].map(model => model.data)
            .filter(data => data?.["show-name"]?.length).map(data => [data.name[0], data.done[0]])"""
        assert wait_until(lambda: page.evaluate(bars)) == [["forced probabilities (markov)", f"3 / {CHUNKS}"]]
        assert address[0] in wait_until(lambda: look()["dashboard"])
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


def test_a_local_run_opens_no_socket_beyond_loopback():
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
    assert "Dashboard: http://127.0.0.1:" in finished.stderr
