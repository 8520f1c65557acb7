"""A cluster profile, and the job scripts that dask-jobqueue makes of it."""

import os
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes

from hpcmfp.batch.clusters import QUIET, WORKER_ENVIRONMENT
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import USERS_PATIENCE_SECONDS, NoAnswer, NoRoom, patiently
from hpcmfp.batch.slurm.settings import JOB_KEYS, Settings, SLURMJob, slurm_format_bytes_ceil
from hpcmfp.config import validate
from hpcmfp.errors import InputError, RunError

# As squeue shows it: "12", or "12_3" in an array.
_JOB_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"


class NoSlurm(InputError):
    pass


def job_of(worker_name: str) -> str:
    return worker_name.partition("@")[0]


def node_of(worker_name: str) -> str:
    return worker_name.partition("@")[2].partition("@")[0]


def _directive_text(text: str) -> str:
    """sbatch reads quotes and backslashes in a directive, and expands nothing."""
    return text if re.fullmatch(r"[\w.,:/%-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


class Profile:
    """Checked on making. `store` must be an absolute path."""

    def __init__(self, raw: dict[str, Any], store: Path, holds_gil: bool = False) -> None:
        settings = validate(Settings, raw, document="cluster profile")
        self.raw = settings.model_dump(exclude_unset=True, exclude_none=True)
        self.store = store
        self.jobs = settings.jobs
        self.continuations = settings.continuations
        self.elastic = settings.mode == "elastic"
        for key, example in ("cores", "16"), ("memory", '"8GB"'):
            if self[key] is None:
                raise InputError(f"The cluster profile needs `{key}` for each job, such as {key} = {example}.")
        self.cores: int = self["cores"]
        self.processes: int = self["processes"] or (self.cores if holds_gil else 1)
        if self.cores % self.processes:
            raise InputError(f"processes = {self.processes} must divide cores = {self.cores}, or cores would lie idle.")
        self.logs = Path(self["log_directory"] or f"{store}-jobs").expanduser().resolve()
        if "\\" in str(self.logs) or not str(self.logs).isprintable():
            raise InputError(f"SLURM cannot write logs to {str(self.logs)!r}. Rename it, or set log_directory.")
        shared = Path(self["shared_temp_directory"] or f"{store}-jobs").expanduser().resolve()
        self.keys = shared / f".keys-{slurm.tag(store)}"

    def __getitem__(self, key: str) -> Any:
        """From the profile, or else from the user's jobqueue.yaml."""
        return self.raw.get(key, dask.config.get(f"jobqueue.{self.raw.get('config_name', 'slurm')}.{key}", None))

    @property
    def driver_memory(self) -> str:
        return self.raw.get("driver", {}).get("memory", "4GB")

    @property
    def _python(self) -> str:
        """A path is quoted. Anything else is a command, such as one that enters a container."""
        python = self["python"] or sys.executable
        return shlex.quote(python) if Path(python).exists() else python

    def _job(self, role: str, ours: list[str], log_name: str = "%j", **changes: Any) -> SLURMJob:
        settings = {key: self[key] for key in ("queue", "account", "walltime", "job_extra_directives")}
        settings |= {key: value for key, value in self.raw.items() if key in JOB_KEYS} | changes
        settings |= {
            key: _directive_text(str(settings[key])) for key in ("queue", "account", "walltime") if settings[key]
        }
        log = _directive_text(str(self.logs).replace("%", "%%") + f"/{log_name}.log")
        settings |= {
            "job_name": slurm.job_name(self.store, role, self.raw.get("job_name", "hpcmfp")),
            "job_extra_directives": [f"--output={log}", "--open-mode=append", *ours]
            + (settings["job_extra_directives"] or []),
            "log_directory": None,
            "python": self._python,
        }
        try:
            with dask.config.set({f"jobqueue.{self.raw.get('config_name', 'slurm')}.log-directory": None}):
                return SLURMJob(**settings)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"The cluster profile cannot be used: {error}") from error

    def worker_job(self, array: bool = False, cores: int | None = None) -> SLURMJob:
        """It names no address, so a job that is still queued can serve the next driver.

        `cores` is for workers that run in a job other than their own.
        """
        cores = cores or self.cores
        files = {
            "scheduler-file": "scheduler.json",
            "tls-ca-file": "cert.pem",
            "tls-cert": "cert.pem",
            "tls-key": "key.pem",
        }
        options = [f"--{option}={shlex.quote(str(self.keys / name))}" for option, name in files.items()]
        prologue = [*(self["job_script_prologue"] or []), "trap : TERM  # stay while the workers save their state"]
        prologue += [f"export DASK_{key.upper().replace('.', '__')}={value}" for key, value in QUIET.items()]
        prologue += [f"export {name}=${{{name}:-{value}}}" for name, value in WORKER_ENVIRONMENT.items()]
        if not (scratch := self["local_directory"]):  # Dask's default lies where other users could plant modules
            prologue += ["scratch=$(mktemp -d)", """trap 'rm -rf "$scratch"' EXIT"""]
            scratch = '"$scratch"'
        elif not re.fullmatch(r"[\w/.~${}-]+", scratch):  # as in dask-jobqueue, "$TMPDIR" is the node's
            scratch = shlex.quote(scratch)
        # SLURM minds the memory. Dask would pause a worker that neared its share, for ever.
        ours = ["--protocol=tls", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--memory-limit=0"]
        return self._job(
            slurm.WORKERS,
            [],
            log_name="%A_%a" if array else "%j",
            scheduler=options[0],
            name=f'"{_JOB_ID}@${{SLURMD_NODENAME}}@$$"',
            cores=cores,
            processes=min(self.processes, cores),
            interface=self["interface"] and shlex.quote(self["interface"]),
            local_directory=scratch,
            job_script_prologue=prologue,
            worker_extra_args=options[1:] + ours + (self["worker_extra_args"] or []),
        )

    def worker_command(self, cores: int | None = None) -> list[str]:
        """It starts workers inside the driver's job. Their script is written beside the keys."""
        script = self.keys / "workers.sh"
        script.write_text(self.worker_job(cores=cores).job_script())
        return [*self["shebang"].removeprefix("#!").split(), str(script)]

    def driver_script(self) -> str:
        """Of one small job in elastic mode, and otherwise of the whole allocation."""
        if self.elastic:
            own = {"cores": 1, "memory": self.driver_memory} | self.raw.get("driver", {})
            own |= {"job_cpu": own["cores"], "job_mem": slurm_format_bytes_ceil(parse_bytes(own["memory"]))}
            # After a node's fault SLURM may requeue a job and hold it, which would block those behind it.
            job = self._job(slurm.DRIVER, ["--no-requeue"], processes=1, **own)
        else:
            skipped = [*(self["job_directives_skip"] or []), "#SBATCH -n 1"]
            nodes = [f"--nodes={self.jobs}", "--ntasks-per-node=1"]
            job = self._job(slurm.DRIVER, nodes, processes=1, job_directives_skip=skipped)
        command = f"exec {self._python} -m hpcmfp drive {shlex.quote(str(self.store))}"
        return "\n".join([job.shebang, "", job.job_header, "", *(self["job_script_prologue"] or []), command, ""])

    def scripts(self, submitting: bool) -> dict[str, str]:
        """Those that would go to sbatch, by role."""
        scripts = {slurm.DRIVER: self.driver_script()} if submitting else {}
        return scripts | ({slurm.WORKERS: self.worker_job().job_script()} if self.elastic else {})

    def try_out(self, submitting: bool, patience: float = USERS_PATIENCE_SECONDS) -> None:
        """Refuse what SLURM would, before anything is made or queued."""
        if not shutil.which("sbatch"):
            raise NoSlurm("`sbatch` was not found. Run this on a login node of the cluster, or drop --cluster.")
        if not (self.elastic or submitting or "SLURM_JOB_NODELIST" in os.environ):
            raise InputError('mode = "allocation" runs inside a job. Use `hpcmfp submit`, or jobs/allocation.sbatch.')
        for role, script in self.scripts(submitting).items():
            try:
                patiently(partial(slurm.try_out, script), patience)
            except RunError as error:
                if isinstance(error, NoRoom) and role == slurm.WORKERS:  # the driver waits for room
                    continue
                if isinstance(error, NoAnswer) or "configuration source" in str(error):
                    raise NoSlurm(f"SLURM cannot be reached from here: {error}") from error
                refusal = f"SLURM refuses the cluster profile's {role} job: {error}{slurm.advice_inside_a_job()}"
                raise InputError(refusal) from error
