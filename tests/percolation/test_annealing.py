import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats

from hpcmfp.errors import InputError
from hpcmfp.evidence.brackets import Bracket, acceptance_ratio, first_schedule
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.percolation import Fields, Lattice, Model, Movie, Scorer, Simulator, make_plan
from hpcmfp.percolation.chain import windows
from hpcmfp.percolation.chain.base import PRIOR_SHARE, Base, draw_blocks, entry_pressures, quantiles_of
from hpcmfp.percolation.chain.course import Course
from hpcmfp.percolation.chain.cuts import window_bounds
from hpcmfp.percolation.chain.levels import is_off_level, levelled
from hpcmfp.percolation.chain.reverse import reverse_log_weights, true_state
from hpcmfp.percolation.chain.sampler import Sampler, Target
from hpcmfp.percolation.chain.state import CONSTANT, TOTAL, WEIGHT_ROW
from hpcmfp.percolation.chain.timeline import lay_out
from hpcmfp.percolation.chain.windows import Window
from tests.support import simulated, true_field

VARIANTS = [
    {"reinvasion": False},
    {"reinvasion": False, "c": 0.7},
    {},
    {"mobility": 0.3},
    {"stray_rate": 0.15},
    {"stray_rate": 0.15, "reinvasion": False},
    {"stray_rate": 0.1, "mobility": 0.3, "neighbours": 8},
    {"reinvasion": False, "c": np.inf},
    {"rule_probability": 1},
]


def key(seed=0):
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


def target_of(model, steps, fields="prior", gaps=None, **options):
    """And a scorer for the same movie."""
    lattice, field, movie = simulated(model, steps, seed=2, block_mm=5.0, **options)
    plan = make_plan(Movie.from_frames(movie.to_array()[-(gaps or movie.gaps) - 1 :]), lattice, model.rules, 2**16)
    fields = Fields(None if fields == "prior" else field, 0.1 * (fields == "noisy"))
    return Target.of(plan, lay_out(plan), model, fields), Scorer(plan, [model], fields)


def grown(target, random, base=None, sweeps=60):
    """One unbiased log weight."""
    base = base or Base.prior(target.blocks)
    sampler = Sampler(target, target.redrawn(np.zeros(target.state_size), base, 0, target.gaps, random), random, base)
    log_weight = sampler.grow(np.array([0, 1, target.gaps]), sweeps).sum() + target.closing_terms.sum()
    return -np.inf if sampler.faults(0, target.gaps).any() else log_weight


def assert_agree(annealed, brute):
    annealed, brute = (LogMeanExp.of(np.reshape(values, (-1, 1))) for values in (annealed, brute))
    sd = np.sqrt(sum(1 / sums.effective_sample_size[0] - 1 / sums.count for sums in (brute, annealed)))
    assert abs(annealed.value[0] - brute.value[0]) < 4 * sd + 1e-9 < 0.8


