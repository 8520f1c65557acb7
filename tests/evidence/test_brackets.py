import numpy as np
import pytest

from hpcmfp.evidence.brackets import STAGES, Bracket, Measure, first_schedule, uncertainty


def normal_bracket(random, truth, lag, chains=4):
    """Log weights as Crooks' theorem has them near equilibrium."""
    means = np.array([truth - lag, truth + lag])[:, None] / STAGES
    return Bracket(96, first_schedule(), random.normal(means, np.sqrt(2 * lag / STAGES), (chains, 2, STAGES)))


@pytest.mark.parametrize(
    ("windows", "lag", "chains"), [(1, 0.1, 4), (1, 3, 4), (10, 0.5, 4), (40, 2, 4), (1, 7, 3), (10, 1, 3)]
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


def test_a_lag_that_falls_by_luck_is_held_up_by_the_round_before():
    random = np.random.default_rng(0)
    before, lucky = normal_bracket(random, -7, 40), normal_bracket(random, -7, 1)._replace(sweeps=384)
    assert Measure.of(np.array([-99.0]), [lucky]).lag < 2
    assert Measure.of(np.array([-99.0]), [before, lucky]).lag > 4


def test_an_estimate_that_rose_past_its_last_uncertainty_is_not_trusted():
    random = np.random.default_rng(0)
    before = normal_bracket(random, -200, 10)
    steady, risen = (normal_bracket(random, truth, 2)._replace(sweeps=480) for truth in (-200, -150))
    assert Measure.of(np.array([-999.0]), [before, steady]).shortfall == 0
    assert Measure.of(np.array([-999.0]), [before, risen]).shortfall > 35


def test_a_chain_goes_on_from_its_pass_up_if_that_ends_in_a_better_state():
    """Even if the pass up lagged so much on its way that it gained far less in all."""
    gains = np.zeros((4, 2, STAGES))
    gains[:, 0] = -0.5
    gains[:, 1] = 0.5
    gains[2, 0, -3:] = 2
    assert Bracket(96, first_schedule(), gains).survivors.tolist() == [1, 3, 4, 7]
