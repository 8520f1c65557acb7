"""The keys of a cluster profile: ours, and those of dask-jobqueue."""

import inspect
import re
import signal
import threading
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.config import AnyCase, Count, Section

_interrupt_handler = signal.getsignal(signal.SIGINT)
from dask_jobqueue.core import Job  # noqa: E402
from dask_jobqueue.slurm import SLURMJob, slurm_format_bytes_ceil  # noqa: E402

if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, _interrupt_handler)  # importing dask_jobqueue replaces it

__all__ = ["JOB_KEYS", "SLURMJob", "Settings", "slurm_format_bytes_ceil"]

_SET_BY_US = {"self", "scheduler", "name", "security", "protocol", "base_class_kwargs"}
JOB_KEYS = {key for kind in (Job, SLURMJob) for key in inspect.signature(kind.__init__).parameters} - _SET_BY_US


def _one_line(value: Any) -> Any:
    if not (isinstance(value, str) and value.isprintable()):
        raise ValueError("give one line of text in quotes")
    return value


def _list_of_texts(value: Any) -> Any:
    if not isinstance(value, list):
        raise ValueError(f'give a list of texts, such as ["{value}"]')
    return value


def _with_unit(value: Any) -> Any:
    if not re.fullmatch(r"\d*\.?\d+\s*[kmgt]i?b?", str(value), re.IGNORECASE):
        raise ValueError('it needs a unit, as in "8GB"')
    return value


def _slurm_time(value: str) -> str:
    if slurm.seconds(value) is None and value.upper() not in ("UNLIMITED", "INFINITE"):
        raise ValueError('this is not a time that SLURM reads. Write it as "02:00:00" or "1-12"')
    return value


Line = Annotated[str, BeforeValidator(_one_line)]
Lines = Annotated[list[str], BeforeValidator(_list_of_texts)]
Memory = Annotated[str, BeforeValidator(_with_unit)]
Walltime = Annotated[Line, AfterValidator(_slurm_time)]


class _EveryJob(Section):
    """What `[driver]` may set too. A key that is left out comes from the user's jobqueue.yaml."""

    queue: Line | None = None
    account: Line | None = None
    walltime: Walltime | None = None
    memory: Memory | None = None
    cores: Count | None = None
    job_extra_directives: Lines | None = None


class _Checked(_EveryJob):
    kind: Annotated[Literal["slurm"], AnyCase]
    jobs: int = Field(ge=1, le=10_000)
    mode: Annotated[Literal["elastic", "allocation"], AnyCase] = "elastic"
    continuations: int = Field(default=10, ge=0, le=100)
    driver: _EveryJob = _EveryJob()
    scheduler_options: dict[str, Any] | None = None
    shared_temp_directory: Line | None = None

    processes: Count | None = None
    job_cpu: Count | None = None
    interface: Line | None = None
    python: Line | None = None
    job_name: Line | None = None
    config_name: Line | None = None
    shebang: Line | None = None
    log_directory: Line | None = None
    local_directory: Line | None = None
    job_script_prologue: Lines | None = None
    job_directives_skip: Lines | None = None
    worker_extra_args: Lines | None = None


# dask-jobqueue checks its other keys itself.
_OTHERS: dict[str, Any] = dict.fromkeys(sorted(JOB_KEYS - _Checked.model_fields.keys()), (Any, None))
Settings = create_model("Settings", __base__=_Checked, **_OTHERS)
