"""Studies on a real SLURM, which these tests start on loopback and stop again."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import xarray

from tests.support import ROOT, as_json, hpcmfp, listening_addresses, refusal, require, succeed, write_study

PROFILE = 'kind = "slurm"\njobs = 2\ncores = 1\nmemory = "1GB"\nwalltime = "00:05:00"\ninterface = "lo"\n'
RUN = "run", "study.toml", "--out", "store", "--cluster", "profile.toml"


@pytest.fixture(scope="module", autouse=True)
def slurm():
    installed = shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")
    require(installed and os.geteuid() == 0, "needs root, and Debian's slurm-wlm and munge, to start a private SLURM")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        patch.setenv("LOCAL_SLURM_DIR", folder)
        patch.setenv("LOCAL_SLURM_PORT", "17817")
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        try:
            subprocess.run([ROOT / "scripts/local-slurm.sh", "up"], check=True)
            yield
        finally:
            subprocess.run([ROOT / "scripts/local-slurm.sh", "down"], check=True)


def wait_for_an_empty_queue():
    deadline = time.monotonic() + 90
    while subprocess.check_output(["squeue", "-h"]):
        assert time.monotonic() < deadline, "a job was left behind"
        time.sleep(0.2)


def test_slurm_gives_the_local_result_and_stays_on_loopback():
    write_study()
    Path("profile.toml").write_text(PROFILE)
    succeed("run", "study.toml", "--out", "local")
    store, addresses, modes = "it's a $store 100%", set(), set()
    with subprocess.Popen([sys.executable, "-m", "hpcmfp", *RUN, "--out", store]) as driver:
        while driver.poll() is None:
            ours = [process for process in psutil.process_iter(["cmdline"]) if "$store" in str(process.info["cmdline"])]
            addresses |= listening_addresses({*ours, *(child for process in ours for child in children_of(process))})
            modes |= {keys.stat().st_mode & 0o777 for keys in Path(f"{store}-jobs").glob(".keys-*")}
            time.sleep(0.05)
    assert (driver.returncode, addresses, modes) == (0, {"127.0.0.1"}, {0o700})
    assert as_json("report", store) == as_json("report", "local")
    xarray.testing.assert_equal(xarray.open_zarr(store), xarray.open_zarr("local"))
    wait_for_an_empty_queue()
    logs = list(Path(f"{store}-jobs").iterdir())
    assert {log.suffix for log in logs} == {".log"}
    assert any("Registered to:" in log.read_text() and "tls://127.0.0.1" in log.read_text() for log in logs)


def children_of(process):
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def test_a_users_own_model_runs_on_slurm():
    Path("profile.toml").write_text(PROFILE)
    assert "Best model: fair" in succeed("example", "coin", "--cluster", "profile.toml")
    wait_for_an_empty_queue()


def test_a_job_that_cannot_start_ends_the_run_with_its_log():
    write_study()
    Path("profile.toml").write_text(PROFILE + 'job_script_prologue = ["echo no such module; exit 1"]')
    outcome = hpcmfp(*RUN)
    assert outcome.code == 1
    assert "no such module" in outcome.err


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (PROFILE + 'queue = "nowhere"', "invalid partition"),
        (PROFILE + 'wall_time = "1"', "Did you mean 'walltime'"),
        (PROFILE.replace('"lo"', '"ib9"'), "ib9"),
        (PROFILE.replace("cores = 1", ""), "cores"),
        (PROFILE.replace("jobs = 2", ""), "jobs"),
    ],
)
def test_a_bad_profile_is_refused(profile, message):
    write_study()
    Path("profile.toml").write_text(profile)
    assert message in refusal(*RUN)


def test_the_sbatch_script_runs_a_study():
    write_study()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = [
        "sbatch",
        "--wait",
        "--cpus-per-task=2",
        "--mem=1G",
        ROOT / "jobs/one-node.sbatch",
        "study.toml",
        "my store",
    ]
    subprocess.run(command, check=True, env=os.environ | {"PATH": path}, timeout=120)
    assert as_json("status", "my store")["complete"]
