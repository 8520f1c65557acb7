"""The evidence and posteriors of rules and baselines, against quadrature over their definition."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from hpcmfp.numerics.log_mean_exp import LogMeanExp, log_mean_exp
from hpcmfp.percolation import Fields, ImpossibleMovie, Lattice, Model, Movie, Scorer, make_plan
from hpcmfp.percolation.growth import GrowthRule
from hpcmfp.percolation.growth.integration import integrate
from hpcmfp.percolation.ranges import Range
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.rules.baselines import BASELINES, baselines
from hpcmfp.studies.evidence.rules.model import RuleModel
from tests.growth.by_definition import Cell
from tests.growth.rounds import refine

SMALL = Lattice((7, 6), [3, 2])
MESSY = Model(stray_rate=0.2, mobility=0.4)


def by_age(block, beta):
    return beta * block.age


def by_threshold(block, beta):
    return beta * block.threshold


def as_sip(block):
    return math.log(block.threshold)


def gated(block):
    return -math.inf if block.threshold > 13 else 0.5 * block.gas_neighbours + 0.3 * block.age


OLDER = GrowthRule(by_age, {"beta": stats.norm(0, 1)})
WEAKEST = GrowthRule(by_threshold, {"beta": stats.norm(0, 1)})


def model_of(rule, movie, lattice=SMALL, model=None, fields=None, **options):
    return RuleModel(rule, "mine", Replicates.single(movie, lattice), model or Model(), fields or Fields(), **options)


def quadrature(rule, movie, model):
    """ln P(frames so far), over a grid of beta and of the loss probability."""
    betas = np.linspace(-7, 7, 281)[:, None]
    losses, shares = np.polynomial.legendre.leggauss(8) if not movie.invades.all() else ([-1.0], [2.0])
    log_prior = stats.norm.logpdf(betas) + np.log(0.05) + np.log(np.divide(shares, 2))
    weight = partial(rule.weight, beta=betas) if rule.prior else lambda block: 0 * betas
    terms = Cell(SMALL, model).by_gap(weight, np.add(losses, 1) / 2, movie)
    return logsumexp(np.cumsum(terms, axis=0) + log_prior, axis=(1, 2))


@pytest.mark.parametrize(("model", "loss"), [(Model(), 0.0), (Model(), 0.4), (MESSY, 0.4)])
def test_baselines_equal_quadrature_over_every_ordering(model, loss):
    movie = OLDER.simulate(SMALL, [3, 1, 2, 0, 3, 2], {"beta": 0.8, "loss_probability": loss}, seed=4, model=model)
    for label, found in baselines(Replicates.single(movie, SMALL), model, 0).items():
        expected = quadrature(BASELINES[label], movie, model)
        assert found.estimate.log_evidence == pytest.approx(expected[-1], abs=found.estimate.uncertainty + 0.01)
        assert found.estimate.uncertainty < 0.3
        assert np.cumsum(found.trace.log_probability) == pytest.approx(expected, abs=0.15)
        assert ("loss_probability" in found.parameters) == bool(loss)
        assert (found.trace.strays.sum() > 0) == bool(model.stray_rate)


def test_uniform_growth_on_an_atomic_movie_is_exact():
    lattice = Lattice((1, 9), [0, 4])  # the frontier is always two blocks
    frames = [
        np.abs(np.arange(9) - centre)[None] <= reach for centre, reach in [(4, 0), (4.5, 0.5), (4, 1), (3.5, 1.5)]
    ]
    found = baselines(Replicates.single(Movie.from_frames(frames), lattice), Model(), 0)["uniform growth"]
    assert found.estimate.log_evidence == pytest.approx(3 * math.log(0.5))
    assert found.estimate.uncertainty == 0


def test_replicates_multiply_and_each_has_its_own_ages():
    other = Lattice((5, 8), [0, 0])
    rule = GrowthRule(lambda block: 0.4 * block.age - 0.2 * block.distance + 0.3 * block.gas_neighbours)
    movies = rule.simulate(SMALL, [2, 3, 1, 2]), rule.simulate(other, [1, 2, 2, 3], seed=1)
    both = RuleModel(rule, "mine", Replicates(movies, (SMALL, other)), Model(), Fields())
    expected = [
        Cell(lattice, Model()).by_gap(rule.weight, 0.0, movie)
        for movie, lattice in zip(movies, (SMALL, other), strict=True)
    ]
    assert both.is_exact
    assert both.trace(np.arange(1)).log_probability[0] == pytest.approx(np.concatenate(expected))


def test_a_movie_that_needs_strays_is_refused():
    frames = np.zeros((2, *SMALL.shape), bool)
    frames[1, 0, 0] = True
    with pytest.raises(ImpossibleMovie, match="frame 1, block \\(0, 0\\): gas appears away"):
        model_of(OLDER, Movie.from_frames(frames))


@pytest.mark.parametrize("dimensions", [1, 2, 4])
def test_a_narrow_correlated_posterior_is_found_and_integrated(dimensions):
    covariance = 1e-7 * (np.eye(dimensions) + 5)
    peak = stats.multivariate_normal(np.linspace(2.5, -1, dimensions), covariance)
    expected = stats.multivariate_normal(peak.mean, covariance + np.eye(dimensions)).logpdf(np.zeros(dimensions))
    random = np.random.default_rng(0)
    found = integrate(lambda scores, _: peak.logpdf(scores)[None], dimensions, False, 1, random)
    assert found.log_evidence == pytest.approx(expected, abs=found.error + found.bias + 0.01)
    assert found.error < 0.5
    assert found.draws.std(axis=0) == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.15)


def test_parameters_are_recovered_from_simulated_movies():
    def weight(block, beta, gamma):
        return beta * block.age + gamma * block.gas_neighbours

    rule = GrowthRule(weight, {"beta": stats.norm(0, 10), "gamma": stats.uniform(-2, 4)})
    lattice = Lattice((50, 50), [25, 25])
    truth = {"beta": 0.03, "gamma": -0.6, "loss_probability": 0.1}
    found = refine(model_of(rule, rule.simulate(lattice, [2] * 200, truth), lattice).refinement(), 1.0)
    assert found.trace.log_probability.sum() == pytest.approx(found.estimate.log_evidence)
    for name, spread in {"beta": 0.005, "gamma": 0.12, "loss_probability": 0.02}.items():
        assert found.parameters[name].std() < spread
        assert found.parameters[name].mean() == pytest.approx(truth[name], abs=3 * found.parameters[name].std())


def test_an_inferred_stray_rate_is_integrated_out():
    movie = OLDER.simulate(SMALL, [2, 1, 2, 2], {"beta": 0.0}, seed=3, model=Model(stray_rate=0.3))
    limits = Range("stray_rate", 0.01, 0.9)
    rates = limits.ppf((np.arange(24) + 0.5) / 24)
    uniform = BASELINES["uniform growth"]
    each = [Cell(SMALL, Model(stray_rate=rate)).by_gap(uniform.weight, 0.0, movie).sum() for rate in rates]
    found = refine(model_of(uniform, movie, model=Model(stray_rate=0.1), ranges=[limits]).refinement(), 0.1)
    expected = logsumexp(each, b=1 / 24)
    assert found.estimate.log_evidence == pytest.approx(expected, abs=0.1)


def test_the_log_of_the_threshold_is_sip_at_c_1():
    lattice = Lattice((14, 14), [13, 7])
    model = Model(c=1, reinvasion=False, pore_size_index=2)
    rule = GrowthRule(as_sip)
    movie = rule.simulate(lattice, [3] * 10, model=model)
    members = np.arange(20_000)
    sip = Scorer(make_plan(movie, lattice, model.rules), [model], Fields()).log_likelihood(members)
    mine = model_of(rule, movie, lattice, model)
    assert mine.log_likelihood(members[:50]) == pytest.approx(sip[:50, 0])
    found = refine(mine.refinement(), 0.4).estimate
    assert found.log_evidence == pytest.approx(LogMeanExp.of(sip).value[0], abs=found.uncertainty + 0.1)


@pytest.mark.parametrize(
    ("rule", "parameters", "model", "fields"),
    [
        (WEAKEST, {"beta": -1.0, "loss_probability": 0.4}, MESSY, Fields()),
        (GrowthRule(gated), {}, Model(), Fields(np.full(SMALL.shape, 10.0), 0.2)),
    ],
)
def test_annealing_equals_a_plain_mean_on_a_short_movie(rule, parameters, model, fields):
    mine = model_of(rule, rule.simulate(SMALL, [3, 2, 4, 2], parameters, seed=1, model=model), SMALL, model, fields)
    plain = LogMeanExp.of(mine.log_likelihood(np.arange(20_000))[:, None])
    assert plain.effective_sample_size > 100
    found = refine(mine.refinement(), 0.7)
    assert found.estimate.log_evidence == pytest.approx(plain.value[0], abs=found.estimate.uncertainty + 0.2)
    assert found.trace.log_probability.sum() == pytest.approx(found.estimate.log_evidence)


@pytest.mark.slow
def test_the_weight_of_the_hidden_field_is_recovered():
    lattice = Lattice((40, 30), [39, 15])
    movie = WEAKEST.simulate(lattice, [2] * 80, {"beta": -1.0})
    draws = refine(model_of(WEAKEST, movie, lattice).refinement(), 4.0).parameters["beta"]
    assert draws.std() < 0.2
    assert draws.mean() == pytest.approx(-1.0, abs=3 * draws.std())


def test_a_fixed_field_needs_no_annealing():
    field = Fields().member(Model().medium, SMALL, 0)
    rule = GrowthRule(as_sip)
    movie = rule.simulate(SMALL, [2, 3], entry_pressure=field)
    mine = model_of(rule, movie, fields=Fields(field))
    assert mine.reads_field and mine.is_exact
    assert mine.log_likelihood(np.arange(1))[0] == pytest.approx(
        Cell(SMALL, Model(), field).by_gap(as_sip, 0, movie).sum()
    )


def test_a_prediction_goes_on_from_the_movie_s_ages():
    lattice = Lattice((1, 9), [0, 4])
    frames = np.zeros((3, 1, 9), bool)
    frames[1:, 0, 5] = frames[2, 0, 6] = True
    mine = model_of(OLDER, Movie.from_frames(frames), lattice)
    runs = [mine.simulate(0, {"beta": 50.0}, [1], seed, initial=frames[-1]) for seed in range(10)]
    assert {run.blocks[0] for run in runs} == {3}
    assert {mine.simulate(0, {"beta": 50.0}, [1], seed).blocks[0] for seed in range(10)} == {3, 5}


@pytest.mark.parametrize("rule", [OLDER, WEAKEST])
def test_a_movie_in_which_nothing_happens_is_certain(rule):
    movie = Movie.from_frames(np.zeros((3, *SMALL.shape), bool))
    assert refine(model_of(rule, movie).refinement(), 0.1).estimate.log_evidence == pytest.approx(0, abs=0.05)
    assert baselines(Replicates.single(movie, SMALL), Model(), 0)["uniform growth"].estimate.log_evidence == 0


@pytest.mark.parametrize("one_field", [False, True])
def test_replicates_have_their_own_fields_or_share_one(one_field):
    rule = GrowthRule(lambda block: -2.0 * block.threshold)
    movie = rule.simulate(SMALL, [2, 3])
    once = model_of(rule, movie).log_likelihood(np.arange(20_000))
    twice = RuleModel(rule, "mine", Replicates((movie, movie), (SMALL, SMALL), one_field), Model(), Fields())
    expected = log_mean_exp(2 * once) if one_field else 2 * log_mean_exp(once)
    found = refine(twice.refinement(), 0.7).estimate
    assert found.log_evidence == pytest.approx(expected, abs=found.uncertainty + 0.3)


@pytest.mark.parametrize(
    "rule",
    [GrowthRule(lambda block, beta: -math.inf, OLDER.prior), GrowthRule(lambda block: -math.inf * block.threshold)],
)
def test_a_rule_that_forbids_the_movie_has_no_evidence(rule):
    found = refine(model_of(rule, OLDER.simulate(SMALL, [2, 1], {"beta": 0.0})).refinement(), 1.0)
    assert found.estimate.log_evidence == found.trace.log_probability.sum() == -math.inf
