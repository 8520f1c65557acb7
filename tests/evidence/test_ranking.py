import math

import numpy as np
import pytest

from hpcmfp.evidence.ranking import Estimate, jeffreys, plain_estimates, rank
from hpcmfp.numerics.log_mean_exp import LogMeanExp


def test_the_papers_largest_bayes_factor_stays_finite():
    best, standings = rank([Estimate.exact(-5942.7), Estimate.exact(-8461.9)])
    assert best == 0
    assert standings[1]["log10_bayes_factor"] == pytest.approx(-1094.08, abs=0.01)
    assert [standing["posterior_probability"] for standing in standings] == [1, 0]


@pytest.mark.parametrize(
    ("estimates", "best"),
    [
        ([Estimate.exact(-1.0), Estimate.exact(-1.0)], None),
        ([Estimate.exact(-math.inf)] * 2, None),
        ([Estimate.exact(-math.inf), Estimate.exact(-9.0)], 1),
        ([Estimate(-1, 0.6, True, 50), Estimate(-2, 0.6, True, 50)], None),
        ([Estimate(-1, 0.1, True, 50), Estimate(-900, None, False, 1)], None),
        ([Estimate(-1, 5, False, 2), Estimate(-20, 5, False, 2)], None),
        ([Estimate(-1, 5, False, 2), Estimate(-50, 5, False, 2)], 0),
    ],
)
def test_a_best_model_needs_a_clear_lead(estimates, best):
    assert rank(estimates)[0] == best


def test_jeffreys_scale():
    words = [jeffreys(math.log(factor)) for factor in (2, 5, 20, 50, 200)]
    assert words == ["barely worth mentioning", "substantial", "strong", "very strong", "decisive"]


@pytest.mark.parametrize("sd", [0.5, 1.5, 2.2])
def test_a_converged_uncertainty_covers_the_error_for_lognormal_weights(sd):
    estimates = plain_estimates(LogMeanExp.of(np.random.default_rng(0).normal(-(sd**2) / 2, sd, (2000, 1000))))
    covered = [abs(estimate.log_evidence) <= estimate.uncertainty for estimate in estimates if estimate.converged]
    assert len(covered) > 500 and np.mean(covered) > 0.93
