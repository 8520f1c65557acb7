import fcntl
import os
import re
import shutil
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from hpcmfp.batch.timing import collect_garbage_seldom
from tests.support import SHARED, require

collect_garbage_seldom()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SLURM_COMMANDS = "sbatch", "srun", "salloc", "squeue", "scancel", "scontrol", "sinfo", "sacct"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long tests, as CI does")


def pytest_collection_modifyitems(config, items):
    """Files with the most long tests go first, so that no process is left alone with one at the end."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    counts = Counter(item.path for item in slow)
    items.sort(key=lambda item: -counts[item.path])
    if not config.getoption("--slow"):
        items[:] = [item for item in items if item not in slow]
        config.hook.pytest_deselected(items=slow)


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--slow"):
        terminalreporter.write_line("Long tests were left out. Add --slow to run them too.")


@pytest.fixture(scope="session", autouse=True)
def _compile_each_kernel_once(tmp_path_factory):
    """A test process waits for a kernel that another is compiling, and then finds it in the cache."""
    locks = tmp_path_factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else None
    compile_or_load = Dispatcher.compile

    def in_turn(kernel, signature):
        if locks is None or kernel.stats.cache_path is None:
            return compile_or_load(kernel, signature)
        with global_compiler_lock, (locks / f"{kernel.__module__}.{kernel.__name__}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            return compile_or_load(kernel, signature)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "compile", in_turn)
        yield


@pytest.fixture(scope="session", autouse=True)
def slurm_stand_ins(tmp_path_factory):
    """Keeps every test, and every process that one starts, from any SLURM but the tests' own.

    The commands are replaced by ones that fail. One that is called by its full path gets an empty config, since with
    none it would ask DNS for a controller. Yields the folder of stand-ins, for a private SLURM to take off the PATH.
    """
    folder = tmp_path_factory.mktemp("no-slurm")
    (folder / "slurm.conf").touch()
    for name in SLURM_COMMANDS:
        (folder / name).write_text('#!/bin/sh\necho "Unable to contact SLURM: this test started none" >&2\nexit 1\n')
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        for name in filter(re.compile("(LOCAL_)?SLURM|SBATCH_|SRUN_|SALLOC_|SQUEUE_|SCANCEL_").match, list(os.environ)):
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture
def few_runs(monkeypatch):
    """For tests of something else, a study in this process checks its leader with fewer simulated runs."""
    monkeypatch.setattr("hpcmfp.studies.evidence.movies.checks._RUNS", 4)
    monkeypatch.setattr("hpcmfp.studies.evidence.movies.checks._RUN_TASKS", 1)
    monkeypatch.setattr("hpcmfp.studies.evidence.movies.checks._PREDICTION_TASKS", 1)


@pytest.fixture
def shared():
    require(SHARED.is_dir(), "needs the reference data in ../shared, which may not be redistributed")
    return SHARED


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def browser():
    """Playwright's handle on the system's Chromium, which can resolve no name and so stays on loopback."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    require(program, "needs Chromium on the PATH")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=program, args=["--no-proxy-server", rules]) as chromium:
            yield chromium
