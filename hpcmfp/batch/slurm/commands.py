"""Submit, list and cancel a store's jobs. They are known by their names, so that none is missed if a driver dies."""

import hashlib
import os
import re
import shlex
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hpcmfp.batch import journal
from hpcmfp.batch.slurm.calls import NoAnswer, call
from hpcmfp.errors import InputError, RunError

DRIVER = "driver"
WORKERS = "workers"
LIMITS_ADVICE = (
    "Check `jobs`, `walltime`, `cores`, `memory` and `queue` in the cluster profile against the site's limits."
)

_TAIL_LINES = 15  # of a log, which is enough for a traceback
_TAIL_BYTES = 4000
_FAILED = "FAILED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"
_ENDED = *_FAILED, "COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "REVOKED", "SPECIAL_EXIT"
# Reasons for which a pending job will wait for ever.
_HOPELESS = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|Invalid|NeverSatisfied|NotAllowed|Max\w*PerJob|"
    r"Max\w*PerNode|MaxMemPerLimit|QOSMin|requeued.*held"
)
_NODE_LIMIT = "PartitionNodeLimit"  # given both for a size that the partition never takes, and for drained nodes


class Job(NamedTuple):
    id: str  # "12", or "12_3" in an array
    role: str
    state: str
    seconds: float
    seconds_left: float | None
    cores: int
    reason: str
    hopeless: bool  # whether it will wait for ever
    cluster: str | None  # if it is not on the default one

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def failed(self) -> bool:
        return self.state in _FAILED

    @property
    def held(self) -> bool:
        """By SLURM after a failed launch, which is a node's fault."""
        return self.hopeless and "held" in self.reason


class Partition(NamedTuple):
    seconds: float | None  # the limit of a job's time
    nodes: range  # the sizes of job that it takes when all its nodes are up


def advice_inside_a_job() -> str:
    return ' If jobs may not submit jobs, set mode = "allocation".' * ("SLURM_JOB_ID" in os.environ)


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


def _directives(script: str) -> list[str]:
    """The options in a script's header. They beat SBATCH_ variables only if they are on the command line too."""
    header = takewhile(lambda line: line.strip()[:1] in ("", "#"), script.splitlines())
    lines = [line.removeprefix("#SBATCH") for line in header if line.startswith("#SBATCH")]
    try:
        return [word for line in lines for word in shlex.split(line, comments=True)]
    except ValueError as error:
        raise InputError(f"job_extra_directives in the cluster profile cannot be read: {error}.") from error


def clusters_named(script: str) -> list[str]:
    """Those that sbatch would send this script to, unless that is the default one."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-M", "--clusters", "--cluster", nargs="?")
    named = parser.parse_known_args(_directives(script))[0].clusters or os.environ.get("SBATCH_CLUSTERS", "")
    return [name for name in re.findall(r"[\w.-]+", named) if name != "all"]


def _on(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _cluster_note(store: Path, cluster: str) -> Path:
    """An empty file, which tells every later command to look on that cluster too. It lapses if the store is moved."""
    return store / journal.FOLDER / f"cluster-{tag(store)}-{cluster}"


def partitions(names: str | None, cluster: str | None) -> list[Partition]:
    """Those in a list of names with commas, or else the default one."""
    found = []
    for line in call("sinfo", *_on(cluster), "--all", "--summarize", "-h", "-o", "%P|%l|%s|%D").splitlines():
        if not (match := re.fullmatch(r"([^|*]+)(\*?)\|([^|]+)\|(\d+)(?:-(\w+))?\|(\d+)", line.strip())):
            continue
        name, is_default, limit, fewest, most, total = match.groups()
        if name in names.split(",") if names else is_default:
            most = most or fewest
            largest = min(int(most), int(total)) if most.isdigit() else int(total)
            found.append(Partition(seconds(limit), range(int(fewest), largest + 1)))
    return found


def _never_fits(nodes: str, partition_names: str, cluster: str | None) -> bool:
    with suppress(RunError, ValueError):
        if found := partitions(partition_names, cluster):
            return not any(int(nodes) in partition.nodes for partition in found)
    return False


def _jobs_on(store: Path, cluster: str | None) -> list[Job]:
    listing = call(
        "squeue", *_on(cluster), "--me", "--all", "--array", "--states=all", "-h", "-o", "%i|%T|%M|%L|%C|%r|%D|%P|%j"
    )
    found = []
    never_fits: dict[tuple[str, str], bool] = {}
    for line in listing.splitlines():
        if not (match := re.search(rf"-({DRIVER}|{WORKERS})-{tag(store)}$", line)):
            continue
        number, state, used, left, cores, reason, nodes, partition = line.split("|")[:8]
        hopeless = bool(_HOPELESS.search(reason))
        if reason == _NODE_LIMIT:
            if (nodes, partition) not in never_fits:
                never_fits[nodes, partition] = _never_fits(nodes, partition, cluster)
            hopeless = never_fits[nodes, partition]
        hopeless &= state == "PENDING"
        found.append(
            Job(number, match[1], state, seconds(used) or 0.0, seconds(left), int(cores), reason, hopeless, cluster)
        )
    return found


def jobs(store: Path) -> list[Job]:
    """In the order of their ids, with those that ended in the last few minutes."""
    found = _jobs_on(store, None)
    prefix = _cluster_note(store, "")
    for note in prefix.parent.glob(f"{prefix.name}*"):
        try:
            found += _jobs_on(store, note.name.removeprefix(prefix.name))
        except NoAnswer as error:
            raise NoAnswer(f"{error}\nIf that cluster is gone for good, remove {note}.") from error
    once_each = {(job.id, job.role): job for job in found}  # seen from the named cluster, it is also the default one
    return sorted(once_each.values(), key=lambda job: [int(part) for part in re.findall(r"\d+", job.id)])


def live_jobs(store: Path, role: str | None = None) -> list[Job]:
    return [job for job in jobs(store) if not job.ended and role in (None, job.role)]


def spares(found: Iterable[Job]) -> list[Job]:
    return [job for job in found if job.role == DRIVER and job.state == "PENDING"]


def try_out(script: str) -> None:
    call("sbatch", "--test-only", *_directives(script), script=script)


def submit(store: Path, script: str, options: Sequence[str] = ()) -> str:
    for cluster in clusters_named(script):  # beforehand, as sbatch may queue the job and yet not answer
        _cluster_note(store, cluster).touch()
    answer = call("sbatch", "--parsable", *_directives(script), *options, script=script)
    if not (match := re.search(r"^(\d+)(?:;([\w.-]+))?$", answer, re.MULTILINE)):  # sites may print notices round it
        raise RunError(f"`sbatch` gave no job id: {answer.strip()}")
    if match[2]:
        _cluster_note(store, match[2]).touch()
    return match[1]


def cancel(doomed: Iterable[Job]) -> None:
    """Pending ones first, or they would start in the place of the others."""
    ids: dict[str | None, list[str]] = {}
    for job in sorted(doomed, key=lambda job: job.state != "PENDING"):
        ids.setdefault(job.cluster, []).append(job.id)
    for cluster, its_ids in ids.items():
        call("scancel", *_on(cluster), "--quiet", *its_ids)


def log_file(logs: Path | str, name: str) -> Path:
    return Path(logs) / f"{name}.log"


def log_tail(logs: Path | str, name: str) -> str:
    file = log_file(logs, name)
    try:
        with file.open("rb") as stream:
            stream.seek(max(file.stat().st_size - _TAIL_BYTES, 0))
            lines = stream.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    except OSError:
        return f"{file} was not written. Can the compute nodes reach that folder?"
    return "\n".join([f"{file} ends:", *lines])
