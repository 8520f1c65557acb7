"""A study whose driver is a SLURM job, with others queued behind it to carry on when that one ends."""

import math
import os
import socket
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import tomli_w

from hpcmfp.batch import journal, status
from hpcmfp.batch.progress import say
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.batch.slurm.remote import own_folder
from hpcmfp.batch.store.store import Store
from hpcmfp.batch.timing import DriverClock
from hpcmfp.config import load
from hpcmfp.errors import InputError, RunError
from hpcmfp.studies import runner

_SPARES = 2  # in elastic mode, where each driver tops them up
_VERDICT_SECONDS = 3
_MOST_FRUITLESS = 3  # driver jobs in a row


def _snapshot(store: Path) -> Path:
    return Path(f"{store}-jobs") / "submission.toml"


def _queue_spares(profile: Profile, ours: journal.Journal, count: int) -> None:
    """Jobs of one name run one at a time. They are queued now, as a driver that is killed can queue nothing."""
    try:
        for _ in range(count):
            ours.record.queued.append(slurm.submit(profile.driver_script(), "--dependency=singleton"))
    except RunError as error:
        say(f"No more jobs could be queued to carry on after this one: {error}")


def _spares(profile: Profile) -> int:
    return min(_SPARES, profile.continuations) if profile.elastic else profile.continuations


def _submit_driver(profile: Profile) -> str:
    """SLURM accepts some jobs that it will never start, and says so only once they are queued.

    The user is still here to be told, so an empty worker job is queued for a moment too.
    """
    trial = [slurm.submit(f"#!/bin/sh\n{profile.worker_job().job_header}\n")] if profile.elastic else []
    number, deadline = slurm.submit(profile.driver_script()), time.monotonic() + _VERDICT_SECONDS
    while True:
        jobs = [job for job in slurm.live_jobs(profile.store) if job.id in (number, *trial)]
        if time.monotonic() > deadline or not any(job.state == "PENDING" and job.reason == "None" for job in jobs):
            break
        time.sleep(0.5)
    hopeless = next((job for job in jobs if job.hopeless), None)
    slurm.cancel(job for job in jobs if hopeless or job.id in trial)
    if hopeless:
        raise InputError(f"SLURM would never start the {hopeless.role} job: {hopeless.reason}. {slurm.LIMITS_ADVICE}")
    return number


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
        slurm.cancel(slurm.live_jobs(store.path, slurm.WORKERS))  # of an earlier profile
        ours.record.queued.append(_submit_driver(profile))
        _queue_spares(profile, ours, _spares(profile))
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
    record, profile = ours.record, Profile(saved["profile"], store.path)
    record.login, record.logs = saved["login"], str(profile.logs)
    jobs = slurm.live_jobs(store.path, slurm.DRIVER)
    record.time_limit = next((job.seconds_left for job in jobs if job.id == record.job), None)
    _refuse_if_fruitless(status.this_submission(journal.history(store.path))[1:-1])
    if profile.elastic:
        _queue_spares(profile, ours, _spares(profile) - sum(job.state == "PENDING" for job in jobs))
    study = runner.make_study(saved["study"])
    runner.existing_store(study, store.path)  # the data may have changed since
    if not runner.is_answered(study, store):
        runner.compute_on_slurm(study, store, ours, Profile(saved["profile"], store.path, study.holds_gil), clock)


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
    with suppress(RunError):  # each would then start, and end as this one did
        jobs = slurm.live_jobs(store.path)
        # A job that is being taken away may fail as it goes, which is no fault of the study.
        if not failed or any(job.id == ours.record.job and job.state == "RUNNING" for job in jobs):
            slurm.cancel(job for job in jobs if job.id != ours.record.job)
