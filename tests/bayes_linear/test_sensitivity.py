import numpy as np
from scipy import stats

from hpcmfp.bayes_linear.sensitivity import saltelli_design, sobol_indices

FIRST, TOTAL = [0.3139, 0.4424, 0.0], [0.5576, 0.4424, 0.2437]  # of Ishigami's function


def ishigami(seed, count=512):
    x = np.pi * (2 * saltelli_design(count, 3, np.random.default_rng(seed)).T - 1)
    return 100 + np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2


def test_intervals_hold_the_exact_indices():
    found = np.array([sobol_indices(ishigami(seed), 3, np.random.default_rng(0)) for seed in range(10)])
    exact = np.array([FIRST, TOTAL])
    np.testing.assert_allclose(found[..., 0].mean(axis=0), exact, atol=0.02)
    assert np.mean((found[..., 1] < exact) & (exact < found[..., 2])) >= 0.95
    assert np.ptp(found[..., 1:], axis=-1).max() < 0.35


def test_against_scipy_and_with_failed_runs():
    y, rng = ishigami(0), np.random.default_rng(0)
    a, b, *mixed = y.reshape(5, 1, -1).copy()
    theirs = stats.sobol_indices(func={"f_A": a, "f_B": b, "f_AB": np.array(mixed)}, n=512)
    expected = [theirs.first_order, theirs.total_order]
    np.testing.assert_allclose(np.array(sobol_indices(y, 3, rng))[..., 0], expected, atol=1e-3)
    y[::200] = np.nan
    np.testing.assert_allclose(np.array(sobol_indices(y, 3, rng))[..., 0], expected, atol=0.05)
    assert np.isnan(sobol_indices(np.ones(80), 3, rng)).all()
