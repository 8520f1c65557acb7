"""A study that costs no CPU, and that a test can hold in mid-run for as long as it likes."""

import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import xarray
from scipy import stats
from scipy.special import logsumexp

from hpcmfp.batch.status import status
from hpcmfp.batch.store.store import Store
from hpcmfp.evidence.markov import MarkovModel, MarkovScorer
from tests.support import as_json

CHUNKS, MEMBERS = 12, 120
RUN = "run", "study.toml", "--out", "store"

MODEL = """
import os, pathlib, threading, time, types
from hpcmfp import MarkovModel

def flip(before, after, pi):
    here = pathlib.Path({folder!r})
    if "Dask" in threading.current_thread().name:
        if (here / "fault.py").exists():
            exec((here / "fault.py").read_text())
        while (here / "hold").exists() and len(list(here.glob("*/log_evidence/c/*/0"))) >= 3:
            with open(here / "held", "a") as held:
                print(os.getpid(), file=held)
            time.sleep(0.1)
    return pi

# Uniform. Importing scipy.stats would add half a second to the start of every process.
coin = MarkovModel(flip, prior=dict(pi=types.SimpleNamespace(ppf=lambda quantile: quantile)))
"""


def write_gated_study(hold=True):
    """While the file `hold` exists, workers stop after three chunks, and note their process ids in `held`."""
    Path("models.py").write_text(MODEL.format(folder=str(Path.cwd())))
    Path("study.toml").write_text(
        'study = "markov"\nseed = 1\n[data]\nstates = [0, 1]\n[models]\ncoin = "models.py:coin"\n'
        f"[estimator]\nmembers = {MEMBERS}\nchunk_size = {MEMBERS // CHUNKS}\n"
    )
    Path("held").touch()
    if hold:
        Path("hold").touch()


def release():
    Path("hold").unlink()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def held_workers(count=1, beside=()):
    """Waits until that many are held, beside those that were before."""

    def new():
        return set(map(int, Path("held").read_text().split())) - {process.pid for process in beside}

    wait_until(lambda: len(new()) >= count)
    return [psutil.Process(pid) for pid in new()]


def look(store="store"):
    return status(Store(store))


@contextmanager
def driver(*arguments, module="hpcmfp", **options):
    with Path("driver.log").open("a") as log:
        process = psutil.Popen([sys.executable, "-m", module, *arguments], **{"stdout": log, "stderr": log} | options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            process.wait(120)
        print(Path("driver.log").read_text())


@cache
def _undisturbed():
    scorer = MarkovScorer(MarkovModel(lambda before, after, pi: pi, {"pi": stats.uniform()}), np.array([0, 1]), 1)
    return scorer.log_likelihood(scorer.quantiles(np.arange(MEMBERS)))


def assert_undisturbed(store="store"):
    """Bit for bit what the model gives with no engine and no store."""
    np.testing.assert_array_equal(xarray.open_zarr(store)["log_evidence"][:, 0], _undisturbed())
    reported = as_json("report", store)["models"][0]["log_evidence"]
    np.testing.assert_allclose(reported, logsumexp(_undisturbed()) - np.log(MEMBERS), rtol=1e-14)
