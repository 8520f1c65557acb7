import asyncio
import subprocess
import sys
import urllib.request

import psutil
import pytest
from distributed.comm import connect
from distributed.security import Security

from hpcmfp.batch.clusters import local_cluster
from tests.support import listening_addresses, write_study


@pytest.mark.parametrize("holds_gil", [False, True])
def test_a_local_cluster_is_private(holds_gil):
    with local_cluster(2, holds_gil) as (client, dashboard, *_):
        assert sum(client.nthreads().values()) == 2
        assert listening_addresses([psutil.Process(), *psutil.Process().children(recursive=True)]) == {"127.0.0.1"}
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(dashboard) as page:
            assert b"bokeh" in page.read()
        stranger = Security.temporary().get_connection_args("client")
        stranger["ssl_context"].verify_mode = 0  # the stranger trusts the cluster; the cluster must not trust back
        for address in client.scheduler.address, *client.nthreads():
            assert address.startswith("tls://127.0.0.1:")
            with pytest.raises(OSError):
                asyncio.run(connect(address, timeout=0.3, **stranger))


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
