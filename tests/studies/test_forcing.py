import csv
import re
import tomllib
from datetime import datetime
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pyet
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pykrige import OrdinaryKriging

from hpcmfp.errors import InputError
from hpcmfp.forcing import config as forcing_config
from hpcmfp.forcing.readings import Grid, Readings
from tests.studies.forcing_files import SERIES, hours, load, series, write
from tests.support import ROOT

PAGE = (ROOT / "docs/ensembles/forcing.md").read_text()
EXAMPLES = [tomllib.loads(block)["forcing"] for block in re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)]
PONTBREN, CAMELS_GB, BOW, CARAVAN, CAMELS_US, GAUGES, WEATHER = EXAMPLES


@pytest.fixture
def catchments(shared, monkeypatch):
    monkeypatch.chdir(shared / "catchments")


def plainly(path):
    with Path(path).open() as stream:
        names, *rows = csv.reader(stream)
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    return columns.pop(names[0]), {
        name: np.array([float(v or "nan") for v in cells]) for name, cells in columns.items()
    }


def test_pontbren(catchments):
    forcing, (time, columns) = load(PONTBREN), plainly(PONTBREN["path"])
    assert (forcing.step_days, np.isnan(forcing.flow).sum()) == (1 / 24, 187)
    assert forcing.time.tolist() == [datetime.fromisoformat(cell) for cell in time[:11055]]
    assert_array_equal(forcing.rain, columns["rain_mm_day"][:11055])
    assert_array_equal(forcing.pet, columns["pet_mm_day"][:11055])
    assert_allclose(forcing.flow, columns["q_l_s"][:11055] * 86400 / 10.55e6)
    gauges = [{"column": f"gauge{n}_mm_day", "weight": weight} for n, weight in ((1, 3), (2, 6), (3, 1))]
    assert_allclose(load(PONTBREN, rain={"units": "mm/day", "gauges": gauges}).rain, forcing.rain, atol=2e-4)
    with pytest.raises(InputError, match=r"pet.*no value for 2009-01-01 to .* 2007-09-28 09:00 to 2008-12-31 23:00"):
        load(PONTBREN, end=None)


@pytest.mark.parametrize(("path", "spelling"), [(CAMELS_GB["path"], "%Y-%m-%d"), ("tossh_33029_daily.csv", "%d-%b-%Y")])
def test_camels_gb(catchments, path, spelling):
    forcing, (time, columns) = load(CAMELS_GB, path=path), plainly(path)
    assert forcing.time.tolist() == [datetime.strptime(cell, spelling) for cell in time]
    assert_array_equal([forcing.rain, forcing.pet, forcing.flow], [columns["P"], columns["PET"], columns["Q"]])


@pytest.mark.parametrize(("example", "axis"), [(BOW, "time"), (CARAVAN, "date")])
def test_netcdf_catchments(catchments, example, axis):
    forcing = load(example)
    with netCDF4.Dataset(example["path"]) as data:
        assert forcing.time.tolist() == list(
            netCDF4.num2date(data[axis][:], data[axis].units, only_use_cftime_datetimes=False)
        )
        for name in SERIES:
            assert_array_equal(getattr(forcing, name), data[example[name]["column"]][:].filled(np.nan).ravel().clip(0))


def test_camels_us(catchments):
    forcing = load(CAMELS_US)
    daylight, rain, solar, _, high, low, vapour = np.loadtxt(CAMELS_US["path"], skiprows=4)[:, 4:].T
    assert_array_equal(forcing.time, hours(1096, "2000-01-01", "D"))
    assert_array_equal(forcing.rain, rain)
    assert_allclose(forcing.temperature, (high + low) / 2)
    assert_allclose(forcing.flow, np.loadtxt(CAMELS_US["flow"]["path"], usecols=4) * 2.446576 / 114.17, rtol=1e-6)
    daily = pd.DataFrame({"rs": solar * daylight / 1e6, "tmax": high, "tmin": low, "ea": vapour / 1e3}, forcing.time)
    assert_allclose(forcing.pet, pyet.pm_fao56(None, 2, elevation=383, lat=np.radians(40.98), **daily), atol=1e-9)
    with pytest.raises(InputError, match="mean over the daylight hours"):
        load(CAMELS_US, weather=CAMELS_US["weather"] | {"daylight": None})


