"""Studies on a real SLURM, which these tests start on loopback and stop again."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from hpcmfp.studies.examples import write_example
from scripts.benchmarks.kills import assert_identical
from tests.batch.gated import assert_undisturbed, driver, held_workers, look, release, wait_until, write_gated_study
from tests.batch.private_slurm import (
    ONE_JOB,
    PROFILE,
    RUN,
    SUBMIT,
    queue,
    running,
    wait_for_an_empty_queue,
    wait_for_state,
)
from tests.batch.strangers import assert_refuse_strangers
from tests.support import ROOT, as_json, hpcmfp, listening_addresses, refusal, succeed, write_study

pytestmark = pytest.mark.usefixtures("private_slurm")


def preempt_everything():
    urgent = "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true"
    job = subprocess.check_output(["sbatch", "--parsable", *urgent], text=True).strip()
    wait_until(lambda: job not in queue())


def forbid_submitting_from_jobs():
    """Returns the profile's line for it."""
    Path("sbatch").write_text(f"#!/bin/sh\ntouch {Path.cwd()}/forbidden; exit 1")
    Path("sbatch").chmod(0o755)
    return f"job_script_prologue = ['export PATH={Path.cwd()}:$PATH']\n"


@pytest.mark.slow
def test_slurm_gives_the_local_result_and_stays_on_loopback():
    write_study()
    # An array, of which only one job fits at a time.
    whole_cluster = 'job_directives_skip = ["-n 1"]\njob_extra_directives = ["--nodes=2", "--exclusive"]'
    Path("profile.toml").write_text(PROFILE.replace("jobs = 2", "jobs = 4") + whole_cluster)
    succeed("run", "study.toml", "--out", "local")
    store, addresses, modes = "it's a $store 100%", set(), set()
    with subprocess.Popen([sys.executable, "-m", "hpcmfp", *RUN, "--out", store]) as run:
        while run.poll() is None:
            ours = [process for process in psutil.process_iter(["cmdline"]) if "$store" in str(process.info["cmdline"])]
            addresses |= listening_addresses({*ours, *(child for process in ours for child in children_of(process))})
            modes |= {keys.stat().st_mode & 0o777 for keys in Path(f"{store}-jobs").glob(".keys-*")}
            time.sleep(0.2)
    assert (run.returncode, addresses, modes) == (0, {"127.0.0.1"}, {0o700})
    assert_identical(store, "local")
    logs = list(Path(f"{store}-jobs").iterdir())
    assert {log.suffix for log in logs} == {".log"}
    registered = [log for log in logs if re.search(r"Registered to: +tls://127.0.0.1", log.read_text())]
    assert registered and all(f"{log.stem}@node" in log.read_text() for log in registered)


@pytest.mark.parametrize(
    ("example", "mode", "settings"),
    [
        ("ensemble", "allocation", ["fuse.structure=[17,60]", "perturbations.count=16", "perturbations.count_alone=8"]),
        ("history", "elastic", ["match.runs=120", "perturbations.count=24"]),
    ],
)
@pytest.mark.slow
def test_a_submitted_catchment_study_equals_the_local_run(example, mode, settings):
    write_example(example, Path())
    Path("profile.toml").write_text(f'{PROFILE}mode = "{mode}"')
    assert "job script of the driver" in succeed("plan", *RUN[1:], "--set", *settings)
    succeed("run", "study.toml", "--out", "local", "--workers", 1, "--set", *settings)
    succeed(*SUBMIT, "--set", *settings)
    wait_for_state("finished")
    assert_identical("store", "local")
    assert any("Registered to:" in log.read_text() for log in Path("store-jobs").glob("*.log"))


def children_of(process):
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


