import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from hpcmfp.evidence.envelope import compare
from hpcmfp.evidence.posterior_density import Posterior, effective_size


def correlated(memory, shape, random):
    """Standard normal chains along axis 1, whose effective share is (1 - memory) / (1 + memory)."""
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.standard_normal(shape), axis=1)


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_the_effective_size_is_that_of_theory(memory):
    chains = correlated(memory, (4, 5000), np.random.default_rng(0))
    assert effective_size(chains) == pytest.approx(chains.size * (1 - memory) / (1 + memory), rel=0.2)


def test_chains_that_lie_apart_count_for_little():
    chains = np.random.default_rng(0).standard_normal((4, 1000))
    chains[3] += 10
    assert effective_size(chains) < 6


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 5), st.integers(0, 1000))
def test_the_occam_factor_of_a_normal_posterior_is_within_its_uncertainty(dimensions, seed):
    random = np.random.default_rng(seed)
    root = np.tril(random.uniform(-0.1, 0.1, (dimensions, dimensions)), -1) + np.diag(
        random.uniform(0.02, 0.5, dimensions)
    )
    mean = random.standard_normal(dimensions)
    centre = mean + root @ random.uniform(-1, 1, dimensions)
    draws = mean + correlated(0.7, (4, 300, dimensions), random) @ root.T
    found, uncertainty = Posterior.of([draws]).log_occam_factor(centre)
    expected = stats.norm.logpdf(centre).sum() - stats.multivariate_normal(mean, root @ root.T).logpdf(centre)
    assert abs(found - expected) < 1.5 * uncertainty < 2


def test_the_envelope_test_rejects_at_its_level_and_sees_a_short_tail():
    random = np.random.default_rng(0)
    sets = np.exp(random.standard_normal((1000, 20, 1)) + random.standard_normal((1000, 20, 3)))
    sets[..., 2] = random.random((1000, 20)) < 0.1
    p_values = np.array([compare(runs[0], runs[1:]).p_value for runs in sets])
    assert 0.02 < np.mean(p_values <= 0.05) < 0.07
    runs = np.exp(random.standard_normal((99, 2)) / 4)
    assert compare(np.array([0.1, 1.0]), runs).p_value == 0.01