@pytest.mark.parametrize("fields", ["prior", "noisy", "fixed"])
@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_annealing_agrees_with_brute_force(settings, fields):
    model = Model(**{"c": 5, "alpha": 0.85} | settings)
    steps = [1] * (2 if model.c == np.inf else 9) + ([6, 1, 5] if fields == "fixed" else [3, 1, 2])
    target, scorer = target_of(model, steps, fields, gaps=3)
    random = key()
    brute = scorer.log_likelihood(range(1 if fields == "fixed" else 600_000))
    is_strict = model.c == np.inf or model.rule_probability == 1  # its steep costs need longer passes
    assert_agree([grown(target, random, sweeps=300 if is_strict else 60) for _ in range(120)], brute)


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {"stray_rate": 0.1, "mobility": 0.3}], ids=str)
def test_a_base_far_from_the_posterior_leaves_the_estimate_unbiased(settings):
    target, scorer = target_of(Model(c=5, alpha=0.85, **settings), [1] * 9 + [3, 1, 2], gaps=3)
    draws = np.random.default_rng(0).beta(2, 4, (target.blocks, 32))
    base, random = Base.fit(target.blocks, np.arange(target.blocks), draws, 0.2), key()
    assert_agree([grown(target, random, base) for _ in range(200)], scorer.log_likelihood(range(600_000)))


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {}, {"stray_rate": 0.1, "mobility": 0.3}], ids=str)
def test_a_bracket_measures_its_window_given_the_earlier_frames(settings):
    target, scorer = target_of(Model(c=5, alpha=0.85, **settings), [1] * 9 + [3, 1, 2], gaps=3)
    running = LogMeanExp.of(np.cumsum(scorer.by_gap(range(400_000))[0][..., 0], axis=1)).value
    earlier, window, random = Window(target, 0, 1), Window(target, 1, 3), key()
    gains = []
    for _ in range(30):
        start, end, other = (own.pilot(windows.sketch(target, random), random) for own in (earlier, window, window))
        for upward, origin in (True, start), (False, end):
            gains.append(window.anneal(Course(upward, first_schedule(), 240), origin["state"], other["draws"], random))
    bracket = Bracket(240, first_schedule(), np.reshape([found["gains"] for found in gains], (30, 2, -1)))
    found = acceptance_ratio(bracket.up, bracket.down) + target.closing_terms[1:].sum()
    assert found == pytest.approx(running[2] - running[0], abs=0.4)


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {"stray_rate": 0.1, "mobility": 0.3}], ids=str)
def test_a_round_trip_measures_the_last_gaps_given_the_earlier_ones(settings):
    target, scorer = target_of(Model(c=5, alpha=0.85, **settings), [1] * 9 + [3, 1, 2], gaps=3)
    running = LogMeanExp.of(np.cumsum(scorer.by_gap(range(400_000))[0][..., 0], axis=1)).value
    window, random = Window(target, 0, 3), key()
    pilots = [window.pilot(target.from_the_prior(random), random) for _ in range(31)]
    trips = [window.round_trip(1, 240, own["state"], pilots[0]["draws"], random) for own in pilots[1:]]
    found = acceptance_ratio(*np.transpose(trips)) + target.closing_terms[1:].sum()
    assert found == pytest.approx(running[2] - running[0], abs=0.4)


def replayed(lattice, model, field, frame, ordering):
    """ln P of one gap's steps in this order, for c = 1, by labelling the clusters afresh at each."""
    water = model.medium.water_pressure(lattice.depth_m(np.arange(field.size))).reshape(field.shape)
    entry, terminal = field + water, model.alpha * field + water
    source, gas, log_probability = lattice.sources[0], frame.copy(), 0.0

    def frontier(cluster):
        return ndimage.binary_dilation(cluster) & ~gas & ~frame

    for invaded, lost in ordering:
        labels, count = ndimage.label(gas)
        edges = {label: edge for label in range(1, count + 1) if (edge := frontier(labels == label)).any()}
        detached = edges.keys() - {labels.flat[source]}
        shares = {label: model.mobility / len(detached) if label in detached else 1 - model.mobility for label in edges}
        chance = sum(shares[label] * edge.flat[invaded] / entry[edge].sum() for label, edge in edges.items())
        log_probability += np.log(chance * entry.flat[invaded] / sum(shares.values()))
        gas.flat[invaded] = True
        labels = ndimage.label(gas)[0]
        cluster = labels == labels.flat[invaded]
        old = cluster & frame
        old.flat[source] = False
        if old.any():
            highest = np.where(old, terminal, 0).argmax()
            releases = not cluster.flat[source] or terminal.flat[highest] > entry[frontier(cluster)].min(initial=np.inf)
            follows = lost == (highest if releases else -1)
            log_probability += np.log(model.rule_probability if follows else (1 - model.rule_probability) / old.sum())
        if lost >= 0:
            gas.flat[lost] = False
    return log_probability


