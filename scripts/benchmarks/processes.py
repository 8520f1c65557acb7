"""Time the command line as a user runs it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.1f} CPU s, {self.peak_mb:.0f} MB"


def python(*arguments: object) -> Usage:
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert process.stderr is not None
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages.decode())
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def hpcmfp(*arguments: object) -> Usage:
    return python("-m", "hpcmfp", *arguments)


def json_of(command: str, path: Path) -> dict[str, Any]:
    return json.loads(subprocess.check_output([sys.executable, "-m", "hpcmfp", command, str(path), "--json"]))
