"""Workers as steps of the job that the driver runs in, one on each node. Nothing is submitted."""

import os
import re
import subprocess
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from distributed import Client

from hpcmfp.batch.clusters import OwnPool
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import OUTAGE_SECONDS, call, patiently
from hpcmfp.batch.slurm.elastic import MOST_FAILED_JOBS, SILENT_SECONDS
from hpcmfp.batch.slurm.profile import Profile, node_of
from hpcmfp.errors import RunError

_SAVING_SECONDS = 3  # for workers that SLURM has warned too
_LONGEST_PAUSE_SECONDS = 60.0  # before srun is tried again, if the controller did not answer it
_NO_STEP = re.compile(r"srun: .*(Unable to (confirm allocation|contact)|timed out|Zero Bytes)|srun: Check SLURM_JOB_ID")


class Allocation(OwnPool):
    def __init__(self, client: Client, journal: Journal, profile: Profile) -> None:
        ask = partial(call, "scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
        self._nodes = patiently(ask, OUTAGE_SECONDS, journal.check).split()
        super().__init__(client, journal, len(self._nodes) * profile.cores)
        self._profile = profile
        self._progress = object()
        self._worker_command = profile.worker_command()
        self._steps: dict[str, subprocess.Popen[bytes]] = {}
        self._failed_in_a_row: Counter[str] = Counter()
        self._present_at: dict[str, float] = {}
        self._answered_at = time.monotonic()
        self._launch_at = time.monotonic()

    def _log_name(self, node: str) -> str:
        return f"{self.record.job}-{node}"

    def log_tail(self, name: str) -> str:
        return slurm.log_tail(self._profile.logs, self._log_name(node_of(name)))

    def _launch(self, node: str) -> None:
        place = f"--nodelist={node}", "--nodes=1", "--ntasks=1", f"--cpus-per-task={self._profile.cores}"
        command = "srun", *place, "--overlap", "--export=ALL", "--job-name=workers", *self._worker_command
        with (self._profile.logs / f"{self._log_name(node)}.log").open("ab") as log:
            self._steps[node] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._present_at[node] = time.monotonic()

    def tend(self, tasks_left: int, progress: object) -> None:
        super().tend(tasks_left, progress)
        now = time.monotonic()
        for node in {node_of(worker.name) for worker in self.workers}:
            self._present_at[node] = now
            if progress != self._progress:
                self._failed_in_a_row[node] = 0
        self._progress = progress
        if self.workers:
            self._answered_at = now
        for node, step in list(self._steps.items()):
            if step.poll() is not None:
                del self._steps[node]
                log = slurm.log_tail(self._profile.logs, self._log_name(node))
                if _NO_STEP.search(log.splitlines()[-1]) and now - self._answered_at < OUTAGE_SECONDS:
                    self._launch_at = now + min(now - self._answered_at, _LONGEST_PAUSE_SECONDS)
                else:
                    self._failed_in_a_row[node] += 1
                self.journal.note_failure(f"The workers on {node} ended with code {step.returncode}", log)
            elif now - self._present_at[node] > SILENT_SECONDS:
                step.terminate()
        for node in self._nodes:
            if node not in self._steps and self._failed_in_a_row[node] < MOST_FAILED_JOBS and now >= self._launch_at:
                self._launch(node)
        if all(self._failed_in_a_row[node] >= MOST_FAILED_JOBS for node in self._nodes) and not self._steps:
            raise RunError(f"Workers keep ending on every node.\n{self.record.failures[-1]['log_tail']}")

    def close(self, handing_over: bool) -> None:
        self.count()
        deadline = time.monotonic() + _SAVING_SECONDS * handing_over
        for step in self._steps.values():
            with suppress(subprocess.TimeoutExpired):
                step.wait(max(deadline - time.monotonic(), 0))
            step.terminate()
