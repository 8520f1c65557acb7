import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy import ndimage, special, stats

from hpcmfp.percolation import Fields, Model, Scorer, make_plan
from tests.support import KNOWN_FIELD, as_json, hpcmfp, refusal, succeed, write_study

pytestmark = pytest.mark.usefixtures("few_runs")

RUN = "run", "study.toml", "--out", "store"


def result_of(store, *options):
    succeed("run", "study.toml", "--out", store, *options)
    return as_json("report", store)


def write_reference_study(path, model):
    Path("study.toml").write_text(f'seed = 1\n[movie]\npath = "{path}"\nsource = [235, 125]\n[model]\n{model}')
    return np.load(path)


@pytest.mark.slow
def test_the_default_converges_on_the_reference_movie(shared):
    reference = write_reference_study(shared / "reference/sip/annealed-300.npz", "reinvasion = false")
    result = result_of("store")
    assert (result["method"], result["best"], result["converged"]) == ("annealed", 15, True)
    for model, expected in zip(result["models"], reference["log_evidence"], strict=True):
        assert abs(model["log_evidence"] - expected) < model["uncertainty"] < 3


@pytest.mark.slow
def test_reinvasion_does_not_lock_in_a_poor_mode(shared):
    """Version 0.1 called -1444.2 +/- 2.7 converged, which is 19 nats under the lower bound."""
    bounds = write_reference_study(shared / "reference/sip/pinned/reinvasion-atomic-400.npz", "c = 15")
    (found,) = result_of("store", "--set", "estimator.tolerance=8")["models"]
    assert found["converged"]
    assert bounds["lower"] - found["uncertainty"] < found["log_evidence"] < bounds["upper"] + found["uncertainty"]


def test_the_evidence_by_frame_is_that_of_the_frames_so_far():
    lattice, _, movie = write_study([1, 2, 0, 1, 2, 1], "tolerance = 0.3", reinvasion=False)
    (found,) = result_of("store", "--set", "model.c=5")["models"]
    model = Model(c=5, reinvasion=False)
    by_gap = Scorer(make_plan(movie, lattice, model.rules), [model], Fields()).by_gap(range(200_000))[0][..., 0]
    expected = special.logsumexp(np.cumsum(by_gap, axis=1), axis=0, b=1 / len(by_gap))
    cumulative = xarray.open_zarr("store")["cumulative_log_evidence"]
    assert cumulative.dims == ("frame", "model") and cumulative.values[-1, 0] == found["log_evidence"]
    np.testing.assert_allclose(cumulative.values[:, 0], expected, atol=0.5)
    xarray.open_datatree("store", engine="zarr").to_netcdf("store.nc")


def test_short_windows_add_up_to_the_plain_mean(monkeypatch):
    monkeypatch.setattr("hpcmfp.percolation.chain.cuts._STEPS_OF_GROWTH", 3)
    monkeypatch.setattr("hpcmfp.percolation.chain.cuts._MOST_EXCESS", np.inf)
    lattice, _, movie = write_study([1] * 9, "tolerance = 0.3", reinvasion=False)
    (found,) = result_of("store", "--set", "model.c=5")["models"]
    model = Model(c=5, reinvasion=False)
    members = Scorer(make_plan(movie, lattice, model.rules), [model], Fields()).log_likelihood(range(200_000))
    assert found["windows"] >= 3
    assert found["log_evidence"] == pytest.approx(special.logsumexp(members, b=1 / len(members)), abs=0.3)


@pytest.mark.slow
def test_the_store_holds_the_posterior_field():
    _, field, movie = write_study([2] * 40, "tolerance = 4", reinvasion=False)
    result_of("store", "--set", "model.c=15")
    store, prior = xarray.open_zarr("store"), stats.pareto(5.57, scale=8.66)
    mean, sd = (store[f"entry_pressure_{name}"].isel(model=0).values for name in ("mean", "sd"))
    assert store["entry_pressure_mean"].dims == ("model", "row", "column")
    np.testing.assert_allclose([mean[0, 0], sd[0, 0]], [prior.mean(), prior.std()], rtol=1e-6)
    errors = (field - mean).flat[movie.blocks]
    assert np.abs(errors).mean() < 0.6 * np.abs(field - prior.mean()).flat[movie.blocks].mean()
    assert 0.6 < np.sqrt(np.mean((errors / sd.flat[movie.blocks]) ** 2)) < 1.5


@pytest.mark.slow
def test_a_larger_budget_builds_on_the_store_and_ends_where_one_run_would():
    write_study([2] * 20, "tolerance = 1", reinvasion=False)
    short = result_of("store", "--set", "estimator.budget=10")
    assert not short["converged"] and "budget ran out" in succeed("report", "store", "--no-html")
    assert all(model["uncertainty"] > 0 for model in short["models"])
    before = {file: file.stat().st_mtime_ns for file in Path("store").glob("round*/model*/*/c/**/*")}
    assert result_of("store") == result_of("at once", "--workers", 1)
    assert as_json("report", "store")["converged"]
    assert before and all(file.stat().st_mtime_ns == written for file, written in before.items())
    assert "estimator.budget" in refusal("run", "study.toml", "--out", "other", "--set", "estimator.budget=1e30")


