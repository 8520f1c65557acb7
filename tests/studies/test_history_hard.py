"""Whole matches of simulators that are noisy or that fail, and decisions, on one shared client."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray

import hpcmfp
from hpcmfp.config import load
from hpcmfp.studies.runner import make_study
from scripts.benchmarks import hard_twins
from tests.support import blocks, refusal, succeed


@pytest.fixture(scope="module")
def client():
    with hard_twins.one_thread() as one:
        yield one


def study(function, outputs, waves, inputs="ab", **others):
    config = {"study": "history_match", "simulator": {"function": function}, "match": {"sample": 20_000}}
    return config | {"inputs": dict.fromkeys(inputs, (0, 1)), "outputs": outputs, "waves": waves} | others


def test_forecasts_and_designs_keep_to_where_the_simulator_works(client):
    def simulate(a, b):
        if a > 0.6:
            raise ArithmeticError("diverged")
        return {"y": a + b, "next": 10 * a, "flat": 0}

    outputs = {"y": {"observed": 1.5, "measurement_sd": 0.02}, "next": {"forecast": True}, "flat": {"forecast": True}}
    result = hpcmfp.run(study(simulate, outputs, [{}, {}]), "out.zarr", client=client)
    first, second = result["waves"]
    assert first["failing"]["ranges"] == {"a": [pytest.approx(0.6, abs=0.02), 1]} and "at a = 0." in first["failure"]
    assert first["failing"]["share_of_matching"] == pytest.approx(0.75, abs=0.1) and second["failed_runs"] <= 8
    assert result["forecast"]["next"]["expectation"] == pytest.approx(5.5, abs=0.2)
    assert result["forecast"]["flat"]["sd"] is None
    assert np.mean(result.to_xarray()["next_design"].values[:, 0] > 0.6) <= 0.06
    assert hpcmfp.load_region("out.zarr").contains([[0.595, 0.905], [0.8, 0.7]]).tolist() == [True, False]
    printed = " ".join(succeed("report", "out.zarr", "--no-html").split())
    assert "runs fail where a is between 0." in printed and "no forecast of flat: it was 0 in every run" in printed


def test_a_vectorised_function_from_python_loses_only_the_runs_that_fail(client):
    def simulate(a):
        assert (a < 0.9).all()
        return np.where(a < 0.01, 1e300, 1e-30 * a)

    config = {
        "study": "history_match",
        "simulator": {"function": simulate, "vectorised": True},
        "inputs": {"a": (0, 1)},
    }
    config |= {"outputs": {"y": {"observed": 5e-31, "measurement_sd": "10%"}}, "waves": {"runs": 100}}
    wave = hpcmfp.run(config, "out.zarr", client=client)["waves"][0]
    assert wave["failed_runs"] == 11 and wave["non_implausible_fraction"] == pytest.approx(0.3, abs=0.01)


@pytest.mark.slow
def test_a_log_uniform_input(client):
    config = {
        "study": "history_match",
        "simulator": {"function": lambda rate, b: np.log10(rate) + 0 * b, "vectorised": True},
        "inputs": {"rate": {"between": [1e-5, 1], "scale": "log"}, "b": [0, 1]},
        "outputs": {"y": {"observed": -4, "measurement_sd": 0.01}},
        "match": {"sample": 20_000},
        "waves": [{"runs": 20}] * 2,
    }
    result = hpcmfp.run(config, "out.zarr", client=client)
    assert result["waves"][-1]["volume"] == pytest.approx(0.06 / 5, rel=0.2)
    assert result["remaining_ranges"]["rate"] == pytest.approx(10 ** np.array([-4.03, -3.97]), rel=0.01)
    first = xarray.open_zarr("out.zarr", group="wave1/runs")["x"].values[:, 0]
    assert np.histogram(np.log10(first), 5, (-5, 0))[0].tolist() == [4] * 5
    assert hpcmfp.load_region("out.zarr").contains([[1e-4, 0.5], [2e-4, 0.5]]).tolist() == [True, False]
    succeed("report", "out.zarr")


def test_a_stochastic_simulator_and_an_interval(client):
    def simulate(a, seed):
        return {"y": np.random.default_rng(seed).normal(a, 0.01 + 0.04 * a)}

    config = study(simulate, {"y": {"observed": [0.4, 0.5]}}, [{"runs": 30}], inputs="a")
    result = hpcmfp.run(config, "out.zarr", client=client)
    runs = xarray.open_datatree("out.zarr", engine="zarr")["wave1/runs"]
    assert len(np.unique(runs["seed"])) == 300 and len(np.unique(runs["x"])) == 30
    assert runs["y"].values[7] == simulate(runs["x"].values[7, 0], runs["seed"].values[7])["y"]
    lower, upper = result["remaining_ranges"]["a"]  # exactly 0.37 / 1.12 and 0.53 / 0.88
    assert 0.3 < lower < 0.335 and 0.597 < upper < 0.64
    assert "stochastic" in succeed("report", "out.zarr", "--no-html")


@pytest.mark.slow
def test_a_twin_of_a_replicated_table(client):
    survives, lost, left, matching, miss = hard_twins.twin("table", 0, client)
    assert survives and lost < 0.03 and left < 2 * matching and abs(miss) < 3


@pytest.mark.slow
def test_the_best_choice_is_that_of_brute_force(client):
    Path("model.py").write_text(blocks("docs/history/decisions.md", "python")[0])
    Path("outbreak.toml").write_text(blocks("docs/history/decisions.md", "toml")[0])
    result = hpcmfp.run("outbreak.toml", "out.zarr", client=client, settings=["match.sample=50000"])

    rng = np.random.default_rng(0)
    growth, start = rng.uniform([0.05, 5], [0.25, 40], (200_000, 2)).T
    past = start * np.exp(np.outer([5, 10], growth))
    weights = np.exp(-(((past[0] - 42) / 2) ** 2 + ((past[1] - 90) / 4) ** 2) / 2)
    efforts = np.linspace(0, 1, 21)[:, None]
    future = past[1] * np.exp(10 * growth * (1 - efforts)) + rng.normal(0, 10, len(start))
    losses = np.average(runpy.run_path("model.py")["cost"](future, efforts), axis=1, weights=weights)

    decision = result["decision"]
    assert decision["best"]["effort"] == efforts[losses.argmin(), 0] == pytest.approx(0.45)
    assert [entry["expected_loss"] for entry in decision["choices"]] == pytest.approx(losses, rel=0.06)
    assert all(abs(choice["effort"] - 0.45) < 0.11 for choice in decision["tied"])
    best = np.average(future[losses.argmin()], weights=weights)
    assert result["forecast"]["day_20"]["expectation"] == pytest.approx(best, rel=0.02)
    assert "least expected loss is with effort = 0.45" in succeed("report", "out.zarr", "--no-html")


def test_listed_choices_are_the_only_ones_run_and_equal_ones_are_tied(client):
    def simulate(a, dam):
        return {"y": a, "cost": a + {0: 2, 1: 1, 5: 1}[dam]}

    outputs = {"y": {"observed": 0.5, "measurement_sd": 0.05}, "cost": {"forecast": True}}
    config = study(simulate, outputs, [{"runs": 24}], inputs="a", decisions={"dam": {"choices": [0, 1, 5]}})
    result = hpcmfp.run(config, "out.zarr", client=client, settings=["simulator.loss=cost"])
    decision = result["decision"]
    assert result["waves"][0]["failed_runs"] == 0
    assert {choice["dam"] for choice in [decision["best"], *decision["tied"]]} == {1, 5}
    assert [entry["expected_loss"] for entry in decision["choices"]] == pytest.approx([2.5, 1.5, 1.5], abs=0.01)


def test_a_table_with_an_input_at_its_two_ends_is_refused(shared):
    config = shared / "failing-cases/two-level-input/study.toml"
    assert "none has c in the middle of its range" in refusal("run", config, "--out", "out.zarr")


def test_a_study_that_would_not_fit_the_driver_is_refused():
    outputs = {f"y{number}": {"observed": 1, "measurement_sd": 1} for number in range(200)}
    config = study(lambda **x: 0, outputs, [{"runs": 5000}] * 3, inputs=[f"x{number}" for number in range(30)])
    assert 1e9 < make_study(load(config)).memory()["driver_bytes"] < 4e9
    with pytest.raises(hpcmfp.InputError, match="limit of 4 GB"):
        make_study(load(config | {"waves": [{"runs": 5000}] * 20}))
