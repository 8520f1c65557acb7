"""Look at a store's run from any machine, and stop it."""

import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcmfp.batch import journal
from hpcmfp.batch.journal import Entry, Record
from hpcmfp.batch.progress import dashboard_notice
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import USERS_PATIENCE_SECONDS, NoAnswer, patiently
from hpcmfp.batch.store.store import Store
from hpcmfp.errors import RunError

_FAILURES_SHOWN = 5
_CANCEL_SECONDS = 120


def live_jobs(store: Path, runs: list[Entry], patience: float = USERS_PATIENCE_SECONDS) -> list[slurm.Job]:
    """SLURM is asked only about a store that has used it."""
    if not (any(run.record.logs for run in runs) and shutil.which("squeue")):
        return []
    return patiently(lambda: slurm.live_jobs(store), patience)


def _is_running(runs: list[Entry]) -> bool:
    return bool(runs) and runs[-1].seems_running()


def this_submission(runs: list[Entry]) -> list[Record]:
    """The latest run, or all since `submit` if that is what started it."""
    records = [run.record for run in runs]
    start = len(records) - 1
    while start > 0 and records[start].submitted:
        start -= 1
    return records[start:]


def _failed_starts(records: list[Record], live: list[slurm.Job]) -> list[dict[str, str]]:
    """A driver's job that ran but never claimed the store. Only its log can say why."""
    known = {record.job for record in records} | {job.id for job in live}
    last = next((record.job for record in reversed(records[1:])), None)
    queued = [(number, record.logs) for record in records for number in record.queued]
    later = queued[[number for number, _ in queued].index(last) + 1 :] if last in dict(queued) else queued
    return [
        {"what": f"Job {number} ended before it could drive the study", "log_tail": slurm.log_tail(logs, number)}
        for number, logs in later
        if number not in known and logs and slurm.log_file(logs, number).exists()
    ][-1:]


def _dashboard(run: Entry) -> str | None:
    record = run.record
    here = socket.gethostname()
    if not (record.dashboard_port and (token := run.token())):
        return None
    remote = record.logs or record.host != here
    return dashboard_notice(record.dashboard_port, token, record.host if remote else None, here)


def _costs(records: list[Record], complete: bool) -> dict[str, float | None]:
    held = sum(record.core_seconds for record in records)
    used = sum(record.cpu_seconds for record in records)
    driver = sum(record.driver_seconds for record in records)  # zero in a store of version 0.1, which timed no tasks
    tasks = sum(record.task_seconds for record in records)
    longest = sum(record.longest_task_seconds for record in records)
    return {
        "core_hours": held / 3600,
        "efficiency": min(used / held, 1.0) if held else None,
        "cpu_seconds": driver + tasks if driver else None,
        "critical_path_seconds": driver + longest if driver and complete else None,
    }


def status(store: Store) -> dict[str, Any]:
    runs = journal.history(store.path)
    progress = store.progress()
    records = this_submission(runs)
    failures = []
    last = records[-1] if runs else Record()
    running = _is_running(runs)
    try:
        live = live_jobs(store.path, runs)
    except RunError as error:
        live = []
        failures = [{"what": "SLURM's queue could not be read", "log_tail": str(error)}]
    failures = [failure for record in records for failure in record.failures] + failures
    if running:
        state = "running"
    elif progress["complete"]:
        state = "finished"
    elif any(job.role == slurm.DRIVER for job in live):
        state = "queued"
    elif last.ended in ("failed", "cancelled"):
        state = last.ended
    else:
        failures += (starts := _failed_starts(records, live))
        state = "failed" if starts else "stopped"
    return progress | {
        "state": state,
        "host": last.host if running else None,
        "stage": last.stage if running else None,
        "seconds_left": last.seconds_left if running else None,
        "workers": last.workers if running else 0,
        "dashboard": _dashboard(runs[-1]) if running else None,
        "jobs": [job._asdict() for job in live],
        "failures": failures[-_FAILURES_SHOWN:],
        "error": last.error if state == "failed" else None,
        **_costs([run.record for run in runs], progress["complete"]),
    }


def cancel(store: Store) -> int:
    """Stop the store's driver, wherever it runs, and its jobs. Returns how many jobs there were, once all have gone."""
    cancelled: set[str] = set()
    deadline = time.monotonic() + _CANCEL_SECONDS
    while True:
        runs = journal.history(store.path)
        if running := _is_running(runs):
            with suppress(OSError):  # on a full disk the jobs can still be cancelled
                runs[-1].ask_to_stop()
        live = live_jobs(store.path, runs, _CANCEL_SECONDS)
        if not (running or live):
            break
        if time.monotonic() > deadline:
            busy = f"process {runs[-1].record.pid} on {runs[-1].record.host}" if running else f"job {live[0].id}"
            raise RunError(f"The run was told to stop, but {busy} has not ended yet. Look again with `hpcmfp status`.")
        with suppress(NoAnswer):  # it is tried again
            slurm.cancel(job for job in live if job.id not in cancelled)
            cancelled |= {job.id for job in live}
        time.sleep(0.5)
    for keys in {Path(run.record.keys) for run in runs if run.record.keys}:  # a killed driver's
        if keys.name == f".keys-{slurm.tag(store.path)}":
            shutil.rmtree(keys, ignore_errors=True)
    if cancelled and runs[-1].record.ended != "cancelled":
        with journal.claim(store.path) as ours:
            ours.record.ended = "cancelled"
    return len(cancelled)
