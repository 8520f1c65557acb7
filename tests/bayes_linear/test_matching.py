"""Adjustment, implausibility, regions and forecasts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hpcmfp import InputError
from hpcmfp.bayes_linear import Cut, Emulator, Prior, Region, Target, adjust, forecast, latin_hypercube
from hpcmfp.bayes_linear.implausibility import multivariate, nth_maximum, usual_nth


def exact(powers, coefficients, inputs):
    """An emulator that knows a polynomial on [-1, 1]^inputs."""
    powers = [np.bincount(factors, minlength=inputs) for factors in powers]
    prior = Prior([[-1, 1]] * inputs, powers, np.inf, 1e-30, 1.0, coefficients, 0.0)
    x = np.zeros((1, inputs))
    return Emulator(prior, x, prior.features(x)[0] @ coefficients)


def line(*slopes):
    return exact([[index] for index in range(len(slopes))], slopes, len(slopes))


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 999))
def test_adjustment_is_least_squares_at_any_rank_and_in_any_units(rank, seen, seed):
    rng = np.random.default_rng(seed)
    loadings, mean, units = rng.normal(size=(8, rank)), rng.normal(size=8), 10.0 ** rng.integers(-20, 20, 8)
    truth = mean + loadings @ rng.normal(size=rank)
    inverse = np.linalg.pinv(loadings[:seen])
    left = loadings - loadings @ inverse @ loadings[:seen]
    observed = np.where(np.arange(8) < seen, truth, np.nan)
    found = adjust(mean * units, loadings @ loadings.T * np.outer(units, units), observed * units)
    np.testing.assert_allclose(found.expectation / units, mean + loadings @ inverse @ (truth - mean)[:seen], atol=1e-6)
    np.testing.assert_allclose(found.variance / np.outer(units, units), left @ left.T, atol=1e-6)


def test_adjustment_by_nothing_and_by_nonsense():
    assert adjust([1, 2], np.diag([4, 0]), [np.nan, np.nan]).sd.tolist() == [2, 0]
    with pytest.raises(InputError, match="negative eigenvalue"):
        adjust([0, 0], [[1, 2], [2, 1]], [1, np.nan])


def test_the_talks_variances_add_up_in_both_forms():
    emulator, x = line(1.0), np.array([[0.5]])
    target = Target(emulator, 1.0, measurement_sd=0.03, external_sd=0.05, internal_sd=0.12)
    for one, variance in (target, 0.03**2 + 0.05**2 + 0.12**2), (replace(target, summed=True), 0.03**2 + 0.17**2):
        assert one.implausibility(x) == pytest.approx(0.5 / np.sqrt(variance))
        assert one.variances(x)["total"] == pytest.approx(variance)


def test_an_emulated_discrepancy_may_have_an_input_more():
    target = Target(line(1.0), 1.0, internal_sd=line(0.0, 0.2))
    assert target.implausibility(np.array([[0.5, 0.5], [0.5, 1.0]])) == pytest.approx([5, 2.5])


def test_the_combined_measures():
    assert [nth_maximum(np.array([[1.0, 5, 3]]), nth)[0] for nth in (1, 2, 3, 4)] == [5, 3, 1, 0]
    assert [usual_nth(outputs) for outputs in (1, 10, 12, 150)] == [1, 1, 2, 3]
    assert multivariate(np.array([[1.0], [-6], [200]]), np.full((3, 1, 1), 4.0)) == pytest.approx([0.5, 3, 100])
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(4, 3)) * [[1e-8], [1], [1e8], [1]]  # singular
    found = multivariate(rng.normal(size=(3000, 3)) @ loadings.T, np.tile(loadings @ loadings.T, (3000, 1, 1)))
    assert stats.kstest(found, stats.halfnorm.cdf).pvalue > 0.01


@pytest.mark.parametrize("options", [{}, {"nth": 2}, {"correlation": np.full((3, 3), 0.9) + 0.1 * np.eye(3)}])
def test_a_cut_keeps_what_its_measure_allows(options):
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    targets = {"a": line(1.0, 0.0), "b": line(0.0, 1.0), "c": line(1.0, 1.0)}
    cut = Cut({name: Target(one, 0.1, internal_sd=0.1) for name, one in targets.items()}, **options)
    errors = (np.c_[x, x.sum(axis=1)] - 0.1) / 0.1
    if "correlation" in options:
        squares = np.sum(errors * np.linalg.solve(options["correlation"], errors.T).T, axis=1)
        expected = squares <= stats.chi2.isf(2 * stats.norm.sf(3), 3)
    else:
        expected = (np.abs(errors) > 3).sum(axis=1) < cut.nth
    assert expected.any() and (cut.keeps(x) == expected).all() and ((cut.implausibility(x) <= 3) == expected).all()


def test_an_emulator_that_is_wrong_only_near_the_observation_is_widened():
    x = latin_hypercube(300, 4, np.random.default_rng(1))
    y = x[:, 0] + 0.01 * np.sin(40 * x[:, 1] * x[:, 2])
    y[:2] = 1.1
    emulator = Emulator.fit(x, y, [[0, 1]] * 4)
    assert Target(emulator, 0.5, 0.01).repaired(3).emulator.widening < 1.5 * emulator.widening
    repaired = Target(emulator, 1.1, 0.01).repaired(3).emulator
    _, expectation, variance = repaired.leave_one_out()
    assert emulator.valid and repaired.widening > emulator.widening
    assert (np.abs(1.1 - expectation[:2]) <= 3 * np.sqrt(variance[:2] + 0.01**2)).all()


def test_a_millionth_of_the_box_is_sampled_uniformly():
    """A ball in five of nine inputs."""
    radius = (1e-6 * 2**5 / (8 * np.pi**2 / 15)) ** 0.2
    cut = Cut({"square": Target(exact([[k, k] for k in range(5)], np.ones(5), 9), 0.0, radius**2 / 3)})
    points, volume = Region([[-1, 1]] * 9, [cut]).sample(2000, np.random.default_rng(0))
    assert volume == pytest.approx(1e-6, rel=0.3) and len(np.unique(points, axis=0)) == 2000
    depth = (np.linalg.norm(points[:, :5], axis=1) / radius) ** 5
    assert depth.max() <= 1 and stats.kstest(depth, "uniform").statistic < 0.04
    assert stats.kstest((points[:, 8] + 1) / 2, "uniform").statistic < 0.04


@pytest.mark.slow
def test_a_sliver_of_thirty_inputs_is_not_taken_for_empty():
    """Eight outputs leave a small, rotated box in eight of the inputs."""
    rng = np.random.default_rng(0)
    rotation = stats.ortho_group.rvs(8, random_state=rng)
    cut = Cut({str(k): Target(line(*row, *[0] * 22), 0.1, 0.005) for k, row in enumerate(rotation)})
    points, volume = Region([[-1, 1]] * 30, [cut]).sample(2000, rng)
    assert np.log(volume) == pytest.approx(8 * np.log(0.015), abs=1.0)
    assert stats.kstest((points[:, :8] @ rotation.T).ravel(), stats.uniform(0.085, 0.03).cdf).statistic < 0.02
    assert stats.kstest(points[:, 8:].ravel(), stats.uniform(-1, 2).cdf).statistic < 0.02


def test_separate_parts_of_a_region_are_sampled_by_their_volumes():
    """x (x - 0.5) is near zero at 0 and at 0.5. The second cut leaves 0.5 of y's range at one, and 1.5 at the other."""
    first = Cut({"roots": Target(exact([[0, 0], [0]], [1, -0.5], 2), 0.0, 1e-5)})
    second = Cut({"slope": Target(line(-2.0, 1.0), -1.5, 1 / 3)})
    points, volume = Region([[-1, 1]] * 2, [first, second]).sample(4000, np.random.default_rng(0))
    assert np.mean(points[:, 0] > 0.25) == pytest.approx(0.75, abs=0.05)
    assert volume == pytest.approx(1.2e-4 * 2 / 4, rel=0.2)


