"""A dry run: check everything that `run` and `submit` would, and predict what the study takes. Nothing is written."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from threadpoolctl import threadpool_limits

from hpcmfp.batch.forecast import forecast
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import NoAnswer
from hpcmfp.batch.slurm.profile import NoSlurm, Profile
from hpcmfp.config import load
from hpcmfp.studies import runner
from hpcmfp.studies.study import MemoryHungry


def _warnings(found: dict[str, Any], out: Path, profile: Profile | None) -> Iterator[str]:
    free = shutil.disk_usage(next(folder for folder in out.parents if folder.exists())).free
    if found["store_bytes"] > free:
        yield f"Only {format_bytes(free)} are free where the store would be."
    if profile is None:
        return
    if found["memory_bytes"] > parse_bytes(profile["memory"]):
        yield f"A job needs more than memory = {profile['memory']}. Raise it."
    if profile.elastic and found["driver_bytes"] > parse_bytes(profile.driver_memory):
        yield f"The driver needs {format_bytes(found['driver_bytes'])}. Raise `memory` under [driver]."
    if found["core_hours"] < 0.5 * found["hours"] * found["cores"]:
        yield f"On average, the study keeps only about {max(found['core_hours'] / found['hours'], 1):.0f} cores busy."
    limit = slurm.seconds(str(profile["walltime"]))
    if limit and any(part["task_seconds"] > limit and not part["predicted"] for part in found["rounds"]):
        yield "A task would outlast its job. Raise `walltime`."
    if limit and not profile.elastic and found["hours"] * 3600 > limit * (1 + profile.continuations):
        yield "The queued jobs may not suffice. Raise `walltime` or `continuations`."


def _beyond_partitions(profile: Profile) -> Iterator[str]:
    """A dry run of sbatch lets these pass. A QOS may lift the limit, so they are not refused."""
    job = {key: profile[key] for key in ("queue", "walltime")}
    jobs = {slurm.WORKERS: job, slurm.DRIVER: (job | profile.raw.get("driver", {})) if profile.elastic else job}
    for role, script in profile.scripts(submitting=True).items():
        walltime = jobs[role]["walltime"]
        cluster = next(iter(slurm.clusters_named(script)), None)
        partitions = slurm.partitions(jobs[role]["queue"] or os.environ.get("SBATCH_PARTITION"), cluster)
        limit = max((partition.seconds or math.inf for partition in partitions), default=math.inf)
        if (slurm.seconds(str(walltime)) or 0) > limit:
            yield f"walltime = {walltime} is over the partition's limit of {limit / 3600:g} h. Lower it."


def plan(
    config: Path, out: Path | None, workers: int | None, cluster: Path | None, settings: Sequence[str] = ()
) -> dict[str, Any]:
    runner.check_place(workers, cluster)
    study = runner.make_study(load(config, settings))
    store = runner.existing_store(study, out) if out else None
    path = (out or Path(f"{config.stem}.zarr")).resolve()
    profile = Profile(load(cluster), path, study.holds_gil) if cluster else None
    warnings: list[str] = []
    try:
        if profile:
            profile.try_out(submitting=True, patience=0)
            warnings += dict.fromkeys(_beyond_partitions(profile))
    except (NoSlurm, NoAnswer):
        warnings.append("SLURM cannot be reached from this machine, so it has not checked the jobs.")
    job_cores = profile.cores if profile else workers or CPU_COUNT
    processes = profile.processes if profile else job_cores if study.holds_gil else 1
    cores = job_cores * (profile.jobs if profile else 1)
    rounds = [work.shared_by(cores if profile else None) for work in study.outline()]
    with threadpool_limits(1):
        found = forecast(rounds, cores, job_cores // processes)
    more = study.memory() if isinstance(study, MemoryHungry) else {}
    threads_bytes = job_cores // processes * more.get("task_bytes", 0)
    found["memory_bytes"] = processes * (found.pop("process_bytes") + more.get("worker_bytes", 0) + threads_bytes)
    found["driver_bytes"] = more.get("driver_bytes", 0)
    if not (profile and profile.elastic):  # the driver shares the workers' node
        found["memory_bytes"] += found["driver_bytes"]
    return found | {
        "stored": store and store.progress(),
        "warnings": [*warnings, *_warnings(found, path, profile)],
        "scripts": profile.scripts(submitting=True) if profile else {},
    }
