"""Show progress on stderr: a bar on a terminal, and a line now and then in a log."""

import getpass
import logging
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from hpcmfp.errors import printable

_LOG_EVERY_SECONDS = 30


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def showing_notices() -> Iterator[None]:
    """Say what the layers below the engine log, such as that they are compiling."""
    logger = logging.getLogger("hpcmfp")
    handler = _Saying()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def others_may_read_stderr() -> bool:
    """Whether what is said goes to a job's log, or to a file that is not private."""
    if "ipykernel" in sys.modules or os.isatty(2):
        return False
    mode = os.fstat(2).st_mode
    return "SLURM_JOB_ID" in os.environ or (stat.S_ISREG(mode) and bool(mode & (stat.S_IRGRP | stat.S_IROTH)))


def dashboard_notice(port: int, token: str, host: str | None, login: str | None) -> str:
    """With the tunnel to `host`, if one is given, through `login` if that is another machine."""
    notice = f"Dashboard: http://127.0.0.1:{port}/{token}/status"
    if host is None:
        return notice
    user = getpass.getuser()
    jump = f" -J {user}@{login}" if login not in (None, host) else ""
    return f"{notice}\nTo reach it from your own machine: ssh -N -L {port}:127.0.0.1:{port}{jump} {user}@{host}"


@contextmanager
def progress_bar(label: str, done: int, total: int) -> Iterator[Callable[[int, float | None], None]]:
    """Yields the function to call with the chunks done and the seconds left."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (
        TextColumn("{task.fields[label]}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task("", completed=done, total=total, label=printable(label))
        logged_at = time.monotonic()

        def show(done: int, seconds_left: float | None) -> None:
            nonlocal logged_at
            left = f"{timedelta(seconds=round(seconds_left))} left" if seconds_left and done < total else ""
            bar.update(task, completed=done, description=left)
            if not console.is_terminal and left and time.monotonic() - logged_at > _LOG_EVERY_SECONDS:
                say(f"{label}: {done}/{total} chunks, {left}")
                logged_at = time.monotonic()

        yield show
