"""From [simulator] to a runner for a function or a command, and a hash of what it is made of."""

import hashlib
import inspect
import json
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dask.base import tokenize

from hpcmfp.errors import InputError, refuse_unknown
from hpcmfp.studies.history.config import OwnSimulatorConfig, SimulatorSection
from hpcmfp.studies.history.function import Function
from hpcmfp.studies.history.isolation import Isolated, Watch
from hpcmfp.studies.history.program import PLACEHOLDER, Program
from hpcmfp.studies.user_code import load_object, source_file

_MOST_TEMPLATE_BYTES = 2**24
# The tasks of a round. The slower a run is likely to be, the more cores are worth using.
_VECTORISED_CHUNKS = 8
_FUNCTION_CHUNKS = 32
_COMMAND_CHUNKS = 256


class Loaded(NamedTuple):
    runner: Isolated
    digest: str
    stochastic: bool  # it cannot run without a seed


def load_function(key: str, config: OwnSimulatorConfig, needed: list[str]) -> Loaded:
    """`needed` are the keywords that it will be given beside the inputs."""
    section = config.simulator
    target = getattr(section, key)
    function, file_digest = load_object(f"simulator.{key}", target)
    inputs = list(config.settable)
    try:
        signature = inspect.signature(function)
        seed = signature.parameters.get("seed")
        stochastic = seed is not None and seed.default is seed.empty and "seed" not in inputs
        for extra in [], needed:
            signature.bind(**dict.fromkeys([*inputs, *extra, *["seed"] * stochastic]))
    except TypeError as error:
        wanted = ", ".join([*inputs, *(f"{name}=None" for name in needed)])
        raise InputError(f"simulator.{key} does not fit: {error}. It must take ({wanted}) by name.") from error
    # A file may hold several simulators, or import this one from another.
    origin = f"{file_digest}:{target.rpartition(':')[2]}" if file_digest else tokenize(function)
    with suppress(OSError, TypeError):
        origin += inspect.getsource(function)
    call = Function(function, list(config.outputs), section.vectorised, seed is not None or "seed" in inputs)
    # A function from a file is sent by value, but each host imports a module afresh.
    watch = Watch([source_file(target)] if file_digest and ".py:" not in target else [])
    chunks = _VECTORISED_CHUNKS if section.vectorised else _FUNCTION_CHUNKS
    runner = Isolated(call, watch, section.vectorised, chunks, section.timeout_seconds)
    return Loaded(runner, hashlib.sha256(origin.encode()).hexdigest(), stochastic)


def _is_file(path: Path) -> bool:
    """One that can be read. /dev/stdin and its like are each run's own."""
    return os.access(path, os.R_OK) and path.is_file() and path.parent not in (Path("/dev"), Path("/dev/fd"))


def _words(key: str, given: str | list[str]) -> list[str]:
    try:
        words = shlex.split(given) if isinstance(given, str) else [str(word) for word in given]
        if not words:
            raise ValueError("it is empty")
    except (ValueError, TypeError) as error:
        raise InputError(f"simulator.{key} is no command: {error}. Give a line of text, or a list of words.") from error
    return words


def _templates(section: SimulatorSection, folder: Path) -> dict[str, str]:
    """Their text. Bytes that are not UTF-8, and the ends of lines, pass through as they are."""
    for name in *section.files, *section.templates.values():
        if not _is_file(folder / name):
            raise InputError(
                f"[simulator] names {name}, which is no file in {folder}. Check the name, or set `folder`."
            )
    texts = {}
    for name, source in section.templates.items():
        if (folder / source).stat().st_size > _MOST_TEMPLATE_BYTES:
            raise InputError(f"The template {source} is over the limit of {_MOST_TEMPLATE_BYTES:,} bytes.")
        texts[name] = (folder / source).read_bytes().decode(errors="surrogateescape")
        if not PLACEHOLDER.search(texts[name]):
            raise InputError(
                f"The template {source} has no {{name}} to fill in. Save it as UTF-8, with inputs' names in braces, "
                "or list it under simulator.files."
            )
    return texts


def load_command(key: str, config: OwnSimulatorConfig, needed: list[str]) -> Loaded:
    """The hash is of its words, and of the files that they and the section name."""
    section = config.simulator
    folder = section.folder or Path.cwd()
    words = _words(key, getattr(section, key))
    templates = _templates(section, folder)
    fields = []
    for place, text in {f"simulator.{key}": " ".join(words), **templates}.items():
        fields += [match["name"] for match in PLACEHOLDER.finditer(text) if not match[1]]
        refuse_unknown(fields, [*config.settable, *needed, "folder", "seed"], f"the braces of {place}")
    digest = hashlib.sha256(json.dumps(words).encode())
    if local := [*templates, *section.files, *filter(None, [section.output_file])]:  # in each run's own directory
        digest.update(json.dumps([local, templates]).encode())
    named = []
    for index, word in enumerate(words):
        # The second is as in --settings={folder}/model.ini.
        for name in dict.fromkeys([word, word.partition("=")[2]]):
            file = folder / name.replace("{folder}", str(folder))
            is_local = index > 0 and Path(name) in map(Path, local)
            if _is_file(file) and not is_local:
                named.append(file)
        if folder / word in named:
            words[index] = str(folder / word)
    if not (program := shutil.which(words[0].replace("{folder}", str(folder)))):
        raise InputError(
            f"simulator.{key} begins with {words[0]}, which is no program. Check its path and permissions."
        )
    # The system's own programs, such as sh, may differ from node to node.
    if Path(program) not in named and str(Path(program).parent) not in os.defpath.split(os.pathsep):
        named.append(Path(program))
    named += [folder / name for name in section.files]
    watch = Watch(named)
    for file in named:
        digest.update(watch.digests[file])
    call = Program([program, *words[1:]], list(config.outputs), folder, templates, section.files, section.output_file)
    runner = Isolated(call, watch, False, _COMMAND_CHUNKS, section.timeout_seconds)
    return Loaded(runner, digest.hexdigest(), "seed" in fields and "seed" not in config.settable)
