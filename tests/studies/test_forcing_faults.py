"""Forcing that invites a wrong reading: scales, signs, running totals, NetCDF's attributes, and impossible climates."""

import tomllib
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hpcmfp.errors import InputError
from hpcmfp.fuse import generate_weather
from tests.studies.forcing_files import hours, load, series, write

TENTHS = {"scale": 0.1}


def refused(message, base=None, **changes):
    with pytest.raises(InputError, match=message):
        load(base, **changes)


@pytest.mark.parametrize(
    ("case", "stages", "means"),
    [
        ("dates-in-exponent-form", [], (2.422, 1.6)),
        ("fixed-width-dates", [], (2.422, 1.6)),
        ("year-and-day-of-year", [], (2.422, 1.6)),
        ("pet-negative-sign", [("set scale = -1", "pet", {"scale": -1})], (2.364, 1.598)),
        ("rain-accumulated", [("Set accumulated = true", "rain", {"accumulated": True})], (2.262, 1.44)),
        ("tenths-of-mm", [("rain.*scale = 0.1", "rain", TENTHS), ("pet.*scale = 0.1", "pet", TENTHS)], (2.364, 1.599)),
    ],
)
def test_the_reported_cases_come_right_by_following_the_advice(shared, monkeypatch, case, stages, means):
    monkeypatch.chdir(shared / "failing-cases" / case)
    section = tomllib.loads(Path("study.toml").read_text())["forcing"]
    for message, name, advice in stages:
        refused(message, section)
        section[name] |= advice
    forcing = load(section)
    assert forcing.time[0] == np.datetime64("2019-01-01")
    assert (forcing.rain.mean(), forcing.pet.mean()) == pytest.approx(means, abs=0.001)


@pytest.mark.parametrize("negative", ["refuse", "zero", "gap"])
def test_no_advice_turns_a_negative_flux_into_nothing(negative):
    write(hours(5), pet=[-1, -2, 0.1, -3, -1])
    refused("set scale = -1", pet=series("pet", negative=negative))
    assert_array_equal(load(pet=series("pet", scale=-1, negative="zero")).pet, [1, 2, 0, 3, 1])
    write(hours(5), flow=[-1, -1, 0.1, -1, -1])
    assert np.isnan(load(flow=series("flow", negative="gap")).flow).sum() == 4


def test_a_scale_reaches_gauges_and_makes_a_code_a_temperature():
    write(hours(3), rain=[10, 20, 30], air=[-98, -99, -100])
    gauges = [{"column": "rain", "weight": 1}, {"column": "pet", "weight": 1, "scale": 1}]
    assert_allclose(load(rain={"units": "mm/day", "scale": 0.1, "gauges": gauges}).rain, [1, 1.5, 2])
    refused(r"not_missing = \[-99\]", temperature=series("air", "C", scale=0.1))
    assert_allclose(load(temperature=series("air", "C", scale=0.1, not_missing=-99)).temperature, [-9.8, -9.9, -10])
    refused("scale = 0: give the factor", rain=series("rain", scale=0))


