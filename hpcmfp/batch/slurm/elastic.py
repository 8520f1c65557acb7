"""Elastic workers: as many SLURM jobs as the work can use, with lost ones replaced."""

import math
import os
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from distributed import Client

from hpcmfp.batch.clusters import OwnPool
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.progress import say
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import OUTAGE_SECONDS, NoAnswer, NoRoom, patiently
from hpcmfp.batch.slurm.profile import Profile, job_of
from hpcmfp.batch.slurm.submitter import Submitter
from hpcmfp.errors import RunError

MOST_FAILED_JOBS = 3  # in a row, after which the fault is taken to be ours and not a node's
SILENT_SECONDS = 600.0  # that a running job may be without a worker
IDLE_SECONDS = 300.0  # after which a job that is not needed is given back

_POLL_SECONDS = 1.0, 30.0  # often after a change, and seldom while all is quiet
_CLOSING_SECONDS = 15.0  # to wait for SLURM at the end, which is within the 30 s that it gives a job to exit
_NOT_OUR_FAULT = "CANCELLED", "PREEMPTED", "NODE_FAIL"


@dataclass
class _Watched:
    progress: object  # the run's, when the job last waited in the queue
    inherited: bool = False
    seconds: float = 0.0
    connected: bool = False
    present_at: float = field(default_factory=time.monotonic)
    busy_at: float = field(default_factory=time.monotonic)