@pytest.mark.parametrize("mobility", [0.0, 0.4])
def test_a_gap_of_many_nodes_is_scored_as_a_replay_scores_it(mobility):
    """Its clusters take several words of bits."""
    model, lattice = Model(c=1, alpha=0.8, mobility=mobility), Lattice((40, 31), [37, 15], block_mm=5.0)
    field = true_field(lattice)
    movie, ordering = Simulator(lattice, model, field).run_with_ordering([150, 150], 1)
    plan = make_plan(movie, lattice, model.rules, 0)
    target = Target.of(plan, lay_out(plan), model, Fields(field))
    found = Sampler(target, true_state(target, plan, field, ordering), key()).log_likelihood(target.gaps)
    frames = movie.to_array()
    expected = sum(replayed(lattice, model, field, frames[gap], ordering[150 * gap :][:150]) for gap in range(2))
    assert target.timeline.gaps["nodes"].max() > 128 and target.timeline.gaps["losses"].max() > 10
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {"stray_rate": 0.1, "mobility": 0.3}], ids=str)
def test_pilots_and_descents_measure_each_gap_from_both_sides(settings):
    target, scorer = target_of(Model(c=5, alpha=0.85, **settings), [1] * 9 + [3, 1, 2], gaps=3)
    running = LogMeanExp.of(np.cumsum(scorer.by_gap(range(400_000))[0][..., 0], axis=1)).value
    window, random = Window(target, 0, 3), key()
    pilots = [window.pilot(target.from_the_prior(random), random) for _ in range(30)]
    up = np.array([pilot["gains"] for pilot in pilots])
    down = np.array([window.descent(pilot["state"], random) for pilot in pilots])
    np.testing.assert_allclose(np.cumsum(acceptance_ratio(up, down) + target.closing_terms), running, atol=0.3)


def test_a_movie_is_not_cut_where_the_gas_goes_back_to_blocks_that_have_waited():
    def bounds(rows, c):
        lattice = Lattice((rows, 60), [rows - 2, 30], block_mm=2.0)
        model = Model(c=c, reinvasion=False)
        movie = Simulator(lattice, Model(c=100, reinvasion=False), true_field(lattice)).run([1] * 1200, 1)
        plan = make_plan(movie, lattice, model.rules)
        return window_bounds(Target.of(plan, lay_out(plan), model, Fields()), movie_starts=[100])

    rising = bounds(rows=1000, c=100)
    filling = bounds(rows=40, c=100)
    assert np.diff(rising).max() < 300 and rising[1] == 100
    assert np.diff(filling)[-1] > 800 and filling[1] == 100
    assert len(bounds(rows=40, c=0.5)) == len(rising)  # this model takes old blocks out of turn anyway


def test_what_annealing_cannot_hold_is_refused():
    with pytest.raises(InputError, match="set c = inf"):
        target_of(Model(c=1e22, reinvasion=False), [1])
    frames = np.zeros((2, 160, 160), bool)
    frames[0, -1, 0] = frames[1] = True
    plan = make_plan(Movie.from_frames(frames), Lattice((160, 160), [159, 0]), Model(reinvasion=False).rules, 0)
    with pytest.raises(InputError, match="too large to anneal"):
        lay_out(plan)


def test_a_space_that_fills_is_cut_alike_for_every_c_that_minds_the_order():
    """At c = 5, windows through it came out 800 nats too low on 6,000 steps."""
    lattice = Lattice((40, 60), [38, 30], block_mm=2.0)
    movie = Simulator(lattice, Model(c=15, reinvasion=False), true_field(lattice)).run([1] * 1200, 1)
    plan = make_plan(movie, lattice, Model(reinvasion=False).rules)
    for c in 2, 5, 15:
        target = Target.of(plan, lay_out(plan), Model(c=c, reinvasion=False), Fields())
        assert np.diff(window_bounds(target))[-1] >= 800


