import json
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from hpcmfp import InputError
from hpcmfp.bayes_linear import Emulator, Prior, latin_hypercube
from hpcmfp.bayes_linear.residual import Likelihood
from scripts.benchmarks.simulators import borehole, friedman, ishigami, ridge


def fitted(simulator, runs, inputs, seed=0, **options):
    x = latin_hypercube(runs, inputs, np.random.default_rng(seed))
    return Emulator.fit(x, simulator(x), [[0, 1]] * inputs, **options)


def fresh(count, inputs):
    return np.random.default_rng(99).random((count, inputs))


@pytest.fixture(scope="module")
def emulator():
    return fitted(ridge, 300, 6)


@pytest.mark.parametrize("kind", ["known", "uncertain", "vague"])
def test_the_reference_values(shared, kind):
    case = json.loads((shared / "reference/emulator/emulator.json").read_text())
    lengths = np.full(3, np.inf)
    lengths[case["active"]] = case["theta"]
    spread = {"known": 0.0, "uncertain": case["beta_cov"], "vague": np.inf}[kind]
    bounds = np.transpose([case["lower"], case["upper"]])
    prior = Prior(
        bounds, case["basis_powers"], lengths, case["sigma2"], case["nugget_fraction"], case["beta_mean"], spread
    )
    emulator, x = Emulator(prior, case["x_train"], case["y_train"]), case["x_test"]
    variance = sum(case[f"sd_{part}"] ** 2 for part in ("observation", "internal", "external"))
    ours = dict(zip(["expectation", "variance"], emulator.predict(x), strict=True)) | {
        "implausibility": emulator.implausibility(x, case["z"], variance),
        "loo_expectation": emulator.leave_one_out().expectation,
        "loo_variance": emulator.leave_one_out().variance,
        "beta_expectation": emulator.beta_expectation,
    }
    for name, theirs in case["expected"][kind].items():
        np.testing.assert_allclose(ours[name][: len(theirs)], theirs, rtol=0, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("spread", [0.0, 0.3, np.inf, [np.inf, 0.2, 0.0]])
def test_leave_one_out_is_a_refit_without_each_run(spread):
    prior = Prior(
        [[0, 1]] * 3, [[0, 0, 0], [1, 0, 0], [1, 1, 0]], [0.7, 1.1, np.inf], 2.0, 0.01, 0.5, spread, 2.0, -1.0
    )
    x = fresh(15, 3)
    y = ishigami(x)
    refits = [Emulator(prior, np.delete(x, run, 0), np.delete(y, run)).predict(x[run]) for run in range(len(y))]
    np.testing.assert_allclose(Emulator(prior, x, y).leave_one_out()[1:], np.squeeze(refits).T, rtol=1e-8)


@pytest.mark.parametrize("rough", [False, True])
def test_the_likelihoods_gradient(rough):
    x = fresh(30, 3)
    likelihood = Likelihood(
        x, ishigami(x), np.c_[np.ones(30), x[:, 0]], x**2, np.ones(3), np.zeros(3), True, rough, 0.5 + x[:, 1]
    )
    at = np.array([-0.5, 0.2, 0.4, 1.0, 0.0, -2.0, -3.0, -1.0])
    numeric = approx_fprime(at, lambda settings: likelihood.penalised(settings)[0], 1e-6)
    np.testing.assert_allclose(likelihood.penalised(at)[1], numeric, atol=1e-3)


@pytest.mark.parametrize(("simulator", "inputs"), [(borehole, 8), (ishigami, 3), (friedman, 7), (ridge, 5)])
@pytest.mark.parametrize("runs", [30, 150])
def test_new_runs_lie_within_the_stated_sd(simulator, inputs, runs):
    x = fresh(400, inputs)
    checks = [fitted(simulator, runs, inputs, seed).diagnose(x, simulator(x)) for seed in range(3)]
    assert np.mean([check.within(2) for check in checks]) >= 0.9
    assert np.mean([check.within(3) for check in checks]) >= 0.95
    assert np.mean([check.within(0.05) for check in checks]) < 0.4  # and the sd is not merely huge


def test_transforms_terms_and_active_inputs_are_found():
    rng, bounds = np.random.default_rng(0), np.array([[1.0, 500], [0, 1], [0, 1], [0, 1], [0, 1]])
    x = rng.uniform(*bounds.T, (200, 5))
    y = np.log(x[:, 0]) * (1 + x[:, 1]) + 0.3 * np.sin(12 * x[:, 2]) + 0.01 * rng.normal(size=200)
    emulator = Emulator.fit(x, y, bounds)
    assert emulator.prior.trend_warps[:2] == pytest.approx([np.log(500), 0])
    assert [1, 1, 0, 0, 0] in emulator.prior.powers.tolist()
    assert emulator.prior.active.tolist() == [True, True, True, False, False]
    assert emulator.nugget_variance**0.5 == pytest.approx(0.01, rel=0.4)
    assert 1 - emulator.r_squared < (1 - Emulator.fit(x, y, bounds, transforms=False).r_squared) / 2


def test_short_lengths_are_found_among_many_idle_inputs():
    def simulator(x):
        return x[:, 0] + np.sin(12 * x[:, 1]) / 2 + 0.4 * np.cos(9 * x[:, 2]) * np.sin(7 * x[:, 0])

    emulator, x = fitted(simulator, 300, 30), fresh(500, 30)
    assert np.flatnonzero(emulator.prior.active).tolist() == [0, 1, 2]
    assert emulator.diagnose(x, simulator(x)).rmse < 0.1 * emulator.y.std()


def test_a_widened_emulator_is_that_of_the_widened_prior(emulator):
    wider, x = emulator.widened(3.0), fresh(20, 6)
    afresh = Emulator(wider.prior, emulator.x, emulator.y)
    np.testing.assert_allclose(wider.predict(x), afresh.predict(x))
    np.testing.assert_allclose(wider.leave_one_out().variance, 9 * emulator.leave_one_out().variance)


def test_terms_that_cancel_in_a_thin_region_are_found():
    x = fresh(100_000, 8)
    y = x.sum(axis=1) + x[:, 0] * x[:, 1]
    slab = np.abs(y - 4.2) < 0.005
    assert Emulator.fit(x[slab][:150], y[slab][:150], [[0, 1]] * 8).r_squared > 0.999


def test_inputs_that_are_left_out_go_into_the_nugget():
    emulator = fitted(lambda x: np.sin(5 * x[:, 0]) + 0.1 * x[:, 1], 200, 2, active=[True, False])
    assert emulator.nugget_variance == pytest.approx(0.1**2 / 12, rel=0.25)


@settings(max_examples=25)
@given(st.floats(-9, 3), st.sampled_from([0, 1e-6, 1e-3, 0.1]), st.floats(0.5, 5))
def test_screening_gives_the_verdicts_of_the_full_variance(emulator, observed, variance, cutoff):
    x = np.vstack([fresh(2000, 6), emulator.x[:20], 1.5 * fresh(200, 6) - 0.25])
    variance = variance * (0.5 + x[:, 0] ** 2)
    expected = emulator.implausibility(x, observed, variance) <= cutoff
    assert (emulator.non_implausible(x, observed=observed, variance=variance, cutoff=cutoff) == expected).all()


def test_screening_takes_a_byte_a_point(emulator):
    peaks = []
    for x in fresh(20_000, 6), fresh(220_000, 6):
        tracemalloc.start()
        emulator.non_implausible(x, observed=-1.0, variance=0.01)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1e6


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-100), (0, 1e100), (1e9, 1.0)])
def test_the_outputs_scale_does_not_matter(offset, scale):
    x = fresh(50, 4)
    plain, scaled = (fitted(f, 60, 4).predict(x) for f in (ridge, lambda x: offset + scale * ridge(x)))
    np.testing.assert_allclose((scaled[0] - offset) / scale, plain[0], atol=1e-3)
    np.testing.assert_allclose(scaled[1] / scale**2, plain[1], rtol=0.02)


