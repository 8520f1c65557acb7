"""Show progress on stderr: a bar on a terminal, and a line now and then in a log."""

import getpass
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_LOG_EVERY_SECONDS = 30


def say(message: str) -> None:
    Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)


def dashboard_notice(port: int, host: str | None, login: str | None) -> str:
    """With the tunnel to `host`, if one is given, through `login` if that is another machine."""
    notice = f"Dashboard: http://127.0.0.1:{port}/status"
    if host is None:
        return notice
    user = getpass.getuser()
    jump = f" -J {user}@{login}" if login not in (None, host) else ""
    return f"{notice}\nTo reach it from your own machine: ssh -N -L {port}:127.0.0.1:{port}{jump} {user}@{host}"


@contextmanager
def progress_bar(label: str, done: int, total: int) -> Iterator[Callable[[], float | None]]:
    """Yields the function to call as each chunk finishes, which returns the seconds left."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn(), TextColumn("left")
    with Progress(
        TextColumn(label), *columns, console=console, speed_estimate_period=3600, refresh_per_second=2
    ) as bar:
        task, logged_at = bar.add_task(label, completed=done, total=total), time.monotonic()

        def advance() -> float | None:
            nonlocal logged_at
            bar.advance(task)
            state = bar.tasks[0]
            if not console.is_terminal and state.time_remaining and time.monotonic() - logged_at > _LOG_EVERY_SECONDS:
                say(f"{label}: {state.completed:.0f}/{total} chunks, {timedelta(seconds=state.time_remaining)} left")
                logged_at = time.monotonic()
            return state.time_remaining

        yield advance