def filling(steps, seed, noise=None):
    """A small closed cell, and the state that made its movie."""
    lattice = Lattice((40, 100), [38, 50], block_mm=1.0)
    model = Model(c=15, reinvasion=False)
    fields = Fields(true_field(lattice), noise, seed=seed) if noise else Fields(seed=seed)
    field = fields.member(model.medium, lattice, 0)
    movie, ordering = Simulator(lattice, model, field).run_with_ordering([1] * steps, seed)
    plan = make_plan(movie, lattice, model.rules)
    target = Target.of(plan, lay_out(plan), model, fields)
    return target, true_state(target, plan, field, ordering)


def level_of(target, state):
    """The median T_e of the last blocks to be invaded."""
    thresholds = entry_pressures(target.prior, target.parts(state.astype(float))[0]) + target.prior.water
    return np.median(thresholds[target.timeline.event_rows[-300:]])


@pytest.mark.parametrize("noise", [None, 0.3])
def test_levelling_leaves_the_true_field_alone_and_restores_one_that_was_pressed_down(noise):
    target, truth = filling(1500, seed=1, noise=noise)
    blocks = target.born_in(0, target.gaps)
    quantiles = target.parts(truth)[0]
    assert not is_off_level(target.prior, quantiles, blocks)

    state = truth.copy()
    pressed = target.parts(state)[0]
    pressed **= 1.5
    error = level_of(target, truth) - level_of(target, state)
    assert is_off_level(target.prior, pressed, blocks)
    for _ in range(10):
        pressed[:] = levelled(target.prior, pressed, blocks)
    assert abs(level_of(target, truth) - level_of(target, state)) < error / 3


def test_a_pilot_finds_the_level_of_gas_that_fills_a_space(monkeypatch):
    target, truth = filling(2000, seed=2)
    window = Window(target, 0, target.gaps)

    def error():
        return level_of(target, window.pilot(target.from_the_prior(key()), key(1))["state"]) - level_of(target, truth)

    assert abs(error()) < 0.2
    monkeypatch.setattr(windows, "_LEVELLINGS", 0)
    assert error() < -0.4


def test_the_posterior_field_agrees_with_weighted_prior_draws():
    model = Model(c=15, reinvasion=False)
    target, scorer = target_of(model, [1, 2, 1])
    members = np.arange(400_000)
    weights = np.exp(scorer.log_likelihood(members)[:, 0])
    draws = np.hstack(scorer.fields.draw(model.medium, scorer.plan.blocks, members))
    expected = np.average(draws, axis=1, weights=weights)
    expected_sd = np.sqrt(np.average((draws - expected[:, None]) ** 2, axis=1, weights=weights))
    random = key()
    chains = [windows.posterior(target, windows.sketch(target, random), random) for _ in range(120)]
    mean, square = (np.mean([chain[name] for chain in chains], axis=0) for name in ("mean", "square"))
    prior = stats.pareto(5.57, scale=8.66)
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(np.nan_to_num(mean, nan=prior.mean()), expected, atol=0.2)
    np.testing.assert_allclose(np.nan_to_num(np.sqrt(square - mean**2), nan=prior.std()), expected_sd, rtol=0.25)


