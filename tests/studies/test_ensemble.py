from pathlib import Path

import numpy as np
import pandas
import pytest
import xarray

from hpcmfp import fuse
from hpcmfp.bayes_linear.discrepancy import internal_discrepancy
from tests.support import as_json, refusal, succeed, write_ensemble

RUN = "run", "study.toml", "--out", "store"


def by_hand(flow, data):
    """The outputs of `write_ensemble`, for one run."""
    both = pandas.DataFrame({"run": flow, "seen": data["flow"]}, data.index).dropna()
    spring, late = both["2001-03-01":"2001-03-31"], both["2001-01-31":]
    r, ratios = late.corr().iloc[0, 1], [late.std(ddof=0), late.mean()]
    return [
        np.log(spring["run"].max()),
        spring["run"].sum() / 4,
        1 - ((late["run"] - late["seen"]) ** 2).sum() / ((late["seen"] - late["seen"].mean()) ** 2).sum(),
        1 - np.linalg.norm([r - 1, *(pair["run"] / pair["seen"] - 1 for pair in ratios)]),
    ]


def test_every_number_against_single_runs():
    data = write_ensemble()
    succeed(*RUN, "--set", "series=true")
    store, result = xarray.open_zarr("store").load(), as_json("report", "store")
    forcing = {"rain": data["rain"], "pet": data["pet"], "step_days": 0.25}
    noise = fuse.Perturbations(*map(fuse.Noise, (0.1, 0.1, 0.1, 0.05), (0.5, 5.0, np.inf, 30.0)), seed=2)
    np.testing.assert_allclose(store["observed"], by_hand(data["flow"], data))
    np.testing.assert_array_equal(store["time"], data.index)
    assert (result["runs"], result["failed_runs"]) == (2 * 5 * (1 + 12 + 4 * 6), 0)
    assert result["outputs"]["total"]["skipped_steps"] == 8

    x = dict(zip(store["parameter"].values, store["parameter_sets"].values[3], strict=True)) | {"timedelay": 0.7}
    member = store.sel(structure=426).isel(set=3)

    def outputs(**options):
        return np.array(
            [by_hand(flow, data) for flow in fuse.simulate(426, x, **forcing, **options)["discharge"].values]
        )

    np.testing.assert_allclose(member["summary"], outputs()[0])
    runs = outputs(perturbations=noise, draw=range(12))
    np.testing.assert_allclose(member["discrepancy_sd"], runs.std(axis=0, ddof=1))
    np.testing.assert_allclose(member["discrepancy_correlation"], np.corrcoef(runs.T))
    alone = np.array([outputs(perturbations=noise.only(name), draw=range(6)).var(axis=0) for name in noise.sources])
    np.testing.assert_allclose(member["source_share"], alone / alone.sum(axis=0))
    series = xarray.open_zarr("store", group="perturbed")["discharge"][(5 + 3) * 12 + 9]
    np.testing.assert_allclose(
        series, fuse.simulate(426, x, **forcing, perturbations=noise, draw=9)["discharge"][0], 1e-6
    )

    low, high = store["parameter_sets"].sel(parameter="maxwatr_1").values, 40 + 10 * np.arange(1, 6)
    assert (np.digitize(np.sort(low), high) == np.arange(5)).all()
    succeed("report", "store", "--tables", "tables")
    by_option = pandas.read_csv("tables/switches.csv", index_col="option")["best nse"]
    assert by_option["fixedsiz_2"] == pytest.approx(store["summary"].sel(structure=17, output="nse").max())
    listed = pandas.read_csv("tables/members.csv").query("structure == 426 and set == 3").iloc[0]
    assert listed["sd peak"] == pytest.approx(runs[:, 0].std(ddof=1))


def test_sets_from_a_table_and_a_failed_run():
    data, sets = write_ensemble(perturbed=False), pandas.DataFrame(fuse.ranges(18))
    sets = pandas.concat([sets, sets]).drop(columns="timedelay").assign(rferr_mlt=[1, 1e300, 2, 0.5], note="a")
    sets.rename(columns=str.upper).to_csv("sets.csv", sep=";")
    succeed(*RUN, "--set", "fuse.structure=18", "design={path='sets.csv'}")
    store = xarray.open_zarr("store")
    flows = fuse.simulate(18, sets.assign(timedelay=0.7), rain=data["rain"], pet=data["pet"], step_days=0.25)
    assert store["failed"].values.tolist() == [[False, True, False, False]]
    np.testing.assert_allclose(store["summary"][0, 2], by_hand(flows["discharge"].values[2], data))
    assert as_json("report", "store")["failed_runs"] == 1
    assert "1 failed" in succeed("report", "store")


def test_the_least_config_and_no_observed_flow():
    write_ensemble()
    forcing = (
        'path = "forcing.csv"\nrain = {column = "rain", units = "mm/day"}\npet = {column = "pet", units = "mm/day"}'
    )
    Path("study.toml").write_text(f'study = "ensemble"\n[forcing]\n{forcing}')
    succeed(*RUN)
    outputs = as_json("report", "store")["outputs"]
    assert [(name, output["observed"], output["steps"]) for name, output in outputs.items()] == [
        ("log_max", None, 360),
        ("total", None, 360),
    ]
    succeed("report", "store")


def test_failed_runs_and_constants_leave_the_discrepancy_sound():
    values = np.random.default_rng(0).normal(1e9, 1, (2, 20, 3))
    values[:, :, 2], values[0, [0, 7], 1], values[1, 1:] = 0.1, np.nan, np.nan
    sd, correlation = internal_discrepancy(values)
    whole = np.delete(values[0], [0, 7], axis=0)[:, :2]
    np.testing.assert_allclose(sd[0], [*whole.std(axis=0, ddof=1), 0])
    np.testing.assert_allclose(correlation[0], np.pad(np.corrcoef(whole.T), (0, 1)) + np.diag([0, 0, 1]))
    assert np.isnan(sd[1]).all()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("fuse.structure=1249", "1 to 1248"),
        ("fuse.parameters.maxwater_1=5", "Did you mean 'maxwatr_1'"),
        ("fuse.parameters.fracten=[0.5,2]", "fracten must be"),
        ("fuse.parameters.fracten=[0.1,0.2,0.3]", "[lower, upper]"),
        ("fuse={structure=17,parameters.rferr_mlt=1.5}", 'rferr = "multiplc_e"'),
        ("fuse.warm_up_days=70", "outputs.peak starts in the warm-up"),
        ("fuse.warm_up_days=200", "shorter than the forcing"),
        ("outputs.peak.end=2002-01-01", "outputs.peak needs whole steps"),
        ("outputs.peak.statistic=median", "log_max"),
        ("outputs.gap={statistic='nse',start=2001-03-10,end=2001-03-11}", "needs observed flow"),
        ("perturbations.rain.sigma=1", "Unknown key 'sigma'"),
        ("design.path=forcing.csv", "either"),
        ("design={path='forcing.csv'}", "maxwatr_1"),
        ("design.sets=1000000", "over the limit"),
    ],
)
def test_bad_configs(setting, message):
    write_ensemble()
    assert message in refusal(*RUN, "--set", setting)
    assert not Path("store").exists()


def test_a_plan_knows_that_the_rounds_of_a_calibration_follow_one_another():
    write_ensemble(perturbed=False)
    settings = "fuse.structure=17", "design={optimise='kge',starts=4}"
    plan = as_json("plan", "study.toml", "--set", *settings)
    assert plan["useful_cores"] == 1
