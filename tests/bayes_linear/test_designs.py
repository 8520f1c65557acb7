import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import kstest

from hpcmfp.bayes_linear.designs import latin_hypercube, space_filling


@given(st.integers(1, 200), st.integers(1, 12), st.integers(0, 99))
def test_a_latin_hypercube_has_one_point_in_each_slice(count, inputs, seed):
    points = latin_hypercube(count, inputs, np.random.default_rng(seed))
    assert (np.sort(np.floor(points * count), axis=0) == np.arange(count)[:, None]).all()


def test_designs_are_spread_out_and_do_not_crowd_the_boundary():
    rng = np.random.default_rng(0)
    sample = rng.uniform(-1, 1, (100_000, 3))
    sample = sample[np.linalg.norm(sample, axis=1) < 1]
    designs = np.array([sample[space_filling(sample, 100, rng)] for _ in range(40)])
    random = rng.choice(sample, designs.shape[:2])
    assert kstest(np.linalg.norm(designs, axis=2).ravel() ** 3, "uniform").pvalue > 0.05
    assert designs.mean(axis=1).std() < 0.5 * random.mean(axis=1).std()
    assert np.mean([pdist(points).min() for points in designs]) > 1.5 * np.mean([pdist(p).min() for p in random])


@given(st.integers(1, 60), st.integers(1, 80), st.integers(1, 5))
def test_a_design_has_its_count_of_different_rows_even_among_repeats(rows, count, levels):
    rng = np.random.default_rng(0)
    chosen = space_filling(rng.integers(levels, size=(rows, 2)), count, rng)
    assert len(set(chosen)) == len(chosen) == min(count, rows)
