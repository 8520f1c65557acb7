"""Forward simulation: a simulator with three linear inputs, and a river that departs from it in known ways."""

import numpy as np
import pytest

from hpcmfp.bayes_linear.hindcasts import Hindcasts, learn

WINDOWS, MEASUREMENT_SD = 21, 0.03
YEARS = (np.arange(WINDOWS) - WINDOWS + 1) / 4
SEASON = np.arange(WINDOWS) % 4  # the forecast's is 0


def trial(seed, bias, sd, judged, internal_mean=0.0):
    rng = np.random.default_rng(seed)
    effects, weather = rng.normal(0, 0.2, (3, WINDOWS)), rng.normal(0, 1, WINDOWS)
    runs = weather + rng.normal(size=(101, 3)) @ effects
    river = runs[0] + internal_mean + np.array(bias)[SEASON] + rng.normal(0, np.array(sd)[SEASON])
    observed = rng.normal(river[:-1], MEASUREMENT_SD)
    past = Hindcasts(runs[1:], np.full(WINDOWS, internal_mean), np.zeros(WINDOWS), YEARS, observed)
    system, discrepancy = learn(past, judged, MEASUREMENT_SD)
    return river[-1] - system.mean, np.sqrt(system.variance), discrepancy.mean


@pytest.mark.parametrize(
    ("bias", "sd", "judged"),
    [
        ([0.0] * 4, [0.05] * 4, 0.05),
        ([0.0] * 4, [0.05] * 4, 1.0),
        ([-1.5, 0.2, 0.5, 0.0], [0.2] * 4, 0.05),
        ([0.0] * 4, [0.5, 0.1, 0.1, 0.1], 0.05),
    ],
    ids=["well judged", "judged too large", "seasonal bias", "one wild season"],
)
def test_forecasts_hold_and_are_sharp_whatever_was_judged(bias, sd, judged):
    errors, sds, means = np.transpose([trial(seed, bias, sd, judged) for seed in range(50)])
    assert np.mean(np.abs(errors) < 2 * sds) >= 0.8  # a season has only five past windows
    assert np.median(sds) < 2 * sd[0] and errors.std() < 1.6 * sd[0]
    assert means.mean() == pytest.approx(bias[0], abs=0.2)


def test_a_shift_that_the_perturbations_explain_is_not_external():
    assert trial(0, [0.0] * 4, [0.05] * 4, 0.05, internal_mean=3.0) == pytest.approx(
        trial(0, [0.0] * 4, [0.05] * 4, 0.05), abs=1e-9
    )
