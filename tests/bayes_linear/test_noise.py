"""Emulators of simulators that are noisy, rough, or run at few values."""

from dataclasses import replace

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern

from hpcmfp import InputError
from hpcmfp.bayes_linear import Cut, Emulator, Failures, Prior, Target, forecast, latin_hypercube
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.correlation import Centres
from hpcmfp.bayes_linear.decisions import Risk, adjusted_draws, rank
from hpcmfp.bayes_linear.implausibility import predictions
from tests.bayes_linear.test_matching import line

SQUARE = [[0, 1]] * 2
NEW = np.random.default_rng(99).random((2000, 2))


def design(runs, inputs=2):
    return latin_hypercube(runs, inputs, np.random.default_rng(0))


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 6), st.floats(0.01, 30))
def test_both_correlations_are_the_textbooks(points, centres, inputs, spread):
    left, right = np.split(spread * np.random.default_rng(0).random((points + centres, inputs)), [points])
    gaussian = np.exp(-cdist(left, right, "sqeuclidean"))
    for rough, expected in (False, gaussian), (True, Matern(0.5**0.5, nu=2.5)(left, right)):
        np.testing.assert_allclose(Centres(right, rough).correlation(left), expected, atol=1e-10)
        np.testing.assert_allclose(
            Centres(right, rough).weighted_sum(left, right[:, 0]), expected @ right[:, 0], atol=1e-8
        )


def test_the_rough_correlation_is_chosen_where_it_predicts_better():
    def kinked(x):
        return np.abs(x[:, 0] - x[:, 1])

    x = design(120)
    chosen, smooth = (Emulator.fit(x, kinked(x), SQUARE, rough=rough) for rough in (None, False))
    assert chosen.prior.rough and chosen.diagnose(NEW, kinked(NEW)).rmse < 0.9 * smooth.diagnose(NEW, kinked(NEW)).rmse
    assert not Emulator.fit(x[:50], np.sin(5 * x[:50].sum(axis=1)), SQUARE).prior.rough


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_validation_holds_out_inputs_and_not_rows(jitter):
    def wiggly(x):
        return np.sin(25 * x[:, 0]) * np.cos(20 * x[:, 1])

    rng = np.random.default_rng(0)
    x = np.repeat(0.01 + 0.98 * design(20), 5, axis=0) + jitter * rng.random((100, 2))
    emulator = Emulator.fit(x, wiggly(x) + rng.normal(0, 0.02, len(x)), SQUARE)
    seen = emulator.diagnose(NEW, wiggly(NEW))
    assert 0.5 < emulator.held_out.rmse / seen.rmse < 2 and seen.within(3) > 0.97


def test_noise_without_replicates_is_not_removed_at_the_runs():
    x = design(60)
    y = x.sum(axis=1) + np.random.default_rng(0).normal(0, 0.3, len(x))
    emulator = Emulator.fit(x, y, SQUARE)
    np.testing.assert_allclose(emulator.predict(x), emulator.predict(x + 1e-9), atol=1e-6)
    assert np.sqrt(emulator.predict(x)[1]) == pytest.approx(0.3, rel=0.4)
    assert np.array_equal(Emulator.fit(x, y, SQUARE, deterministic=True).predict(x), [y, 0 * y])


def test_the_variance_of_counts_is_emulated_with_their_mean():
    def rate(x):
        return np.exp(4 * x[:, 0] + x[:, 1])

    x = np.repeat(design(50), 10, axis=0)
    emulator = Emulator.fit(x, np.random.default_rng(0).poisson(rate(x)), SQUARE)
    mean, emulator_sd = emulator.predict_mean(NEW)
    assert np.mean((mean - rate(NEW)) ** 2 <= 4 * emulator_sd) > 0.9 and np.median(emulator_sd / rate(NEW)) < 0.1
    low, high = np.quantile(np.sqrt(emulator.run_variance(NEW) / rate(NEW)), [0.05, 0.95])
    assert 0.95 < low < high < 1.6
    kept = emulator.non_implausible(NEW, 20, 0)
    assert (kept == (emulator.implausibility(NEW, 20, 0) <= 3)).all()
    assert kept[(20 - rate(NEW)) ** 2 <= 9 * rate(NEW)].mean() > 0.97 and kept.mean() < 0.45
    np.testing.assert_allclose(Emulator.from_arrays(emulator.to_arrays()).predict(NEW), emulator.predict(NEW))