@pytest.mark.parametrize("settings", [{"reinvasion": False}, {}, {"stray_rate": 0.05, "mobility": 0.3}], ids=str)
@pytest.mark.parametrize("shape", [(40, 30), (12, 8, 7)])
def test_updates_keep_step_with_a_fresh_evaluation_on_a_long_movie(settings, shape):
    """After many moves, the sums that a chain has kept up are those of its state, worked out anew."""
    target, _ = target_of(Model(**settings), [1, 1, 4, 2, 9] * 25, shape=shape)
    random = key()
    sampler = Sampler(target, target.from_the_prior(random), random)
    sampler.grow(np.arange(0, target.gaps + 1, 25), 0.5)
    sampler.grow(np.array([target.gaps, 110, 85]), 0.5)
    sampler.grow(np.array([85, target.gaps]), 0.5)
    fresh = Sampler(target, sampler.state, random)
    fresh.anneal(0, target.gaps, np.ones(1))
    kept, anew = (chain.chain.steps[:, : target.steps] for chain in (sampler, fresh))
    same_option = (kept[WEIGHT_ROW] == anew[WEIGHT_ROW]) & np.isclose(
        kept[TOTAL], anew[TOTAL], rtol=1e-9
    )  # a fresh chain draws its options
    assert same_option.mean() > 0.8 if "mobility" in settings else same_option.all()
    np.testing.assert_allclose(kept[:CONSTANT, same_option], anew[:CONSTANT, same_option], atol=1e-7)


@pytest.mark.parametrize("upward", [True, False])
def test_a_saved_pass_goes_on_to_the_same_bits(upward):
    target, _ = target_of(Model(stray_rate=0.05), [3] * 10)
    window, saved = Window(target, 4, 10), []
    found = window.pilot(windows.sketch(target, key()), key(1))
    settings = Course(upward, first_schedule(), 96, 9), found["state"], found["draws"]
    whole = window.anneal(
        *settings, key(2), save=lambda state, _: saved.append({k: v.copy() for k, v in state.items()})
    )
    for state in saved[1], saved[6], saved[-1]:
        np.testing.assert_equal(window.anneal(*settings, key(2), state), whole)


@pytest.mark.parametrize("settings", [{}, {"stray_rate": 0.1, "mobility": 0.3}], ids=str)
def test_the_recorded_ordering_is_possible_and_bounds_the_evidence(settings):
    model, lattice = Model(c=5, alpha=0.85, **settings), Lattice((30, 21), [27, 10], block_mm=5.0)
    field = true_field(lattice)
    for steps in [9] * 12, [3, 3]:
        movie, ordering = Simulator(lattice, model, field).run_with_ordering(steps, 1)
        plan = make_plan(movie, lattice, model.rules)
        target = Target.of(plan, lay_out(plan), model, Fields())
        state = true_state(target, plan, field, ordering)
        sampler = Sampler(target, state, key())
        sampler.anneal(0, target.gaps, np.ones(1))
        assert len(ordering) == sum(steps) and not sampler.faults(0, target.gaps).any()
    brute = LogMeanExp.of(Scorer(plan, [model], Fields()).log_likelihood(range(400_000))).value[0]
    assert brute - 0.2 < reverse_log_weights(target, state, 600, 40, key()).mean() < brute + 0.6


@pytest.mark.parametrize("fields", ["prior", "noisy"])
def test_quantiles_become_the_priors_pressures(fields):
    target, _ = target_of(Model(), [1] * 20, fields)
    quantiles = special.expit(np.linspace(-15, 15, target.blocks))
    prior = stats.lognorm(0.1, scale=target.prior.scale) if fields == "noisy" else stats.pareto(5.57, scale=8.66)
    np.testing.assert_allclose(entry_pressures(target.prior, quantiles), prior.ppf(quantiles), rtol=1e-8)
    np.testing.assert_allclose(quantiles_of(target.prior, prior.ppf(quantiles)), quantiles, atol=1e-7)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40))
def test_a_base_is_a_density_that_covers_the_prior_whatever_it_is_fitted_to(draws):
    base = Base.fit(2000, np.array([0]), np.array([draws]))
    densities = np.exp(base.log_densities[1])
    assert densities @ np.diff(base.edges[1]) == pytest.approx(1) and densities.min() > 0.95 * PRIOR_SHARE
    quantiles = np.empty(2000)
    draw_blocks(base._replace(rows=np.ones(2000, np.int32)), np.arange(2000), quantiles, key())
    np.testing.assert_allclose((quantiles[:, None] < base.edges[1]).mean(axis=0), base.masses[1], atol=0.05)
