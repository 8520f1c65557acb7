"""What holds for every command."""

import ast
import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field

import hpcmfp
from hpcmfp.config import AsList, Section, validate
from tests import support

STEERING = "\x1b]0;title\x07\x9b2J\r\u202e"


def test_names_cannot_steer_the_terminal():
    name = "".join(f"\\u{ord(character):04x}" for character in STEERING)
    Path("models.py").write_text("from hpcmfp import MarkovModel\ncoin = MarkovModel(lambda before, after: 0.5)")
    Path("study.toml").write_text(
        f'study = "markov"\ndata.states = [0, 1]\nestimator.members = 8\n[models]\n"coin{name}" = "models.py:coin"'
    )
    store = f"store{STEERING}"
    commands = [
        ("run", "study.toml", "--out", store, "--workers", 1),
        ("report", store, "--no-html"),
        ("status", f"{store}2"),
    ]
    for command in commands:
        outcome = support.hpcmfp(*command)
        assert r"\x1b]0;title\x07" in outcome.out + outcome.err
        assert not set(outcome.out + outcome.err) & set("\x1b\x07\x9b\r\u202e")


class Inner(Section):
    cutoff: float = 3.0
    flag: bool | int = False


class Outer(Section):
    count: int = Field(default=1, alias="runs")
    sizes: Annotated[list[float], AsList] = Field(default_factory=list)
    waves: list[Inner] = Field(default_factory=list)
    named: dict[str, tuple[float, float]] = Field(default_factory=dict)


@pytest.mark.parametrize(
    "raw",
    [
        {"runs": True},
        {"sizes": True},
        {"sizes": [2, False]},
        {"waves": [{"cutoff": True}]},
        {"named": {"a": [0, True]}},
    ],
)
def test_true_and_false_are_no_numbers(raw):
    with pytest.raises(hpcmfp.InputError, match=rf"^{next(iter(raw))}.*give a number"):
        validate(Outer, raw)
    assert validate(Outer, {"runs": 1e6, "waves": [{"flag": True}]}).waves[0].flag is True


def test_a_signal_ends_a_command_that_is_inside_a_kernel():
    """The hash stands in for a kernel: it releases the GIL, and does not return to Python for minutes."""
    program = """
import hashlib, sys
from hpcmfp.cli import commands, main, signals

def plan(_):
    print("begun", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

commands.plan, signals._GRACE_SECONDS = plan, 0.1
sys.exit(main(["plan", "study.toml"]))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 130
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["hpcmfp", "hpcmfp.bayes_linear", "hpcmfp.readers.movies"])
def test_editors_and_dir_see_every_public_name(name):
    package = import_module(name)
    statements = ast.walk(ast.parse(Path(package.__file__).read_text()))
    declared = {name.asname for node in statements if isinstance(node, ast.ImportFrom) for name in node.names}
    assert declared - {None} == set(package.__all__) <= set(dir(package))
    assert all(getattr(package, name) for name in dir(package))
    assert Path(hpcmfp.__file__).with_name("py.typed").exists()


KERNEL = """
from hpcmfp.batch.progress import showing_notices
from hpcmfp.numerics.jit import kernel

def double(x):
    return 2 * x

double.__module__ = "hpcmfp.numerics.jit"
with showing_notices():
    print(kernel(double)(21))
"""


def test_without_a_writable_home_kernels_are_cached_only_in_a_private_folder():
    """A file in its place makes a folder unwritable, even for root."""
    Path("code").mkdir()
    Path("code/double.py").write_text(KERNEL)
    for blocked in "home", "code/__pycache__":
        Path(blocked).touch()
    here = str(Path.cwd())
    environment = os.environ | {"HOME": f"{here}/home", "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": "", "TMPDIR": here}

    def compiles():
        done = subprocess.run([sys.executable, "code/double.py"], env=environment, capture_output=True, text=True)
        assert done.stdout == "42\n", done.stderr
        return "Compiling kernels" in done.stderr

    assert (compiles(), compiles()) == (True, False)
    Path(f"hpcmfp-kernels-{os.getuid()}").chmod(0o777)
    assert compiles()