@pytest.mark.parametrize(
    ("units", "mm_day"),
    [
        ("mm/d", 2),
        ("mm day-1", 2),
        ("mm per step", 48),
        ("MM/hr", 48),
        ("in/day", 50.8),
        ("L/s", 0.01728),
        ("m³/s", 17.28),
        ("m3 s-1", 17.28),
        ("cfs", 0.489315),
        ("ML/day", 0.2),
        ("0.1 mm", 4.8),
        ("m of water equivalent", 48000),
        ("millimeters per day", 2),
        ("[mm/d]", 2),
        ("mm H2O/s", 172800),
        ("kg m**-2 d**-1", 2),
        ("mm/3hr", 16),
    ],
)
def test_units(units, mm_day):
    write(hours(3), flow=0.002)
    assert_allclose(load(flow=series("flow", units), area_km2=10).flow, mm_day / 1000, rtol=1e-6)


def test_codes_and_absent_rows_are_gaps_in_flow():
    write(hours(8), flow=[1, -999, -99.9, "M", 9999, 2, 3, 4])
    write(hours(8).delete(6)[::-1], "flow.csv", flow=[4, 2, 9999, "M", -99.9, -999, 1])
    expected = np.array([1, np.nan, np.nan, np.nan, np.nan, 2, 3, 4])
    assert_array_equal(load(missing=["M", 9999]).flow, expected)
    expected[6] = np.nan
    assert_array_equal(load(missing=["M", 9999], flow=series("flow", path="flow.csv")).flow, expected)
    assert load(missing="M", not_missing=9999, flow=series("flow", "l/s"), area_km2=86.4).flow[4] == pytest.approx(
        9.999
    )


SPRING, AUTUMN = (pd.date_range(day, periods=8, freq="h", tz="UTC") for day in ("2003-03-29 22:00", "2003-10-25 22:00"))


def in_london(time):
    return time.tz_convert("Europe/London").tz_localize(None)


