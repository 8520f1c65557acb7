"""Flicker, a lamp that drifts, and dark frames. Recovered movies are held against the true ones."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from hpcmfp.percolation import Model, Movie
from hpcmfp.percolation.inspection import problems_in
from hpcmfp.readers.movies import read_movie
from hpcmfp.readers.movies.changes import Changes
from hpcmfp.readers.movies.flicker import without_flicker
from hpcmfp.studies.evidence.sections.movie import MovieSection
from tests.readers.flickering import with_flicker
from tests.readers.movie_files import grown, reads_as, refused
from tests.support import as_json, simulated, succeed

pytestmark = pytest.mark.usefixtures("few_runs")


def made(model, steps, seed):
    lattice, _, movie = simulated(model, steps, seed, (50, 40), 1.0)
    return lattice, movie.to_array()


def cleaned(frames, lattice, persistence=None):
    return without_flicker(Movie.from_frames(frames).on(lattice), persistence, lattice.sources)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_lasting_changes_equal_a_debouncer(seed, persistence):
    frames = np.random.default_rng(seed).random((14, 2, 3)) < 0.5
    expected = frames.copy()
    for number in range(1, len(frames)):
        lasts = (frames[number : number + persistence] == frames[number]).all(axis=0)
        expected[number] = np.where(lasts, frames[number], expected[number - 1])
    changes = Changes(Movie.from_frames(frames))
    changes.kept = changes.lasting(persistence)
    assert_array_equal(changes.movie().to_array(), expected)
    assert_array_equal(changes.movie(4, 8).to_array(), expected[4:10])


@pytest.mark.parametrize("steps", [(1, 2), (3, 4), (0, 3), (1, 9)])
@pytest.mark.parametrize(
    "variant", [{}, {"gravity": 0}, {"alpha": 0.9}, {"stray_rate": 0.1, "mobility": 0.2}, {"reinvasion": False}]
)
def test_a_clean_movie_is_read_unchanged(variant, steps):
    for seed, c in enumerate([1, 5, 15, 100]):
        lattice, frames = made(Model(c=c, **variant), np.random.default_rng(seed).integers(*steps, 80).tolist(), seed)
        found = cleaned(frames, lattice)
        assert (found.set_aside, found.persistence, found.notes()) == (0, 1, [])
        assert_array_equal(found.movie.to_array(), frames)


@pytest.mark.parametrize("kinds", [("edge", "hole"), ("speck",), ("hole",)])
@pytest.mark.parametrize(("reinvasion", "steps"), [(False, (1, 2)), (True, (1, 2)), (False, (0, 4))])
def test_flicker_is_set_aside_by_default(reinvasion, steps, kinds):
    before = after = 0
    for seed in range(4):
        pace = np.random.default_rng(seed).integers(*steps, 150).tolist()
        lattice, truth = made(Model(reinvasion=reinvasion), pace, seed)
        shown = with_flicker(truth, seed, kinds)
        found = cleaned(shown, lattice)
        assert found.is_certain and not problems_in(found.movie, lattice)
        assert reinvasion or found.movie.invades.all()
        assert found.set_aside == found.by_block.sum() > 60
        before += (shown != truth).sum()
        wrong = found.movie.to_array() != truth
        after += wrong.sum()
        # What is left is flicker that runs into a true change, and so only shifts it a little. With re-invasion,
        # a true blip can also be taken for a false one in the same gap.
        is_near_a_change = maximum_filter1d(truth, 11, axis=0) != minimum_filter1d(truth, 11, axis=0)
        assert reinvasion or not (wrong & ~is_near_a_change)[:-1].any()
    assert after < before / 3


def test_brief_reinvasions_survive_a_steady_pace_and_are_otherwise_said_to_be_lost():
    lattice, truth = made(Model(c=1), [1] * 150, 0)
    found = cleaned(with_flicker(truth, 0), lattice)
    true_blips = len(Changes(Movie.from_frames(truth)).blips(2).gain)
    assert len(Changes(found.movie).blips(2).gain) == pytest.approx(true_blips, rel=0.2) and true_blips > 20
    lattice, truth = made(Model(), [0, 1, 2] * 50, 0)
    found = cleaned(with_flicker(truth, 0), lattice)
    assert not found.is_certain and "cannot be told apart" in found.notes()[0]


def test_heavy_flicker_is_found_among_reinvasions_at_an_uneven_pace():
    for seed in range(4):
        lattice, truth = made(Model(), np.random.default_rng(seed).poisson(4, 40).tolist(), seed)
        shown = truth ^ (with_flicker(truth, seed, share=1) != with_flicker(truth, seed + 9, share=1))
        found = cleaned(shown, lattice)
        assert found.set_aside > 80 and not found.is_certain


def test_persistence_is_obeyed():
    truth = grown(30, (12, 12))
    shown = truth.copy()
    shown[10, 0, 0] = shown[15:17, 0, 5] = shown[0, 1, 1] = shown[-1, 0, 11] = True
    shown[20] = False  # a frame that the camera dropped
    np.save("m.npy", shown)
    assert_array_equal(read_movie("m.npy").to_array(), shown)
    assert_array_equal(MovieSection(path="m.npy", source=[11, 6], persistence=1).read().movie.to_array(), shown)
    assert np.flatnonzero(read_movie("m.npy", persistence=2).to_array()[:, 0, 5]).tolist() == [15, 16]
    found = MovieSection(path="m.npy", source=[11, 6], persistence=3).read().movie.to_array()
    assert_array_equal(np.delete(found, [18, 19, 20], 0), np.delete(truth, [18, 19, 20], 0))
    assert not (found & ~truth).any()


@given(
    st.integers(0, 10**6),
    st.sampled_from([(1, 4), (4, 5), (3, 3, 3)]),
    st.sampled_from([2, 3, 12, 30]),
    st.sampled_from([None, 2, 3, 40]),
    st.sampled_from([0.01, 0.1, 0.5]),
)
def test_any_movie_stays_a_movie(seed, shape, count, persistence, noise):
    random = np.random.default_rng(seed)
    frames = np.logical_or.accumulate(random.random((count, *shape)) < 0.05) ^ (random.random((count, *shape)) < noise)
    filmed = Movie.from_frames(frames, 7)
    found = without_flicker(filmed, persistence, np.array([0]) if seed % 2 else None)
    assert (found.movie.first_frame, found.movie.gaps) == (7, count - 1)
    assert len(found.movie.blocks) + found.set_aside == len(filmed.blocks)
    again = Movie.from_frames(found.movie.to_array(), 7)
    assert again.digest() == found.movie.digest()
    assert_array_equal(again.invades, found.movie.invades)


def test_the_reported_flicker(shared):
    read = MovieSection(path=shared / "failing-cases/flicker/movie.npz", source=[60, 60]).read()
    assert read.flicker.set_aside == 70 and read.flicker.is_certain
    assert read.movie.counts(True).tolist() == [1] * 150 and read.movie.invades.all()
    assert_array_equal(read.movie.to_array()[-1], read.filmed.to_array()[-1])


GAS = np.kron(grown(40, (12, 12)), np.ones((1, 2, 2), bool))
GAS[0] = False


def filmed(light, gas=GAS, density=0.04, noise=0.002):
    random = np.random.default_rng(0)
    scene = random.uniform(900, 1000, gas.shape[1:]) * 10 ** -(density * gas + random.normal(0, noise, gas.shape))
    np.save("m.npy", (scene * np.reshape(light, (-1, 1, 1))).astype(np.uint16))


LIGHTS = {
    "dims": np.linspace(1, 0.4, 40),
    "brightens": np.linspace(1, 2.2, 40),
    "hums": np.tile([1, 1, 1, 0.45], 10),
    "drops": np.repeat([1, 0.4], 20),
}


@pytest.mark.parametrize("light", LIGHTS)
@pytest.mark.parametrize(
    ("density", "options"),
    [(0.04, {"optical_density": 0.02}), (0.3, {"threshold": 700, "invert": True}), (-0.3, {"threshold": 1400})],
)
def test_the_lamp_is_corrected_for(light, density, options):
    filmed(LIGHTS[light], density=density)
    assert "The light varies" in reads_as(GAS, "m.npy", **options)
    uncorrected = read_movie("m.npy", lamp=False, time_axis=0, **{"invert": False} | options)
    assert (uncorrected.to_array() != GAS).any()


def test_steady_light_is_left_alone_and_a_flood_is_not_the_lamp():
    gas = GAS.copy()
    gas[30:, 5:] = True
    filmed(np.ones(40), gas)
    assert "light" not in reads_as(gas, "m.npy", optical_density=0.02)


def test_dark_frames_repeat_the_one_before():
    light = np.ones(40)
    light[[0, 17, 18]] = 0.02, 0, 0.1
    filmed(light, density=0.3)
    shown = GAS[[1, *range(1, 17), 16, 16, *range(19, 40)]]
    assert "3 in all: 0, 17, 18" in reads_as(shown, "m.npy", threshold=700, invert=True)
    refused("is dark. Set movie.background_frames", "m.npy", optical_density=0.1)


def test_inspect_measures_flicker_and_light():
    _, truth = made(Model(reinvasion=False), [1] * 60, 1)
    shown = with_flicker(truth, 1)
    light = np.append(np.ones(5), np.linspace(1, 0.7, 56))
    light[30] = 0
    filmed(light, shown, density=0.3)
    Path("study.toml").write_text('[movie]\npath = "m.npy"\nsource = [47, 20]\nthreshold = 700\ninvert = true')
    account = as_json("inspect", "study.toml")
    assert account["light"]["dark_frames"] == [30]
    assert account["light"]["levels"] == pytest.approx(light, abs=0.002)
    flicker = account["flicker"]
    assert flicker["set_aside"] == sum(flicker["by_gap"]) >= 2 * sum(account["losses"]) - 2 > 20
    assert flicker["gaps_with_problems"] == 0
    assert sum(as_json("inspect", "study.toml", "--set", "movie.persistence=2")["losses"]) == 0
    text = " ".join(succeed("inspect", "study.toml").split())
    assert "set aside as flicker" in text and "Dark frames (1 in all: 30)" in text
