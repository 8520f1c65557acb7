import numba
import numpy as np
import pytest

from hpcmfp.numerics import vector_math
from hpcmfp.numerics.lanes import LANES, load, store

RNG = np.random.default_rng(0)
WIDE = 10.0 ** RNG.uniform(-300, 300, 4000)
SIGNED = np.concatenate([RNG.uniform(-700, 700, 2000), -(10.0 ** RNG.uniform(-20, 1, 2000))])


def evaluate(function, values):
    @numba.njit
    def apply(rows):
        for row in range(len(rows)):
            store(rows, row, function(load(rows, row)))
        return rows

    return apply(np.array(values).reshape(-1, LANES)).ravel()


@pytest.mark.parametrize(
    ("function", "reference", "values"),
    [
        (vector_math.ln, np.log, np.concatenate([WIDE, RNG.uniform(0.5, 2, 4000)])),
        (vector_math.log1p, np.log1p, np.concatenate([WIDE, RNG.uniform(0, 2, 4000)])),
        (vector_math.exp, np.exp, SIGNED),
        (vector_math.expm1, np.expm1, SIGNED),
    ],
)
def test_matches_numpy(function, reference, values):
    np.testing.assert_allclose(evaluate(function, values), reference(values), rtol=2e-15)


def test_cosine():
    values = np.linspace(0, 1, 800)
    np.testing.assert_allclose(evaluate(vector_math.cos_pi, values), np.cos(np.pi * values), atol=1e-15)


def test_zero_and_infinity_pass_through():
    assert (evaluate(vector_math.ln, np.zeros(LANES)) == -np.inf).all()
    assert (evaluate(vector_math.exp, np.full(LANES, -np.inf)) == 0).all()
