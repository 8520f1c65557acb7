"""Snow, scales, windows, calibration and sensitivity in studies of one made-up catchment."""

from pathlib import Path

import numpy as np
import pandas
import pytest

import hpcmfp
from hpcmfp import InputError, fuse
from hpcmfp.config import load
from hpcmfp.studies.ensemble.study import EnsembleStudy
from tests.support import succeed

TRUTH = {"maxwatr_1": 120, "maxwatr_2": 600, "fracten": 0.4, "percrte": 20, "percexp": 3, "baserte": 15, "qb_powr": 3}
TRUTH |= {"axv_bexp": 0.5, "timedelay": 1.5, "mbase": 0.5, "mfmax": 5, "mfmin": 2, "pxtemp": 1.5}


@pytest.fixture(scope="module")
def data():
    time = pandas.date_range("2001-01-01", "2004-12-31", name="time")
    rain, pet = fuse.generate_weather(len(time), 1.0)
    air = 1 - 11 * np.cos(2 * np.pi * (time.day_of_year - 20) / 365) + np.random.default_rng(0).normal(0, 3, len(time))
    table = pandas.DataFrame({"rain": rain, "pet": pet, "temperature": air}, time).round(2)
    return table.assign(flow=fuse.simulate(17, TRUTH, **table, step_days=1)["discharge"].values[0].round(4))


@pytest.fixture
def config(data):
    data.to_csv("forcing.csv")
    series = {name: {"column": name, "units": "degC" if name == "temperature" else "mm/day"} for name in data}
    return {"study": "ensemble", "forcing": {"path": "forcing.csv", **series}}


def study(config, *settings):
    return EnsembleStudy(load(config, settings))


def test_calibration_finds_the_truth_without_the_validation_period(config, data):
    wrong = data.assign(flow=data["flow"].where(data.index.year != 2003, 2 * data["flow"]))
    wrong.to_csv("forcing.csv")
    design = "design={optimise='kge', starts=8, validation={start=2003-01-01, end=2003-12-31}}"
    result = hpcmfp.run(config, "store", settings=["fuse.structure=[60,17,18]", design], workers=1)
    best, store = result["outputs"]["kge"]["best"], result.to_xarray()
    assert result["structures"] == [60, 17] and best["structure"] == 17 and result["outputs"]["kge"]["max"] > 0.985
    assert best["parameters"]["timedelay"] == pytest.approx(1.5, abs=0.15)
    validated = store["summary"].sel(structure=17, output="kge_validation").values
    assert validated == pytest.approx([1 - np.sqrt(0.5)], abs=0.02)  # half the mean, and half the sd
    assert store["parameter_sets"].sel(parameter="loglamb").isnull().values.ravel().tolist() == [False, True]
    again = fuse.simulate(17, best["parameters"], **data.drop(columns="flow"), step_days=1)["discharge"][0]
    np.testing.assert_allclose(store["good_flow"], again)
    assert not store["learnt_from"].sel(time="2003").any()
    assert "which the search never saw" in succeed("report", "store", "--no-html", "--tables", "tables")
    assert pandas.read_csv("tables/members.csv")["timedelay"][1] == pytest.approx(best["parameters"]["timedelay"])


def test_sobol_indices_of_an_ensemble(config):
    outputs = "outputs={total={statistic='total'}, peak={statistic='log_max'}}"
    result = hpcmfp.run(config, "store", settings=["design.sobol=32", "forcing.end=2002-06-30", outputs], workers=1)
    store, inputs = result.to_xarray(), len(TRUTH)
    runs = store["summary"].sel(output="peak").values.reshape(inputs + 2, 32)
    sets = store["parameter_sets"].values.reshape(inputs + 2, 32, inputs)
    column = list(TRUTH).index("timedelay")
    assert np.flatnonzero((sets[2 + column] != sets[0]).any(axis=0)).tolist() == [column]
    peak = result["outputs"]["peak"]["sobol"]["timedelay"]["total"]
    assert peak["estimate"] == pytest.approx(np.mean((runs[2 + column] - runs[0]) ** 2) / 2 / runs[:2].var())
    assert 0 < peak["lower"] < peak["estimate"] < peak["upper"]
    succeed("report", "store", "--no-html", "--tables", "tables")
    row = pandas.read_csv("tables/sobol.csv").query("output == 'peak' and parameter == 'timedelay'")
    assert row["total, upper"].item() == pytest.approx(peak["upper"])


def test_twins_run_once_unless_their_rain_corrections_act(config):
    distinct = study(config, "fuse.structure=all").catchment.structures
    assert len(distinct) == 624 and {17, 60, 230, 342, 426} < set(distinct)
    assert len({fuse.structure(number)[1:] for number in distinct}) == 624
    assert len(study(config, "fuse={structure='all', parameters.rferr_mlt=1}").catchment.structures) == 624
    assert len(study(config, "fuse={structure='all', parameters.rferr_mlt=[0.8,1.2]}").catchment.structures) == 1248


