"""Sites that limit jobs, time out, preset options or have several clusters, played before a real SLURM."""

import subprocess
from pathlib import Path

import pytest

from hpcmfp import RunError
from hpcmfp.batch import journal
from hpcmfp.batch.clusters import WORKER_ENVIRONMENT
from hpcmfp.batch.slurm import allocation, calls, elastic, submitter
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.batch.slurm.remote import slurm_pool
from hpcmfp.batch.store.store import Store
from tests.batch.gated import assert_undisturbed, held_workers, look, release, wait_until, write_gated_study
from tests.batch.private_slurm import ONE_JOB, PROFILE, SUBMIT, cap, queue, running, wait_for_state, wrap
from tests.support import succeed

TIMED_OUT = 'echo "error: Socket timed out on send/recv operation" >&2; exit 1'
WAITING = {"kind": "slurm", "jobs": 9, "cores": 1, "memory": "1GB", "interface": "lo"} | {
    "job_extra_directives": ["--begin=now+1hour"]
}


pytestmark = pytest.mark.usefixtures("private_slurm")


@pytest.fixture
def store(monkeypatch):
    """For tests of the pool alone, which make no pauses."""
    monkeypatch.setattr(submitter, "_LONGEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(elastic, "_POLL_SECONDS", (0, 0))
    monkeypatch.setattr(calls, "_PAUSE_SECONDS", (0.01, 0.01))
    return Store.create(Path("store"), {}, {}).path


def the_first(count, name):
    """A condition in bash that holds that many times."""
    return f"echo >>$here/{name}; (( $(wc -l <$here/{name}) <= {count} ))"


def with_reason(reason):
    return f"""$real "$@" | awk -F'|' -v OFS='|' '{{$6 = "{reason}"; print}}'; exit"""


def tend_until(pool, condition):
    wait_until(lambda: pool.tend(100, None) or condition(), 30)


@pytest.mark.slow
def test_a_submitted_study_finishes_under_a_cap_of_three_with_a_flaky_controller(monkeypatch):
    write_gated_study()
    Path("profile.toml").write_text(PROFILE)
    wrap(monkeypatch, "squeue", f"[[ -e store/runs/2.json ]] && {{ {the_first(1, 'asked')}; }} && {{ {TIMED_OUT}; }}")
    queued_unanswered = (
        f'[[ $1 == --parsable ]] && {{ {the_first(1, "sent")}; }} && {{ $real "$@" >/dev/null; {TIMED_OUT}; }}'
    )
    wrap(monkeypatch, "sbatch", f"{cap(3)}\n{queued_unanswered}")
    assert "and 2 behind it" in succeed(*SUBMIT)
    held_workers()
    jobs = sorted((job["role"], job["state"]) for job in look()["jobs"])
    assert jobs == [("driver", "PENDING"), ("driver", "RUNNING"), ("workers", "RUNNING")]
    release()
    wait_for_state("finished")
    assert_undisturbed()
    assert len(journal.history(Path("store"))) == 2
    assert any("will be asked again" in log.read_text() for log in Path("store-jobs").glob("*.log"))


@pytest.mark.slow
def test_under_a_cap_of_one_the_driver_does_the_work_and_hands_over_at_its_time_limit(monkeypatch):
    write_gated_study()
    Path("profile.toml").write_text(ONE_JOB)
    wrap(monkeypatch, "sbatch", cap(1))
    # SLURM looks at time limits only every 30 s. It then signals the job as scancel does, but gives this reason.
    wrap(monkeypatch, "squeue", f'[[ -e "$here/out of time" ]] && {{ {with_reason("TimeLimit")}; }}')
    succeed(*SUBMIT)
    [worker] = held_workers()
    [first] = queue()
    assert worker.environ()["SLURM_JOB_ID"] == first == running("driver")[0]
    assert worker.environ()["MALLOC_TRIM_THRESHOLD_"] == str(WORKER_ENVIRONMENT["MALLOC_TRIM_THRESHOLD_"])
    Path("out of time").touch()
    subprocess.run(["scancel", first], check=True)
    release()
    wait_for_state("finished")
    assert_undisturbed()


@pytest.mark.parametrize(
    ("site", "jobs", "submissions"),
    [("", 9, 1), (cap(6), 6, 3), ('[[ $* == *--array* ]] && { echo "Invalid job array" >&2; exit 1; }', 9, 9)],
    ids=["plain", "capped", "no arrays"],
)
def test_workers_go_in_arrays_as_far_as_the_site_allows(store, monkeypatch, site, jobs, submissions):
    wrap(monkeypatch, "sbatch", f"{site}\necho >>$here/accepted")
    with journal.claim(store) as ours, slurm_pool(Profile(WAITING, store), ours) as pool:
        tend_until(pool, lambda: len(queue()) == jobs)
        assert len(Path("accepted").read_text()) == submissions
        lost = queue()[:4]
        subprocess.run(["scancel", *lost], check=True)
        tend_until(pool, lambda: len(set(queue()) - set(lost)) == jobs)
        assert all("limit on jobs" in failure["what"] for failure in ours.record.failures)


@pytest.mark.slow
def test_an_outage_is_borne_for_its_hour_and_leaves_no_stray_job(store, monkeypatch):
    wrap(monkeypatch, "squeue", f"{the_first(4, 'asked')} && {{ {TIMED_OUT}; }}")
    lost_answer = '(( $(wc -l <$here/sent) == 7 )) && $real "$@" >/dev/null'
    wrap(monkeypatch, "sbatch", f"{the_first(7, 'sent')} && {{ {lost_answer}; {TIMED_OUT}; }}")
    with journal.claim(store) as ours, slurm_pool(Profile(WAITING | {"jobs": 2}, store), ours) as pool:
        tend_until(pool, lambda: len(queue()) >= 2)
        pool.tend(100, None)
        assert len(queue()) == 2
        wrap(monkeypatch, "sbatch", TIMED_OUT)
        subprocess.run(["scancel", "--me"], check=True)
        monkeypatch.setattr(elastic, "OUTAGE_SECONDS", 0.3)
        with pytest.raises(RunError, match="for an hour"):
            tend_until(pool, lambda: False)


def test_an_allocation_bears_an_outage_but_not_workers_that_keep_failing(store, monkeypatch):
    monkeypatch.setattr(allocation, "_LONGEST_PAUSE_SECONDS", 0)
    monkeypatch.setenv("SLURM_JOB_NODELIST", "node1")
    no_step = 'echo "srun: error: Unable to create step for job 1: Socket timed out on send/recv operation"'
    wrap(monkeypatch, "srun", f"{the_first(5, 'steps')} && {no_step} || echo no such module; exit 1")
    profile = Profile(WAITING | {"mode": "allocation"}, store)
    with journal.claim(store) as ours, slurm_pool(profile, ours) as pool, pytest.raises(RunError, match="such module"):
        tend_until(pool, lambda: False)
    assert len(Path("steps").read_text()) == 5 + elastic.MOST_FAILED_JOBS


@pytest.mark.parametrize("named_in", ["profile", "environment"])
def test_jobs_on_another_cluster_are_seen_and_cancelled(store, monkeypatch, named_in):
    """The private SLURM plays the other cluster, and the default one is empty."""
    elsewhere = '[[ $1 == --clusters=other ]] || exit 0; shift; echo "CLUSTER: other"'
    for command in "squeue", "scancel":
        wrap(monkeypatch, command, elsewhere)
    without = 'grep -v clusters= | env -u SBATCH_CLUSTERS $real "${@/--clusters=other/--no-kill}"'
    wrap(monkeypatch, "sbatch", f'echo "$({without});other"; exit')
    directives = ["--begin=now+1hour"]
    if named_in == "profile":
        directives.append("--clusters=other")
    else:
        monkeypatch.setenv("SBATCH_CLUSTERS", "all")
    profile = Profile(WAITING | {"job_extra_directives": directives}, store)
    with journal.claim(store) as ours:
        ours.record.logs = str(profile.logs)
        number = slurm.submit(store, profile.driver_script())
    assert [(job["id"], job["cluster"]) for job in look()["jobs"]] == [(number, "other")]
    assert "Jobs cancelled: 1" in succeed("cancel", "store") and not queue()


def test_the_profile_beats_the_environment_which_fills_in_the_rest(store, monkeypatch):
    preset = {"PARTITION": "urgent", "TIMELIMIT": "7", "OUTPUT": "theirs", "ERROR": "theirs", "MEM_PER_CPU": "5"}
    for name, value in (preset | {"ARRAY_INX": "1-3", "JOB_NAME": "theirs"}).items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    for chosen, partition in ({"queue": "main"}, "main"), ({}, "urgent"):
        number = slurm.submit(store, Profile(WAITING | chosen | {"walltime": "20"}, store).driver_script())
        job = subprocess.check_output(["scontrol", "show", "job", number], text=True).split()
        logs = [f"{stream}={store}-jobs/{number}.log" for stream in ("StdOut", "StdErr")]
        assert {f"Partition={partition}", "TimeLimit=00:20:00", "MinMemoryNode=4G", logs[0]} <= set(job)
        assert not [setting for setting in job if setting.endswith("theirs")]
    assert len(queue()) == 2
    slurm.cancel(slurm.live_jobs(store))


@pytest.mark.parametrize(
    ("reason", "limits", "hopeless"),
    [
        ("PartitionNodeLimit", "MaxNodes=2", False),
        ("PartitionNodeLimit", "MaxNodes=1", True),
        ("MaxMemPerLimit", "MaxNodes=2", True),
        ("QOSMaxJobsPerUserLimit", "MaxNodes=2", False),
    ],
)
def test_a_wait_is_hopeless_only_if_no_node_could_come_back_to_end_it(store, monkeypatch, reason, limits, hopeless):
    subprocess.run(["scontrol", "update", "PartitionName=urgent", limits], check=True)
    wrap(monkeypatch, "squeue", with_reason(reason))
    slurm.submit(store, Profile(WAITING | {"mode": "allocation", "jobs": 2, "queue": "urgent"}, store).driver_script())
    [job] = slurm.live_jobs(store)
    slurm.cancel([job])
    assert (job.reason, job.hopeless) == (reason, hopeless)
