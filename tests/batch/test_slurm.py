"""Studies on a real SLURM, which these tests start on loopback and stop again."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.config
import psutil
import pytest
import xarray

from tests.batch.gated import assert_undisturbed, driver, held_workers, look, release, wait_until, write_gated_study
from tests.support import ROOT, as_json, hpcmfp, listening_addresses, refusal, require, succeed, write_study

PROFILE = 'kind = "slurm"\njobs = 2\ncores = 1\nmemory = "1GB"\nwalltime = "00:20:00"\ninterface = "lo"\n'
ONE_JOB = PROFILE.replace("jobs = 2", "jobs = 1")
RUN = "run", "study.toml", "--out", "store", "--cluster", "profile.toml"
SUBMIT = "submit", *RUN[1:]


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


@pytest.fixture(autouse=True)
def _no_job_is_left_behind(slurm):
    yield
    try:
        wait_for_an_empty_queue()
    finally:
        subprocess.run(["scancel", "--me"], check=True)


def queue(*options):
    return subprocess.check_output(["squeue", "-h", "-o", "%i", *options], text=True).split()


def wait_for_an_empty_queue():
    wait_until(lambda: not queue(), 90)


def running(role, store="store"):
    return [job["id"] for job in look(store)["jobs"] if (job["role"], job["state"]) == (role, "RUNNING")]


def preempt_everything():
    urgent = "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true"
    job = subprocess.check_output(["sbatch", "--parsable", *urgent], text=True).strip()
    wait_until(lambda: job not in queue())


def wait_for_state(state, store="store"):
    wait_until(lambda: look(store)["state"] not in ("queued", "running") and not queue())
    assert look(store)["state"] == state, succeed("status", store)


def test_slurm_gives_the_local_result_and_stays_on_loopback():
    write_study()
    Path("profile.toml").write_text(PROFILE)
    succeed("run", "study.toml", "--out", "local")
    store, addresses, modes = "it's a $store 100%", set(), set()
    with subprocess.Popen([sys.executable, "-m", "hpcmfp", *RUN, "--out", store]) as run:
        while run.poll() is None:
            ours = [process for process in psutil.process_iter(["cmdline"]) if "$store" in str(process.info["cmdline"])]
            addresses |= listening_addresses({*ours, *(child for process in ours for child in children_of(process))})
            modes |= {keys.stat().st_mode & 0o777 for keys in Path(f"{store}-jobs").glob(".keys-*")}
            time.sleep(0.05)
    assert (run.returncode, addresses, modes) == (0, {"127.0.0.1"}, {0o700})
    assert as_json("report", store) == as_json("report", "local")
    xarray.testing.assert_equal(xarray.open_zarr(store), xarray.open_zarr("local"))
    logs = list(Path(f"{store}-jobs").iterdir())
    assert {log.suffix for log in logs} == {".log"}
    assert any("Registered to:" in log.read_text() and "tls://127.0.0.1" in log.read_text() for log in logs)


def children_of(process):
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def test_lost_jobs_are_replaced_and_never_count_against_a_task():
    write_gated_study()
    Path("profile.toml").write_text(ONE_JOB)
    Path("impatient.py").write_text(
        "import sys; from hpcmfp.batch import tasks; from hpcmfp.cli import main\n"
        "if __name__ == '__main__': tasks._MOST_CRASHES = 1; sys.exit(main())"
    )
    with driver(*RUN, module="impatient") as run:
        gone = held_workers()
        for fault in lambda: subprocess.run(["scancel", *running("workers")], check=True), preempt_everything:
            fault()
            gone += held_workers(beside=gone)
        release()
        assert run.wait(180) == 0
    assert_undisturbed()
    assert "(CANCELLED)" in (log := Path("driver.log").read_text()) and "(PREEMPTED)" in log and "ssh -N -L" in log


def test_a_submitted_study_outlives_its_time_limit_and_a_killed_driver():
    write_gated_study()
    Path("profile.toml").write_text(ONE_JOB)
    store = "it's a $store 100%"
    assert "You can log out" in succeed(*SUBMIT, "--out", store)
    Path("study.toml").rename("moved.toml")  # the jobs have their own copy
    assert "in use by job" in refusal("run", "moved.toml", "--out", store)
    gone = held_workers()
    [first] = running("driver", store)
    for job in first, *running("workers", store):
        subprocess.run(["scontrol", "update", f"JobId={job}", "EndTime=now+2"], check=True)
    gone += held_workers(beside=gone)
    assert first in queue("--states=TIMEOUT")
    assert "Jobs of the driver: 2 pending" in succeed("status", store)
    subprocess.run(["scancel", "--batch", "--signal=KILL", *running("driver", store)], check=True)
    release()
    wait_for_state("finished", store)
    assert_undisturbed(store)
    assert not list(Path(f"{store}-jobs").glob(".keys*"))
    assert "CPU efficiency" in succeed("status", store) and look(store)["core_hours"] > 5 / 3600
    assert "nothing was submitted" in succeed("submit", "moved.toml", *RUN[2:], "--out", store)


def test_one_allocation_submits_nothing_from_a_job_and_outlives_preemption():
    write_gated_study()
    Path("sbatch").write_text(f"#!/bin/sh\ntouch {Path.cwd()}/forbidden; exit 1")
    Path("sbatch").chmod(0o755)
    prologue = f"job_script_prologue = ['export PATH={Path.cwd()}:$PATH']\n"
    Path("profile.toml").write_text(PROFILE + prologue + 'mode = "allocation"\ncontinuations = 2')
    succeed(*SUBMIT)
    assert {worker.environ()["SLURMD_NODENAME"] for worker in held_workers(2)} == {"node1", "node2"}
    preempt_everything()
    release()
    wait_for_state("finished")
    assert_undisturbed()
    assert not Path("forbidden").exists()


def test_cancel_and_ctrl_c_leave_no_job_and_no_key():
    write_gated_study()
    Path("profile.toml").write_text(
        PROFILE + 'job_extra_directives = ["--begin=now+1hour"]\n[driver]\njob_extra_directives = []'
    )
    with driver(*RUN, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        wait_until(lambda: len(queue()) == 2)
        assert "2 pending (BeginTime)" in wait_until(
            lambda: "BeginTime" in (text := succeed("status", "store")) and text
        )
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 130
    assert not queue() and not list(Path("store-jobs").glob(".keys*"))
    succeed(*SUBMIT)
    wait_until(lambda: len(queue()) == 5)
    succeed("cancel", "store")
    assert not queue() and not list(Path("store-jobs").glob(".keys*"))
    assert look()["state"] == "cancelled"


def test_a_driver_that_cannot_start_shows_in_the_status():
    write_study()
    Path("profile.toml").write_text(PROFILE + 'job_script_prologue = ["echo no such module; exit 1"]')
    succeed(*SUBMIT)
    wait_for_state("failed")
    assert "no such module" in succeed("status", "store")


def test_a_job_that_slurm_accepts_but_would_never_start_is_noticed():
    write_study()
    Path("profile.toml").write_text(PROFILE + 'queue = "short"\n[driver]\nqueue = "main"')
    subprocess.run(["scontrol", "create", "PartitionName=short", "Nodes=ALL", "MaxTime=6"], check=True)
    assert "over the partition's limit of 0.1 h" in succeed("plan", *RUN[1:])
    assert "never start the workers job: PartitionTimeLimit" in refusal(*SUBMIT)
    wait_for_an_empty_queue()
    outcome = hpcmfp(*RUN)
    assert outcome.code == 1 and "cannot start: SLURM says PartitionTimeLimit" in outcome.err


def test_plan_prints_scripts_that_honour_jobqueue_yaml():
    write_study()
    Path("profile.toml").write_text('kind = "slurm"\njobs = 2\nmemory = "10MB"')
    theirs = {"cores": 2, "queue": "urgent", "job-script-prologue": ["module load x"]}
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in theirs.items()}):
        text = succeed("plan", *RUN[1:])
    for part in "-p urgent", "module load x":
        assert text.count(part) == 2
    assert "--cpus-per-task=2" in text and "needs more than memory = 10MB" in text
    assert not list(Path().glob("store*"))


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
        (PROFILE + 'mode = "allocation"', "hpcmfp submit"),
        (PROFILE.replace("cores = 1", ""), "cores"),
        (PROFILE.replace("jobs = 2", ""), "jobs"),
    ],
)
def test_a_bad_profile_is_refused(profile, message):
    write_study()
    Path("profile.toml").write_text(profile)
    assert message in refusal(*RUN)


@pytest.mark.parametrize(("script", "more"), [("one-node", []), ("allocation", ["profile.toml"])])
def test_the_sbatch_scripts_run_a_study(script, more):
    write_study()
    Path("profile.toml").write_text(PROFILE + 'mode = "allocation"')
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    sizes = "--nodes=1", "--cpus-per-task=2", "--mem=1G"
    command = "sbatch", *sizes, ROOT / f"jobs/{script}.sbatch", "study.toml", "my store", *more
    subprocess.run(command, check=True, env=os.environ | {"PATH": path})
    wait_until(lambda: not queue())
    assert as_json("status", "my store")["complete"], next(Path().glob("slurm-*.out")).read_text()
