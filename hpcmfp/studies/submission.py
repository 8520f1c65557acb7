"""A study whose driver is a SLURM job, with others queued behind it to carry on when that one ends."""

import math
import os
import socket
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import tomli_w

from hpcmfp.batch import journal, status
from hpcmfp.batch.progress import say
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import OUTAGE_SECONDS, NoRoom, patiently
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.batch.slurm.remote import own_folder
from hpcmfp.batch.store.store import Store
from hpcmfp.batch.timing import DriverClock
from hpcmfp.config import load
from hpcmfp.errors import InputError, RunError
from hpcmfp.studies import runner

_SPARES = 2  # in elastic mode, where each driver tops them up
_VERDICT_SECONDS = 3
_SUBMITTING_SECONDS = 120  # that `submit` waits for SLURM to answer, once it has begun
_EXIT_SECONDS = 10  # the same, for a job that SLURM is ending
_TAKEN_AWAY = "TimeLimit", "Preempted"  # reasons for a job's end, unlike scancel, after which the study should go on
_MOST_FRUITLESS = 3  # driver jobs in a row


def _snapshot(store: Path) -> Path:
    return Path(f"{store}-jobs") / "submission.toml"


def _queue_drivers(profile: Profile, ours: journal.Journal, count: int) -> None:
    """Until so many wait or run beside this one. The queue is read first, as an unanswered sbatch may have worked.

    Jobs of one name run one at a time. Spares are queued early, as a driver that is killed can queue nothing.
    """
    queued = ours.record.queued
    own = ours.record.job if ours.record.submitted else None
    jobs = slurm.live_jobs(profile.store, slurm.DRIVER)
    others = [job.id for job in jobs if job.id != own and job.state != "COMPLETING"]
    if not own:
        queued += [number for number in others if number not in queued]
    for _ in range(count - len(others if own else queued)):
        options = ["--dependency=singleton"] if own or queued else []
        queued.append(slurm.submit(profile.store, profile.driver_script(), options))


def _keep_spares(profile: Profile, ours: journal.Journal, count: int, patience: float) -> None:
    try:
        patiently(partial(_queue_drivers, profile, ours, count), patience, ours.check)
    except NoRoom:
        say("The site's limit on jobs leaves room for fewer spare jobs than usual.")
    except journal.Cancelled:
        raise
    except RunError as error:
        say(f"No more jobs could be queued to carry on after this one: {error}")


def _spares(profile: Profile) -> int:
    return min(_SPARES, profile.continuations) if profile.elastic else profile.continuations


def _refuse_if_hopeless(profile: Profile) -> None:
    """SLURM accepts some jobs that it will never start, and says so only once they are queued.

    The user is still here to be told, so an empty worker job is queued for a moment too.
    """
    if profile.elastic:
        with suppress(RunError):
            slurm.submit(profile.store, f"#!/bin/sh\n{profile.worker_job().job_header}\n")
    deadline = time.monotonic() + _VERDICT_SECONDS
    while True:
        jobs = slurm.live_jobs(profile.store)
        if time.monotonic() > deadline or not any(job.state == "PENDING" and job.reason == "None" for job in jobs):
            break
        time.sleep(0.25)
    hopeless = next((job for job in jobs if job.hopeless), None)
    slurm.cancel(job for job in jobs if hopeless or job.role == slurm.WORKERS)
    if hopeless:
        raise InputError(f"SLURM would never start the {hopeless.role} job: {hopeless.reason}. {slurm.LIMITS_ADVICE}")


def submit(config: Path, out: Path, cluster: Path, settings: Sequence[str] = ()) -> list[str]:
    """The ids of the driver's job and its spares; none if the study is finished."""
    raw = load(config, settings)
    study = runner.make_study(raw)
    profile = Profile(load(cluster), out.resolve(), study.holds_gil)
    profile.try_out(submitting=True)
    store = runner.open_store(study, out)
    if runner.is_answered(study, store):
        return []
    runner.refuse_if_queued(store)
    with journal.claim(store.path) as ours:
        runner.refuse_if_queued(store)  # by a `submit` that had the lock a moment ago
        snapshot = _snapshot(store.path)
        own_folder(snapshot.parent)
        profile.logs.mkdir(0o755, parents=True, exist_ok=True)
        snapshot.touch(0o600)
        place = {"folder": str(Path.cwd()), "login": socket.gethostname()}
        snapshot.write_text(tomli_w.dumps(place | {"profile": profile.raw, "study": raw}), encoding="utf-8")
        ours.record.logs = str(profile.logs)
        ours.save()
        # Any workers that are left have an earlier profile.
        patiently(lambda: slurm.cancel(slurm.live_jobs(store.path, slurm.WORKERS)), _SUBMITTING_SECONDS)
        patiently(partial(_queue_drivers, profile, ours, 1), _SUBMITTING_SECONDS)
        with suppress(RunError):  # the driver is queued, and will find out for itself
            patiently(partial(_refuse_if_hopeless, profile), _SUBMITTING_SECONDS)
        _keep_spares(profile, ours, 1 + _spares(profile), _SUBMITTING_SECONDS)
        ours.record.ended = "submitted"
        store.forget_result()
    return ours.record.queued


