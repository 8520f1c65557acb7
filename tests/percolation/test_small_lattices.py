"""Forced probabilities against the model's definition, and against its forward simulator."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from hpcmfp.percolation import ImpossibleMovie, Lattice, Model, Movie, Simulator
from tests.percolation.brute_force import next_frames
from tests.support import score, true_field

VARIANTS = {
    "growth": {"reinvasion": False},
    "reinvasion": {},
    "strict rule": {"rule_probability": 1.0},
    "mobility": {"mobility": 0.4},
    "strays": {"stray_rate": 0.2},
    "strays without reinvasion": {"stray_rate": 0.2, "reinvasion": False},
    "everything": {"stray_rate": 0.1, "mobility": 0.3, "neighbours": 8},
}
LATTICE = Lattice((4, 3), [3, 1], block_mm=20)
FRAME = np.array([[1, 0, 0], [0, 0, 0], [0, 1, 1], [0, 1, 0]], bool)


def probability(lattice, model, field, frame, gas, **options):
    after = np.zeros_like(frame)
    after[tuple(np.transpose(list(gas)))] = True
    try:
        return np.exp(score(Movie.from_frames([frame, after]), lattice, model, field, **options))
    except ImpossibleMovie:
        return 0.0


def every_next_frame(lattice, frame, steps):
    sources = set(lattice.positions(lattice.sources))
    old = set(map(tuple, np.argwhere(frame).tolist())) - sources
    water = set(map(tuple, np.argwhere(~frame & ~lattice.solid).tolist())) - sources
    for invaded in combinations(sorted(water), steps):
        for count in range(len(old) + 1):
            yield from (frozenset({*sources, *kept, *invaded}) for kept in combinations(sorted(old), count))


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_next_frames_sum_to_one(variant):
    model, field = Model(c=3, alpha=0.8, **VARIANTS[variant]), true_field(LATTICE)
    total = sum(probability(LATTICE, model, field, FRAME, gas) for gas in every_next_frame(LATTICE, FRAME, 2))
    assert total == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("variant", VARIANTS)
def test_simulated_frequencies_match(variant):
    model, field, runs = Model(c=3, alpha=0.8, **VARIANTS[variant]), true_field(LATTICE), 10_000
    simulator = Simulator(LATTICE, model, field)
    ends = (simulator.run([2], seed, FRAME).to_array()[-1] for seed in range(runs))
    counts = Counter(frozenset(map(tuple, np.argwhere(end).tolist())) for end in ends)
    expected = {
        gas: runs * probability(LATTICE, model, field, FRAME, gas) for gas in every_next_frame(LATTICE, FRAME, 2)
    }
    assert all(expected[gas] > 0 for gas in counts)
    common = [gas for gas in expected if expected[gas] > 10]
    seen, wanted = np.array([(counts[gas], expected[gas]) for gas in common]).T
    rest = (runs - seen.sum() - (runs - wanted.sum())) ** 2 / max(runs - wanted.sum(), 1)
    assert stats.chi2.sf(((seen - wanted) ** 2 / wanted).sum() + rest, len(common)) > 1e-3


@st.composite
def small_cases(draw):
    shape = draw(st.sampled_from([(3, 3), (2, 5), (4, 3), (1, 7), (2, 2, 2)]))
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    kinds = random.choice(3, shape, p=[0.55, 0.35, 0.1])
    sources = np.argwhere(kinds < 2)
    assume(len(sources) > 4)
    lattice = Lattice(shape, random.permutation(sources)[: draw(st.integers(1, 2))], kinds == 2, block_mm=10)
    reinvasion = draw(st.sampled_from([True, True, False]))
    model = Model(
        c=draw(st.sampled_from([0.3, 1, 15, 100, np.inf])),
        reinvasion=reinvasion,
        stray_rate=draw(st.sampled_from([0, 0, 0.1])),
        mobility=draw(st.sampled_from([0, 0.3])) * reinvasion,
        neighbours=draw(st.sampled_from([None, 8] if len(shape) == 2 else [6, 18, 26])),
        gravity=draw(st.sampled_from([0, 9.82])),
        alpha=draw(st.sampled_from([0.6, 1])),
    )
    tied = draw(st.booleans()) and model.gravity == 0
    field = random.integers(8, 11, shape).astype(float) if tied else random.uniform(5, 15, shape)
    return lattice, model, field, kinds == 1, draw(st.integers(0, 3))


@settings(max_examples=150)
@given(small_cases(), st.booleans())
def test_every_next_frame_has_the_probability_of_the_definition(case, in_a_wide_beam):
    lattice, model, field, frame, steps = case
    expected, stuck = next_frames(lattice, model, field, frame, steps)
    assert sum(expected.values()) + stuck == pytest.approx(1)
    frames = list(every_next_frame(lattice, frame, steps))
    options = {"state_budget": 0, "beam_width": 200} if in_a_wide_beam else {}
    for gas in frames[:: 1 + len(frames) // 60] + list(expected)[:20]:
        found = probability(lattice, model, field, frame, gas, **options)
        assert found == pytest.approx(expected.get(gas, 0), rel=1e-8, abs=1e-300)
