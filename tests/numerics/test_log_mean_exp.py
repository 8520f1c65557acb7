from functools import reduce
from operator import add

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp

from hpcmfp.numerics.log_mean_exp import LogMeanExp


@given(arrays(float, (12, 2), elements=st.floats(-1e4, 10) | st.just(-np.inf)), st.integers(1, 12))
def test_any_split_matches_scipy(values, pieces):
    sums = reduce(add, map(LogMeanExp.of, np.array_split(values, pieces)))
    np.testing.assert_allclose(sums.value, logsumexp(values, axis=0) - np.log(12), atol=1e-9)
    some = np.isfinite(values).any(axis=0)
    size = np.exp(2 * logsumexp(values[:, some], axis=0) - logsumexp(2 * values[:, some], axis=0))
    np.testing.assert_allclose(sums.effective_sample_size[some], size, rtol=1e-9)
    assert not sums.effective_sample_size[~some].any()