@pytest.mark.parametrize(
    ("setting", "median"),
    [
        ("seed=0", np.sqrt(0.01 * 1000)),
        ("fuse.parameters.percrte=[1,100]", 10),
        ("fuse.parameters.percrte=[0,100]", 50),
        ("fuse.parameters.percrte={between=[1,100], scale='linear'}", 50.5),
        ("fuse={ranges='study', parameters.percrte={between=[1,4], scale='log'}}", 2),
        ("fuse.ranges=study", 500),
        ("fuse.scale=linear", 500),
    ],
)
def test_scales(config, setting, median):
    found = study(config, "design.sets=1001", setting)
    assert np.median(found.plain.sets[0, :, found.catchment.inputs.index("percrte")]) == pytest.approx(median, rel=0.02)


def test_snow_is_on_when_it_falls_and_missed_when_it_cannot_be(config, data):
    assert study(config).catchment.inputs == list(TRUTH) and not study(config).catchment.warnings
    assert "mbase" not in study(config, "fuse.snow=false").catchment.inputs
    banded = study(config, "fuse.bands=[{area=3, height_m=-200}, {area=1, height_m=600}]").catchment
    x = TRUTH | {"opg": 0.3, "lapse": -6}
    expected = fuse.simulate(17, x, **data.drop(columns="flow"), step_days=1, bands=[(3, -200), (1, 600)])
    np.testing.assert_array_equal(banded.discharge(np.array([list(x.values())])), expected["discharge"])
    pandas.DataFrame([TRUTH]).drop(columns=["mbase", "mfmax", "mfmin"]).to_csv("sets.csv")
    assert study(config, "design.path=sets.csv").catchment.inputs[-2:] == ["timedelay", "pxtemp"]
    data.assign(temperature=data["temperature"] + 25).to_csv("forcing.csv")
    assert not study(config).catchment.snow
    del config["forcing"]["temperature"]
    result = hpcmfp.run(config, "store", settings=["design.sets=2"], workers=1)
    assert "snow-fed" in result["warnings"][0] and "snow-fed" in succeed("report", "store", "--no-html")
    with pytest.raises(InputError, match=r"Add forcing\.temperature"):
        study(config, "fuse.parameters.mbase=1")


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ("every='year'", {f"{year}": (f"{year}", f"{year}") for year in (2002, 2003, 2004)}),
        ("every='year', start=2002-10-01", {"2002": ("2002-10", "2003-09"), "2003": ("2003-10", "2004-09")}),
        ("every='year', months=[1,2,12]", {"2002": ("2002-12", "2003-02"), "2003": ("2003-12", "2004-02")}),
        ("every='year', months=[6,7], start=2004-06-01, end=2004-07-31", {"2004": ("2004-06", "2004-07")}),
        ("every='season', start=2004-04-01", {"2004_06": ("2004-06", "2004-08"), "2004_09": ("2004-09", "2004-11")}),
        ("every='quarter', end=2002-08-15", {"2002_01": ("2002-01", "2002-03"), "2002_04": ("2002-04", "2002-06")}),
        ("every='month', months=2, start=2004-01-01", {"2004_02": ("2004-02", "2004-02")}),
    ],
)
def test_repeating_windows(config, data, window, expected):
    catchment = study(config, f"outputs.q={{statistic='total', {window}}}").catchment
    totals = {f"q_{name}": data["flow"][first:last].sum() for name, (first, last) in expected.items()}
    assert dict(zip(catchment.outputs, catchment.observed, strict=True)) == pytest.approx(totals)


def test_months_pool_the_years(config, data):
    catchment = study(config, "outputs.q={statistic='quantile', exceedance=0.9, months=[7,8]}").catchment
    summers = data["flow"]["2002":].loc[lambda flow: flow.index.month.isin([7, 8])]
    assert catchment.observed == pytest.approx([summers.quantile(0.1)])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("outputs.q.statistic=quantile", "give exceedance"),
        ("outputs.q={statistic='max', days=7}", "days has no meaning"),
        ("outputs.q={statistic='low_flow', start=2003-01-01, end=2003-01-05}", "7 days in a row"),
        ("outputs.q={statistic='max', every='year', start=2004-02-01}", "no whole year"),
        ("outputs={q={statistic='max', every='year'}, q_2003={statistic='max'}}", "Two outputs"),
        ("design.optimise=total", "nse or kge"),
        ("design.optimise=kgee", "Did you mean 'kge'"),
        ("design={optimise='kge', sets=5}", "either"),
        ("design={optimise='kge', validation.end=2004-12-31}", "leaves no observed flow"),
        ("design.validation.start=2003-01-01", "Add `optimise`"),
        ("design.sobol=1000", "such as 1024"),
        ("fuse.parameters.lapse=-6", "Give `bands`"),
        ("fuse={snow=false, hemisphere='south'}", "snow, which is off"),
        ("fuse.parameters.percrte={between=[0,1], scale='log'}", "above zero"),
        ("fuse.parameters.percrte={log=[1,2]}", "between = "),
    ],
)
def test_bad_configs(config, setting, message):
    with pytest.raises(InputError, match=message):
        hpcmfp.run(config, "store", settings=[setting])
    assert not Path("store").exists()