@pytest.mark.parametrize(
    ("column", "message"),
    [(np.full(20, 0.5), "'b' never varies"), (np.arange(20) % 2, "only two values"), (np.arange(20), "outside")],
)
def test_an_input_that_the_runs_do_not_explore_is_refused(column, message):
    x = pandas.DataFrame({"a": design(20)[:, 0], "b": column})
    with pytest.raises(InputError, match=message):
        Emulator.fit(x, x["a"], SQUARE)


def test_an_input_at_three_levels_is_doubted_between_them():
    def curved(x):
        return x[:, 0] + 2 * x[:, 1] ** 4

    x = np.column_stack([design(30)[:, 0], np.arange(30) % 3 / 2])
    assert Emulator.fit(x, curved(x), SQUARE).diagnose(NEW, curved(NEW)).within(3) > 0.97


def test_saved_emulators_keep_their_inputs_names():
    x = pandas.DataFrame(design(20), columns=["a", "b"])
    np.savez("saved.npz", **Emulator.fit(x, x["a"] + 10 * x["b"], SQUARE).to_arrays())
    with np.load("saved.npz") as arrays:
        assert Emulator.from_arrays(arrays).predict(pandas.DataFrame({"b": [0.2], "a": [0.7]}))[0] == pytest.approx(2.7)


@pytest.mark.parametrize("runs", [100, 700])
def test_a_summary_has_the_same_expectation_and_seldom_less_variance(runs):
    x = design(runs, 5)
    exact = Emulator(Prior([[0, 1]] * 5, np.eye(6, 5), 1.0, 2.0, 1e-4), x, np.sin(3 * x).sum(axis=1))
    summary = Emulator.from_arrays(exact.summarised().to_arrays())
    points = np.random.default_rng(1).random((500, 5))
    np.testing.assert_allclose(summary.expectation(points), exact.expectation(points))
    ratio = np.sqrt(summary.predict(points)[1] / exact.predict(points)[1])
    assert ratio == pytest.approx(1) if runs == 100 else np.quantile(ratio, 0.1) > 0.95 and np.median(ratio) < 1.5
    assert summary.predict([3.0] * 5)[1] == pytest.approx(exact.predict([3.0] * 5)[1], rel=0.05)


def test_every_value_in_an_observed_interval_matches():
    target = Target(line(1.0), 0.2, external_sd=0.01, half_width=0.1)
    x = np.array([[0.06], [0.08], [0.1], [0.25], [0.32], [0.34]])
    assert target.implausibility(x) == pytest.approx([4, 2, 0, 0, 2, 4], abs=1e-9)
    assert Cut({"y": target}).keeps(x).tolist() == [False, True, True, True, True, False]


@pytest.mark.parametrize("fails", [lambda x: (x[:, 0] > 0.6) & (x[:, 3] < 0.5), lambda x: x.sum(axis=1) > 3.6])
def test_where_a_simulator_fails_is_found(fails):
    x = design(200, 6)
    points = np.random.default_rng(1).random((5000, 6))
    failures = Failures.fit(x, fails(x), Box([[0, 1]] * 6))
    assert np.mean(failures.likely(points) == fails(points)) > 0.93
    assert (
        failures.certain(points)[fails(points)].mean() > 0.5 and failures.certain(points)[~fails(points)].mean() < 0.01
    )


def test_failures_at_random_mark_out_nothing():
    rng = np.random.default_rng(0)
    assert not any(Failures.fit(design(100, 3), rng.random(100) < 0.3, Box([[0, 1]] * 3)) for _ in range(10))


def test_the_draws_for_a_loss_have_the_forecasts_moments():
    targets = [Target(line(1.0, 0.2), 0.7, 0.2, 0.1, 0.3), Target(line(0.5, 0.3), np.nan, 0.0, 0.1, 0.3)]
    targets[0] = replace(targets[0], half_width=0.3)
    correlation = np.array([[1, 0.8], [0.8, 1]])
    draws = adjusted_draws(targets, predictions(targets, NEW), correlation)
    expected = forecast(targets, NEW, correlation)
    assert draws.mean(axis=0) == pytest.approx(expected.expectation, abs=0.01)
    assert draws.std(axis=0) == pytest.approx(expected.sd, rel=0.04)


def test_choices_are_tied_by_the_doubt_about_their_expected_loss():
    world = np.random.default_rng(0).normal(0, 50, 1000)
    ranking = rank([Risk(world + loss, emulator_sd) for loss, emulator_sd in [(1.1, 0.1), (1, 0.1), (2, 0.1), (2, 1)]])
    assert ranking.best == 1 and ranking.tied.tolist() == [True, True, False, True]
