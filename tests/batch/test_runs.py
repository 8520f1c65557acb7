"""The engine and the store, through the command line."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pytest
import xarray
from scipy.special import logsumexp

import hpcmfp
from hpcmfp.percolation import Fields, Model, Scorer, make_plan
from tests.support import as_json, refusal, succeed, write_study

pytestmark = pytest.mark.usefixtures("few_runs")

RUN = "run", "study.toml", "--out", "store"


def files(store="store"):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path(store).rglob("*") if path.is_file()}


def test_the_store_holds_each_members_value_and_their_mean():
    lattice, _, movie = write_study()
    succeed(*RUN)
    models = [Model(c=c) for c in (5, 15, 100)]
    expected = Scorer(make_plan(movie, lattice, Model().rules), models, Fields(seed=1)).log_likelihood(range(64))
    store = xarray.open_zarr("store")
    assert store["log_evidence"].dims == ("member", "model")
    np.testing.assert_array_equal(store["log_evidence"], expected)
    reported = [model["log_evidence"] for model in as_json("report", "store")["models"]]
    np.testing.assert_allclose(reported, logsumexp(expected, axis=0) - np.log(64), rtol=1e-14)
    np.testing.assert_array_equal(store["model_log_evidence"], reported)
    assert (store.attrs["hpcmfp_format"], store.attrs["hpcmfp_version"]) == (2, hpcmfp.__version__)
    assert json.loads(store.attrs["config"])["model"]["pore_size_index"] == 5.57
    assert len(json.loads(store.attrs["identity"])["sha256"]["movie"]) == 64
    store.to_netcdf("store.nc")
    xarray.testing.assert_identical(xarray.load_dataset("store.nc"), store)
    succeed("report", "store", "--no-html", "--tables", "tables")
    assert f"numpy {np.__version__}, numba {numba.__version__}" in Path("tables/provenance.csv").read_text()


def test_results_depend_on_neither_workers_nor_chunk_size():
    write_study([2] * 8 + [14], stray_rate=0.05)
    for workers, size in (1, 64), (3, 5):
        settings = f"estimator.chunk_size={size}", "estimator.beam_width=8"
        succeed("run", "study.toml", "--out", size, "--workers", workers, "--set", *settings)
    assert as_json("report", "64") == as_json("report", "5")
    xarray.testing.assert_equal(xarray.open_zarr("64"), xarray.open_zarr("5"))


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-9]), lambda file: file.write_bytes(b"")]
)
def test_a_rerun_computes_only_what_is_missing(harm):
    write_study()
    succeed(*RUN, "--set", "estimator.chunk_size=10")
    result, before, last = as_json("report", "store"), files("store/log_evidence/c"), Path("store/log_evidence/c/6/0")
    harm(last)
    assert as_json("status", "store").items() >= {"done": 6, "total": 7, "complete": False, "state": "stopped"}.items()
    assert "6 of 7 chunks" in refusal("report", "store", "--json")
    succeed(*RUN)
    after = files("store/log_evidence/c")
    assert [path for path in before if after[path] != before[path]] == [last]
    assert as_json("report", "store") == result
    finished = files()
    succeed(*RUN)
    assert files() == finished


def test_another_studys_store_is_refused_and_left_alone():
    write_study()
    succeed(*RUN)
    before = files()
    assert "seed: 1 there, 2 here" in refusal(*RUN, "--set", "seed=2")
    assert "model.alpha" in refusal(*RUN, "--set", "model.alpha=0.7")
    np.save("movie.npy", np.load("movie.npy")[:-1])
    assert "sha256.movie" in refusal(*RUN)
    assert files() == before


def test_a_moved_movie_is_the_same_study():
    write_study()
    succeed(*RUN)
    np.savez("moved.npz", np.load("movie.npy") * np.uint8(255))
    succeed(*RUN, "--set", "movie.path=moved.npz")


def test_a_folder_that_is_no_store_is_left_alone():
    write_study()
    Path("store").mkdir()
    Path("store/thesis.tex").write_text("mine")
    assert "not an hpcmfp store" in refusal(*RUN)
    assert "not an hpcmfp store" in refusal("run", "study.toml", "--out", "movie.npy")
    assert list(Path("store").iterdir()) == [Path("store/thesis.tex")]


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(b"")])
def test_a_lost_root_costs_only_the_reduction(harm):
    write_study()
    succeed(*RUN)
    result, chunks = as_json("report", "store"), files("store/log_evidence")
    harm(Path("store/zarr.json"))
    assert (as_json("status", "store")["done"], as_json("status", "store")["complete"]) == (len(chunks) - 1, False)
    assert "seed: 1 there, 2 here" in refusal(*RUN, "--set", "seed=2")
    succeed(*RUN)
    assert as_json("report", "store") == result and files("store/log_evidence") == chunks
    assert xarray.open_zarr("store").sizes["member"] == 64
    harm(Path("store/zarr.json"))
    Path("store/runs/root.backup").unlink()
    assert "has lost its zarr.json" in refusal(*RUN)


def test_a_store_may_be_the_working_folder_and_hold_stray_files(monkeypatch):
    write_study()
    Path("store").mkdir(0o700)
    monkeypatch.chdir("store")
    succeed("run", "../study.toml", "--out", ".")
    assert Path.cwd().stat().st_mode & 0o777 == 0o700
    for folder in ".", "runs", "log_evidence", "log_evidence/c", "data":
        for name in "1 (conflicted copy).json", "1.sync-conflict-2026.json", "._1.json", "2.json.bak", ".DS_Store":
            Path(folder, name).write_bytes(b"\0\5\26\7")
    succeed("run", "../study.toml", "--out", ".", "--set", "estimator.members=80")
    assert as_json("status", ".")["state"] == "finished" and xarray.open_zarr(".").sizes["member"] == 80


def test_a_newer_format_is_refused():
    write_study()
    succeed(*RUN)
    metadata = json.loads(Path("store/zarr.json").read_text())
    metadata["attributes"]["hpcmfp_format"] = 3
    Path("store/zarr.json").write_text(json.dumps(metadata))
    assert "Upgrade hpcmfp" in refusal("report", "store")


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_result(stop, code):
    write_study([6] * 12, 'method = "plain"\nmembers = 40000\nchunk_size = 400', reinvasion=False)
    succeed("run", "study.toml", "--out", "undisturbed")
    with subprocess.Popen([sys.executable, "-m", "hpcmfp", *RUN, "--workers", "1"], stderr=subprocess.PIPE) as driver:
        while driver.poll() is None and not Path("store/log_evidence/c/2").exists():
            time.sleep(0.005)
        driver.send_signal(stop)
        assert b"Traceback" not in driver.communicate(timeout=60)[1]
    assert driver.returncode == code
    assert not as_json("status", "store")["complete"]
    succeed(*RUN)
    assert as_json("report", "store") == as_json("report", "undisturbed")


@pytest.mark.slow
def test_a_suspended_run_goes_on(monkeypatch):
    """Dask drops a worker that has been silent for this long, or for five seconds."""
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL", "1s")
    write_study([6] * 12, 'method = "plain"\nmembers = 40000\nchunk_size = 400', reinvasion=False)
    with subprocess.Popen([sys.executable, "-m", "hpcmfp", *RUN, "--workers", "1"]) as driver:
        while driver.poll() is None and not Path("store/log_evidence/c/2").exists():
            time.sleep(0.005)
        driver.send_signal(signal.SIGSTOP)
        time.sleep(6)
        driver.send_signal(signal.SIGCONT)
        try:
            assert driver.wait(timeout=40) == 0
        finally:
            driver.kill()


@pytest.mark.parametrize("lost", ["gap_log_probability", "entry_pressure_mean", "round3/model0", "round3"])
@pytest.mark.slow
def test_a_store_that_lacks_any_part_is_unfinished_and_is_repaired(lost):
    write_study([2] * 5, "")
    succeed(*RUN)
    result, arrays = as_json("report", "store"), xarray.open_zarr("store").load()
    shutil.rmtree(Path("store") / lost)
    status = as_json("status", "store")
    assert status["done"] < status["total"] and "not finished" in succeed("report", "store")
    succeed(*RUN, "--set", "estimator.chains=4")
    assert as_json("report", "store") == result
    xarray.testing.assert_equal(xarray.open_zarr("store"), arrays)


def test_raising_members_reuses_the_store_and_gives_the_same_bits():
    write_study()
    succeed(*RUN)
    before, few = files("store/log_evidence/c"), as_json("report", "store")
    for store in "store", "fresh":
        succeed("run", "study.toml", "--out", store, "--set", "estimator.members=203")
    assert before.items() < files("store/log_evidence/c").items()
    assert as_json("report", "store") == as_json("report", "fresh") != few
    xarray.testing.assert_equal(xarray.open_zarr("store"), xarray.open_zarr("fresh"))
    succeed(*RUN)
    assert as_json("report", "store") == few and xarray.open_zarr("store").sizes["member"] == 64


def test_a_plan_predicts_the_run_and_writes_nothing():
    write_study([6] * 12, "members = 40000", reinvasion=False)
    before = set(Path().iterdir())
    plan = as_json("plan", "study.toml", "--out", "store")
    assert set(Path().iterdir()) == before and not plan["predicted"]
    start = time.process_time()
    succeed(*RUN)
    assert 0.1 < plan["core_hours"] * 3600 / (time.process_time() - start) < 2
    stored = files("store/log_evidence")
    assert plan["tasks"] == as_json("status", "store")["total"] == len(stored) - 1 == plan["files"] - 2
    assert 0.7 < sum(len(data) for _, data in stored.values()) / plan["store_bytes"] < 1.01
    assert f"already holds {plan['tasks']} chunks" in succeed("plan", "study.toml", "--out", "store")
    assert "another study" in refusal("plan", "study.toml", "--out", "store", "--set", "seed=2")


def test_a_plan_predicts_an_annealed_study_from_a_pilot():
    write_study([1] * 60, "tolerance = 0.4", reinvasion=False)
    loose, plan = (as_json("plan", "study.toml", "--set", "model.c=15", f"estimator.tolerance={t}") for t in (9, 0.4))
    succeed(*RUN, "--set", "model.c=15")
    assert 0.1 < plan["core_hours"] * 3600 / as_json("status", "store")["cpu_seconds"] < 5
    assert loose["core_hours"] < plan["core_hours"] / 2
    assert 1 < plan["useful_cores"] <= 8  # four chains, in the windows before and after the frames that are held out


def test_a_plan_for_one_huge_gap_tries_no_passes(monkeypatch):
    movie = np.zeros((2, 41, 40), bool)
    movie[0, -1] = movie[1] = True
    np.save("movie.npy", movie)
    Path("study.toml").write_text('movie = {path = "movie.npy", source = "bottom", time_axis = 0}\nmodel.c = 15')
    monkeypatch.setattr("hpcmfp.studies.evidence.windows.rehearsal._trial", lambda *_: pytest.fail("too dear to try"))
    assert as_json("plan", "study.toml")["core_hours"] > 0.01
