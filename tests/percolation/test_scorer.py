import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hpcmfp.percolation import Fields, Lattice, Model, Movie, Scorer, make_plan, tuning
from hpcmfp.percolation.likelihood import span_sums
from hpcmfp.percolation.plan.cover import Cover
from hpcmfp.percolation.plan.spans import Spans
from scripts.benchmarks.literal import Literal
from tests.support import score, simulated

MESSY = Model(stray_rate=0.05, mobility=0.2)


@pytest.mark.parametrize(("reinvasion", "steps"), [(False, [1] * 400), (True, [1] * 150 + [3] * 40)])
def test_long_movies_match_the_literal_algorithm(reinvasion, steps):
    models = [Model(c=c, reinvasion=reinvasion) for c in (5, 15, 100)]
    lattice, _, movie = simulated(models[1], steps, shape=(60, 41), block_mm=1.0)
    fields, literal = Fields(seed=4), Literal(movie, lattice, models)
    expected = [literal.log_likelihood(fields.member(models[0].medium, lattice, member)) for member in (0, 11)]
    found = Scorer(make_plan(movie, lattice, models[0].rules), models, fields).log_likelihood([0, 11])
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("shape", [(30, 21), (10, 7, 6)])
def test_a_movie_scores_as_the_sum_of_its_gaps(shape):
    lattice, field, movie = simulated(MESSY, [0, 1, 3, 2] * 20, shape=shape)
    frames = movie.to_array()
    alone = [score(Movie.from_frames(frames[gap : gap + 2]), lattice, MESSY, field) for gap in range(movie.gaps)]
    by_gap, _ = Scorer(make_plan(movie, lattice, MESSY.rules), [MESSY], Fields(field)).by_gap([0])
    np.testing.assert_allclose(by_gap[0, :, 0], alone, rtol=0, atol=1e-10)


def test_a_member_does_not_depend_on_its_batch():
    lattice, _, movie = simulated(MESSY, [2] * 20 + [12])
    models = [MESSY.model_copy(update={"c": c}) for c in range(1, 11)]
    scorer = Scorer(make_plan(movie, lattice, MESSY.rules), models, Fields(seed=2), 8)
    assert scorer.plan.sampled
    np.testing.assert_array_equal(scorer.log_likelihood(range(30))[[17, 3, 29]], scorer.log_likelihood([17, 3, 29]))


def test_a_member_does_not_depend_on_the_size_of_the_table(monkeypatch):
    lattice, _, movie = simulated(MESSY, [1] * 40 + [2] * 20 + [12])
    scorer = Scorer(make_plan(movie, lattice, MESSY.rules), [MESSY], Fields(seed=2), 8)
    at_once = scorer.log_likelihood(range(19))
    monkeypatch.setattr(tuning, "TABLE_BYTES", 1)
    np.testing.assert_array_equal(scorer.log_likelihood(range(19)), at_once)
    np.testing.assert_allclose(scorer.by_gap(range(19))[0].sum(axis=1), at_once, rtol=0, atol=1e-9)


def test_identical_frames_add_no_work():
    lattice, field, movie = simulated(Model(), [2] * 10)
    padded = Movie.from_frames(movie.to_array().repeat(50, axis=0))
    assert len(make_plan(padded, lattice, Model().rules).exact.gaps) == 10
    assert score(padded, lattice, Model(), field) == score(movie, lattice, Model(), field)
    assert score(Movie.from_frames(movie.to_array()[[3, 3]]), lattice, Model(), field) == 0


def test_the_largest_gaps_are_sampled_when_the_plan_outgrows_its_room(monkeypatch):
    model = Model(c=1, reinvasion=False)
    lattice, field, movie = simulated(model, [1] * 40 + [8, 2] * 6)
    exact = score(movie, lattice, model, field)
    monkeypatch.setattr(tuning, "BYTES_PER_STATE", 8)
    small = make_plan(movie, lattice, model.rules)
    assert small.sampled and small.exact.code.nbytes <= 8 * 4096
    assert score(movie, lattice, model, field, 4096, 100) == pytest.approx(exact)


def test_strays_are_counted():
    model, lattice = Model(stray_rate=0.01), Lattice((1, 9), [0, 0])
    frames = np.array([[list(map(int, row))] for row in ("100000000", "100001010", "100000010", "110000010")])
    plan = make_plan(Movie.from_frames(frames), lattice, model.rules)
    _, strays = Scorer(plan, [model], Fields(np.ones((1, 9)))).by_gap([0])
    by_stray = 0.01 / 7 / (0.01 / 7 + 0.99)
    np.testing.assert_allclose(strays[0, :, 0], [2, 1, by_stray], atol=1e-5)


def test_strays_are_counted_in_sampled_gaps():
    model = Model(stray_rate=0.2, mobility=0.2)
    lattice, field, movie = simulated(model, [7] * 40)
    exact, wide, narrow = (
        Scorer(make_plan(movie, lattice, model.rules, budget), [model] * 5, Fields(field), width).by_gap(range(4))[1]
        for budget, width in ((2**18, None), (0, 500), (0, 8))
    )
    np.testing.assert_allclose(wide, exact, atol=0.3)
    assert (narrow > -1e-5).all() and (narrow < np.diff(movie.starts)[:, None] + 1e-3).all()


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 40), st.booleans())
def test_span_sums_match_numpy(seed, sets, by_sorting):
    random = np.random.default_rng(seed)
    table = np.full((2, 20 + 4 * sets, 8), np.nan)
    table[:, :20] = random.uniform(1, 2, (2, 20, 8)) + random.choice([0, 0.3]) * np.arange(20)[:, None]
    starts = np.sort(random.integers(0, sets, 30))
    spans = Spans(random.integers(0, 20, 30), starts, random.integers(starts, sets) + 1)
    queries = random.integers(0, 20, sets)
    cover = Cover.of(spans)
    span_sums.total_and_lowest(table, cover, sets, 20, 20 + sets)
    span_sums.highest(table, cover, sets, 20 + 2 * sets)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "SORTING_PAYS_FROM", 0 if by_sorting else 10**9)
        span_sums.sum_below(table, spans, cover, queries, 20 + 3 * sets)
    for position in range(sets):
        values = table[:, spans.sites[(spans.starts <= position) & (position < spans.stops)]]
        below = np.where(values < table[:, [queries[position]]], values, 0)
        expected = values.sum(1), values.min(1, initial=np.inf), values.max(1, initial=0), below.sum(1)
        np.testing.assert_allclose(table[:, 20 + position :: sets], np.stack(expected, 1), rtol=1e-14)


def test_fields_follow_their_distributions():
    lattice, medium = Lattice((200, 100), "bottom"), Model(pore_size_index=3, displacement_pressure=2).medium
    prior, other = (Fields(seed=1).member(medium, lattice, member).ravel() for member in (0, 1))
    noisy = Fields(np.full(lattice.shape, 7.0), 0.1, seed=1).member(medium, lattice, 0).ravel()
    assert stats.kstest(prior, stats.pareto(3, scale=2).cdf).pvalue > 1e-3
    assert stats.kstest(noisy, stats.lognorm(0.1, scale=7).cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(prior, other).statistic) < 0.03
    assert abs(stats.spearmanr(prior[1:], prior[:-1]).statistic) < 0.03
