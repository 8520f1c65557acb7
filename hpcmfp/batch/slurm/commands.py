"""SLURM's own commands. A store's jobs are known by their names, so that none is missed if a driver dies."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hpcmfp.errors import RunError

DRIVER, WORKERS = "driver", "workers"
LIMITS_ADVICE = "Check `walltime`, `cores`, `memory` and `queue` in the cluster profile against the site's limits."

_TIMEOUT_SECONDS = 120
_TAIL_LINES, _TAIL_BYTES = 15, 4000
# A job's variables would shape the jobs that it submits, and a user's filters would hide jobs from us.
_MISLEADING = re.compile(r"SLURM_(?!CONF|JWT|CLUSTERS$)|SQUEUE_|SCANCEL_|SBATCH_(JOB_NAME|WAIT)$")
_FAILED = "FAILED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"
_ENDED = *_FAILED, "COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "REVOKED", "SPECIAL_EXIT"
# Reasons for which a pending job will wait for ever.
_HOPELESS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid|NeverSatisfied|NotAllowed|Max\w*PerJob|"
    r"Max\w*PerNode|QOSMin|requeued.*held"
)


class Job(NamedTuple):
    id: str
    role: str
    state: str
    seconds: float
    seconds_left: float | None
    cores: int
    reason: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def failed(self) -> bool:
        return self.state in _FAILED

    @property
    def hopeless(self) -> bool:
        return self.state == "PENDING" and bool(_HOPELESS.search(self.reason))

    @property
    def held(self) -> bool:
        """By SLURM after a failed launch, which is a node's fault."""
        return self.hopeless and "held" in self.reason


def advice_inside_a_job() -> str:
    return ' If jobs may not submit jobs, set mode = "allocation".' * ("SLURM_JOB_ID" in os.environ)


def call(*command: str, script: str = "") -> str:
    environment = {name: value for name, value in os.environ.items() if not _MISLEADING.match(name)}
    try:
        done = subprocess.run(
            command, input=script, env=environment, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"`{command[0]}` could not be run: {error}") from error
    if done.returncode:
        raise RunError(done.stderr.strip() or f"`{command[0]}` ended with code {done.returncode}.")
    return done.stdout


def seconds(duration: str) -> float | None:
    """Of any of SLURM's ways to write a time; None for UNLIMITED and the like."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", duration)):
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400.0 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def tag(store: Path) -> str:
    return hashlib.sha256(os.fsencode(store)).hexdigest()[:8]


def job_name(store: Path, role: str, prefix: str) -> str:
    return re.sub(r"[^\w.-]", "_", f"{prefix}-{role}-{tag(store)}", flags=re.ASCII)


def jobs(store: Path) -> list[Job]:
    """With those that ended in the last few minutes."""
    found = []
    for line in call("squeue", "--me", "--all", "--states=all", "-h", "-o", "%i|%T|%M|%L|%C|%r|%j").splitlines():
        if match := re.search(rf"-({DRIVER}|{WORKERS})-{tag(store)}$", line):
            number, state, used, left, cores, reason = line.split("|")[:6]
            found.append(Job(number, match[1], state, seconds(used) or 0.0, seconds(left), int(cores), reason))
    return sorted(found, key=lambda job: (len(job.id), job.id))


def live_jobs(store: Path, role: str | None = None) -> list[Job]:
    return [job for job in jobs(store) if not job.ended and role in (None, job.role)]


def time_limit(queue: str | None) -> float | None:
    """Of the named partitions, the longest; or the default one's."""
    limits = [
        seconds(limit)
        for name, limit in (line.split("|") for line in call("sinfo", "--all", "-h", "-o", "%P|%l").splitlines())
        if (name.rstrip("*") in queue.split(",") if queue else name.endswith("*"))
    ]
    return max(filter(None, limits)) if limits and all(limits) else None


def submit(script: str, *options: str) -> str:
    answer = call("sbatch", "--parsable", *options, script=script)
    if not (match := re.search(r"^(\d+)(;\S+)?$", answer, re.MULTILINE)):  # sites may print notices round it
        raise RunError(f"`sbatch` gave no job id: {answer.strip()}")
    return match[1]


def cancel(doomed: Iterable[Job]) -> None:
    """Pending ones first, or they would start in the place of the others."""
    if ids := [job.id for job in sorted(doomed, key=lambda job: job.state != "PENDING")]:
        call("scancel", "--quiet", *ids)


def log_tail(logs: Path | str, name: str) -> str:
    file = Path(logs) / f"{name}.log"
    try:
        with file.open("rb") as stream:
            stream.seek(max(file.stat().st_size - _TAIL_BYTES, 0))
            lines = stream.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    except OSError:
        return f"{file} was not written. Can the compute nodes reach that folder?"
    return "\n".join([f"{file} ends:", *lines])
