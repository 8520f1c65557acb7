"""Workers as steps of the job that the driver runs in, one on each node. Nothing is submitted."""

import os
import subprocess
import time
from collections import Counter
from contextlib import suppress

from distributed import Client

from hpcmfp.batch.clusters import OwnPool
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm import fleet
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.errors import RunError

_SAVING_SECONDS = 3  # for workers that SLURM has warned too


def _node_of(worker_name: str) -> str:
    return worker_name.partition("_")[2].rpartition("_")[0]


class Allocation(OwnPool):
    def __init__(self, client: Client, journal: Journal, profile: Profile) -> None:
        self._nodes = slurm.call("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        super().__init__(client, journal, len(self._nodes) * profile.cores)
        self._profile, self._progress = profile, object()
        self._script = profile.keys / "workers.sh"
        self._script.write_text(profile.worker_job().job_script())
        self._steps: dict[str, subprocess.Popen[bytes]] = {}
        self._strikes: Counter[str] = Counter()
        self._present_at: dict[str, float] = {}

    def _log_name(self, node: str) -> str:
        return f"{self.record.job}-{node}"

    def log_tail(self, name: str) -> str:
        return slurm.log_tail(self._profile.logs, self._log_name(_node_of(name)))

    def _launch(self, node: str) -> None:
        place = f"--nodelist={node}", "--nodes=1", "--ntasks=1", f"--cpus-per-task={self._profile.cores}"
        shell = self._profile["shebang"].removeprefix("#!").split()
        command = "srun", *place, "--overlap", "--export=ALL", "--job-name=workers", *shell, self._script
        with (self._profile.logs / f"{self._log_name(node)}.log").open("ab") as log:
            self._steps[node] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._present_at[node] = time.monotonic()

    def tend(self, tasks_left: int, progress: object) -> None:
        super().tend(tasks_left, progress)
        now = time.monotonic()
        for node in {_node_of(member.name) for member in self.members}:
            self._present_at[node] = now
            if progress != self._progress:
                self._strikes[node] = 0
        self._progress = progress
        for node, step in list(self._steps.items()):
            if step.poll() is not None:
                del self._steps[node]
                self._strikes[node] += 1
                log = slurm.log_tail(self._profile.logs, self._log_name(node))
                self.journal.note_failure(f"The workers on {node} ended with code {step.returncode}", log)
            elif now - self._present_at[node] > fleet.SILENT_SECONDS:
                step.terminate()
        for node in self._nodes:
            if node not in self._steps and self._strikes[node] < fleet.STRIKES:
                self._launch(node)
        if not self._steps:
            raise RunError(f"Workers keep ending on every node.\n{self.record.failures[-1]['log_tail']}")

    def close(self, handing_over: bool) -> None:
        self.count()
        deadline = time.monotonic() + _SAVING_SECONDS * handing_over
        for step in self._steps.values():
            with suppress(subprocess.TimeoutExpired):
                step.wait(max(deadline - time.monotonic(), 0))
            step.terminate()
