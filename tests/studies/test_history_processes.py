"""How a user's function or program is run: its files, its crashes, and the processes that it starts."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcmfp import InputError
from hpcmfp.batch.store.checkpoint import Stopped
from hpcmfp.studies.history import host, isolation
from hpcmfp.studies.history.host import RunFailed
from hpcmfp.studies.history.program import fill
from hpcmfp.studies.history.setup import set_up
from tests.support import ROOT


def runner(**simulator):
    outputs = {"y": {"observed": 1, "measurement_sd": 1}}
    run = set_up(
        {"study": "history_match", "simulator": simulator, "inputs": {"a": [0, 9]}, "outputs": outputs}
    ).simulator.run
    return lambda a, wait=lambda: None: run({"a": np.array([a], float)}, wait).item()


def script(text, name="model"):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def sleepers():
    """The processes in the file `pids` that still run."""
    numbers = Path("pids").read_text().split() if Path("pids").exists() else ()
    return [
        one for one in psutil.process_iter(["status"]) if one.info["status"] != "zombie" and str(one.pid) in numbers
    ]


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(isolation, "_PAUSE_SECONDS", 0)


def test_a_crash_or_a_hang_costs_one_run():
    def simulate(a):
        if a == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(60 * (a == 2))
        return a

    run = runner(function=simulate, timeout_seconds=0.5)
    with pytest.raises(RunFailed, match="Segmentation"):
        run(1)
    with pytest.raises(RunFailed, match="timeout_seconds"):
        run(2)
    assert run(3) == 3


@pytest.mark.parametrize("victims", ["$$", "$$ $PPID"])
def test_a_signal_during_a_functions_subprocess_is_no_failed_run(victims):
    """A batch system signals the program and the process that waits for it."""
    script(f"test -e once || {{ touch once; kill -TERM {victims}; }}\necho 7")
    run = runner(function=lambda a: float(subprocess.run("./model", capture_output=True, check=True).stdout))
    assert run(1) == 7

    def closing():
        raise Stopped

    Path("once").unlink()
    with pytest.raises(Stopped):
        run(1, closing)


def test_a_full_disk_stops_the_study(monkeypatch):
    with pytest.raises(OSError, match="TMPDIR"):
        runner(command="sh -c 'LC_ALL=C cat /dev/zero > /dev/full'")(1)
    monkeypatch.setattr(host, "_LEAST_FREE_BYTES", np.inf)
    with pytest.raises(OSError, match="disk full"):
        host._attempt(lambda _: [[np.nan]], {})


def test_what_a_command_prints_takes_no_disk():
    script("ulimit -f 1\nyes progress | head -c 30000000\necho\necho y = 4")
    assert runner(command="./model")(1) == 4


@pytest.mark.parametrize("command", ["./model", "model-on-path"])
def test_a_program_that_is_rebuilt_stops_the_study(command, monkeypatch):
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    name = command if command == "./model" else f"bin/{command}"
    script("echo 1", name)
    run = runner(command=command)
    script("echo 1", name)
    assert run(1) == 1
    script("echo 2", name)
    with pytest.raises(InputError, match="changed while the study ran"):
        run(1)


def test_runs_never_share_an_output_file():
    script('echo $1 > "$2"; cat "$2"')
    Path("out.txt").write_text("0")
    assert runner(command="./model {a} out.txt", output_file="out.txt")(5) == 5
    assert Path("out.txt").read_text() == "0"
    with pytest.raises(InputError, match="output_file"):
        runner(command="./model {a} out.txt")(5)


def test_templates_and_files_reach_the_run_byte_for_byte():
    Path("in.template").write_bytes(b"caf\xe9 {a:6.2f}{a:3d} {{a}} { x }\r\n")
    Path("expected").write_bytes(b"caf\xe9   2.75  3 {a} { x }\r\n")
    script("cmp data/in.dat expected && echo y = 1.5D0 > results/out")
    settings = {"templates": {"data/in.dat": "in.template"}, "files": "expected", "output_file": "results/out"}
    assert runner(command="./model", **settings)(2.75) == 1.5
    with pytest.raises(RunFailed, match="left no file results/out"):
        runner(command="true", **settings)(1)


@given(st.floats(allow_nan=False))
def test_a_value_is_filled_in_with_all_its_digits(value):
    assert float(fill("{a}", {"a": value})) == value


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (b"{A}", {"templates": "in"}, "Did you mean 'a'"),
        ("{a}".encode("utf-16"), {"templates": "in"}, "UTF-8"),
        (b"{a}", {"templates": "other"}, "no file"),
        (b"{a}", {"templates": {"../in": "in"}}, "own directory"),
    ],
)
def test_a_bad_template_is_refused(text, settings, message):
    Path("in").write_bytes(text)
    with pytest.raises(InputError, match=message):
        runner(command="true", **settings)


def test_a_model_that_exits_as_it_is_imported_is_named():
    Path("model.py").write_text("import sys\nsys.exit(0)")
    with pytest.raises(InputError, match=r"called sys.exit\(0\)"):
        runner(function="model.py:simulate")


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_nothing_that_a_simulator_started_outlives_its_worker(ending):
    """One child is orphaned, and the other leaves the session."""
    pids = Path("pids").resolve()
    script(f"(sleep 60 & echo $! >> {pids})\nsetsid sleep 60 & echo $! >> {pids}\nwait")

    def closing():
        if len(sleepers()) == 2:
            raise Stopped

    if ending == "stopped":
        with pytest.raises(Stopped):
            runner(command="./model")(1, closing)
    else:
        code = f"import os\nfrom {isolation.__name__} import Isolated, Watch\n"
        code += "Isolated(lambda _: os.system('./model'), Watch([]), False, 1)({}, lambda: None)"
        with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}) as worker:
            eventually(lambda: len(sleepers()) == 2)
            worker.kill()
    eventually(lambda: not sleepers())