@pytest.mark.parametrize(
    ("time", "columns", "settings", "message"),
    [
        (hours(4), {"rain": [1, -999, 1, 1]}, {}, "rain .* has no value for 2003-01-01 01:00 "),
        (hours(4), {"rain": [1, 999, 1, 1]}, {}, r"999 at 2003-01-01 01:00, .* missing = \[999\]"),
        (hours(4), {"flow": [1, 1, -1, 1]}, {}, r"-1 mm/day at 2003-01-01 02:00, .* missing = \[-1\]"),
        (hours(4), {"pet": [1, -0.2, 1, 1]}, {}, 'negative = "zero"'),
        (hours(4), {"pet": [1, -888, 1, 1]}, {"pet": series("pet", negative="zero")}, "-888"),
        (hours(4), {"pet": 5}, {"pet": series("pet", "mm/step")}, "above what is possible"),
        (hours(4), {"air": [1, -999, 1, 1]}, {"temperature": series("air", "C")}, "temperature .* no value for"),
        (hours(4), {"air": 280}, {"temperature": series("air", "C")}, "280 C .* above what is possible"),
        (hours(4), {"flow": np.nan}, {}, "flow .* covers no whole step"),
        (hours(6).delete(3), {}, {}, "no value for 2003-01-01 03:00 "),
        (hours(4).insert(4, "2003-01-01 03:20"), {}, {}, "irregular step: 2003-01-01 03:00 is followed by"),
        (hours(20).append(hours(12, "2003-01-02", "D")), {}, {}, "irregular step: 2003-01-01 19:00"),
        (hours(4).insert(2, "2003-01-01 01:00"), {}, {}, "more than one row for 2003-01-01 01:00. Keep one"),
        (in_london(SPRING), {}, {}, "2003-03-30 01:00 .* daylight saving"),
        (in_london(AUTUMN), {}, {}, "2003-10-26 01:00.* daylight saving"),
        (SPRING.tz_localize(None), {}, {"timezone": "Europe/London"}, "2003-03-30T01:00.* skipped"),
        (hours(4), {}, {"start": "2002-12-30"}, "no value for 2002-12-30 to 2002-12-31 23:00"),
        (hours(4), {}, {"start": "2004-01-01"}, "runs from 2003-01-01 to 2003-01-01 03:00"),
        (hours(4), {}, {"end": "9999-01-01"}, "limit of 5,000,000 steps"),
        (hours(4), {}, {"step": "10 min"}, "too long to compare"),
        (hours(4), {}, {"max_interval": "2 h"}, "Set stamp"),
        (hours(4), {}, {"flow": series("flow", "l/s")}, "Set area_km2"),
        (hours(4), {}, {"rain": series("rain", "l/s")}, "units 'l/s' are not known"),
        (hours(4), {}, {"rain": {"column": "rain"}}, "needs forcing.rain.units"),
        (hours(4), {}, {"pet": None}, "either pet, or"),
    ],
)
def test_faults_are_named(time, columns, settings, message):
    write(time, **columns)
    with pytest.raises(InputError, match=message):
        load(**settings)


@pytest.mark.parametrize("time", [SPRING, AUTUMN])
def test_local_times_are_moved_to_one_clock(time):
    write(in_london(time), rain=range(8))
    forcing = load(timezone="Europe/London")
    assert_array_equal(forcing.time, time.tz_localize(None))
    assert_array_equal(forcing.rain, range(8))
    write(time.tz_convert("Europe/London"), rain=range(8))
    assert load().sha256 == forcing.sha256
    write(time.tz_localize(None) + pd.Timedelta("2h"), "flow.csv", flow=range(8))
    with pytest.raises(InputError, match="utc_offset"):
        load(flow=series("flow", path="flow.csv"))
    assert_array_equal(load(flow=series("flow", path="flow.csv"), utc_offset=2).flow, range(8))


def test_periods_steps_and_stamps():
    write(hours(100, "2003-01-01 09:00"), rain=[*range(99), -5])
    assert_array_equal(load(start="2003-01-01", end="2003-01-02").rain, range(39))
    assert_array_equal(load(start="2003-01-02", end="2003-01-02T01:00", stamp="end").rain, [16, 17])
    assert_allclose(load(step="1 day", end="2003-01-03").rain, [26.5, 50.5])
    assert_allclose(load(step="1 day", start="2003-01-01T09:00", end="2003-01-02").rain, [11.5, 35.5])
    write(hours(5, step="D"), "daily.csv", pet=[1, 2, 3, 4, 5])
    assert_array_equal(load(pet=series("pet", "mm/step", path="daily.csv"), end="2003-01-02").pet, [1] * 15 + [2] * 24)


def test_steps_out_of_line_are_shared_only_on_request():
    write(hours(3))
    write(hours(4, "2002-12-31 23:30"), "flow.csv", flow=[1, 3, 5, 7])
    with pytest.raises(InputError, match="out of line"):
        load(flow=series("flow", path="flow.csv"))
    assert_allclose(load(flow=series("flow", path="flow.csv"), step="1h").flow, [2, 4, 6])


@pytest.mark.parametrize(
    ("units", "values"), [("°C", [-10, 0, 5]), ("K", [263.15, 273.15, 278.15]), ("F", [14, 32, 41])]
)
def test_temperature_is_in_degrees_c_for_each_step(units, values):
    write(hours(72))
    write(hours(3, step="D"), "air.csv", air=values)
    forcing = load(temperature=series("air", units, path="air.csv"))
    assert_allclose(forcing.temperature, np.repeat([-10, 0, 5], 24), atol=1e-12)
    assert load().temperature is None
    assert load().sha256 != forcing.sha256