@pytest.mark.slow
def test_a_model_far_behind_needs_less_precision_unless_a_tolerance_is_given():
    write_study([1] * 200, "", reinvasion=False)
    outcome = hpcmfp(*RUN, "--set", "model.c=[0.05,15]")
    result = as_json("report", "store")
    behind, leader = result["models"]
    assert result["converged"] and leader["tolerance"] == result["tolerance"] == 2.4
    assert behind["tolerance"] == pytest.approx(0.05 * (leader["log_evidence"] - behind["log_evidence"]))
    assert behind["tolerance"] > 3 and f"c = 15: {leader['log_evidence']:.1f} +/- " in outcome.err
    strict = result_of("store", "--set", "model.c=[0.05,15]", "estimator.tolerance=2.4")
    assert [model["tolerance"] for model in strict["models"]] == [2.4, 2.4]


def test_a_fixed_field_with_exact_gaps_is_not_sampled():
    write_study(estimator="")
    annealed = result_of("store", "--set", *KNOWN_FIELD)
    assert annealed["models"] == result_of("plain", "--set", "estimator.method=plain", *KNOWN_FIELD)["models"]
    assert as_json("status", "store")["total"] == 1
    assert {model["uncertainty"] for model in annealed["models"]} == {0}


@pytest.mark.slow
def test_a_fixed_field_with_hard_gaps_anneals_their_orderings():
    write_study([1] * 30 + [7, 7], "")
    exact = result_of("exact", "--set", "estimator.state_budget=1000000", *KNOWN_FIELD)["models"]
    annealed = result_of("store", "--set", "estimator.state_budget=20", *KNOWN_FIELD)["models"]
    for truth, model in zip(exact, annealed, strict=True):
        assert model["sweeps"] and truth["uncertainty"] == 0
        assert abs(model["log_evidence"] - truth["log_evidence"]) < 2 * model["uncertainty"]


def test_a_model_that_cannot_follow_the_movie_loses_to_one_that_can():
    write_study([2] * 12, "tolerance = 3", stray_rate=0.2)
    result = result_of("store", "--set", "model.c=15", "model.stray_rate=[0,0.2]")
    assert (result["best_model"], result["models"][0]["log_evidence"]) == (1, None)
    assert result["models"][0]["zero"]["cause"] and result["models"][1]["stray_events"] > 1


def test_members_alone_choose_the_plain_method():
    write_study(estimator="members = 16")
    assert result_of("store")["method"] == "plain"


@pytest.mark.slow
def test_long_chains_resume_from_their_checkpoints_after_a_kill(monkeypatch):
    write_study([1] * 60, "tolerance = 0.01\nbudget = 1.2e7", reinvasion=False)
    monkeypatch.setattr("hpcmfp.percolation.chain.course._WORK_IN_A_CALL", 2e4)
    undisturbed = result_of("undisturbed", "--set", "model.c=15")
    program = (
        "import sys; from hpcmfp.batch.store import checkpoint; from hpcmfp.cli import main;"
        "from hpcmfp.percolation.chain import course; course._WORK_IN_A_CALL = 2e4;"
        "from hpcmfp.studies.evidence.windows import tasks; tasks._TASK_WORK = 1;"
        "checkpoint.INTERVAL_SECONDS = 0.005; main(sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", program, *RUN, "--set", "model.c=15"]) as driver:
        while driver.poll() is None and not any(Path("store/checkpoints").glob("round*.npz")):
            time.sleep(0.005)
        driver.send_signal(signal.SIGKILL)
    assert driver.returncode == -9 and not as_json("status", "store")["complete"]
    assert result_of("store", "--set", "model.c=15") == undisturbed
    assert not Path("store/checkpoints").exists()


@pytest.mark.slow
def test_a_model_whose_chains_all_end_at_zero_loses_by_its_bound():
    write_study([1] * 30, "", reinvasion=False)
    result = result_of("store", "--set", "model.c=[15,inf]", "fields.kind=noisy", "fields.path=field.npy")
    possible, strict = result["models"]
    assert (result["best"], strict["log_evidence"], strict["converged"]) == (15, None, False)
    assert strict["upper_bound"] < possible["log_evidence"] and strict["sweeps"] < 10_000
    assert "may be possible" in succeed("report", "store")


@pytest.mark.slow
def test_even_growth_is_annealed_from_guessed_ramps():
    """With c = 100, the evidence is at least that of the fields which rise in the order of invasion."""
    distance = np.hypot(*(np.indices((41, 41)) - 20.0)) + np.random.default_rng(0).random((41, 41)) / 4
    arrival = distance.argsort(axis=None).argsort().reshape(distance.shape)
    np.save("movie.npy", arrival <= np.arange(601)[:, None, None])
    Path("study.toml").write_text(
        'movie = {path = "movie.npy", source = [20, 20]}\nmodel = {c = 100, gravity = 0, reinvasion = false}'
    )
    (found,) = result_of("store", "--set", "estimator.budget=6e7")["models"]
    touched = ndimage.binary_dilation(arrival <= 599).sum() - 1
    one_ramp = special.gammaln(touched - 600 + 1) - special.gammaln(touched + 1) + 600 * np.log(0.5 / touched) / 100
    assert found["ramps"] and one_ramp < found["log_evidence"]
