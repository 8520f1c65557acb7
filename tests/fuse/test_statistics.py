from itertools import pairwise

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from hpcmfp.config import validate
from hpcmfp.forcing.series import ForcingSection, load_forcing
from hpcmfp.fuse.bands import flow_bands
from hpcmfp.fuse.calibration import least_squares
from hpcmfp.fuse.efficiency import Efficiency
from hpcmfp.fuse.regime import looks_snow_fed
from hpcmfp.fuse.statistics import AMOUNTS, Steps
from scripts.benchmarks.catchments import CATCHMENTS

seeds = st.integers(0, 999)


def flows(seed, *shape):
    return np.random.default_rng(seed).lognormal(0, 1, shape)


def filtered(daily):
    flow = [*daily[30:0:-1], *daily, *daily[-2:-32:-1]]
    for _ in range(3):
        quick, base = 0.0, [flow[0]]
        for before, now in pairwise(flow):
            quick = 0.925 * quick + (1 + 0.925) / 2 * (now - before)
            base.append(now - quick if quick > 0 else now)
        flow = base[::-1]
    return sum(flow[30:-30]) / sum(daily)


@given(seeds, st.sampled_from([1, 4]))
@settings(max_examples=10)
def test_signatures_against_their_definitions(seed, per_day):
    index = np.delete(np.arange(80 * per_day), np.arange(20 * per_day, 23 * per_day))
    flow, rain = flows(seed, 2, len(index)), flows(seed + 1, len(index))
    series = pandas.Series(flow[1], index).reindex(range(80 * per_day))

    def of(name, *setting):
        return AMOUNTS[name].function(flow, Steps(index, 1 / per_day, rain), *setting)[1]

    assert np.mean(flow[1] > of("quantile", 0.95)) == pytest.approx(0.95, abs=1 / len(index))
    assert of("log_low_flow", 7) == pytest.approx(np.log(series.rolling(7 * per_day).mean().min()))
    assert of("runoff_ratio") == pytest.approx(series.mean() / rain.mean())
    assert of("baseflow_index") == pytest.approx(filtered(flow[1].reshape(-1, per_day).mean(axis=1).tolist()))
    passed = np.interp(of("half_flow_day") * per_day, np.arange(1, len(series) + 1), series.fillna(0).cumsum())
    assert passed == pytest.approx(series.sum() / 2)


def test_a_steady_river_is_all_baseflow_and_a_dry_one_has_finite_signatures():
    steps = Steps(np.arange(365), 1.0, np.ones(365))
    assert AMOUNTS["baseflow_index"].function(np.full(365, 2.0), steps) == pytest.approx(1)
    for amount in AMOUNTS.values():
        assert np.isfinite(amount.function(np.zeros(365), steps, *[0.5] * bool(amount.setting)))


@given(seeds, st.sampled_from([None, "sqrt", "log", "inverse"]))
@settings(max_examples=12)
def test_efficiencies_of_transformed_flow_in_any_units(seed, transform):
    observed, flow = flows(seed, 2, 50)
    observed[:3] = 0
    offset = observed.mean() / 100
    change = {
        "sqrt": np.sqrt,
        "log": lambda q: np.log(q + offset) - np.log(offset),
        "inverse": lambda q: 1 / (q + offset),
    }
    z, y = map(change.get(transform, np.array), (observed, flow))
    kge = 1 - np.linalg.norm([np.corrcoef(z, y)[0, 1] - 1, y.std() / z.std() - 1, y.mean() / z.mean() - 1])
    nse = 1 - np.mean((y - z) ** 2) / z.var()
    for unit in 1, 1000:
        scores = [Efficiency(name, unit * observed, transform)(unit * flow) for name in ("kge", "nse")]
        assert scores == pytest.approx([kge, nse])
    assert np.linalg.norm(Efficiency("kge", observed, transform).residuals(flow)) == pytest.approx(1 - kge)


def test_least_squares_stops_at_a_face_and_avoids_failing_runs():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(30, 5))
    target = matrix @ [0.3, 1.4, 0.6, -0.2, 0.5]

    def residuals(points):
        return np.where(points[:, :1] > 0.7, np.nan, points @ matrix.T - target)

    found = least_squares(residuals, rng.random((6, 5)), rng, 20)
    np.testing.assert_allclose(found, lsq_linear(matrix, target, (0, 1)).x, atol=2e-3)


def test_bands_learn_a_seasonal_error_and_hold_the_years_they_have_not_seen():
    rng, days = np.random.default_rng(0), np.arange(3650)
    season, run = np.cos(2 * np.pi * days / 365.25), flows(1, 3650) + 0.5
    river = run * np.exp(0.8 * season + (0.2 + 0.1 * season) * rng.normal(size=3650))
    past = np.where(days < 1825, river, np.nan)
    low, high = flow_bands(run * [[1], [3], [0.2]], past, days.astype("M8[D]"), 1.0, (0.05, 0.95))
    inside = ((low < river) & (river < high))[1825:]
    for part in season[1825:] > 0, season[1825:] < 0:
        assert inside[part].mean() == pytest.approx(0.9, abs=0.035)
    assert np.log(high / low).mean() == pytest.approx(2 * 1.645 * 0.2, rel=0.2)


@pytest.mark.parametrize("name", ["Bow", "CAMELS-GB 73014", "CAMELS-GB 33029", "SPOTPY"])
def test_only_the_bow_looks_snow_fed_in_either_hemisphere(shared, name):
    forcing = load_forcing(validate(ForcingSection, CATCHMENTS[name]))
    for time in forcing.time, forcing.time + np.timedelta64(182, "D"):
        assert looks_snow_fed(time, 1.0, forcing.rain, forcing.pet, forcing.flow) == (name == "Bow")
