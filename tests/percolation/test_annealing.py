import numpy as np
import pytest

from hpcmfp.evidence.annealing import Outcome, first_schedule, run_chains
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.percolation import Fields, Model, Movie, Scorer, make_plan
from hpcmfp.percolation.chain import PercolationAnnealer
from hpcmfp.percolation.chain.course import lay_out
from tests.support import simulated

VARIANTS = [
    {"reinvasion": False},
    {"reinvasion": False, "c": 0.7},
    {},
    {"mobility": 0.3},
    {"stray_rate": 0.15},
    {"stray_rate": 0.15, "reinvasion": False},
    {"stray_rate": 0.1, "mobility": 0.3, "neighbours": 8},
    {"reinvasion": False, "c": np.inf},
    {"rule_probability": 1},
]


def annealer_of(model, steps, fields="prior", gaps=None, **options):
    lattice, field, movie = simulated(model, steps, seed=2, block_mm=5.0, **options)
    plan = make_plan(Movie.from_frames(movie.to_array()[-(gaps or movie.gaps) - 1 :]), lattice, model.rules)
    fields = Fields(None if fields == "prior" else field, 0.1 * (fields == "noisy"))
    return PercolationAnnealer(plan, lay_out(plan), model, fields)


def a_round(annealer, chains, sweeps):
    keys = np.random.default_rng(sweeps).integers(0, 2**63, (chains, 1)).astype(np.uint64)
    results = [run_chains(annealer, key, first_schedule(), sweeps) for key in keys]
    return Outcome(sweeps, **{name: np.concatenate([result[name] for result in results]) for name in results[0]})


def assert_agrees(annealer, brute):
    annealed = LogMeanExp.of(a_round(annealer, 250, 480).log_weight[:, None])
    sd = np.sqrt(sum(1 / sums.effective_sample_size[0] - 1 / sums.count for sums in (brute, annealed)))
    assert abs(annealed.value[0] - brute.value[0]) < 4 * sd + 1e-9 < 0.8


@pytest.mark.parametrize("fields", ["prior", "noisy", "fixed"])
@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_annealing_agrees_with_brute_force(settings, fields):
    model = Model(**{"c": 5, "alpha": 0.85} | settings)
    annealer = annealer_of(model, [1] * (2 if model.c == np.inf else 9) + [3, 1, 2], fields, gaps=3)
    members = range(1 if fields == "fixed" else 600_000)
    brute = LogMeanExp.of(Scorer(annealer.plan, [model], annealer.fields).log_likelihood(members))
    if fields != "fixed":
        annealer = annealer.guided_by(*a_round(annealer, 4, 96).posterior())
        annealer.posterior_size = 0
    assert_agrees(annealer, brute)


@pytest.mark.parametrize("fields", ["prior", "noisy"])
@pytest.mark.parametrize("settings", [{"reinvasion": False}, {"stray_rate": 0.1, "mobility": 0.3}], ids=str)
def test_chains_that_start_from_a_guess_are_unbiased(settings, fields):
    model = Model(c=5, alpha=0.85, **settings)
    annealer = annealer_of(model, [1] * 9 + [3, 1, 2], fields, gaps=3)
    guess = annealer.guesses()[-1]
    guess.posterior_size = 0
    assert_agrees(guess, LogMeanExp.of(Scorer(annealer.plan, [model], annealer.fields).log_likelihood(range(600_000))))


def test_the_posterior_field_agrees_with_weighted_prior_draws():
    model = Model(c=15, reinvasion=False)
    annealer = annealer_of(model, [1, 2, 1], "prior")
    members = np.arange(400_000)
    weights = np.exp(Scorer(annealer.plan, [model], annealer.fields).log_likelihood(members)[:, 0])
    draws = np.hstack(annealer.fields.draw(model.medium, annealer.plan.blocks, members))
    expected = np.average(draws, axis=1, weights=weights)
    expected_sd = np.sqrt(np.average((draws - expected[:, None]) ** 2, axis=1, weights=weights))
    guided = annealer.guided_by(*a_round(annealer, 4, 96).posterior())
    mean, sd = (values[: len(expected)] for values in a_round(guided, 100, 1920).posterior())
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(mean, expected, atol=0.2)
    np.testing.assert_allclose(sd, expected_sd, rtol=0.25)


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {}, {"stray_rate": 0.05, "mobility": 0.3}], ids=str)
@pytest.mark.parametrize("shape", [(40, 30), (12, 8, 7)])
def test_updates_keep_step_with_a_fresh_evaluation_on_a_long_movie(settings, shape):
    """The gain of a sweep at the end of one long call, against that of the same state worked out anew."""
    annealer = annealer_of(Model(**settings), [1, 1, 4, 2, 9] * 25, shape=shape)
    betas = np.linspace(0, 1, 42)
    in_one, in_two = (annealer.start(np.array([5], np.uint64), 100)[0] for _ in range(2))
    annealer.advance(in_two, betas[:-1])
    assert annealer.advance(in_one, betas)[0, -1] == pytest.approx(annealer.advance(in_two, betas[-2:])[0, 0], abs=1e-8)


def test_a_saved_chain_goes_on_to_the_same_bits():
    annealer, key, saved = annealer_of(Model(stray_rate=0.05), [3] * 10), np.array([1], np.uint64), []
    whole = run_chains(
        annealer, key, first_schedule(), 960, save=lambda state: saved.append({k: v.copy() for k, v in state.items()})
    )
    for state in saved[1], saved[-5]:
        np.testing.assert_equal(run_chains(annealer, key, first_schedule(), 960, state), whole)