@pytest.mark.slow
def test_lost_jobs_are_replaced_and_never_count_against_a_task():
    write_gated_study()
    Path("profile.toml").write_text(ONE_JOB)
    Path("impatient.py").write_text(
        "import sys; from hpcmfp.batch import tasks; from hpcmfp.cli import main\n"
        "if __name__ == '__main__': tasks._MOST_CRASHES = 1; sys.exit(main())"
    )
    with driver(*RUN, module="impatient") as run:
        gone = held_workers()
        [log] = Path("store-jobs").glob("*.log")
        addresses = set(re.findall(r"\w+://[\d.:]+", log.read_text()))
        assert len(addresses) == 3  # scheduler, nanny and worker
        assert_refuse_strangers(addresses)
        for fault in ["scancel"], None, ["scontrol", "requeuehold"]:
            subprocess.run([*fault, *running("workers")], check=True) if fault else preempt_everything()
            gone += held_workers(beside=gone)
        release()
        assert run.wait(180) == 0
    assert_undisturbed()
    log = Path("driver.log").read_text()
    assert [part for part in ("(CANCELLED)", "(PREEMPTED)", "(HELD)") if part not in log] == []


@pytest.mark.slow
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


@pytest.mark.slow
def test_one_allocation_submits_nothing_from_a_job_and_outlives_preemption():
    write_gated_study()
    Path("profile.toml").write_text(PROFILE + forbid_submitting_from_jobs() + 'mode = "allocation"\ncontinuations = 2')
    succeed(*SUBMIT)
    assert {worker.environ()["SLURMD_NODENAME"] for worker in held_workers(2)} == {"node1", "node2"}
    preempt_everything()
    release()
    wait_for_state("finished")
    assert_undisturbed()
    assert not Path("forbidden").exists()


@pytest.mark.slow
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
    assert "never start the workers job: Partition" in refusal(*SUBMIT)
    wait_for_an_empty_queue()
    outcome = hpcmfp(*RUN)
    assert outcome.code == 1 and "cannot start: SLURM says Partition" in outcome.err


def test_plan_prints_scripts_that_honour_jobqueue_yaml():
    write_study()
    Path("profile.toml").write_text('kind = "slurm"\njobs = 2\nmemory = "10MB"')
    Path("jobqueue.yaml").write_text(
        "jobqueue: {slurm: {cores: 2, queue: urgent, job-mem: 7G, job-script-prologue: [module load x]}}"
    )
    command, theirs = (sys.executable, "-m", "hpcmfp", "plan", *RUN[1:]), {"DASK_CONFIG": "jobqueue.yaml"}
    text = subprocess.check_output(command, text=True, env=os.environ | theirs)
    assert text.index("--mem=4G") < text.index("script of the workers") < text.index("--mem=7G")
    for part in "-p urgent", "module load x":
        assert text.count(part) == 2
    assert "--cpus-per-task=2" in text and "needs more than memory = 10MB" in text
    assert not list(Path().glob("store*"))


@pytest.mark.slow
def test_a_site_that_forbids_submitting_from_a_job_is_told_of_the_other_mode():
    write_study()
    Path("profile.toml").write_text(PROFILE + forbid_submitting_from_jobs())
    succeed(*SUBMIT)
    wait_for_state("failed")
    assert 'mode = "allocation"' in look()["error"]


def test_a_job_that_cannot_start_ends_the_run_with_its_log():
    write_study()
    four_jobs = PROFILE.replace("jobs = 2", "jobs = 4")
    Path("profile.toml").write_text(four_jobs + 'job_script_prologue = ["echo no such module; exit 1"]')
    outcome = hpcmfp(*RUN)
    assert outcome.code == 1
    assert re.search(r"store-jobs/\d+_\d.log ends:\nno such module", outcome.err)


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


@pytest.mark.slow
def test_the_sbatch_scripts_run_an_annealed_study():
    write_study([2] * 5, "")
    succeed("run", "study.toml", "--out", "local")
    Path("profile.toml").write_text(PROFILE + 'mode = "allocation"')
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    sizes = "--nodes=1", "--cpus-per-task=2", "--mem=1G"
    scripts = {"one-node": [], "allocation": ["profile.toml"]}
    for script, more in scripts.items():
        command = "sbatch", *sizes, ROOT / f"jobs/{script}.sbatch", "study.toml", f"{script} store", *more
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})
    wait_until(lambda: not queue())
    for script in scripts:
        assert as_json("status", f"{script} store")["complete"], [log.read_text() for log in Path().glob("slurm-*.out")]
        assert_identical(f"{script} store", "local")