def test_failed_and_repeated_runs_change_nothing():
    clean = fitted(ridge, 50, 4)
    x, y = np.vstack([clean.x, clean.x[:30], fresh(3, 4)]), np.r_[clean.y, clean.y[:30], np.nan, np.inf, -np.inf]
    np.testing.assert_array_equal(Emulator.fit(x, y, [[0, 1]] * 4).predict(fresh(9, 4)), clean.predict(fresh(9, 4)))


def test_replicates_of_a_noisy_simulator_keep_their_noise():
    rng, x = np.random.default_rng(0), np.repeat(fresh(40, 2), 4, axis=0)
    emulator = Emulator.fit(x, x.sum(axis=1) + rng.normal(0, 0.1, len(x)), [[0, 1]] * 2)
    assert np.sqrt(emulator.predict(x)[1]) == pytest.approx(0.1, rel=0.3)


def test_a_constant_output_and_a_missing_observation_rule_nothing_out(emulator):
    constant = fitted(lambda x: np.full(len(x), 0.1), 30, 6)
    assert np.array_equal(constant.predict(fresh(2, 6)), [[0.1, 0.1], [0, 0]])
    assert constant.non_implausible(fresh(50, 6), observed=5, variance=0.01).all()
    assert emulator.non_implausible(fresh(50, 6), observed=np.nan, variance=0.01).all()


