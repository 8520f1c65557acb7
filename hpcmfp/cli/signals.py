"""End a command promptly on Ctrl-C, SIGTERM or a hang-up."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

INTERRUPTED = 130  # the exit code

_GRACE_SECONDS = 2.0


def _end_if_stuck(signals: socket.socket, stopping: set[int], over: threading.Event) -> None:
    """Python runs no handler until a compiled kernel returns, which may take minutes."""
    with signals:
        while received := signals.recv(1):
            if received[0] in stopping and not over.wait(_GRACE_SECONDS):
                from hpcmfp.batch import journal

                if not journal.owns_a_store():  # a driver has jobs to cancel first
                    os.write(2, b"hpcmfp: interrupted.\n")
                    os._exit(INTERRUPTED)


@contextmanager
def interruptible() -> Iterator[None]:
    """Each of these signals raises KeyboardInterrupt, so that jobs are cancelled on the way out."""
    stopping = {signal.SIGTERM}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
        stopping.add(signal.SIGHUP)
    with ExitStack() as stack:
        for number in stopping:
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        receiver, sender = socket.socketpair()
        stack.enter_context(sender).setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        over = threading.Event()
        stack.callback(over.set)
        threading.Thread(target=_end_if_stuck, args=(receiver, stopping | {signal.SIGINT}, over), daemon=True).start()
        yield
