"""Run SLURM's commands, and tell a controller that is busy or away from one that says no."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

from hpcmfp.batch.progress import say
from hpcmfp.errors import RunError

Answer = TypeVar("Answer")

OUTAGE_SECONDS = 3600.0  # that a driver waits for SLURM to answer again
USERS_PATIENCE_SECONDS = 3.0  # the same, for a command that someone is waiting at

_TIMEOUT_SECONDS = 120
_PAUSE_SECONDS = 0.5, 60.0  # the first and the longest between two tries
# A job's variables would shape the jobs that it submits, and a user's filters would hide jobs from us.
_MISLEADING = re.compile(
    r"SLURM_(?!CONF|JWT|CLUSTERS$)|SQUEUE_|SCANCEL_|SINFO_|SBATCH_(JOB_NAME|WAIT|ARRAY_INX|ERROR|INPUT)$"
)
_NO_ANSWER = re.compile(
    r"unable to contact|timed out|zero bytes|connect|communication|temporarily|try again|standby|not responding|"
    r"authentication|munge|unexpected message|can't be reached",
    re.IGNORECASE,
)
_NO_ROOM = re.compile(r"(Max|Grp)SubmitJob")  # of an association or a QOS
_SOME_POLICY = "job submit limit"  # SLURM ends every refusal by policy with this, whatever the limit
_OTHER_POLICY = re.compile(r"\b(QOS|Assoc)(Max|Min|Grp)\w+|\bMax\w+PerAccount")


class NoAnswer(RunError):
    """The controller is away or busy. It may have done what was asked, all the same."""


class NoRoom(RunError):
    """The user has as many jobs in the queue as the site allows."""


def _failure(program: str, message: str) -> RunError:
    if _NO_ROOM.search(message) or (_SOME_POLICY in message and not _OTHER_POLICY.search(message)):
        return NoRoom(message)
    # Only sbatch is asked for things that it may have reason to refuse.
    return NoAnswer(message) if program != "sbatch" or _NO_ANSWER.search(message) else RunError(message)


def call(program: str, *arguments: str, script: str = "") -> str:
    environment = {name: value for name, value in os.environ.items() if not _MISLEADING.match(name)}
    command = program, *arguments
    try:
        done = subprocess.run(
            command,
            input=script,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"`{program}` gave no answer in {_TIMEOUT_SECONDS} s.") from error
    except OSError as error:
        raise RunError(f"`{program}` could not be run: {error}") from error
    if done.returncode:
        raise _failure(program, done.stderr.strip() or f"`{program}` ended with code {done.returncode}.")
    return done.stdout


def patiently(ask: Callable[[], Answer], seconds: float, check: Callable[[], None] = lambda: None) -> Answer:
    """Ask again for so long while there is no answer. `check` may raise, to end the wait."""
    deadline = time.monotonic() + seconds
    pause, longest = _PAUSE_SECONDS
    while True:
        try:
            return ask()
        except NoAnswer as error:
            again_at = time.monotonic() + pause
            if again_at > deadline:
                raise
            if pause == _PAUSE_SECONDS[0]:
                say(f"SLURM does not answer, and will be asked again: {error}")
        while time.monotonic() < again_at:
            check()
            time.sleep(_PAUSE_SECONDS[0])
        pause = min(2 * pause, longest)
