import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcmfp.evidence.brackets import STAGES, Bracket, Measure, first_schedule, needed_sweeps, next_round, uncertainty


def normal_bracket(random, truth, lag, chains=4):
    """Log weights as Crooks' theorem has them near equilibrium."""
    means = np.array([truth - lag, truth + lag])[:, None] / STAGES
    return Bracket(96, first_schedule(), random.normal(means, np.sqrt(2 * lag / STAGES), (chains, 2, STAGES)))


@pytest.mark.parametrize(
    ("windows", "lag", "chains"), [(1, 0.1, 4), (1, 3, 4), (10, 0.5, 4), (40, 2, 4), (1, 7, 2), (10, 1, 2)]
)
def test_the_uncertainty_covers_the_error(windows, lag, chains):
    random, covered = np.random.default_rng(0), []
    for _ in range(400 // windows + 10):
        measures = [Measure.of(np.array([-99.0]), [normal_bracket(random, -7, lag, chains)]) for _ in range(windows)]
        values, lags, variances, *_ = np.transpose(measures)
        covered.append(abs(values.sum() + 7 * windows) <= uncertainty(lags, chains, variances))
    assert np.mean(covered) >= 0.94


def test_a_pilot_or_an_earlier_round_well_above_the_estimate_counts_against_it():
    random = np.random.default_rng(0)
    poor_mode, good_mode = normal_bracket(random, -120, 0.1), normal_bracket(random, -100, 2)
    assert Measure.of(np.array([-130.0]), [poor_mode]).shortfall == 0
    assert Measure.of(np.array([-130.0, -102.0]), [poor_mode]).shortfall > 12
    assert Measure.of(np.array([-130.0]), [good_mode, poor_mode]).shortfall > 12


@given(st.lists(st.tuples(st.floats(0, 500), st.floats(10, 1e5)), min_size=1, max_size=30), st.floats(0.01, 50))
def test_the_sweeps_asked_for_meet_the_tolerance(windows, tolerance):
    lags, work = np.transpose(windows)
    sweeps = np.full(len(lags), 96)
    needed = needed_sweeps(lags, sweeps, work, 4, tolerance)
    following, chains, is_last = next_round(lags, sweeps, work, 4, tolerance)
    assert uncertainty(lags * sweeps / needed, 4) <= tolerance
    assert ((following == sweeps) | ((1.3 * sweeps <= following) & (following <= 8 * sweeps))).all()
    assert chains == (2 if is_last and tolerance >= 6 else 4)
    assert not is_last or uncertainty(lags * sweeps / following, chains) <= tolerance
    assert (following > sweeps).any() == (uncertainty(lags, 2 if tolerance >= 6 else 4) > 0.85 * tolerance)


def test_a_lag_that_falls_by_luck_is_held_up_by_the_round_before():
    random = np.random.default_rng(0)
    before, lucky = normal_bracket(random, -7, 40), normal_bracket(random, -7, 1)._replace(sweeps=384)
    assert Measure.of(np.array([-99.0]), [lucky]).lag < 2
    assert Measure.of(np.array([-99.0]), [before, lucky]).lag > 4


def test_one_hard_window_gets_the_effort():
    needed = needed_sweeps(np.array([0.01, 40, 0.01]), np.full(3, 96), np.full(3, 1e3), 4, 4.0)
    assert needed[0] == needed[2] == 96 and needed[1] > 5 * 96
