"""The forms that are tuned for speed, against the one statement of the model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

from hpcmfp.percolation import Fields, Lattice, Model, Movie, Scorer, make_plan, rules
from hpcmfp.percolation.chain.base import Prior
from hpcmfp.percolation.chain.sampler import Sampler, Target, _law_of
from hpcmfp.percolation.chain.state import BELOW, CONSTANT, OWN, PLACE, TOTAL, log_selection, rule_miss
from hpcmfp.percolation.chain.timeline import lay_out
from tests.support import simulated

VALUES_OF_C = 0.05, 0.7, 1, 15, 100, 1e4


def test_the_statement_gives_worked_values():
    assert rules.selection_probability(own=5.0, below=4.0, total=25.0, c=2) == pytest.approx(3 / 5 - 2 / 5)
    assert rules.selection_probability(np.array([1.0, 2.0]), np.array([0.0, 1.0]), 3.0, np.inf).tolist() == [1, 0]
    assert [rules.follows_rule(2, 3, lost) for lost in (3, 2.5, 0)] == [True, False, False]
    assert [rules.follows_rule(3, 3, lost) for lost in (3, 2.5, 0)] == [False, False, True]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.5, 3.0]), st.integers(0, 5), st.sampled_from([None, 0, 1]))
def test_a_scored_step_is_the_statement(seed, spread, column, lost):
    """A row of gas, whose last four blocks are sources, invades one block of the row above."""
    lattice = Lattice((2, 6), [[1, source] for source in range(2, 6)], block_mm=5)
    field = np.random.default_rng(seed).lognormal(0, spread, lattice.shape)
    frames = np.array([[[0] * 6, [1] * 6]] * 2, bool)
    frames[1, 0, column] = True
    if lost is not None:
        frames[1, 1, lost] = False
    models = [Model(c=c, alpha=0.9) for c in VALUES_OF_C]
    entry = rules.entry_threshold(field[0], 0.25)
    terminal = rules.terminal_threshold(field[1, :2], 0.75, 0.9)
    own = entry[column]
    follows = rules.follows_rule(np.delete(entry, column).min(), terminal.max(), 0 if lost is None else terminal[lost])
    release = 0.9 if follows else rules.against_rule_probability(0.9, 2)
    sums = np.longdouble([own, entry[entry < own].sum(), entry.sum()])
    expected = [float(np.log(rules.selection_probability(*sums, c) * release)) for c in VALUES_OF_C]
    scorer = Scorer(make_plan(Movie.from_frames(frames), lattice, models[0].rules), models, Fields(field))
    np.testing.assert_allclose(scorer.log_likelihood([0])[0], expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("c", VALUES_OF_C)
@pytest.mark.parametrize("below", [0.0, 0.5, 40.0])
def test_the_chains_form_integrates_to_the_statement(c, below):
    law = _law_of(Model(c=c), Prior.of(Fields(), Model().medium, np.arange(1), np.zeros(1)))
    integral = quad(lambda place: np.exp(log_selection(law, 3.0, below, 50.0, place)), 0, 1, epsabs=0)[0]
    assert integral == pytest.approx(rules.selection_probability(3.0, below, 50.0, c), rel=1e-8, abs=0)
    if below == 0:  # moves of a pressure take the integrand at this place instead
        at_first_place = log_selection(law, 3.0, 1e-300, 50.0, law.first_place)
        assert at_first_place == pytest.approx(log_selection(law, 3.0, 0.0, 50.0, 0.5), abs=1e-9)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 4))
def test_a_step_misses_the_rule_by_nothing_only_if_it_follows_it(lowest, highest, released):
    step = float(lowest), float(highest), float(min(released, highest))
    assert rule_miss(*step) >= 0
    assert (rule_miss(*step) == 0) == rules.follows_rule(*step)


def test_annealing_weighs_steps_by_the_chains_form():
    model = Model(reinvasion=False)
    lattice, field, movie = simulated(model, [1] * 30)
    plan = make_plan(movie, lattice, model.rules)
    target = Target.of(plan, lay_out(plan), model, Fields(field))
    random = np.ones(1, np.uint64)
    sampler = Sampler(target, target.from_the_prior(random), random)
    sampler.anneal(0, target.gaps, np.zeros(1))
    steps = sampler.chain.steps[:, : target.steps].copy()
    expected = sum(log_selection(_law_of(model, target.prior), *step) for step in steps[[OWN, BELOW, TOTAL, PLACE]].T)
    gain = sampler.anneal(0, target.gaps, np.array([0.0, 1.0]))
    assert gain[0] == pytest.approx(expected + steps[CONSTANT].sum(), abs=1e-9)
