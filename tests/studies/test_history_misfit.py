"""History matches in which the simulator is not the system: learnt discrepancy, slivers, shifts, and structures."""

from pathlib import Path

import numpy as np
import pandas
import pytest
import xarray
from matplotlib.figure import Figure

import hpcmfp
from hpcmfp import InputError, fuse
from hpcmfp.batch.store.store import Store
from hpcmfp.config import load
from hpcmfp.report.history import forecasts
from hpcmfp.studies.catchment.like_windows import ErrorScale, like_windows
from hpcmfp.studies.history.setup import set_up
from tests.support import succeed

TRUTH = {"maxwatr_1": 120, "maxwatr_2": 600, "fracten": 0.4, "percrte": 20, "percexp": 3, "baserte": 15, "qb_powr": 3}
TRUTH |= {"axv_bexp": 0.5, "timedelay": 3.0}
SDS = {"measurement_sd": "2%", "external_sd": "5%"}


@pytest.fixture
def config():
    """Two parameters are unknown, and half of the summer's flow is pumped away."""
    time = pandas.date_range("2001-01-01", "2005-12-31", name="time")
    rain, pet = fuse.generate_weather(len(time), 1.0)
    flow = fuse.simulate(17, TRUTH, rain=rain, pet=pet, step_days=1)["discharge"].values[0]
    table = pandas.DataFrame({"rain": rain, "pet": pet, "flow": np.where(time.quarter == 3, flow / 2, flow)}, time)
    table.to_csv("forcing.csv")
    past = {"every": "year", "months": [1, 2, 3], "end": "2004-12-31", **SDS}
    return {
        "study": "history_match",
        "forcing": {"path": "forcing.csv", **{name: {"column": name, "units": "mm/day"} for name in table}},
        "fuse": {"parameters": TRUTH | {"axv_bexp": [0.1, 2], "timedelay": [2, 5]}},
        "outputs": {
            "peak": {"statistic": "log_max", **past},
            "next": {"statistic": "total", "start": "2005-01-01", "every": "quarter", "forecast": True, **SDS},
        },
        "match": {"runs": 40, "sample": 10_000},
        "waves": [{"outputs": "peak"}],
    }


@pytest.mark.slow
def test_structures_survive_or_not_and_each_learns_what_is_pumped_away(config):
    unrouted, other_evaporation = (fuse.structure(switch).id for switch in ({"q_tdh": 81}, {"esoil": 61}))
    settings = [f"fuse.structure=[{unrouted},17,18,{other_evaporation}]", "fuse.parameters.rtfrac1=0.6"]
    result = hpcmfp.run(config, "store", settings=settings, workers=1)
    accounts = {one["structure"]: one for one in result["structures"]}
    assert [one["standing"] for one in accounts.values()] == ["ruled out", "survives", "survives"]
    assert hpcmfp.load_region("store", 17).contains([TRUTH["axv_bexp"], TRUTH["timedelay"]])
    with pytest.raises(InputError, match=f"one of {unrouted}, 17"):
        hpcmfp.load_region("store")

    summer, spring = (accounts[17]["forecast"][f"next_2005_{month}"] for month in ("07", "04"))
    judged = summer["hindcast"]["as_judged"]
    assert judged["expectation"] - summer["observed"] > 4 * judged["sd"]
    assert summer["hindcast"]["discrepancy_mean"] == pytest.approx(np.log(0.5), abs=0.15)
    assert summer["hindcast"]["contradicts"] and abs(spring["hindcast"]["discrepancy_mean"]) < 0.1
    assert accounts[unrouted]["forecast"]["next_2005_07"]["covered"]
    for name, pooled in result["forecast"].items():
        own = [accounts[number]["forecast"][name] for number in (17, other_evaporation)]
        second_moment = np.mean([one["expectation"] ** 2 + one["sd"] ** 2 for one in own])
        assert pooled["expectation"] ** 2 + pooled["sd"] ** 2 == pytest.approx(second_moment)
        assert pooled["covered"] and pooled["sd"] < 0.2 * pooled["observed"]

    year = result.to_xarray().sel(time="2005")
    inside = (year["flow_bands"][0] <= year["observed_flow"]) & (year["observed_flow"] <= year["flow_bands"][-1])
    assert inside.mean() > 0.8 and not year["learnt_from"].any()
    assert "region" in xarray.open_datatree("store", engine="zarr")["structure17/left"]
    text = succeed("report", "store", "--no-html")
    assert "contradicts external_sd" in text and "ruled out" in text
    windows = Store("store").attributes["identity"]["outputs"]
    forecasts.section(result, windows).parts[0].draw(figure := Figure())
    assert figure.axes[0].get_ylabel() == "total (mm)" and len(figure.axes[0].lines[0].get_ydata()) == 4


