"""Growth rules against their definition, and against forward simulation."""

import math
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtri

from hpcmfp.percolation import Fields, Lattice, Model, Movie
from hpcmfp.percolation.growth import GrowthRule, weights
from hpcmfp.percolation.growth.layout import final_ages, lay_out
from hpcmfp.percolation.growth.scorer import RuleScorer
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.rules.baselines import BASELINES
from tests.growth.by_definition import Cell

PRIOR = BASELINES["growth by age"].prior
WIDE = 4096


def everything(block, beta):
    place = 0.3 * block.row - 0.2 * block.column + 0.4 * block.layer + 0.1 * block.depth - 0.3 * block.distance
    return beta * block.age + 0.6 * block.gas_neighbours + place + math.log(block.threshold)


def ageless(block, beta):
    return beta * block.gas_neighbours - 0.3 * block.distance


EVERYTHING = GrowthRule(everything, PRIOR)
AGELESS = GrowthRule(ageless, PRIOR)

VARIANTS = {
    "growth": (Model(), 0.0),
    "eight neighbours": (Model(neighbours=8), 0.0),
    "losses": (Model(), 0.5),
    "strays": (Model(stray_rate=0.3), 0.0),
    "mobility": (Model(mobility=0.5), 0.5),
    "all": (Model(stray_rate=0.2, mobility=0.4), 0.4),
}


def field_of(lattice, seed=0):
    return Fields(seed=seed).member(Model().medium, lattice, 0)


def scorer_of(rule, movie, lattice, model, field):
    return RuleScorer(rule, lay_out(Replicates.single(movie, lattice), model.rules), model, Fields(field))


def scored(scorer, beta, loss, key=0, width=WIDE):
    scores = np.array([[beta, ndtri(loss)]])[:, : len(scorer.priors)]
    return scorer.by_gap(scores, scorer.thresholds(np.arange(1)), key, width)[:, 0]


def check_against_definition(rule, lattice, model, loss, steps, seed, initial=None, beta=0.7):
    field = field_of(lattice, seed)
    parameters = {"beta": beta, "loss_probability": loss}
    movie = rule.simulate(lattice, steps, parameters, seed=seed, model=model, initial=initial, entry_pressure=field)
    if movie.gaps:
        loss = loss if not movie.invades.all() else 0.0
        expected = Cell(lattice, model, field).by_gap(partial(rule.weight, beta=beta), loss, movie)
        assert np.isfinite(expected).all()
        assert scored(scorer_of(rule, movie, lattice, model, field), beta, loss) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rule", [EVERYTHING, AGELESS])
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_gap_equals_brute_force(rule, variant):
    lattice = Lattice((7, 6), [3, 2], block_mm=2.0)
    check_against_definition(rule, lattice, *VARIANTS[variant], [3, 2, 0, 1, 3, 2, 1, 1, 2], seed=1)


@settings(max_examples=25)
@given(
    shape=st.sampled_from([(4, 5), (2, 9), (3, 3, 2)]),
    variant=st.sampled_from([name for name in VARIANTS if name != "eight neighbours"]),
    steps=st.lists(st.integers(0, 3), min_size=1, max_size=4),
    seed=st.integers(0, 10**6),
)
def test_cluttered_cells_equal_brute_force(shape, variant, steps, seed):
    random = np.random.default_rng(seed)
    solid = random.random(shape) < 0.1
    solid.flat[[0, -1]] = False
    lattice = Lattice(shape, np.argwhere(~solid)[[0, -1]], solid)
    initial = (random.random(shape) < 0.25) & ~solid
    check_against_definition(EVERYTHING, lattice, *VARIANTS[variant], steps, seed, initial)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_baseline_by_age_equals_brute_force_though_it_weighs_each_block_once(variant):
    rule = BASELINES["growth by age"]
    check_against_definition(rule, Lattice((9, 8), [3, 2]), *VARIANTS[variant], [3, 2, 0, 1, 3, 2, 1, 1, 2, 1], seed=3)


def test_weights_beyond_the_range_of_a_float_are_exact(monkeypatch):
    def steep(block, beta):
        return 1e5 + 900 * beta * block.age + 0.5 * block.column

    monkeypatch.setattr(weights, "TABLE_VALUES", 16)  # which takes the bulks in many tables, too
    check_against_definition(GrowthRule(steep, PRIOR), Lattice((8, 8), [4, 4]), Model(), 0.0, [3, 1, 4] * 3, seed=2)


@pytest.mark.parametrize("variant", ["growth", "losses", "all"])
def test_next_frames_sum_to_one_and_match_forward_simulation(variant):
    model, loss = VARIANTS[variant]
    lattice = Lattice((2, 4), [0, 0])
    field = field_of(lattice)
    # The first gap has a loss, so that the scorer has a loss probability whatever follows.
    history = np.array([[[1, 1, 0, 1], [0, 0, 0, 0]], [[1, 0 if loss else 1, 0, 1], [1, 0, 0, 0]]], bool)
    cell = Cell(lattice, model, field)
    chances = {}
    for gas in cell.next_frames(partial(everything, beta=0.7), loss, list(map(cell.gas, history)), 2):
        frame = np.zeros(lattice.shape, bool)
        frame[tuple(np.transpose(list(gas)))] = True
        scorer = scorer_of(EVERYTHING, Movie.from_frames([*history, frame]), lattice, model, field)
        chances[frame.tobytes()] = np.exp(scored(scorer, 0.7, loss)[-1])
    assert sum(chances.values()) == pytest.approx(1, abs=1e-12)

    runs = 800
    ages = final_ages(Movie.from_frames(history), lattice, None)
    simulate = partial(EVERYTHING.simulate, model=model, initial=history[-1], ages=ages, entry_pressure=field)
    parameters = {"beta": 0.7, "loss_probability": loss}
    counts = Counter(simulate(lattice, [2], parameters, seed=seed).to_array()[-1].tobytes() for seed in range(runs))
    assert set(counts) <= set(chances)
    expected = runs * np.array(list(chances.values()))
    squares = (np.array([counts[frame] for frame in chances]) - expected) ** 2 / expected
    common = expected > 5
    assert squares[common].sum() < common.sum() + 4 * math.sqrt(2 * common.sum())


@pytest.mark.parametrize("variant", ["growth", "losses", "all"])
def test_a_narrow_beam_is_unbiased(variant):
    model, loss = VARIANTS[variant]
    lattice = Lattice((12, 12), [6, 6])
    movie = AGELESS.simulate(lattice, [9, 7], {"beta": 0.7, "loss_probability": loss}, seed=3, model=model)
    scorer = scorer_of(AGELESS, movie, lattice, model, None)
    assert scorer.is_sampled(8) and not scorer.is_sampled(WIDE)
    exact = scored(scorer, 0.7, loss).sum()
    ratios = np.exp([scored(scorer, 0.7, loss, key, width=8).sum() - exact for key in range(300)])
    assert 0 < ratios.std() < 3
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / math.sqrt(len(ratios)))


def test_a_forbidden_block_is_never_invaded():
    def upwards(block, beta):
        return -math.inf if block.row > 2 else beta

    rule = GrowthRule(upwards, PRIOR)
    lattice = Lattice((5, 3), [2, 1])
    frames = rule.simulate(lattice, [2] * 6, {"beta": 0.0}).to_array()
    assert frames[-1, :3].all() and not frames[:, 3:].any()
    frames[-1, 3, 1] = True
    by_gap = scored(scorer_of(rule, Movie.from_frames(frames), lattice, Model(), None), 0.0, 0.0)
    assert np.isfinite(by_gap[:-1]).all() and by_gap[-1] == -np.inf
