import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy import ndimage, special, stats

import hpcmfp
from tests.support import KNOWN_FIELD, as_json, refusal, succeed, write_study

RUN = "run", "study.toml", "--out", "store"


def result_of(store, *options):
    succeed("run", "study.toml", "--out", store, *options)
    return as_json("report", store)


def test_the_default_converges_on_the_reference_movie(shared):
    path = shared / "reference/sip/annealed-300.npz"
    Path("study.toml").write_text(
        f'seed = 1\n[movie]\npath = "{path}"\nsource = [235, 125]\n[model]\nreinvasion = false'
    )
    result = result_of("store")
    assert (result["method"], result["best"], result["converged"]) == ("annealed", 15, True)
    found = [model["log_evidence"] for model in result["models"]]
    np.testing.assert_allclose(found, np.load(path)["log_evidence"], rtol=0, atol=2)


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


def test_a_larger_budget_builds_on_the_store_and_ends_where_one_run_would():
    write_study([2] * 20, "tolerance = 1.5", reinvasion=False)
    short = result_of("store", "--set", "estimator.budget=1.5e6")
    assert not short["converged"] and "budget ran out" in succeed("report", "store")
    before = {file: file.stat().st_mtime_ns for file in Path("store").glob("model*_sweeps*/*/c/**/*")}
    assert result_of("store") == result_of("at once", "--workers", 1)
    assert as_json("report", "store")["converged"]
    assert before and all(file.stat().st_mtime_ns == written for file, written in before.items())
    assert "Raise estimator.budget" in refusal("run", "study.toml", "--out", "other", "--set", "estimator.budget=10")


def test_a_fixed_field_with_exact_gaps_is_not_sampled():
    write_study(estimator="")
    annealed = result_of("store", "--set", *KNOWN_FIELD)
    assert annealed["models"] == result_of("plain", "--set", "estimator.method=plain", *KNOWN_FIELD)["models"]
    assert as_json("status", "store")["total"] == 1
    assert {model["uncertainty"] for model in annealed["models"]} == {0}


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


def test_long_chains_resume_from_their_checkpoints_after_a_kill():
    write_study([1] * 100, "tolerance = 0.01\nbudget = 3e7\nchains = 4", reinvasion=False)
    undisturbed = result_of("undisturbed", "--set", "model.c=15")
    program = (
        "import sys; from hpcmfp.batch.store import checkpoint; from hpcmfp.cli import main;"
        "checkpoint.INTERVAL_SECONDS = 0.1; main(sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", program, *RUN, "--set", "model.c=15"]) as driver:
        while driver.poll() is None and not any(Path("store/checkpoints").glob("model0_sweeps?????-*")):
            time.sleep(0.01)
        driver.send_signal(signal.SIGKILL)
    assert driver.returncode == -9 and not as_json("status", "store")["complete"]
    assert result_of("store", "--set", "model.c=15") == undisturbed
    assert not Path("store/checkpoints").exists()


def test_a_users_model_with_many_parameters_matches_its_closed_form():
    """Each of six states has its own chance of staying, which a plain mean over the prior cannot find."""
    random, stay, states = np.random.default_rng(0), np.linspace(0.1, 0.9, 6), [0]
    for draw in random.random(6000):
        states.append((states[-1] + (draw > stay[states[-1]])) % 6)

    def transition(before, after, **stay):
        return stay[f"p{before}"] if after == before else 1 - stay[f"p{before}"]

    model = hpcmfp.MarkovModel(transition, {f"p{state}": stats.uniform() for state in range(6)})
    config = {"study": "markov", "data": {"states": states}, "models": {"ring": model}, "estimator": {"chains": 64}}
    (found,) = hpcmfp.run(config, "store", workers=1)["models"]
    before, stayed = np.array(states[:-1]), np.diff(states) == 0
    expected = special.betaln(*(1 + np.bincount(before[kind]) for kind in (stayed, ~stayed))).sum()
    assert found["sweeps"] and found["converged"]
    assert found["log_evidence"] == pytest.approx(expected, abs=min(found["uncertainty"], 1))


def test_a_model_whose_chains_all_end_at_zero_loses_by_its_bound():
    write_study([1] * 30, "", reinvasion=False)
    result = result_of("store", "--set", "model.c=[15,inf]", "fields.kind=noisy", "fields.path=field.npy")
    possible, strict = result["models"]
    assert (result["best"], strict["log_evidence"], strict["converged"]) == (15, None, False)
    assert strict["upper_bound"] < possible["log_evidence"] and strict["sweeps"] < 10_000
    assert "may be possible" in succeed("report", "store")


def test_the_default_budget_always_affords_an_uncertainty(monkeypatch):
    monkeypatch.setattr("hpcmfp.studies.evidence.annealed._USUAL_BUDGET", 1)
    write_study(estimator="")
    assert all(model["uncertainty"] > 0 for model in result_of("store")["models"])


def test_even_growth_is_annealed_from_guessed_ramps():
    """With c = 100, the evidence is at least that of the fields which rise in the order of invasion."""
    distance = np.hypot(*(np.indices((41, 41)) - 20.0)) + np.random.default_rng(0).random((41, 41)) / 4
    arrival = distance.argsort(axis=None).argsort().reshape(distance.shape)
    np.save("movie.npy", arrival <= np.arange(601)[:, None, None])
    Path("study.toml").write_text(
        'movie = {path = "movie.npy", source = [20, 20]}\nmodel = {c = 100, gravity = 0, reinvasion = false}'
    )
    (cut_short,) = result_of("store", "--set", "estimator.budget=4e6")["models"]
    (found,) = result_of("store", "--set", "estimator.budget=1e8")["models"]
    touched = ndimage.binary_dilation(arrival <= 599).sum() - 1
    one_ramp = special.gammaln(touched - 600 + 1) - special.gammaln(touched + 1) + 600 * np.log(0.5 / touched) / 100
    assert cut_short["mode_spread"] is None and cut_short["log_evidence"] < one_ramp < found["log_evidence"]
    assert found["uncertainty"] > found["mode_spread"] > 0
    assert [found] == result_of("at once", "--set", "estimator.budget=1e8")["models"]


def test_a_near_miss_gets_more_chains_and_not_longer_ones():
    write_study([2] * 20, "", reinvasion=False)
    (first,) = result_of("store", "--set", "model.c=15", "estimator.tolerance=15")["models"]
    (more,) = result_of("store", "--set", "model.c=15", f"estimator.tolerance={first['uncertainty'] * 0.99}")["models"]
    assert (first["chains"], more["chains"], more["sweeps"]) == (8, 12, first["sweeps"])
    groups = [xarray.open_zarr("store", group=group) for group in ("model0_sweeps288", "model0_more288_8")]
    old, new = (group["gains"].values for group in groups)
    assert more["converged"] and np.abs(new.mean(axis=0) - old.mean(axis=0)).max() < 3 * old.std(axis=0).max()
    weights = np.concatenate([group["log_weight"] for group in groups])
    assert len(set(weights)) == 12 and more["log_evidence"] == pytest.approx(special.logsumexp(weights, b=1 / 12))
