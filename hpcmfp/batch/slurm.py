"""Workers as SLURM jobs, through dask-jobqueue."""

import inspect
import logging
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed.security import Security

from hpcmfp.batch.clusters import DASHBOARD, LOOPBACK, Connection, connect
from hpcmfp.errors import InputError, RunError, refuse_unknown

_interrupt_handler = signal.getsignal(signal.SIGINT)
from dask_jobqueue.core import Job  # noqa: E402
from dask_jobqueue.slurm import SLURMCluster, SLURMJob  # noqa: E402

if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, _interrupt_handler)  # importing dask_jobqueue replaces it

_SET_BY_US = {"self", "scheduler", "name", "security", "protocol", "base_class_kwargs"}
_KEYS = {
    *inspect.signature(Job.__init__).parameters,
    *inspect.signature(SLURMJob.__init__).parameters,
    *("kind", "jobs", "scheduler_options", "shared_temp_directory"),
} - _SET_BY_US


class _QuotingJob(SLURMJob):
    """dask-jobqueue joins the worker's arguments with spaces, so paths of key files must come quoted."""

    def __init__(self, *args: Any, security: Security, worker_extra_args: list[str], **settings: Any) -> None:
        files = security.get_tls_config_for_role("worker")
        keys = [f"--tls-{role.replace('_', '-')}={shlex.quote(files[role])}" for role in ("ca_file", "key", "cert")]
        super().__init__(*args, worker_extra_args=worker_extra_args + keys, **settings)


def check_profile(profile: dict[str, Any]) -> None:
    refuse_unknown(profile, _KEYS, "the cluster profile")
    if profile.get("kind") != "slurm":
        raise InputError('A cluster profile needs kind = "slurm".')
    if type(profile.get("jobs")) is not int or profile["jobs"] < 1:
        raise InputError("A cluster profile needs `jobs`, the number of SLURM jobs to submit: 1 or more.")
    if not shutil.which("sbatch"):
        raise InputError("`sbatch` was not found. Run this on a login node of the cluster, or drop --cluster.")


def _setting(settings: dict[str, Any], key: str) -> Any:
    """From the profile, or else from the user's jobqueue.yaml."""
    return settings.get(key, dask.config.get(f"jobqueue.{settings.get('config_name', 'slurm')}.{key}", None))


def _security(folder: Path) -> Security:
    """A fresh certificate, in files that workers can read on a shared file system."""
    made, key, certificate = Security.temporary(), folder / "key.pem", folder / "certificate.pem"
    for file, text in (key, made.tls_worker_key), (certificate, made.tls_worker_cert):
        file.touch(0o600)
        file.write_text(text)
    roles = [f"tls_{role}" for role in ("client", "scheduler", "worker")]
    files = {f"{role}_key": str(key) for role in roles} | {f"{role}_cert": str(certificate) for role in roles}
    return Security(require_encryption=True, tls_ca_file=str(certificate), **files)


def _cluster(settings: dict[str, Any], security: Security, logs: Path, holds_gil: bool) -> SLURMCluster:
    scheduler = {"dashboard_address": DASHBOARD} | (_setting(settings, "scheduler_options") or {})
    if not (_setting(settings, "interface") or {"host", "interface"} & scheduler.keys()):
        scheduler["host"] = socket.gethostname()
    log_file = str(logs).replace("%", "%%").replace('"', '\\"') + "/%j.log"
    extras = {
        "worker_extra_args": ["--dashboard-address", f"{LOOPBACK}:0"],
        "job_extra_directives": [f'--output="{log_file}"'],
    }
    chosen = {key: ours + (_setting(settings, key) or []) for key, ours in extras.items()} | {
        "scheduler_options": scheduler,
        "processes": _setting(settings, "processes") or (_setting(settings, "cores") if holds_gil else 1),
        "python": _setting(settings, "python") or shlex.quote(sys.executable),
    }
    try:
        return SLURMCluster(
            job_cls=_QuotingJob,
            security=security,
            silence_logs=logging.CRITICAL,
            **{"job_name": "hpcmfp"} | settings | chosen,
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The cluster profile cannot be used: {error}") from error


@contextmanager
def slurm_cluster(profile: dict[str, Any], store: Path, holds_gil: bool) -> Iterator[Connection]:
    """Logs go to STORE-jobs, and so do the keys for as long as the run lasts."""
    settings = {key: value for key, value in profile.items() if key not in ("kind", "jobs")}
    logs = Path(_setting(settings, "log_directory") or f"{store}-jobs").resolve()
    logs.mkdir(parents=True, exist_ok=True)
    key_parent = Path(_setting(settings, "shared_temp_directory") or logs).expanduser()
    with (
        tempfile.TemporaryDirectory(prefix=".keys-", dir=key_parent.resolve()) as keys,
        connect(lambda: _cluster(settings, _security(Path(keys)), logs, holds_gil)) as connection,
    ):
        cluster: SLURMCluster = connection.client.cluster
        trial = subprocess.run(["sbatch", "--test-only"], input=cluster.job_script(), capture_output=True, text=True)
        if trial.returncode:
            raise InputError(f"SLURM refuses the cluster profile's job: {trial.stderr.strip()}")
        cluster.scale(jobs=profile["jobs"])
        try:
            cluster.sync(cluster._correct_state)
        except RuntimeError as error:
            raise RunError(f"A job could not be submitted: {error}") from error
        job_ids = [job.job_id for job in cluster.workers.values()]
        yield connection._replace(check=lambda: _check_jobs(cluster, job_ids, logs))


def _check_jobs(cluster: SLURMCluster, job_ids: list[str], logs: Path) -> None:
    if cluster.scheduler.workers:
        return
    queue = subprocess.run(["squeue", "-h", "-o", "%i", "-j", ",".join(job_ids)], capture_output=True, text=True)
    if queue.stdout.strip() or (queue.returncode and "Invalid job id" not in queue.stderr):
        return
    log = next(logs.glob(f"*{job_ids[-1]}.[le][or][gr]"), None)
    tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:]) if log else "(no log was written)"
    raise RunError(
        f"Every SLURM job has ended with work left to do. The log of job {job_ids[-1]} in {logs} ends:\n{tail}"
    )
