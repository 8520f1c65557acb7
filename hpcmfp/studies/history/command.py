"""An external program as the simulator."""

import hashlib
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import numpy as np
import psutil

from hpcmfp.errors import InputError, refuse_unknown
from hpcmfp.studies.history.config import OwnSimulatorConfig
from hpcmfp.studies.history.simulator import RunFailed

_READ_BYTES = 2**20  # from the end of what a run prints
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf(?:inity)?|null|na))"
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d][\w.-]*)\}")
_UNPERTURBED = {"perturbation": -1, "magnitude": 1.0}
_INTERRUPTED = {code for number in (signal.SIGINT, signal.SIGTERM) for code in (-number, 128 + number)}


def _whole_name(name: str, names: list[str]) -> str:
    """A pattern that finds flow, but not in `mean flow` or in another output's name."""
    longer = (other.removesuffix(name) for other in names if other.endswith(name) and other != name)
    return r"(?<![\w.-])(?<![^\W\d] )" + "".join(f"(?<!{re.escape(start)})" for start in longer) + re.escape(name)


def read_outputs(text: str, names: list[str]) -> list[float]:
    """The last `name = number` or `"name": number` for each output; or a last line of bare numbers, in order."""
    # A number must end cleanly, so that 1,5 and Fortran's 1.0-100 are never read as 1.
    value = rf"(?:({_NUMBER})(?![\w.+-]|,\d)|[-+]?\.?\d|\*\*)"
    patterns = {name: rf"""{_whole_name(name, names)}["']? ?[=:] ?{value}""" for name in names}
    text = re.sub(r"[ \t]+", " ", text)
    named = {name: matches[-1] for name, pattern in patterns.items() if (matches := re.findall(pattern, text))}
    if garbled := [name for name, word in named.items() if not word]:  # an earlier value must not stand in for it
        raise RunFailed(f"the last value that it printed for {garbled[0]} is not a number such as 1.5e-3")
    found = list(named.values())
    if len(found) < len(names):
        last = text.strip().rpartition("\n")[2].strip()
        found = re.split(r"\s*[,;]\s*|\s+", last)
        if len(found) != len(names) or not all(re.fullmatch(_NUMBER, word) for word in found):
            wanted = ", ".join(f"{name} = NUMBER" for name in names[:3])
            raise RunFailed(f"it must print lines such as {wanted}, but ended with {last[-100:]!r}")
    return [math.nan if word.lower() in ("null", "na") else float(word.lower().replace("d", "e")) for word in found]


def _end_of(stream: IO[bytes]) -> str:
    stream.seek(max(stream.seek(0, 2) - _READ_BYTES, 0))
    return stream.read().decode(errors="replace")


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        for child in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.wait()


@dataclass
class Command:
    """Each run has an empty working directory of its own, so that runs side by side cannot share files."""

    words: list[str]
    outputs: list[str]
    folder: Path
    timeout_seconds: float | None
    together: bool = False
    grain: int = 1

    def chunk_rows(self, rows: int) -> int:
        return math.ceil(rows / 256)

    def __call__(self, arguments: dict[str, np.ndarray], wait: Callable[[], None]) -> np.ndarray:
        given = {name: values.item() for name, values in arguments.items()}
        fields = _UNPERTURBED | {"folder": self.folder} | given
        words = [_PLACEHOLDER.sub(lambda match: str(fields[match[1]]), word) for word in self.words]
        code, printed, complaint = self._run(words, given, wait)
        if code in _INTERRUPTED:  # perhaps with the whole job, which is no failure of the run
            time.sleep(1)
            wait()
            code, printed, complaint = self._run(words, given, wait)
        if code:
            raise RunFailed(f"it exited with code {code}: {(complaint or printed).strip()[-200:]}")
        return np.array([read_outputs(printed, self.outputs)])

    def _run(self, words: list[str], given: dict[str, float], wait: Callable[[], None]) -> tuple[int, str, str]:
        with TemporaryDirectory() as scratch, TemporaryFile() as stdin, TemporaryFile() as out, TemporaryFile() as err:
            stdin.write(json.dumps(given).encode())
            stdin.seek(0)
            process, start = subprocess.Popen(words, stdin=stdin, stdout=out, stderr=err, cwd=scratch), time.monotonic()
            try:
                while process.poll() is None:
                    if time.monotonic() - start > (self.timeout_seconds or math.inf):
                        raise RunFailed(f"it took more than timeout_seconds = {self.timeout_seconds:g}")
                    wait()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.2)
            finally:
                if process.returncode is None:
                    _kill(process)
            return process.returncode, _end_of(out), _end_of(err)


def _is_file(path: Path) -> bool:
    """One that can be read. /dev/stdin and its like are each run's own."""
    return os.access(path, os.R_OK) and path.is_file() and path.parent not in (Path("/dev"), Path("/dev/fd"))


def load_command(key: str, config: OwnSimulatorConfig, needed: list[str]) -> tuple[Command, str]:
    """With a hash of its words and of the files that they name."""
    given, folder = getattr(config.simulator, key), config.simulator.folder or Path.cwd()
    try:
        words = shlex.split(given) if isinstance(given, str) else [str(word) for word in given]
        if not words:
            raise ValueError("it is empty")
    except (ValueError, TypeError) as error:
        raise InputError(f"simulator.{key} is no command: {error}. Give a line of text, or a list of words.") from error
    fields = [name for word in words for name in _PLACEHOLDER.findall(word)]
    refuse_unknown(fields, [*config.inputs, *needed, "folder"], f"the braces of simulator.{key}")
    digest = hashlib.sha256(json.dumps(words).encode())
    for index, word in enumerate(words):
        if _is_file(folder / word):
            words[index] = str(folder / word)
        for name in dict.fromkeys([word, word.partition("=")[2]]):  # as in --settings={folder}/model.ini
            if _is_file(file := folder / name.replace("{folder}", str(folder))):
                with file.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
    if not (program := shutil.which(words[0].replace("{folder}", str(folder)))):
        raise InputError(
            f"simulator.{key} begins with {words[0]}, which is no program. Check its path and permissions."
        )
    command = Command([program, *words[1:]], list(config.outputs), folder, config.simulator.timeout_seconds)
    return command, digest.hexdigest()
