from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy.special import logsumexp

from hpcmfp.percolation import Fields, Model, Scorer, Simulator, make_plan
from tests.support import as_json, refusal, simulated, succeed

pytestmark = pytest.mark.usefixtures("few_runs")

MODEL = Model(c=5)
RUN = "run", "study.toml", "--out", "store"


def write_replicates(experiments, rest):
    sections = []
    for number, (lattice, movie) in enumerate(experiments):
        np.save(f"movie{number}.npy", movie.to_array())
        source = list(lattice.position(lattice.sources[0]))
        sections.append(f'[[movie]]\npath = "movie{number}.npy"\nsource = {source}\nblock_mm = {lattice.block_mm}\n')
    Path("study.toml").write_text("".join(sections) + rest)


def by_member(lattice, movie, models=(MODEL,), members=100_000):
    """As (member, model). A member is the same field for every movie."""
    return Scorer(make_plan(movie, lattice, models[0].rules), models, Fields()).log_likelihood(range(members))


def log_mean(values):
    return logsumexp(values, b=1 / values.size)


def assert_near(found, expected):
    assert abs(found["log_evidence"] - expected) < 1.5 * found["uncertainty"] + 0.05


def two_cells():
    first = simulated(MODEL, [1, 2, 1], 1)
    second = simulated(MODEL, [2, 2], 2, (12, 9, 5), 5.0)
    return [(lattice, movie) for lattice, _, movie in (first, second)]


@pytest.mark.slow
def test_movies_with_their_own_fields_multiply():
    experiments = two_cells()
    write_replicates(experiments, "[model]\nc = 5\nreinvasion = true\n[estimator]\ntolerance = 0.3")
    succeed(*RUN)
    result = as_json("report", "store")
    each = [log_mean(by_member(*experiment)) for experiment in experiments]
    assert_near(result["models"][0], sum(each))
    for movie, expected in zip(result["movies"], each, strict=True):
        assert_near(movie["models"][0], expected)
    store = xarray.open_zarr("store")
    assert store["gap_movie"].values.tolist() == [1, 1, 1, 2, 2]
    assert store["entry_pressure_mean_2"].shape == (1, 12, 9, 5) and store["invasion_probability"].shape == (12, 9, 5)
    assert "2: movie1.npy" in succeed("report", "store")
    assert all(f'data-name="{name}"' in Path("store.html").read_text() for name in ("runs", "runs-2", "costs-2"))
    assert [movie["shape"] for movie in as_json("inspect", "study.toml")["movies"]] == [[30, 21], [12, 9, 5]]


@pytest.mark.slow
def test_an_inferred_setting_is_shared_and_also_found_for_each_movie():
    experiments = two_cells()
    model = "[model]\nc = {between = [0.5, 5]}\nreinvasion = true\n"
    write_replicates(experiments, f"{model}[estimator]\ntolerance = 0.5")
    succeed(*RUN)
    result = as_json("report", "store")
    models = [Model(c=c) for c in np.geomspace(0.5, 5, 17)[1::2]]
    each = np.array([logsumexp(by_member(*pair, models, 100_000), axis=0, b=1 / 100_000) for pair in experiments])
    assert_near(result["models"][0], log_mean(each.sum(axis=0)))
    for movie, by_c in zip(result["movies"], each, strict=True):
        assert_near(movie["models"][0], log_mean(by_c))
        assert 0.5 < movie["models"][0]["parameters"]["c"]["median"] < 5
    assert "c = " in succeed("report", "store", "--no-html").partition("Replicates")[2]


def test_repeats_in_one_cell_share_a_field():
    model = Model(c=15, reinvasion=False)
    lattice, field, _ = simulated(model, [1])
    experiments = [(lattice, Simulator(lattice, model, field).run([1, 2, 1], seed)) for seed in (1, 2)]
    write_replicates(experiments, "[model]\nc = 15\n[fields]\nshared = true\n[estimator]\ntolerance = 0.3")
    succeed(*RUN)
    result = as_json("report", "store")
    first, second = (by_member(*experiment, [model], 400_000) for experiment in experiments)
    assert log_mean(first + second) > log_mean(first) + log_mean(second) + 1
    assert_near(result["models"][0], log_mean(first + second))
    assert_near(result["movies"][1]["models"][0], log_mean(second))
    assert "gain" in succeed("report", "store", "--no-html")


def test_faults_name_their_movie():
    experiments = two_cells()
    write_replicates(experiments, "")
    assert "movie 2 has (12, 9, 5)" in refusal(*RUN, "--set", "fields.shared=true")
    assert "same, and would count twice" in refusal(*RUN, "--set", "movie.path=movie0.npy", "movie.source=[27,10]")
    frames = np.load("movie1.npy")
    frames[-1, 0, 0, 0] = True
    np.save("movie1.npy", frames)
    assert "movie 2, frame 2, block (0, 0, 0)" in refusal(*RUN)
    Path("study.toml").write_text(Path("study.toml").read_text() + "coarsen = 0")
    assert "movie[2].coarsen" in refusal(*RUN)