def test_the_hash_ignores_the_last_bits_of_computed_series(monkeypatch):
    write(hours(5, step="D"), a=[1, 2, 3, 4, 5], b=2.5, air=9, rh=70, net=8)
    gauges = [{"column": "a", "x": 0, "y": 1}, {"column": "b", "x": 3, "y": 2}]
    rain = {"units": "mm", "gauges": gauges, "kriging": {"outline": [[0, 0], [4, 0], [0, 4]]}}
    weather = {"latitude": 50, "elevation": 9, "wind_speed": 2, "temperature": series("air", "C")}
    weather |= {"humidity": series("rh", "%"), "net_radiation": series("net", "MJ/m2/day")}

    def computed(**changes):
        return load(**{"pet": None, "rain": rain, "weather": weather} | changes)

    here = computed()
    solve, exp = np.linalg.solve, np.exp
    monkeypatch.setattr(np.linalg, "solve", lambda *system: solve(*system) + 1e-14)
    monkeypatch.setattr(np, "exp", lambda x: exp(x) * (1 + 1e-14))
    there = computed()
    assert (here.rain != there.rain).any() and (here.pet != there.pet).any()
    assert here.sha256 == there.sha256
    changes = [
        {},
        {"weather": weather | {"elevation": 10}},
        {"weather": weather | {"temperature": series("b", "C")}},
        {"rain": rain | {"gauges": [gauges[0], gauges[1] | {"x": 4}]}},
        {"rain": rain | {"gauges": [gauges[0], gauges[1] | {"column": "air"}]}},
        {"rain": rain | {"kriging": {"outline": [[0, 0], [5, 0], [0, 4]]}}},
    ]
    assert len({computed(**each).sha256 for each in changes}) == len(changes)


def test_the_hash_follows_the_numbers():
    write(hours(3))
    write(hours(3), "copy.csv", note="ignored")
    assert load().sha256 == load(path="copy.csv").sha256
    others = {"flow": None}, {"stamp": "end"}, {"rain": series("rain", "mm/h")}, {}
    assert len({load(**settings).sha256 for settings in others}) == 4


@given(
    st.lists(st.tuples(st.integers(1, 40), st.none() | st.floats(0, 9)), min_size=1),
    st.integers(1, 30),
    st.integers(-20, 20),
)
def test_sharing_equals_averaging_second_by_second(readings, step, start):
    lengths, values = np.array([length for length, _ in readings]), np.array([value for _, value in readings], float)
    seconds = np.pad(np.repeat(values, lengths), (20, 400), constant_values=np.nan)
    shared = Readings(lengths.cumsum() - lengths, lengths.cumsum(), values, None).share(Grid(start, step, 10))
    assert_allclose(shared, seconds[20 + start :][: 10 * step].reshape(10, step).mean(axis=1), atol=1e-12)


def test_irregular_gauges_are_shared_and_kriged():
    def minutes(*after):
        return pd.Timestamp("2003-01-01") + pd.to_timedelta(after, "min")

    write(hours(3), "station.csv", pet=0.1)
    write(minutes(0, 50, 70, 120, 200), "flume.csv", flow=[9, 1, 4, 1, 1])
    write(minutes(0, 25, 50, 70, 95, 120, 150, 180), "north.csv", rain=[9, 1, 1, 2, 0, 0, 3, 0])
    write(minutes(-10, 20, 40, 60, 85, 110, 130, 180), "south.csv", rain=[9, 3, 1, 0, 0, 0, 2, 5])
    forcing = load(GAUGES)
    assert_allclose(forcing.rain, np.array([3, 1, 3]) * 24)
    assert_allclose(forcing.flow, np.array([1.5, 1.5, np.nan]) * 86.4 / 10.55)
    assert np.isfinite(load(GAUGES, flow=GAUGES["flow"] | {"max_interval": "2 h"}).flow).all()


