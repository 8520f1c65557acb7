"""Each driver's record of its run, which is also the store's lock.

Run N owns the store from when it creates runs/N.json, which only one process can, until it ends or dies. This needs no
file locks, which many shared file systems lack or keep within a node.
"""

import json
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import psutil

from hpcmfp.errors import InputError, RunError

FOLDER = "runs"
HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 60.0  # a driver on another machine is taken for dead after this long without a beat

_LEAST_BEATS_WATCHED = 5  # before a store is taken over, however old the last beat looks
_FAILURES_KEPT = 10
_OWNED: set[Path] = set()  # by this process, which may outlive its runs


def _machine() -> str:
    """Where process ids mean the same: containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"


@dataclass
class Record:
    machine: str = ""
    pid: int = 0
    born: float = 0.0  # the process's start, as ids are used again
    submitted: bool = False  # whether the driver is a job of `submit`
    job: str | None = None  # the driver's own
    login: str | None = None  # the host that it was submitted from
    logs: str | None = None  # the folder of job logs, if the run uses SLURM
    keys: str | None = None
    queued: list[str] = field(default_factory=list)  # the jobs that were submitted to drive the store
    dashboard_port: int | None = None
    stage: str | None = None
    seconds_left: float | None = None  # of the stage
    workers: int = 0
    seconds: float = 0.0
    core_seconds: float = 0.0  # allocated
    cpu_seconds: float = 0.0  # used by workers
    task_seconds: float = 0.0  # that tasks computed for, in all
    longest_task_seconds: float = 0.0  # of each stage, summed over the stages
    driver_seconds: float = 0.0  # of the driver's own CPU time
    advanced: bool = False  # whether a task finished or saved its state
    time_limit: float | None = None  # the seconds that the driver's job had left at the start
    failures: list[dict[str, Any]] = field(default_factory=list)
    ended: str | None = None  # "submitted", "finished", "interrupted", "cancelled" or "failed"
    error: str | None = None

    @property
    def host(self) -> str:
        return self.machine.partition(" ")[0]


@dataclass
class Entry:
    """A run as others see it."""

    file: Path
    record: Record
    beat: float

    @classmethod
    def read(cls, file: Path) -> "Entry":
        with file.open("rb") as stream:  # opening makes NFS look afresh, which stat does not
            beat = os.fstat(stream.fileno()).st_mtime
            text = stream.read()
        try:
            saved = json.loads(text)
            return cls(file, Record(**{key.name: saved[key.name] for key in fields(Record) if key.name in saved}), beat)
        except (ValueError, TypeError):
            return cls(file, Record(), beat)

    def _alive(self) -> bool | None:
        """None if only its next beat can tell."""
        record = self.record
        if record.ended:
            return False
        if record.machine == _machine():
            if record.pid == os.getpid():
                return self.file in _OWNED
            try:
                process = psutil.Process(record.pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    return False
                if abs(process.create_time() - record.born) < 1:
                    return True
            except psutil.NoSuchProcess:
                return False
            except psutil.AccessDenied:
                pass
        return None

    def _beats_within(self, seconds: float) -> bool:
        """A change of the record is a sign of life that needs no two clocks to agree."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            now = Entry.read(self.file)
            if now != self:
                return not now.record.ended
        return False

    @property
    def _lease_left(self) -> float:
        """Only a guess, as the beat's time is by the clock of the file server or of the driver's node."""
        return LEASE_SECONDS - abs(time.time() - self.beat)

    def seems_running(self) -> bool:
        """For onlookers, who are answered at once if the last beat looks recent."""
        alive = self._alive()
        return (self._lease_left > 0 or self._beats_within(2 * HEARTBEAT_SECONDS)) if alive is None else alive

    def holds_the_store(self) -> bool:
        alive = self._alive()
        if alive is not None:
            return alive
        return self._beats_within(max(self._lease_left, _LEAST_BEATS_WATCHED * HEARTBEAT_SECONDS))

    def token(self) -> str | None:
        """The secret part of the dashboard's address; None for all but the run's owner."""
        try:
            return self.file.with_suffix(".token").read_text()
        except OSError:
            return None

    def ask_to_stop(self) -> None:
        self.file.with_suffix(".cancel").touch()