def test_like_windows_tile_the_past_and_touch_no_forecast(config):
    table = pandas.read_csv("forcing.csv", index_col="time")
    table.loc["2003-05-01":"2003-05-31", "flow"] = np.nan
    table.to_csv("forcing.csv")
    record = set_up(load(config, ["outputs.peak.end=2003-12-31"])).simulator.flow_record
    catchment = record.catchment
    windows, years = like_windows(catchment.windows["next_2005_07"], catchment.forcing, record.past)
    expected = pandas.date_range("2002-01-01", "2004-10-01", freq="QS").drop("2003-04-01")
    np.testing.assert_array_equal([catchment.forcing.time[window.steps[0]] for window in windows], expected)
    np.testing.assert_allclose(years, expected.year + (expected.month - 7) / 12 - 2005)
    assert max(catchment.forcing.time[window.steps[-1]] for window in windows) < np.datetime64("2005-01-01")
    assert not set_up(load(config, ["hindcast=false"])).simulator.flow_record.forecasts(None, None)


@pytest.mark.parametrize("statistic", ["total", "log_total", "half_flow_day"])
def test_moments_come_back_from_the_scale_of_the_errors(statistic):
    scale = ErrorScale.of(statistic, np.array([2.0, 4.0]))
    assert scale.back(scale.onto(np.array([1.5, 5.0]))) == pytest.approx([1.5, 5.0])
    draws = scale.back(np.random.default_rng(0).normal(2.0, 0.5, 200_000))
    assert scale.moments_back(2.0, 0.25) == pytest.approx((draws.mean(), draws.std()), rel=0.01)


MODEL = """
import numpy as np

def model(a, b, perturbation=None):
    noise = 0 * a if perturbation is None else 0.5 + 0.01 * np.cos(2.4 * perturbation)
    return {"first": a + noise, "again": a + noise, "other": b + noise, "later": a + b + noise}
"""


def own_match(again):
    Path("model.py").write_text(MODEL)
    observed = {"first": 0.8, "again": again, "other": 0.9}
    outputs = {name: {"observed": value, "measurement_sd": 0.002} for name, value in observed.items()}
    config = {
        "study": "history_match",
        "simulator": {"function": "model.py:model", "vectorised": True, "perturbations": 20},
        "inputs": {"a": [0, 2], "b": [0, 2]},
        "outputs": outputs | {"later": {"forecast": True}},
        "waves": [{"experiments": 4, "runs": 16}],
    }
    return hpcmfp.run(config, "store", workers=1)


@pytest.mark.slow
def test_the_shift_of_perturbations_is_counted_and_a_small_region_is_no_sliver():
    result = own_match(again=0.8)
    assert result["waves"][0]["outputs"]["first"]["internal_mean"] == pytest.approx(0.5, abs=0.002)
    assert hpcmfp.load_region("store").contains([[0.3, 0.4], [0.8, 0.9]]).tolist() == [True, False]
    assert result["forecast"]["later"]["expectation"] == pytest.approx(1.2, abs=0.01)
    assert result["waves"][0]["volume"] < 1e-3 and result["sliver"] is None


def test_observations_that_barely_agree_leave_a_sliver():
    result = own_match(again=0.8 + 5.6 * np.hypot(0.002, 0.01 * np.cos(2.4 * np.arange(20)).std(ddof=1)))
    assert result["sliver"]["implausibility"] == pytest.approx(2.8, abs=0.05)
    assert set(result["sliver"]["outputs"][:2]) == {"first", "again"} and result["sliver"]["widening"] > 2
    assert "sign of misfit" in succeed("report", "store", "--no-html")
