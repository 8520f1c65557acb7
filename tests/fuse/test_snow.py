import calendar

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcmfp import InputError, fuse
from hpcmfp.fuse import Band

X = {name: (low + high) / 2 for name, (low, high) in fuse.ranges(17).items()}
BANDS = [Band(2, -600), Band(5, 0), Band(3, 900)]
ALL_SOURCES = fuse.Perturbations(*[fuse.Noise(0.3, 8.0)] * 5)


def weather(step_days=1.0, start="2003-10-01", days=400, south=False):
    time = pandas.date_range(start, periods=round(days / step_days), freq=pandas.Timedelta(days=step_days))
    rain, pet = fuse.generate_weather(len(time), step_days)
    season = np.cos(2 * np.pi * (time.dayofyear - 20) / 365) * (9 if south else -9)
    temperature = pandas.Series(2 + season + np.random.default_rng(0).normal(0, 3, len(time)), time)
    return {"rain": rain, "pet": pet, "temperature": temperature, "step_days": step_days}


def written_out(x, rain, temperature, step_days, sign):
    liquid, held = np.zeros((2, len(rain)))
    for area, height in BANDS:
        z, snow = height / 1000, 0.0
        for step, (when, air) in enumerate(temperature.items()):
            leap, air = calendar.isleap(when.year), air + x["lapse"] * z
            sun = sign * np.sin(2 * np.pi * (when.dayofyear - 80 - leap) / (365 + leap))
            factor = x["mfmin"] + (x["mfmax"] - x["mfmin"]) * (1 + sun) / 2
            falling = rain[step] * (1 + x["opg"] * z) if z > 0 else rain[step] / (1 - x["opg"] * z)
            falling = max(falling + x["rferr_add"], 0)
            snowfall = falling * (air < x["pxtemp"])
            melt = min(factor * max(air - x["mbase"], 0), snow / step_days + snowfall) * (snow > 1e-12)
            snow += step_days * (snowfall - melt)
            liquid[step] += area / 10 * (falling - snowfall + melt)
            held[step] += area / 10 * snow
    return liquid, held


def test_the_fortran_run_on_the_bow(shared):
    known = pandas.read_csv(shared / "reference/fuse/snow-bow.csv", index_col="date", parse_dates=True)
    forcing = {"rain": known["precipitation"], "temperature": known["temperature"], "pet": 1.0, "step_days": 1}
    run = fuse.simulate(17, X, **forcing, details=True).isel(member=0)
    np.testing.assert_allclose(run["liquid_water"], known["liquid_water"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(run["snow_water"][:-1], known["snow_water"][1:], rtol=0, atol=1e-3)


@given(st.integers(0, 99), st.booleans(), st.sampled_from([1.0, 0.5]), st.sampled_from([0.0, 0.4, -1.0]))
@settings(max_examples=10)
def test_bands_in_both_hemispheres_against_the_equations(seed, south, step_days, added):
    random, forcing = np.random.default_rng(seed), weather(step_days, south=south)
    x = {name: random.uniform(*ends) for name, ends in fuse.ranges(17, snow=True).items()} | {"rferr_add": added}
    run = fuse.simulate(17, x, **forcing, bands=BANDS, details=True).isel(member=0)
    liquid, held = written_out(x, forcing["rain"], forcing["temperature"], step_days, -1 if south else 1)
    np.testing.assert_allclose([run["liquid_water"], run["snow_water"]], [liquid, held], atol=1e-8)


@pytest.mark.parametrize("structure", [17, 60, 342, 426])
def test_melt_on_dry_days_meets_the_soil_as_rain_would(structure):
    x, forcing = {name: np.mean(ends) for name, ends in fuse.ranges(structure).items()}, weather()
    snowy = fuse.simulate(structure, x, **forcing, bands=BANDS, details=True).isel(member=0)
    assert ((forcing["rain"] == 0) & (snowy["liquid_water"] > 5)).sum() > 10
    rainy = fuse.simulate(structure, x, rain=snowy["liquid_water"].values, pet=forcing["pet"], step_days=1)
    np.testing.assert_allclose(snowy["discharge"], rainy["discharge"][0], rtol=1e-10)


def test_the_balance_closes_under_perturbations_and_members_keep_apart():
    options = weather() | {"bands": BANDS, "perturbations": ALL_SOURCES, "details": True}
    run = fuse.simulate(17, X, **options, draw=range(11))
    losses = run["discharge"] + run["upper_evaporation"] + run["lower_evaporation"]
    gained = (run["rain"] + run["state_perturbation"] - losses).cumsum("time")
    held = run["upper_store"] + run["lower_store"] + run["in_transit"] + run["snow_water"]
    np.testing.assert_allclose(held - gained, (X["maxwatr_1"] + X["maxwatr_2"]) / 4, rtol=1e-10)
    np.testing.assert_array_equal(fuse.simulate(17, X, **options, draw=9)["discharge"][0], run["discharge"][9])


@pytest.mark.parametrize("source", ["rain", "parameters", "state"])
def test_perturbations_reach_the_snow(source):
    runs = fuse.simulate(17, X, **weather(), perturbations=ALL_SOURCES.only(source), draw=range(16), details=True)
    spring = runs["snow_water"][:, 150]
    assert spring.std() > 0.02 * spring.mean() > 0


def test_warm_weather_changes_nothing():
    options = weather() | {"perturbations": ALL_SOURCES, "draw": range(3)}
    warm, plain = (fuse.simulate(17, X, **options | {"temperature": degrees}) for degrees in (15.0, None))
    np.testing.assert_allclose(warm["discharge"], plain["discharge"], rtol=1e-12)


def test_undated_series_start_on_new_years_day_and_the_hemisphere_can_be_given():
    dated = weather(start="2000-01-01", south=True)
    undated = dated | {"temperature": dated["temperature"].to_numpy()}
    expected = fuse.simulate(17, X, **dated, hemisphere="south")["discharge"].values
    np.testing.assert_array_equal(fuse.simulate(17, X, **undated)["discharge"], expected)
    assert np.abs(fuse.simulate(17, X, **dated, hemisphere="north")["discharge"].values - expected).max() > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": weather()["temperature"] + 273.15}, "in °C"),
        ({"temperature": weather()["temperature"].shift(1)}, "nan at step 0"),
        ({"temperature": weather()["temperature"][1:]}, "one length"),
        ({"temperature": weather()["temperature"].to_numpy()}, "start on 1 January"),
        ({"temperature": None, "bands": BANDS}, "Give `temperature`"),
        ({"bands": [(0, 100)]}, "areas above 0"),
        ({"bands": [1, 100]}, "Band"),
        ({"hemisphere": "S"}, '"south"'),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        fuse.simulate(17, X, **weather() | options)