@pytest.mark.parametrize(
    ("kriging", "parameters"),
    [
        ({}, {"slope": 3, "nugget": 0}),
        ({"variogram": "exponential", "range": 9, "nugget": 0.2}, {"sill": 5, "range": 9, "nugget": 1}),
        ({"variogram": "spherical", "range": 6}, {"sill": 2, "range": 6, "nugget": 0}),
    ],
)
def test_kriging_equals_the_mean_of_pykriges_map(kriging, parameters):
    random = np.random.default_rng(1)
    sites, rain = random.uniform(-1, 5, (6, 2)), random.uniform(0, 9, (3, 6))
    rain[1, [0, 4]] = np.nan
    write(hours(3), **{f"g{n}": column for n, column in enumerate(rain.T)})
    Path("outline.csv").write_text("X,Y\n0,0\n4,0\n4,2\n2,2\n2,4\n0,4\n")
    gauges = [{"column": f"g{n}", "x": x, "y": y} for n, (x, y) in enumerate(sites)]
    areal = load(rain={"units": "mm/day", "gauges": gauges, "kriging": kriging | {"path": "outline.csv"}}).rain
    x, y = np.mgrid[0.025:4:0.05, 0.025:4:0.05].reshape(2, -1)
    for found, values in zip(areal, rain, strict=True):
        known = ~np.isnan(values)
        peer = OrdinaryKriging(*sites[known].T, values[known], kriging.get("variogram", "linear"), parameters)
        assert found == pytest.approx(peer.execute("points", x, y)[0][(x < 2) | (y < 2)].mean(), rel=1e-3)


def test_one_station_of_many():
    rain = np.array([[1, 2, 3], [4, -9999, 6]], "f4")
    variables = dict.fromkeys(SERIES, (("station", "t"), rain, {"units": "mm d-1"}))
    data = xr.Dataset(variables, {"station": ["a", "b"], "t": hours(3), "id": ("station", [7, 8])})
    data.to_netcdf("data.nc")
    data.to_dataframe().reset_index().to_csv("data.csv", index=False)
    for path in "data.nc", "data.csv":
        forcing = load(path=path, time="t", select={"station": "a"}, flow=series("flow", select={"id": 8}))
        assert_array_equal([forcing.rain, forcing.flow], [[1, 2, 3], [4, np.nan, 6]])
        with pytest.raises(InputError, match="select"):
            load(path=path, time="t")
    with pytest.raises(InputError, match="is in mm d-1, says the file"):
        load(path="data.nc", select={"id": 7}, rain=series("rain", "mm/step"))
    Path("data.nc").write_text("not NetCDF")
    with pytest.raises(InputError, match="as NetCDF"):
        load(path="data.nc")


@pytest.mark.parametrize("stamp", ["start", "end"])
def test_netcdf_bounds_place_the_steps(stamp):
    time = "time", [1.0, 2, 3], {"units": "days since 2003-01-01", "bounds": "edges"}
    variables = dict.fromkeys(SERIES, ("time", [1, 2, 3])) | {"edges": (("time", "side"), [[0, 1], [1, 2], [2, 3]])}
    xr.Dataset(variables, {"time": time}).to_netcdf("data.nc")
    assert_array_equal(load(path="data.nc", stamp=stamp).time, hours(3, step="D"))


@pytest.mark.parametrize("header", ["time", "date time"])
def test_spaces_between_cells_and_within_times(header):
    Path("data.csv").write_text(f"{header} rain pet flow\n2003-01-01 00:00 1 2 3\n2003-01-01 01:00 4 5 6\n")
    forcing = load()
    assert_array_equal(forcing.time, hours(2))
    assert_array_equal(forcing.flow, [3, 6])


