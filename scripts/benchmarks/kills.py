"""Kill workers and drivers with SIGKILL at random moments, and compare each finished store with an undisturbed one.

python -m scripts.benchmarks.kills [KILLS]
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import xarray

import hpcmfp

# Annealed, so that a kill can also meet a new round or the reduction. Its workers are processes.
_STUDY = """
study = "markov"
seed = 1
data.states = [0, 1, 1, 0, 1, 1, 1, 0]
models.coin = "models.py:coin"
estimator = { tolerance = 0.001, budget = 2e6, chains = 8 }
"""
_MODEL = """
from types import SimpleNamespace
from hpcmfp import MarkovModel

def flip(before, after, pi):
    return pi if after != before else 1 - pi

coin = MarkovModel(flip, prior={"pi": SimpleNamespace(ppf=lambda quantile: quantile)})
"""


def _start(folder: Path, store: str) -> psutil.Popen:
    command = sys.executable, "-m", "hpcmfp", "run", "study.toml", "--out", store, "--workers", "2"
    with (folder / "log").open("w") as log:
        return psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=log)


def _workers(driver: psutil.Popen) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [child for child in driver.children() if "spawn_main" in " ".join(child.cmdline())]
    return []


def assert_identical(store: Path | str, other: Path | str) -> None:
    """In the result, and in every array of every group."""
    assert hpcmfp.load(store) == hpcmfp.load(other)
    found, expected = (xarray.open_groups(path, engine="zarr") for path in (store, other))
    assert found.keys() == expected.keys()
    for group in found:
        xarray.testing.assert_equal(found[group], expected[group])


def survive_kills(folder: Path, kills: int, seed: int) -> Counter[str]:
    (folder / "study.toml").write_text(_STUDY)
    (folder / "models.py").write_text(_MODEL)
    start = time.monotonic()
    assert _start(folder, "undisturbed").wait() == 0, (folder / "log").read_text()
    seconds, chance, made = time.monotonic() - start, random.Random(seed), Counter[str]()
    while made.total() < kills:
        driver = _start(folder, "store")
        while made.total() < kills:
            with suppress(psutil.TimeoutExpired):
                driver.wait(chance.uniform(0, 0.9 * seconds))
                break
            if (workers := _workers(driver)) and chance.random() < 0.6:
                with suppress(psutil.NoSuchProcess):
                    chance.choice(workers).kill()
                    made["worker"] += 1
            else:
                driver.kill()
                driver.wait()
                made["driver"] += 1
                driver = _start(folder, "store")
        assert driver.wait(600) == 0, (folder / "log").read_text()
        assert_identical(folder / "store", folder / "undisturbed")
        shutil.rmtree(folder / "store")
        print(f"identical after {made.total()} kills", flush=True)
    return made


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(survive_kills(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100, seed=1)))
