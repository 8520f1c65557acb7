"""A cluster profile, and the job scripts that dask-jobqueue makes of it."""

import inspect
import os
import re
import shlex
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes

from hpcmfp.batch.clusters import QUIET
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.errors import InputError, RunError, refuse_unknown

_interrupt_handler = signal.getsignal(signal.SIGINT)
from dask_jobqueue.core import Job  # noqa: E402
from dask_jobqueue.slurm import SLURMJob, slurm_format_bytes_ceil  # noqa: E402

if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, _interrupt_handler)  # importing dask_jobqueue replaces it

_MOST_JOBS, _MOST_CONTINUATIONS = 10_000, 100
_RENAMED = {"project", "extra", "job_extra", "env_extra", "header_skip"}  # dask-jobqueue warns of these
_SET_BY_US = {"self", "scheduler", "name", "security", "protocol", "base_class_kwargs"}
_JOB_KEYS = {key for kind in (Job, SLURMJob) for key in inspect.signature(kind.__init__).parameters} - _SET_BY_US
_OUR_KEYS = {"kind", "jobs", "mode", "continuations", "driver", "scheduler_options", "shared_temp_directory"}
_DRIVER_KEYS = "queue", "account", "walltime", "memory", "cores", "job_extra_directives"
_LISTS = "job_extra_directives", "job_script_prologue", "job_directives_skip", "worker_extra_args"
_TEXTS = "queue", "account", "walltime", "interface", "python", "job_name", "config_name", "shebang"
_FOLDERS = "log_directory", "local_directory", "shared_temp_directory"


class NoSlurm(InputError):
    pass


def _check_types(table: dict[str, Any]) -> None:
    for key, value in table.items():
        if key in _LISTS and not (isinstance(value, list) and all(isinstance(line, str) for line in value)):
            raise InputError(f'{key} in the cluster profile must be a list of texts, such as ["{value}"].')
        if key in _TEXTS + _FOLDERS and not (isinstance(value, str) and value.isprintable()):
            raise InputError(f"{key} in the cluster profile must be one line of text in quotes, not {value}.")
        if key in ("jobs", "cores", "processes", "job_cpu") and (type(value) is not int or value < 1):
            raise InputError(f"{key} in the cluster profile must be a whole number, 1 or more, not {value!r}.")
        if key == "memory" and not re.fullmatch(r"\d*\.?\d+\s*[kmgt]i?b?", str(value), re.IGNORECASE):
            raise InputError(f'memory = {value} in the cluster profile needs a unit, as in "8GB".')
        if key == "walltime" and slurm.seconds(value) is None and value.upper() not in ("UNLIMITED", "INFINITE"):
            raise InputError(f'walltime = "{value}" is not a time that SLURM reads. Write it as "02:00:00" or "1-12".')
        if key in ("driver", "scheduler_options") and not isinstance(value, dict):
            raise InputError(f"{key} in the cluster profile must be a table, under [{key}].")


def _directive_text(text: str) -> str:
    """sbatch reads quotes and backslashes in a directive, and expands nothing."""
    return text if re.fullmatch(r"[\w.,:/%-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


class Profile:
    """Checked on making. `store` must be an absolute path."""

    def __init__(self, raw: dict[str, Any], store: Path, holds_gil: bool = False) -> None:
        refuse_unknown(raw.keys() - _RENAMED, (_JOB_KEYS | _OUR_KEYS) - _RENAMED, "the cluster profile")
        _check_types(raw)
        refuse_unknown(raw.get("driver", {}), _DRIVER_KEYS, "the cluster profile's [driver]")
        _check_types(raw.get("driver", {}))
        if str(raw.get("kind")).lower() != "slurm":
            raise InputError('A cluster profile needs kind = "slurm".')
        if not 1 <= raw.get("jobs", 0) <= _MOST_JOBS:
            raise InputError(f"A cluster profile needs `jobs`, the most SLURM jobs to run at once: 1 to {_MOST_JOBS}.")
        mode = str(raw.get("mode", "elastic")).lower()
        if mode not in ("elastic", "allocation"):
            raise InputError(f'mode = "{mode}" is not known. Use "elastic" or "allocation".')
        self.continuations = raw.get("continuations", 10)
        if type(self.continuations) is not int or not 0 <= self.continuations <= _MOST_CONTINUATIONS:
            raise InputError(
                f"continuations in the cluster profile must be a whole number up to {_MOST_CONTINUATIONS}."
            )
        self.raw, self.store, self.jobs, self.elastic = raw, store, raw["jobs"], mode == "elastic"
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
    def _python(self) -> str:
        """A path is quoted. Anything else is a command, such as one that enters a container."""
        python = self["python"] or sys.executable
        return shlex.quote(python) if Path(python).exists() else python

    def _job(self, role: str, ours: list[str], **changes: Any) -> SLURMJob:
        settings = {key: self[key] for key in ("queue", "account", "walltime", "job_extra_directives")}
        settings |= {key: value for key, value in self.raw.items() if key in _JOB_KEYS} | changes
        settings |= {
            key: _directive_text(str(settings[key])) for key in ("queue", "account", "walltime") if settings[key]
        }
        log = _directive_text(str(self.logs).replace("%", "%%") + "/%j.log")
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

    def worker_job(self) -> SLURMJob:
        """It names no address, so a job that is still queued can serve the next driver."""
        files = {
            "scheduler-file": "scheduler.json",
            "tls-ca-file": "cert.pem",
            "tls-cert": "cert.pem",
            "tls-key": "key.pem",
        }
        options = [f"--{option}={shlex.quote(str(self.keys / name))}" for option, name in files.items()]
        prologue = [*(self["job_script_prologue"] or []), "trap : TERM  # stay while the workers save their state"]
        prologue += [f"export DASK_{key.upper().replace('.', '__')}={value}" for key, value in QUIET.items()]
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
            scheduler=options[0],
            name='"${SLURM_JOB_ID}_${SLURMD_NODENAME}_$$"',
            processes=self.processes,
            interface=self["interface"] and shlex.quote(self["interface"]),
            local_directory=scratch,
            job_script_prologue=prologue,
            worker_extra_args=options[1:] + ours + (self["worker_extra_args"] or []),
        )

    def driver_script(self) -> str:
        """Of one small job in elastic mode, and otherwise of the whole allocation."""
        if self.elastic:
            own = {"cores": 1, "memory": "4GB"} | self.raw.get("driver", {})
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

    def try_out(self, submitting: bool) -> None:
        """Refuse what SLURM would, before anything is made or queued."""
        if not shutil.which("sbatch"):
            raise NoSlurm("`sbatch` was not found. Run this on a login node of the cluster, or drop --cluster.")
        if not (self.elastic or submitting or "SLURM_JOB_NODELIST" in os.environ):
            raise InputError('mode = "allocation" runs inside a job. Use `hpcmfp submit`, or jobs/allocation.sbatch.')
        for role, script in self.scripts(submitting).items():
            try:
                slurm.call("sbatch", "--test-only", script=script)
            except RunError as error:
                if re.search("configuration source|Unable to contact", str(error)):
                    raise NoSlurm(f"SLURM cannot be reached from here: {error}") from error
                refusal = f"SLURM refuses the cluster profile's {role} job: {error}{slurm.advice_inside_a_job()}"
                raise InputError(refusal) from error