@pytest.mark.parametrize("latitude", [-60, -33, 0, 52, 65])
@pytest.mark.parametrize("moisture", [["humidity"], ["max_humidity", "min_humidity"], ["vapour_pressure"]])
def test_evaporation_equals_pyets(latitude, moisture):
    random, days = np.random.default_rng(0), hours(366, "2004-01-01", "D")
    limits = {"tmax": (9, 30), "tmin": (-9, 9), "wind": (0, 9), "n": (0, 3), "ea": (0.2, 1)}
    limits |= {"rh": (30, 99), "rhmax": (70, 99), "rhmin": (20, 70)}
    data = pd.DataFrame({name: random.uniform(*pair, len(days)) for name, pair in limits.items()}, days)
    write(days, **{name: column.to_numpy() for name, column in data.items()}, rain=2.0, flow=0.5)
    known = {"humidity": series("rh", "%"), "vapour_pressure": series("ea", "kPa")}
    known |= {"max_humidity": series("rhmax", "%"), "min_humidity": series("rhmin", "%")}
    weather = {"latitude": latitude, "elevation": 700, "wind_height": 2} | {name: known[name] for name in moisture}
    weather |= {"max_temperature": series("tmax", "C"), "min_temperature": series("tmin", "C")}
    weather |= {"wind": series("wind", "m/s"), "sunshine": series("n", "h")}
    given = data[["tmax", "tmin", "wind", "n", *(known[name]["column"] for name in moisture)]]
    expected = pyet.pm_fao56(None, elevation=700, lat=np.radians(latitude), **given)
    is_bright = pyet.extraterrestrial_r(days, np.radians(latitude)).to_numpy() > 1
    assert_allclose(load(pet=None, weather=weather).pet[is_bright], expected[is_bright], atol=1e-8)


def test_fao_56_example_18_daily():
    write(hours(2, "2001-07-06", "D"), high=21.5, low=12.3, damp=84, dry=63, wind=10, sun=9.25)
    weather = {"latitude": 50.8, "elevation": 100, "wind_height": 10, "wind": series("wind", "km/h")}
    weather |= {"max_temperature": series("high", "°C"), "min_temperature": series("low", "degC")}
    weather |= {"max_humidity": series("damp", "%"), "min_humidity": series("dry", "%"), "sunshine": series("sun", "h")}
    assert load(pet=None, weather=weather).pet[0] == pytest.approx(3.88, abs=0.005)


def test_fao_56_example_19_hourly():
    """It gives the hours from 02:00 and from 14:00, and has the evening before at 0.8 of a clear sky's sunlight."""
    solar = np.tile([0] * 8 + [2] * 6 + [2.45, 1.6, 0.94] + [0] * 7, 2) * 1e6 / 3600
    columns = {"air": (38, 28), "rh": (52, 90), "wind": (3.3, 1.9)}
    columns = {name: np.where(solar > 0, *pair) for name, pair in columns.items()}
    write(hours(48, "2001-09-30"), "station.csv", solar=solar, **columns)
    weather = WEATHER["weather"] | {"latitude": 16.217, "longitude": -16.25, "elevation": 8, "wind_height": 2}
    hourly = load(WEATHER, weather=weather, utc_offset=-1).pet
    assert_allclose(hourly[[26, 38]] / 24, [0, 0.63], atol=0.005)
    assert_allclose(load(WEATHER, weather=weather, utc_offset=-1, step="1 day").pet, hourly.reshape(2, 24).mean(axis=1))
    with pytest.raises(InputError, match="longitude, utc_offset"):
        load(WEATHER, weather=weather, utc_offset=3)


def test_every_setting_is_documented():
    sections = [value for value in vars(forcing_config).values() if hasattr(value, "model_fields")]
    assert [key for section in sections for key in section.model_fields if f"`{key}`" not in PAGE] == []
