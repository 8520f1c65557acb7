"""A real SLURM on loopback, and wrappers of its commands that play a harder site."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.batch.gated import look, wait_until
from tests.support import ROOT, require, succeed

PROFILE = 'kind = "slurm"\njobs = 2\ncores = 1\nmemory = "1GB"\nwalltime = "00:20:00"\ninterface = "lo"\n'
ONE_JOB = PROFILE.replace("jobs = 2", "jobs = 1")
RUN = "run", "study.toml", "--out", "store", "--cluster", "profile.toml"
SUBMIT = "submit", *RUN[1:]


def _free_ports(count):
    """The first of that many in a row, so that another SLURM on this machine is never met."""
    for first in range(17817 + count * (os.getpid() % 300), 20000, count):
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    pytest.fail("found no free ports")


@pytest.fixture(scope="module")
def _controller(slurm_stand_ins):
    installed = shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")
    require(installed and os.geteuid() == 0, "needs root, and Debian's slurm-wlm and munge, to start a private SLURM")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)
        patch.setenv("PATH", os.environ["PATH"].replace(f"{slurm_stand_ins}:", ""))
        patch.setenv("LOCAL_SLURM_DIR", folder)
        patch.setenv("LOCAL_SLURM_PORT", str(_free_ports(3)))
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        try:
            subprocess.run([ROOT / "scripts/local-slurm.sh", "up"], check=True)
            yield
        finally:
            subprocess.run([ROOT / "scripts/local-slurm.sh", "down"], check=True)


def _real(command):
    folders = [folder for folder in os.get_exec_path() if Path(folder).name != "wrappers"]
    return shutil.which(command, path=os.pathsep.join(folders))


def queue(*options):
    return subprocess.check_output([_real("squeue"), "-h", "--array", "-o", "%i", *options], text=True).split()


def wait_for_an_empty_queue():
    wait_until(lambda: not queue(), 90)


@pytest.fixture
def private_slurm(_controller):
    """Each test file has a SLURM of its own, and each test must leave its queue empty."""
    yield
    try:
        wait_for_an_empty_queue()
    finally:
        subprocess.run([_real("scancel"), "--me"], check=True)


def running(role, store="store"):
    return [job["id"] for job in look(store)["jobs"] if (job["role"], job["state"]) == (role, "RUNNING")]


def wait_for_state(state, store="store"):
    wait_until(lambda: not queue() and look(store)["state"] not in ("queued", "running"))
    assert look(store)["state"] == state, succeed("status", store)


def wrap(monkeypatch, command, lines):
    """Put these lines of bash in a command's place. They have $real, and $here for the test's folder."""
    Path("wrappers").mkdir(exist_ok=True)
    wrapper = Path("wrappers", command).resolve()
    wrapper.write_text(f'#!/bin/bash\nreal={_real(command)} here={Path.cwd()}\n{lines}\nexec $real "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)


def cap(limit):
    """For sbatch: MaxSubmitJobs, which needs an accounting database on a real site."""
    return f"""
    size=1; [[ $* =~ --array=1-([0-9]+) ]] && size=${{BASH_REMATCH[1]}}
    if (( $({_real("squeue")} -h --array -t PD,R | wc -l) + size > {limit} )); then
        echo "sbatch: error: AssocMaxSubmitJobLimit
    sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, ...)" >&2
        exit 1
    fi"""