def _names(folder: Path) -> list[str]:
    """From a listing, since NFS remembers for up to a minute that a name which was looked up was not there."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except FileNotFoundError:
        return []


def _files(store: Path) -> list[Path]:
    """Other files are passed over, such as the copies that a sync tool makes."""
    names = filter(re.compile(r"[1-9][0-9]*\.json").fullmatch, _names(store / FOLDER))
    return sorted((store / FOLDER / name for name in names), key=lambda file: int(file.stem))


def owns_a_store() -> bool:
    return bool(_OWNED)


def history(store: Path) -> list[Entry]:
    return [Entry.read(file) for file in _files(store)]


class Cancelled(RunError):
    pass


class Journal:
    def __init__(self, file: Path, submitted: bool) -> None:
        self.file = file
        self._started = time.monotonic()
        self.record = Record(_machine(), os.getpid(), psutil.Process().create_time(), submitted)
        self.record.job = os.environ.get("SLURM_JOB_ID")
        self.record.login = os.environ.get("SLURM_SUBMIT_HOST")
        self._saving = threading.Lock()

    def _text(self) -> str:
        self.record.seconds = time.monotonic() - self._started
        return json.dumps(asdict(self.record))

    def create(self) -> None:
        with self.file.open("xb", buffering=0) as stream:
            try:
                stream.write(self._text().encode())
            except OSError:
                self.file.unlink()
                raise

    def save(self) -> None:
        """On a full disk the record goes stale, but the beat goes on."""
        draft = self.file.with_suffix(".draft")
        with self._saving, suppress(OSError):
            self.file.touch()
            draft.write_text(self._text())
            draft.replace(self.file)

    def keep_token(self, token: str) -> None:
        with suppress(OSError):  # on a full disk, `status` goes without the dashboard
            file = self.file.with_suffix(".token")
            file.touch(0o600, exist_ok=False)
            file.write_text(token)

    def note_failure(self, what: str, log: str = "") -> None:
        self.record.failures = [*self.record.failures, {"what": what, "log_tail": log}][-_FAILURES_KEPT:]

    @property
    def cancelled(self) -> bool:
        return self.file.with_suffix(".cancel").name in _names(self.file.parent)

    def check(self) -> None:
        """Raises if this driver must stop."""
        if self.cancelled:
            raise Cancelled("The run was stopped by `hpcmfp cancel`.")
        if f"{int(self.file.stem) + 1}.json" in _names(self.file.parent):
            raise RunError("This run gave no sign of life for a while, and another has taken over its store.")


def _claim(store: Path, patience: float, submitted: bool) -> Journal:
    (store / FOLDER).mkdir(exist_ok=True)
    deadline = time.monotonic() + patience
    while True:
        last = next((Entry.read(file) for file in _files(store)[-1:]), None)
        if not (last and last.holds_the_store()):
            journal = Journal(store / FOLDER / f"{int(last.file.stem) + 1 if last else 1}.json", submitted)
            with suppress(FileExistsError):  # another driver was quicker
                journal.create()
                return journal
        elif time.monotonic() >= deadline:
            raise InputError(
                f"{store} is in use by another run: process {last.record.pid} on {last.record.host}. "
                "Follow it with `hpcmfp status`, or stop it with `hpcmfp cancel`."
            )
        time.sleep(HEARTBEAT_SECONDS / 4)


@contextmanager
def claim(store: Path, patience: float = 0, submitted: bool = False) -> Iterator[Journal]:
    """Own the store, waiting that many seconds for a driver that has it."""
    journal = _claim(store, patience, submitted)
    over = threading.Event()
    record = journal.record

    def beat() -> None:
        while not over.wait(HEARTBEAT_SECONDS):
            journal.save()

    _OWNED.add(journal.file)
    threading.Thread(target=beat, name="hpcmfp-journal", daemon=True).start()
    try:
        yield journal
        record.ended = record.ended or "finished"
    except (KeyboardInterrupt, Cancelled):
        record.ended = "cancelled" if journal.cancelled else "interrupted"
        raise
    except BaseException as error:
        record.ended = "failed"
        record.error = str(error) or repr(error)
        raise
    finally:
        over.set()
        journal.save()
        _OWNED.discard(journal.file)
        with suppress(OSError):
            journal.file.with_suffix(".token").unlink()