def _refuse_if_fruitless(earlier: list[journal.Record]) -> None:
    """Preemption is never held against a study. Dying unwarned, or using a whole job for nothing, would only recur."""

    def fruitless(record: journal.Record) -> bool:
        out_of_time = record.cpu_seconds > 0 and record.seconds > 0.9 * (record.time_limit or math.inf)
        return not record.advanced and (record.ended is None or out_of_time)

    if len(last := earlier[-_MOST_FRUITLESS:]) == _MOST_FRUITLESS and all(map(fruitless, last)):
        raise RunError(
            f"The last {_MOST_FRUITLESS} jobs of the driver ended before any task was done. "
            f"Raise its `walltime` or `memory`.\n{slurm.log_tail(last[-1].logs or '', last[-1].job or '')}"
        )


def _drive(store: Store, ours: journal.Journal) -> None:
    clock = DriverClock()
    saved = tomllib.loads(_snapshot(store.path).read_text(encoding="utf-8"))
    os.chdir(saved["folder"])
    record = ours.record
    profile = Profile(saved["profile"], store.path)
    record.login = saved["login"]
    record.logs = str(profile.logs)
    jobs = patiently(partial(slurm.live_jobs, store.path, slurm.DRIVER), OUTAGE_SECONDS, ours.check)
    record.time_limit = next((job.seconds_left for job in jobs if job.id == record.job), None)
    earlier = status.this_submission(journal.history(store.path))[1:-1]
    _refuse_if_fruitless(earlier)
    try:
        if profile.elastic:
            _keep_spares(profile, ours, _spares(profile), OUTAGE_SECONDS)
        study = runner.make_study(saved["study"])
        runner.existing_store(study, store.path)  # the data may have changed since
        if not runner.is_answered(study, store):
            runner.compute_on_slurm(study, store, ours, Profile(saved["profile"], store.path, study.holds_gil), clock)
    except KeyboardInterrupt:
        if profile.continuations > (0 if profile.elastic else len(earlier)):
            _hand_over(profile, ours)
        raise


def _hand_over(profile: Profile, ours: journal.Journal) -> None:
    """If a limit on jobs left no room for a spare, there is room now: a job that is ending no longer counts."""
    with suppress(RunError):
        jobs = patiently(partial(slurm.jobs, profile.store), _EXIT_SECONDS)
        if any(job.id == ours.record.job and job.reason in _TAKEN_AWAY for job in jobs):
            _keep_spares(profile, ours, 1, _EXIT_SECONDS)


def drive(out: Path) -> None:
    """What a job of `submit` runs. Unless it is interrupted, no job comes after it."""
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("`hpcmfp drive` is for the jobs that `hpcmfp submit` makes. Use `hpcmfp run`.")
    store = Store(out)
    with journal.claim(store.path, patience=2 * journal.LEASE_SECONDS, submitted=True) as ours:
        try:
            _drive(store, ours)
        except Exception:
            _dismiss_others(store, ours, failed=True)
            raise
        _dismiss_others(store, ours, failed=False)


def _dismiss_others(store: Store, ours: journal.Journal, failed: bool) -> None:
    def dismiss() -> None:
        jobs = slurm.live_jobs(store.path)
        # A job that is being taken away may fail as it goes, which is no fault of the study.
        if not failed or any(job.id == ours.record.job and job.state == "RUNNING" for job in jobs):
            slurm.cancel(job for job in jobs if job.id != ours.record.job)

    with suppress(RunError):  # each would then start, and end as this one did
        patiently(dismiss, _EXIT_SECONDS)