@pytest.mark.parametrize(("seed", "first_hour"), [(129, 0), (1, 7)])
@pytest.mark.parametrize("period", [12, 24, 24 * 30, 10**6])
@pytest.mark.parametrize("step", [1, 3])
def test_running_totals_are_named_and_undone(seed, step, period, first_hour):
    rain = generate_weather(24 * 90 // step, step / 24, seed)[0] * step / 24
    spell = (np.arange(len(rain)) + first_hour) * step // period
    total = pd.Series(rain).groupby(spell).cumsum().to_numpy()
    write(hours(len(rain), step=f"{step}h") + pd.Timedelta(hours=step), rain=total, amounts=rain)
    refused("running total.*accumulated = true", rain=series("rain", "mm"))
    load(rain=series("amounts", "mm"))
    forcing = load(rain=series("rain", "mm", accumulated=True), stamp="end")
    unseen = len(rain) - len(forcing.rain)  # the first row, unless it is known to follow a restart
    assert unseen <= 1 and forcing.time[0] == np.datetime64("2003-01-01") + np.timedelta64(unseen * step, "h")
    assert_allclose(forcing.rain * step / 24, rain[unseen:], atol=1e-9)


def test_a_running_total_with_gaps_or_none_at_all():
    write(hours(6), rain=[1, 2, -99, 4, 6, 6])
    refused("no value for 2003-01-01 01:00 to 2003-01-01 02:00", rain=series("rain", "mm", accumulated=True))
    write(hours(6).delete(2), "gauge.csv", rain=[1, 2, 4, 6, 6])
    total = series("rain", "mm", accumulated=True, path="gauge.csv")
    refused("no value for 2003-01-01 01:00 to 2003-01-01 02:00", rain=total)
    assert_allclose(load(rain=total | {"max_interval": "2 h"}, step="1 h").rain / 24, [1, 1, 1, 2, 0])
    refused("needs units such as", rain=total | {"units": "mm/h"})
    write(hours(6, step="D"), pet=[3, 4, 3, 4, 3, 4])
    refused("Remove accumulated", pet=series("pet", "mm", accumulated=True, negative="zero"))


@pytest.mark.parametrize("step", [1, 3, 6])
def test_a_daily_cycle_is_no_running_total(step):
    sunlight = np.sin(np.pi * (np.arange(24) - 7) / 9).clip(0) * (np.arange(24) > 6) + 1e-3 * np.arange(24)[::-1]
    amounts = np.tile(sunlight.reshape(-1, step).sum(axis=1) / 3, 9)
    write(hours(len(amounts), step=f"{step}h"), pet=amounts)
    assert load(pet=series("pet", "mm")).pet.mean() == pytest.approx(amounts.sum() / 9)


def test_evaporation_that_is_negative_and_accumulates():
    pet = generate_weather(96)[1] / 24
    write(hours(96, "2003-01-01 01:00"), pet=-pet.reshape(4, 24).cumsum(axis=1).ravel() / 1000)
    refused("running total", pet=series("pet", "m", scale=-1))
    assert_allclose(load(pet=series("pet", "m", scale=-1, accumulated=True), stamp="end").pet, 24 * pet, atol=1e-9)


def in_netcdf(values=(1, 2, 3), dtype="f4", since="hours since 2003-01-01", **attributes):
    """The values are the flow's."""
    with netCDF4.Dataset("data.nc", "w") as file:
        file.createDimension("time", 3)
        for name in "time", "rain", "pet":
            file.createVariable(name, "i4", "time")[:] = np.arange(3)
        file["time"].units = since
        file.createVariable("flow", dtype, "time")[:] = values
        file["flow"].setncatts(attributes)


@pytest.mark.parametrize(
    ("values", "dtype", "attributes"),
    [
        ([1, 500, 3], "f4", {"valid_range": [0, 100]}),
        ([1, -5, 3], "f8", {"valid_min": 0.0}),
        ([10, 3000, 30], "i2", {"valid_max": np.int16(1000), "scale_factor": 0.1}),
        ([10, 3000, 30], "i2", {"valid_range": [0.0, 3.0], "scale_factor": 0.1}),
        ([1, 7, 3], "i2", {"missing_value": np.array([7, 8], "i2")}),
        (np.ma.masked_equal([10, 0, 30], 0), "u2", {"scale_factor": 0.1}),
    ],
)
def test_netcdfs_marks_of_missing_values(values, dtype, attributes):
    in_netcdf(values, dtype, **attributes)
    assert_allclose(load(path="data.nc").flow, [1, np.nan, 3])


def test_the_units_that_a_file_states_are_always_checked():
    in_netcdf(np.array([1, 2, 3]) / 1000, units="m of water equivalent")
    refused("is in m of water equivalent, says the file, and not in mm", path="data.nc", flow=series("flow", "mm"))
    for flow in series("flow", "m"), series("flow", "mm", scale=1000):
        assert_allclose(load(path="data.nc", flow=flow).flow, [24, 48, 72])
    in_netcdf(units="0.1 mm d-1")
    refused("says the file", path="data.nc")
    assert_allclose(load(path="data.nc", flow=series("flow", scale=0.1)).flow, [0.1, 0.2, 0.3])
    in_netcdf(units="Zoll/Tag")
    refused("no known unit.*set scale", path="data.nc")
    assert_allclose(load(path="data.nc", flow=series("flow", "in/day", scale=1)).flow, [25.4, 50.8, 76.2])


@pytest.mark.parametrize(
    ("since", "first"),
    [
        ("hours since 2003-01-01 00:00:00 +10:00", "2002-12-31T16:00"),
        ("hours since 2003-1-1 0:0:0.0 -6:30", "2003-01-01T08:30"),
        ("hours since 2003-01-01T00:00:00+0100", "2003-01-01T01:00"),
        ("hours since 2003-01-01 00:00:00 0:00", "2003-01-01T02:00"),
        ("hours since 2003-01-01T00:00:00Z", "2003-01-01T02:00"),
        ("hours since 2003-01-01 UTC", "2003-01-01T02:00"),
        ("hours since 2003-01-01 05:00", "2003-01-01T05:00"),
        ("hours since 2003-01-01 05", "2003-01-01T05:00"),
        ("days since 2003-01-01 00:00:00 +10:00", "2003-01-01"),
    ],
)
def test_a_zone_in_netcdfs_time_units_follows_the_clock(since, first):
    in_netcdf(since=since)
    assert load(path="data.nc", utc_offset=2).time[0] == np.datetime64(first)


def test_a_time_format_is_obeyed():
    write(hours(3, step="D").strftime("%Y%j"))
    refused("time_format")
    assert_array_equal(load(time_format="%Y%j").time, hours(3, step="D"))
    refused("line 2, .* does not fit time_format", time_format="%d/%m/%Y")
    refused("codes of Python's strptime", time_format="yyyy-mm-dd")


def climate(rain=3.0, pet=2.0, flow=1.2, air=None, days=400):
    """Settings for a file with these means, in mm/day and degrees C."""
    cycle = np.resize([0.47, 1.53], days)
    write(hours(days, step="D"), rain=rain * cycle, pet=pet * cycle, flow=(flow or 0) * cycle, air=(air or 0) * cycle)
    return {"flow": series("flow") if flow else None, "temperature": None if air is None else series("air", "C")}


@pytest.mark.parametrize(
    "means",
    [
        (0.3, 8.5, 0.001, 28),  # a hot desert
        (1.5, 7.5, 0.1, 29),  # the Sahel
        (4.5, 5.8, 1.8, 27),  # a monsoon
        (24, 1.8, 22, 7),  # a wet coastal range
        (1.0, 3.6, 0.3, 1),  # a high plateau
        (2.5, 0.3, 3.2, None),  # a glacier, with snow that the gauges miss
        (2.2, 1.5, 0.2, 10),  # chalk
    ],
)
def test_real_climates_pass(means):
    assert load(**climate(*means)).rain.mean() == pytest.approx(means[0])


@pytest.mark.parametrize(
    ("means", "message"),
    [
        ({"rain": 3.3, "pet": 10.8, "flow": None}, "mean PET of 10.8 mm/day.*FAO_PENMAN_MONTEITH"),
        ({"pet": 6, "flow": None, "air": 6}, "mean PET of 6 mm/day.*6.0 °C"),
        ({"pet": 6.5, "flow": 1.8}, "so dry sheds so much"),
        ({"pet": 16, "days": 30}, "mean PET of 16"),
        ({"pet": 0.002}, "PET of 0.73 mm a year"),
        ({"rain": 96}, "35,040 mm a year"),
        ({"rain": 24, "flow": None}, "hardly any catchment"),
        ({"rain": 0.003}, "rain comes to 1.[01]. mm a year"),
        ({"flow": 5}, "more water leaves.*area_km2"),
        ({"flow": 0.04}, "goes missing.*area_km2"),
        ({"air": -13}, "temperature averages -13.0"),
    ],
)
def test_impossible_climates_are_refused(means, message):
    section = climate(**means)
    refused(message, **section)
    assert load(**section, check_climate=False).pet.mean() == pytest.approx(means.get("pet", 2))


def test_rain_is_no_pet():
    rain, pet = generate_weather(400, 1.0)
    write(hours(400, step="D"), rain=pet, pet=rain)
    refused("the right column", flow=None)


def test_a_date_may_be_followed_by_columns_of_hours_and_minutes():
    time = hours(200, "2003-01-12", "15min")
    columns = {"Date": time.strftime("%d/%m/%Y"), "Hour": time.hour, "Minute": time.minute}
    pd.DataFrame(columns | {"rain": 1, "pet": 1, "flow": 1}).to_csv("data.csv", index=False)
    np.testing.assert_array_equal(load().time, time)