def test_an_empty_region_gives_the_nearest_miss():
    region, rng = Region([[-1, 1]] * 2, [Cut({"sum": Target(line(1.0, 1.0), 3.0, 0.1)})]), np.random.default_rng(0)
    assert region.sample(9, rng).points.shape == (0, 2)
    points, volume = region.narrow(Region(region.bounds).sample(9, rng), 9, rng)
    assert volume == 0 and points[0] == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize("summed", [False, True])
def test_a_forecast_is_the_regression_of_simulated_futures_on_simulated_pasts(summed):
    rng, correlation = np.random.default_rng(0), np.array([[1, 0.8], [0.8, 1]])
    x = rng.uniform(-1, 1, (200_000, 2))
    shared, separate = (0.4, 0.0) if summed else (0.3, 0.1)
    system = x @ [[1, 0.5], [0.2, 0.3]] + shared * rng.multivariate_normal([0, 0], correlation, len(x))
    past, future = (system + separate * rng.normal(size=x.shape)).T
    past = past + 0.2 * rng.normal(size=len(x))
    slope, intercept = np.polyfit(past, future, 1)
    targets = [
        Target(line(1.0, 0.2), 0.7, 0.2, 0.1, 0.3, summed),
        Target(line(0.5, 0.3), np.nan, 9.0, 0.1, 0.3, summed),
    ]
    found = forecast(targets, x, correlation)
    assert found.expectation[1] == pytest.approx(intercept + slope * 0.7, abs=0.005)
    assert found.sd[1] == pytest.approx(np.std(future - slope * past), rel=0.01)
    assert forecast(targets, x).sd[1] > 1.2 * found.sd[1]


@given(st.floats(0.001, 10), st.sampled_from([0.0, 0.3]))
def test_the_cross_term_is_exactly_zero_without_internal_discrepancy(external, internal):
    target = Target(line(1.0), external_sd=external, internal_sd=internal, summed=True)
    assert target.variances(np.zeros((2000, 1)))["cross"] == pytest.approx(2 * internal * external, abs=0, rel=1e-9)
