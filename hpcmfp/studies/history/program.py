"""One run of an external program, in its host process: its input files, and the outputs that it prints or writes."""

import json
import math
import os
import re
import selectors
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from hpcmfp.studies.history.host import RunFailed, failure, require_room

# {name}, or {name:format}. Double braces stand for single ones.
PLACEHOLDER = re.compile(
    r"(?<!\$)\{(\{)?(?P<name>[^\W\d][\w.-]*)(?::(?P<format>[-+ <>^#]*\d*(?:\.\d+)?[deEfgG]))?(?(1)\})\}"
)
UNPERTURBED = {"perturbation": -1, "magnitude": 1.0}

_READ_BYTES = 2**20  # from the end of what a run prints or writes
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf(?:inity)?|null|na))"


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
        raise RunFailed(f"the last value that it gave for {garbled[0]} is not a number such as 1.5e-3")
    found = list(named.values())
    if len(found) < len(names):
        last = text.strip().rpartition("\n")[2].strip()
        found = re.split(r"\s*[,;]\s*|\s+", last)
        if len(found) != len(names) or not all(re.fullmatch(_NUMBER, word) for word in found):
            wanted = ", ".join(f"{name} = NUMBER" for name in names[:3])
            raise RunFailed(f"its output must have lines such as {wanted}, but ended with {last[-100:]!r}")
    return [math.nan if word.lower() in ("null", "na") else float(word.lower().replace("d", "e")) for word in found]


def fill(text: str, fields: dict[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:-1]
        form = match["format"] or ""
        return format(round(fields[match["name"]]) if form.endswith("d") else fields[match["name"]], form)

    return PLACEHOLDER.sub(value, text)


def _ends_of_streams(process: subprocess.Popen[bytes]) -> list[str]:
    """Of its output and its errors. No more is held, and nothing goes to disk, however much it prints."""
    ends = {stream.fileno(): bytearray() for stream in (process.stdout, process.stderr) if stream}
    with selectors.DefaultSelector() as selector:
        for number in ends:
            selector.register(number, selectors.EVENT_READ)
        while selector.get_map():
            ended = process.poll() is not None  # something that it left behind may keep the pipes open
            for key, _ in selector.select(0 if ended else 0.2):
                if not (data := os.read(key.fd, _READ_BYTES)):
                    selector.unregister(key.fd)
                ends[key.fd] += data
                del ends[key.fd][:-_READ_BYTES]
            if ended:
                break
    return [end.decode(errors="replace") for end in ends.values()]


@dataclass
class Program:
    """Each run has a working directory of its own, so that runs side by side cannot share files."""

    words: list[str]
    outputs: list[str]
    folder: Path
    templates: dict[str, str]  # each file's name and text
    files: list[str]  # to copy from the folder
    output_file: str | None

    def __call__(self, given: dict[str, Any]) -> list[list[float]]:
        fields = UNPERTURBED | {"folder": str(self.folder)} | given
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            self._prepare(Path(scratch), fields)
            code, printed, complaint = self._run([fill(word, fields) for word in self.words], given, scratch)
            require_room()
            if code:
                raise failure(code, f"it exited with code {code}: {(complaint or printed).strip()[-200:]}")
            return [read_outputs(self._written(Path(scratch)) if self.output_file else printed, self.outputs)]

    def _prepare(self, scratch: Path, fields: dict[str, Any]) -> None:
        for name in *self.files, *self.templates, self.output_file or ".":
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        for name in self.files:
            shutil.copy(self.folder / name, scratch / name)
        for name, text in self.templates.items():
            (scratch / name).write_bytes(fill(text, fields).encode(errors="surrogateescape"))

    def _run(self, words: list[str], given: dict[str, Any], scratch: str) -> tuple[int, str, str]:
        with TemporaryFile() as stdin:
            stdin.write(json.dumps(given).encode())
            stdin.seek(0)
            pipe = subprocess.PIPE
            with subprocess.Popen(words, stdin=stdin, stdout=pipe, stderr=pipe, cwd=scratch) as process:
                printed, complaint = _ends_of_streams(process)
        return process.returncode, printed, complaint

    def _written(self, scratch: Path) -> str:
        try:
            with (scratch / str(self.output_file)).open("rb") as stream:
                stream.seek(max(stream.seek(0, os.SEEK_END) - _READ_BYTES, 0))
                return stream.read().decode("utf-8-sig", errors="replace")
        except OSError as error:
            raise RunFailed(f"it left no file {self.output_file} in its working directory") from error