@pytest.mark.parametrize("simulator", [lambda x: 1 + x[:, 0] * x[:, 1], lambda x: 2 * x[:, 0]])
def test_an_exact_quadratic_is_valid_and_exact(simulator):
    emulator, x = fitted(simulator, 40, 3), fresh(50, 3)
    assert emulator.valid and emulator.diagnose(x, simulator(x)).rmse < 1e-9
    assert emulator.non_implausible(x[:1], observed=simulator(x)[0], variance=0).all()


def test_an_emulator_that_fails_validation_cuts_nothing():
    emulator = fitted(lambda x: np.arange(len(x)) == 7, 12, 2)  # flat but for one spike
    assert not emulator.valid
    assert emulator.non_implausible(fresh(50, 2), observed=100, variance=0).all()


def test_a_linked_emulator_beats_a_direct_one_on_few_slow_runs():
    fast, x = fitted(lambda x: 0.8 * ridge(x) + 0.3 * x[:, 2] - 1, 300, 5, seed=9), fresh(500, 5)
    for seed in range(3):
        linked, direct = (fitted(ridge, 20, 5, seed, fast=link).diagnose(x, ridge(x)) for link in (fast, None))
        assert linked.rmse < direct.rmse / 4
        assert linked.within(3) >= 0.95


def test_slow_runs_may_repeat_inputs_of_the_fast_design(emulator):
    x = fresh(500, 6)
    assert (
        Emulator.fit(emulator.x[:25], emulator.y[:25], [[0, 1]] * 6, fast=emulator).diagnose(x, ridge(x)).within(3)
        > 0.95
    )


def test_saving_needs_no_pickle(emulator):
    for original in emulator, fitted(ridge, 20, 6, fast=emulator), replace(emulator, held_out=None):
        np.savez("emulator.npz", **original.to_arrays())
        with np.load("emulator.npz", allow_pickle=False) as arrays:
            copies = Emulator.from_arrays(arrays), pickle.loads(pickle.dumps(original))
        for copy in copies:
            np.testing.assert_array_equal(copy.predict(fresh(9, 6)), original.predict(fresh(9, 6)))


@pytest.mark.parametrize(
    ("x", "y", "bounds", "message"),
    [
        (fresh(20, 2), np.ones(19), [[0, 1]] * 2, "one number for each"),
        (fresh(20, 2), np.ones(20), [[0, 1]] * 3, "3 inputs"),
        (fresh(20, 2), np.ones(20), [[0, 0], [1, 1]], "lower < upper"),
        (fresh(20, 2), np.full(20, np.nan), [[0, 1]] * 2, "did not fail"),
        (fresh(10_001, 2), np.ones(10_001), [[0, 1]] * 2, "limit"),
    ],
)
def test_bad_input_is_named(x, y, bounds, message):
    with pytest.raises(InputError, match=message):
        Emulator.fit(x, y, bounds)


@pytest.mark.parametrize(
    ("scale", "active", "message"),
    [(1e200, None, "logarithm"), (1e-200, None, "logarithm"), (1, [0, 1, 2], "True or False"), (1, [True], "each")],
)
def test_outputs_past_a_floats_range_and_indices_for_marks_are_refused(scale, active, message):
    with pytest.raises(InputError, match=message):
        fitted(lambda x: scale * ishigami(x), 20, 3, active=active)


def test_a_dataframe_is_read_by_name():
    x = pandas.DataFrame(latin_hypercube(30, 2, np.random.default_rng(0)), columns=["a", "b"])
    emulator, new = Emulator.fit(x, x["a"] + 10 * x["b"], [[0, 1]] * 2), pandas.DataFrame({"b": [0.2], "a": [0.7]})
    assert emulator.predict(new)[0] == pytest.approx(2.7) == emulator.widened(2).predict(new.iloc[0])[0]
    with pytest.raises(InputError, match="no column 'a'"):
        emulator.predict(new.rename(columns={"a": "c"}))
