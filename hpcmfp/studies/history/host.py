"""The process in which a user's simulator runs. It starts often, so it imports little.

It leads a session of its own. So Ctrl-C does not reach the simulator, a crash takes nothing else with it, and
whatever the simulator starts can be ended together.
"""

import errno
import os
import pickle
import resource
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

_LEAST_FREE_BYTES = 2**20
_SIGNAL_SECONDS = 0.1  # for a signal to a whole job to reach all its processes
_INTERRUPTS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL


class RunFailed(Exception):
    pass


class Interrupted(RunFailed):
    """By a signal from outside, which says nothing of the inputs unless it comes again."""


def failure(code: int, reason: str) -> RunFailed:
    """Of a process that ended with this code. A shell reports its child's signal as 128 more than its number."""
    return (Interrupted if -code in _INTERRUPTS or code - 128 in _INTERRUPTS else RunFailed)(reason)


def require_room(complaint: str = "") -> None:
    """A full disk is no property of the inputs, so it stops the study and is not stored."""
    folder = tempfile.gettempdir()
    named = any(os.strerror(code) in complaint for code in (errno.ENOSPC, errno.EDQUOT))
    if named or shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise OSError(
            errno.ENOSPC, f"The simulator found its disk full. Free room in {folder}, or set TMPDIR. {complaint}"
        )


def _watchdog(parent_pipe: int, host: int) -> None:
    """Once the worker lets go of the pipe, however it ends, kill the host and all that it started."""
    for number in _INTERRUPTS[:-1]:
        signal.signal(number, signal.SIG_IGN)
    try:
        os.read(parent_pipe, 1)
        import psutil

        for child in psutil.Process(host).children(recursive=True):  # some leave the group, as MPI's ranks do
            if child.pid != os.getpid():
                with suppress(psutil.Error):
                    child.kill()
    finally:
        os.killpg(host, signal.SIGKILL)


def _attempt(simulate: Callable[[Any], Any], arguments: Any) -> Any:
    """The outputs, or an exception."""
    programs = resource.getrusage(resource.RUSAGE_CHILDREN)
    try:
        found = simulate(arguments)
        if all(value == value for row in found for value in row):
            return found
    except RunFailed as error:
        found = type(error)(str(error))
    if resource.getrusage(resource.RUSAGE_CHILDREN) != programs:
        time.sleep(_SIGNAL_SECONDS)  # if the job's end killed that program, this process dies too, before it answers
    require_room(str(found) if isinstance(found, RunFailed) else "")
    return found


def serve(channel: int, parent_pipe: int) -> None:
    """Receives a simulator, and then answers each set of arguments."""
    host = os.getpid()
    if os.fork() == 0:  # a process and not a thread, as the simulator may hold the GIL
        os.close(channel)
        _watchdog(parent_pipe, host)
    os.close(parent_pipe)
    os.set_inheritable(channel, False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    connection = Connection(channel)
    simulate = None
    with suppress(EOFError, ConnectionError):
        while message := connection.recv_bytes():
            try:
                if simulate is None:
                    simulate = pickle.loads(message)
                    answer = None
                else:
                    answer = _attempt(simulate, pickle.loads(message))
            except Exception as error:
                answer = error
            connection.send(answer)
    time.sleep(60)  # until the watchdog has found this process's children
