"""History matches of FUSE: the talk's study, and made-up catchments whose truth is known."""

import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest

import hpcmfp
from hpcmfp.config import load, read_toml
from hpcmfp.studies.examples import write_example
from hpcmfp.studies.history.setup import set_up
from scripts.benchmarks.linked import compare
from scripts.benchmarks.twins import twin
from tests.support import ROOT, as_json, blocks, succeed

SMALL = "match.runs=80", "match.sample=25000", "perturbations.count=32"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return write_example("history", tmp_path_factory.mktemp("example"))


@pytest.mark.slow
def test_the_pontbren_study(shared):
    Path("pontbren_hourly.csv").symlink_to(shared / "catchments/pontbren_hourly.csv")
    Path("configs").symlink_to(ROOT / "configs")
    succeed(*shlex.split(blocks("docs/history/results.md", "sh")[0])[1:])
    result = as_json("report", "pontbren.zarr")
    first, second, third = (wave["non_implausible_fraction"] for wave in result["waves"])
    assert 0.8 > first > second > third > 0
    emulator, forecast = result["waves"][0]["outputs"]["log_max"], result["forecast"]["future_log_max"]
    assert emulator["r_squared"] > 0.96 and forecast["sd"] < 0.25
    assert "hindcast" not in forecast
    assert (emulator["observed"], forecast["observed"]) == pytest.approx((2.69, 2.84), abs=0.005)


@pytest.mark.slow
def test_the_example_keeps_its_truth_and_never_uses_the_future(example):
    succeed("example", "history")
    store = "results/history/study.zarr"
    result, names = as_json("report", store), hpcmfp.load(store).to_xarray()["input"].values
    truth = read_toml(example.with_name("truth.toml"))["parameters"]
    assert hpcmfp.load_region(store).contains([truth[name] for name in names])
    assert result["waves"][-1]["non_implausible_fraction"] < 0.6 and result["forecast"]["winter_peak"]["covered"]
    succeed("report", store, "--no-html", "--figures", "figures", "--format", "svg")
    assert {"hydrograph", "correlation", "forecast", "implausible-wave-2"} <= {
        f.stem for f in Path("figures").iterdir()
    }

    table = pandas.read_csv(example.with_name("forcing.csv"), index_col="time")
    table.loc[table.index >= "2001-11", "flow"] = np.nan
    table.to_csv("blind.csv")
    blind = hpcmfp.run(example, "blind.zarr", settings=["forcing.path=blind.csv"], workers=1)
    assert blind["waves"] == result["waves"]
    for name, entry in blind["forecast"].items():
        assert entry["observed"] is None and entry["hindcast"] == result["forecast"][name]["hindcast"]
        assert entry["expectation"] == result["forecast"][name]["expectation"]
    np.testing.assert_array_equal(blind.to_xarray()["flow_bands"], hpcmfp.load(store).to_xarray()["flow_bands"])


def test_an_observation_of_ones_own_is_for_the_whole_window(example):
    table = pandas.read_csv(example.with_name("forcing.csv"), index_col="time")
    table.loc[(table.index >= "2001-09-20") & (table.index < "2001-10"), "flow"] = np.nan
    table.to_csv("gaps.csv")
    settings = ["forcing.path=gaps.csv", "outputs.autumn_total.observed=200", "outputs.autumn_peak.measurement_sd=4%"]
    setup = set_up(load(example, settings))
    windows = setup.simulator.identity["outputs"]
    assert (windows["autumn_total"]["skipped_steps"], windows["autumn_peak"]["skipped_steps"]) == (0, 11 * 24)
    assert setup.outputs["autumn_peak"].measurement_sd == 0.04


def test_a_twin_survives_and_is_forecast(example):
    survives, share, errors = twin(example, 0, SMALL)
    assert survives and share < 1 and np.abs([*errors.values()]).max() < 3


def test_daily_runs_improve_an_emulator_of_a_few_hourly_ones(example):
    [(_, (direct, linked))] = compare(example, "autumn_total", [20], designs=3, fast_runs=400)
    assert linked[0] < 0.7 * direct[0] and linked[1] >= 0.9
