import numpy as np
import pytest

from hpcmfp.percolation import Fields, Model, Scorer, make_plan
from tests.support import last_gap, score, simulated


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {}, {"mobility": 0.3}, {"stray_rate": 0.1}], ids=str)
def test_a_narrow_beam_is_unbiased(settings):
    model = Model(c=3, **settings)
    lattice, field, movie = simulated(model, [1] * 25 + [5 if model.reinvasion else 8], seed=3)
    gap = last_gap(movie)
    ratios = np.exp(score(gap, lattice, model, field, 0, 4, members=40_000) - score(gap, lattice, model, field))
    standard_error = ratios.std() / np.sqrt(len(ratios))
    assert 1e-4 < standard_error < 0.05
    assert abs(ratios.mean() - 1) < 4 * standard_error


@pytest.mark.parametrize("kind", ["prior", "noisy", "fixed"])
def test_default_beams_are_within_half_a_nat_on_sixteen_invasions(kind):
    models, errors = [Model(c=c, reinvasion=False) for c in (5, 15, 100)], []
    for seed in range(4):
        lattice, field, movie = simulated(models[0], [1] * 150 + [16], seed, (60, 60), 1.0)
        fields = Fields(None if kind == "prior" else field, 0.01 * (kind == "noisy"))
        exact, sampled = (
            Scorer(make_plan(last_gap(movie), lattice, models[0].rules, budget), models, fields)
            for budget in (2**17, 0)
        )
        assert sampled.plan.sampled and not exact.plan.sampled
        errors.append(sampled.log_likelihood(range(16)) - exact.log_likelihood(range(16)))
    assert np.sqrt(np.mean(np.square(errors))) < 0.5


@pytest.mark.parametrize("settings", [{}, {"mobility": 0.3}], ids=str)
def test_dead_ends_never_give_a_possible_gap_probability_zero(settings):
    model = Model(**settings)
    for seed in range(5):
        lattice, field, movie = simulated(model, [1] * 200 + [60], seed, (80, 60), 1.0)
        assert np.isfinite(score(last_gap(movie), lattice, model, field, 0, 2, members=16)).all()


def test_a_gap_of_a_thousand_invasions_is_scored():
    model = Model(c=np.inf, reinvasion=False)
    lattice, field, movie = simulated(model, [1000], shape=(60, 60))
    assert score(movie, lattice, model, field, 4096, 8) == 0
    assert -1000 < score(movie, lattice, Model(c=100, reinvasion=False), field, 4096, 8) < 0
