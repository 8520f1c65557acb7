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


def test_a_design_is_spread_out_and_does_not_crowd_the_boundary():
    rng = np.random.default_rng(0)
    sample = rng.uniform(-1, 1, (20_000, 3))
    sample = sample[np.linalg.norm(sample, axis=1) < 1]
    design = sample[space_filling(sample, 200, rng)]
    assert kstest(np.linalg.norm(design, axis=1) ** 3, "uniform").pvalue > 0.2
    assert pdist(design).min() > 1.5 * np.median([pdist(rng.choice(sample, 200, False)).min() for _ in range(9)])
