from collections import Counter

import numpy as np
import pytest
from scipy import stats

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.numerics.log_mean_exp import log_mean_exp
from hpcmfp.percolation import Fields, Lattice, Layers, Model, Movie, Scorer, Simulator, make_plan
from hpcmfp.percolation.chain.base import Prior, entry_pressures, quantiles_of
from hpcmfp.percolation.chain.sampler import Sampler, Target
from hpcmfp.percolation.chain.timeline import lay_out
from hpcmfp.percolation.plan.plan import joint_plan
from hpcmfp.percolation.replicates import Replicates

MEDIUM = Model().medium
SANDS = stats.pareto(5, scale=6), stats.pareto(2.5, scale=4.5)


def chequered(shape):
    labels = np.indices(shape).sum(axis=0) % 2
    return labels, Fields(seed=3, layers=Layers(np.take([6, 4.5], labels), np.take([5, 2.5], labels)))


def test_seeded_fields_keep_the_values_of_version_0_1():
    lattice = Lattice((3, 3), "top")
    drawn = [
        fields.member(MEDIUM, lattice, 5)[2, 1] for fields in (Fields(seed=1), Fields(np.full((3, 3), 7.0), 0.1, 1))
    ]
    np.testing.assert_allclose(drawn, [9.303722032937326, 6.560467141251022], rtol=1e-14)


def test_each_layer_follows_its_own_distribution():
    lattice = Lattice((101, 99), "bottom")
    labels, fields = chequered(lattice.shape)
    field = fields.member(MEDIUM, lattice, 2)
    blocks = np.arange(field.size)
    np.testing.assert_array_equal(fields.draw(MEDIUM, blocks, np.arange(8))[0, :, 2], field.ravel())
    mean, sd = fields.moments(MEDIUM, lattice)
    prior = Prior.of(fields, MEDIUM, blocks, lattice.depth_m(blocks))
    quantiles = quantiles_of(prior, field.ravel())
    pressures = entry_pressures(prior, quantiles)
    for label, sand in enumerate(SANDS):
        own = labels == label
        assert stats.kstest(field[own], sand.cdf).pvalue > 1e-3
        np.testing.assert_allclose(mean[own], sand.mean())
        np.testing.assert_allclose(sd[own], sand.std())
        np.testing.assert_allclose(quantiles[own.ravel()], sand.cdf(field[own]), atol=1e-7)
        np.testing.assert_allclose(pressures[own.ravel()], sand.ppf(quantiles[own.ravel()].astype(float)))


def test_heavy_tails_have_infinite_moments():
    fields = Fields(layers=Layers(np.full((1, 3), 2.0), np.array([[0.8, 1.5, np.nan]])))
    moments = fields.moments(MEDIUM, Lattice((1, 3), [0, 0], np.array([[0, 0, 1]])))
    np.testing.assert_allclose(moments[:, 0], [[np.inf, 6, np.nan], [np.inf, np.inf, np.nan]])


def test_the_evidence_of_layered_sand_is_the_frequency_of_its_movie():
    """Fields from SciPy, run forwards, against the plain method and annealing."""
    model = Model(c=4, alpha=0.9)
    lattice = Lattice((2, 3), [1, 1], block_mm=10)
    labels, fields = chequered(lattice.shape)
    labels[0, 1] = 0
    fields.layers.displacement_pressure[0, 1] = 6
    fields.layers.pore_size_index[0, 1] = 5
    runs = 1500
    drawn = np.choose(labels, [sand.rvs((runs, 2, 3), random_state=seed) for seed, sand in enumerate(SANDS)])
    movies = (Simulator(lattice, model, field).run([1, 1], seed) for seed, field in enumerate(drawn))
    frames, count = Counter(movie.to_array().tobytes() for movie in movies).most_common(1)[0]
    plan = make_plan(Movie.from_frames(np.frombuffer(frames, bool).reshape(3, 2, 3)), lattice, model.rules)
    plain, unlayered = (
        log_mean_exp(Scorer(plan, [model], prior).log_likelihood(range(50_000))[:, 0]) for prior in (fields, Fields())
    )
    assert abs(np.log(count / runs) - plain) < 3 / np.sqrt(count) < abs(np.log(count / runs) - unlayered)
    target = Target.of(plan, lay_out(plan), model, fields)
    random = np.ones(1, np.uint64)
    annealed = [Sampler(target, target.from_the_prior(random), random).grow(np.array([0, 2]), 100) for _ in range(100)]
    assert log_mean_exp(np.concatenate(annealed)) == pytest.approx(plain, abs=0.06)


def test_replicates_draw_their_own_fields_from_one_map():
    lattice = Lattice((7, 5), [5, 2])
    model = Model(reinvasion=False)
    labels, fields = chequered(lattice.shape)
    movie = Simulator(lattice, model, fields.member(MEDIUM, lattice, 0)).run([1] * 5).on(lattice)
    plan = joint_plan(Replicates((movie, movie), (lattice, lattice)), model.rules)
    first, second = np.split(np.hstack(fields.draw(MEDIUM, plan.blocks, np.arange(4000))), 2)
    medians = np.take([sand.median() for sand in SANDS], labels.flat[plan.blocks[: len(first)]])
    np.testing.assert_allclose(np.median([first, second], axis=2), [medians, medians], rtol=0.03)
    assert (first != second).all()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (Layers(np.ones((2, 2)), np.ones((2, 2))), r"map of layers has the shape \(2, 2\), but a frame has \(2, 3\)"),
        (Layers(np.zeros((2, 3)), np.ones((2, 3))), r"displacement pressure of block \(0, 0\) is 0"),
        (Layers(np.ones((2, 3)), np.full((2, 3), np.nan)), r"pore size index of block \(0, 0\) is nan"),
    ],
)
def test_bad_layers_are_refused(layers, message):
    with pytest.raises(InputError, match=message):
        Fields(stream=Stream.SIMULATED_FIELD, layers=layers).member(MEDIUM, Lattice((2, 3), "top"), 0)