class Elastic(OwnPool):
    def __init__(self, client: Client, journal: Journal, profile: Profile) -> None:
        super().__init__(client, journal, int(os.environ.get("SLURM_CPUS_ON_NODE", 0)))
        self._profile = profile
        self._submitter = Submitter(profile)
        self._addresses: dict[str, list[str]] = defaultdict(list)  # of each worker's lives
        self._failed: set[str] = set()
        self._progress: object = None
        self._failed_in_a_row = 0
        self._last_failure = ""
        self._answered_at = self._poll_at = time.monotonic()
        self._refused_since: float | None = None
        self._interval = _POLL_SECONDS[0]
        self._seen = 0, 0  # the workers and the wanted jobs, when last tended
        self._own_workers: subprocess.Popen[bytes] | None = None
        self._jobs = patiently(self._inherit, OUTAGE_SECONDS, journal.check)
        self._ever_watched = set(self._jobs)

    def _inherit(self) -> dict[str, _Watched]:
        """An earlier job of this submission leaves its places in the queue to us."""
        left = slurm.live_jobs(self._profile.store, slurm.WORKERS)
        kept = [job for job in left if job.state == "PENDING" and self.record.submitted]
        slurm.cancel(job for job in left if job not in kept)
        return {job.id: _Watched(None, inherited=True) for job in kept}

    def _watch(self, number: str) -> None:
        self._jobs[number] = _Watched(self._progress)
        self._ever_watched.add(number)

    def crashed(self, name: str, address: str) -> bool:
        """If its job lived on to restart it, or failed with it. Preemption and time limits take the whole job."""
        return self._note_life(name, address)[-1] != address or job_of(name) in self._failed

    def log_tail(self, name: str) -> str:
        return slurm.log_tail(self._profile.logs, job_of(name))

    def _note_life(self, name: str, address: str) -> list[str]:
        if address not in (lives := self._addresses[name]):
            lives.append(address)
        return lives

    def tend(self, tasks_left: int, progress: object) -> None:
        super().tend(tasks_left, progress)
        now = time.monotonic()
        wanted = min(self._profile.jobs, math.ceil(tasks_left / self._profile.cores))
        if progress != self._progress:
            self._progress = progress
            self._failed_in_a_row = 0
        for worker in self.workers:
            self._note_life(worker.name, worker.address)
            if watched := self._jobs.get(job_of(worker.name)):
                if not watched.connected:
                    self._submitter.shorten_pauses()
                watched.connected = True
                watched.present_at = now
                watched.busy_at = now if worker.busy else watched.busy_at
        if len(self.workers) < self._seen[0] or wanted > self._seen[1]:
            self._poll_at = now
            self._interval = _POLL_SECONDS[0]
        self._seen = len(self.workers), wanted
        if now >= self._poll_at:
            self._poll_at = now + self._interval
            self._interval = min(1.3 * self._interval, _POLL_SECONDS[1])
            if (queue := self._read_queue()) is not None:
                self._review(queue, wanted)
                self._top_up(queue, wanted)

    def _read_queue(self) -> dict[str, slurm.Job] | None:
        """None while SLURM does not answer. Running workers carry on meanwhile."""
        try:
            queue = {job.id: job for job in slurm.jobs(self._profile.store)}
        except RunError:
            if self.workers:  # the hour begins when the last worker goes
                self._answered_at = time.monotonic()
            if time.monotonic() - self._answered_at < OUTAGE_SECONDS:
                return None
            raise
        self._answered_at = time.monotonic()
        for number in self._jobs.keys() & queue.keys():
            job = queue[number]
            watched = self._jobs[number]
            since = job.seconds - watched.seconds if job.seconds >= watched.seconds else job.seconds  # if requeued
            self.record.core_seconds += job.cores * since
            watched.seconds = job.seconds
        return queue

    def _review(self, queue: dict[str, slurm.Job], wanted: int) -> None:
        now = time.monotonic()
        for number, found in queue.items():  # sbatch may have queued a job, though it gave no answer
            if (
                found.role == slurm.WORKERS
                and found.state in ("PENDING", "RUNNING")
                and number not in self._ever_watched
            ):
                self._watch(number)
        for number, watched in list(self._jobs.items()):
            job = queue.get(number)
            if job is None:
                # A member of an array that is cancelled as it waits leaves no record.
                never_began = "_" in number and not slurm.log_file(self._profile.logs, number).exists()
                self._note_end(number, "CANCELLED" if never_began else "GONE", False)
            elif job.ended:
                self._note_end(number, job.state, job.failed)
            elif job.held:
                self._note_end(number, "HELD", True)
                self._give_back(job)
            elif job.hopeless:
                raise RunError(f"Job {number} cannot start: SLURM says {job.reason}. {slurm.LIMITS_ADVICE}")
            elif job.state != "RUNNING":
                watched.present_at = watched.busy_at = now
                watched.progress = self._progress if job.state == "PENDING" else watched.progress
            elif now - watched.present_at > SILENT_SECONDS:
                self._note_end(number, "SILENT", True)
                self._give_back(job)
            elif now - watched.busy_at > IDLE_SECONDS and len(self._jobs) > wanted:
                del self._jobs[number]
                self._give_back(job)
        if self._failed_in_a_row >= MOST_FAILED_JOBS * (self._profile.jobs if self.workers else 1):
            raise RunError(self._last_failure)

    def _give_back(self, job: slurm.Job) -> None:
        with suppress(RunError):  # it is tried again at the end
            slurm.cancel([job])

    def _note_end(self, number: str, state: str, failed: bool) -> None:
        watched = self._jobs.pop(number)
        log = slurm.log_tail(self._profile.logs, number)
        self._poll_at = time.monotonic()
        self._interval = _POLL_SECONDS[0]
        say(f"Job {number} has ended ({state}).")
        if watched.inherited and not watched.connected:  # it started between two drivers
            return
        if failed:
            self._failed.add(number)
            self.journal.note_failure(f"Job {number}: {state}", log)
        if state in _NOT_OUR_FAULT:
            return
        if not watched.connected:
            advice = "If its workers could not reach the scheduler, set `interface`."
            self._count_failure(f"Job {number} ended ({state}) before it did any work. {advice}\n{log}")
        elif watched.progress == self._progress:
            advice = "Raise `walltime`." if state == "TIMEOUT" else "If they ran out of memory, raise `memory`."
            self._count_failure(f"Jobs keep ending ({state}) before any task is done. {advice}\n{log}")

    def _count_failure(self, complaint: str) -> None:
        self._failed_in_a_row += 1
        self._last_failure = complaint
        self._submitter.pause()

    def _top_up(self, queue: dict[str, slurm.Job], wanted: int) -> None:
        if len(self._jobs) >= wanted or not self._submitter.ready:
            return
        try:
            for number in self._submitter.submit(wanted - len(self._jobs)):
                self._watch(number)
        except NoRoom as error:
            self._make_room(slurm.spares(queue.values()), error)
        except RunError as error:
            self._bear_refusal(error)
        else:
            self._refused_since = None

    def _make_room(self, spares: list[slurm.Job], error: NoRoom) -> None:
        """Under a limit on a user's jobs, one worker job comes first, then one spare driver, then more workers."""
        if len(spares) > min(len(self._jobs), 1):
            self._give_back(spares[-1])
            self._poll_at = time.monotonic()
            return
        self._submitter.pause()
        what = "The site's limit on jobs leaves no room for more workers just now"
        if all(failure["what"] != what for failure in self.record.failures):
            say(f"{what}. They are submitted when it does.")
            self.journal.note_failure(what, str(error))
        if self.record.submitted and not self._jobs:
            self._work_in_own_job()

    def _work_in_own_job(self) -> None:
        if self._own_workers:
            if self._own_workers.poll() is None:
                return
            log = slurm.log_tail(self._profile.logs, self.record.job or "")
            self._count_failure(f"No worker job can be queued, and those in the driver's own job keep ending.\n{log}")
        command = self._profile.worker_command(cores=max(self._held_cores, 1))
        self._own_workers = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def _bear_refusal(self, error: RunError) -> None:
        """Once SLURM has taken a job of this script, any later refusal is taken for an outage."""
        self.journal.note_failure("A job could not be submitted", str(error))
        if not (isinstance(error, NoAnswer) or self._ever_watched):
            self._count_failure(f"A job could not be submitted: {error}{slurm.advice_inside_a_job()}")
            return
        self._submitter.pause()
        if self._jobs or self._refused_since is None:
            self._refused_since = time.monotonic()
        elif time.monotonic() - self._refused_since > OUTAGE_SECONDS:
            raise RunError(f"No job could be submitted for an hour: {error}") from error

    def _cancel_workers(self, handing_over: bool) -> None:
        jobs = slurm.live_jobs(self._profile.store)
        workers = [job for job in jobs if job.role == slurm.WORKERS]
        if handing_over and slurm.spares(jobs):  # the next driver takes over their places in the queue
            workers = [job for job in workers if job.state != "PENDING"]
        slurm.cancel(workers)

    def close(self, handing_over: bool) -> None:
        if self._own_workers:
            with suppress(ProcessLookupError):
                os.killpg(self._own_workers.pid, signal.SIGTERM)
        try:
            patiently(lambda: self._cancel_workers(handing_over), _CLOSING_SECONDS)
            self._read_queue()
        except RunError as error:
            say(f"Jobs may be left, so run `hpcmfp cancel`: {error}")
        self.count()
