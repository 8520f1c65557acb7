"""Inferred settings, against sums over grids of them."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy.special import logsumexp

from hpcmfp.percolation import Fields, Model, Scorer, make_plan
from tests.support import KNOWN_FIELD, as_json, refusal, succeed, write_study

pytestmark = pytest.mark.usefixtures("few_runs")


def result_of(store, *settings):
    succeed("run", "study.toml", "--out", store, "--set", *settings)
    return as_json("report", store)


def between(**ranges):
    return [f"model.{name}={{between = {list(ends)}}}" for name, ends in ranges.items()]


def on_a_grid(movie, lattice, fields, settings, ranges, points, members=1):
    """Each setting's values, and ln P(frames so far) as (gap, *settings)."""
    axes = {name: np.geomspace(*ends, 2 * points + 1)[1::2] for name, ends in ranges.items()}
    models = [Model(**settings | dict(zip(axes, values, strict=True))) for values in product(*axes.values())]
    plan = make_plan(movie, lattice, models[0].rules)
    groups = [[model] for model in models] if "alpha" in ranges else [models]
    by_gap = np.concatenate([Scorer(plan, group, fields).by_gap(range(members))[0] for group in groups], axis=2)
    running = logsumexp(np.cumsum(by_gap, axis=1), axis=0, b=1 / members)
    return axes, running.reshape(-1, *[points] * len(axes))


def assert_agrees(found, axes, log_likelihood):
    expected = logsumexp(log_likelihood, b=1 / log_likelihood.size)
    assert found["converged"] and abs(found["log_evidence"] - expected) < 1.5 * found["uncertainty"]
    weights = np.exp(log_likelihood - log_likelihood.max())
    for axis, (name, values) in enumerate(axes.items()):
        marginal = np.moveaxis(weights, axis, 0).reshape(len(values), -1).sum(axis=1)
        below = np.append(0, np.cumsum(marginal)) / marginal.sum()
        edges = np.append(values, values[-1] ** 2 / values[-2]) / np.sqrt(values[1] / values[0])
        median, lower, upper = np.interp(list(found["parameters"][name].values()), edges, below)
        assert abs(median - 0.5) < 0.15 and lower < 0.08 and upper > 0.92


def test_c_and_an_unknown_field_are_integrated_out():
    lattice, _, movie = write_study([1, 2, 2, 1], "tolerance = 0.4", reinvasion=False, gravity=0)
    result = result_of("store", *between(c=(0.5, 200)), "prediction.frames=1")
    (found,) = result["models"]
    axes, running = on_a_grid(
        movie, lattice, Fields(), {"reinvasion": False, "gravity": 0}, {"c": (0.5, 200)}, 16, 40_000
    )
    assert_agrees(found, axes, running[-1])
    assert found["held_out_log_probability"] == pytest.approx(logsumexp(running[-1]) - logsumexp(running[-2]), abs=0.5)
    assert (found["label"], result["best"]) == ("c in [0.5, 200]", found["parameters"]["c"]["median"])
    assert xarray.open_zarr("store")["parameter_name"].values.tolist() == ["c"]
    assert "95% interval" in succeed("report", "store", "--no-html").splitlines()[2]


@pytest.mark.parametrize(
    ("ranges", "points"),
    [
        ({"c": (1, 100), "stray_rate": (0.01, 0.5)}, 24),
        ({"mobility": (0.02, 0.9), "rule_probability": (0.3, 1)}, 24),
        ({"alpha": (0.5, 1)}, 200),
    ],
)
def test_settings_are_inferred_alone_or_together(ranges, points):
    settings = {"stray_rate": 0.1, "mobility": 0.3, "alpha": 0.9, "rule_probability": 0.7}
    lattice, field, movie = write_study([2] * 12, "tolerance = 0.5", **settings)
    (found,) = result_of("store", "model.c=15", *between(**ranges), *KNOWN_FIELD)["models"]
    axes, running = on_a_grid(movie, lattice, Fields(field), settings, ranges, points)
    assert_agrees(found, axes, running[-1])


def test_the_plain_method_draws_the_settings_with_each_member():
    lattice, field, movie = write_study([1] * 20, "members = 600", reinvasion=False)
    (found,) = result_of("store", *between(c=(0.5, 200)), *KNOWN_FIELD)["models"]
    axes, running = on_a_grid(movie, lattice, Fields(field), {"reinvasion": False}, {"c": (0.5, 200)}, 64)
    assert_agrees(found, axes, running[-1])
    lost = result_of("prior fields", *between(c=(0.5, 200)))
    assert (lost["converged"], lost["models"][0]["parameters"], lost["fits"]) == (False, {}, None)
    assert "could not be checked" in succeed("report", "prior fields")


def test_an_edge_is_pointed_out():
    write_study([1] * 40, "", reinvasion=False)
    (told,) = result_of("range", *between(c=(0.5, 3)), *KNOWN_FIELD)["cautions"]
    assert "upper end of its range, 3" in told and told in succeed("report", "range", "--no-html")
    (told,) = result_of("list", "model.c=[0.5,1,3]", *KNOWN_FIELD)["cautions"]
    assert "highest c that is listed, 3" in told
    assert result_of("inside", "model.c=[1,15,1000]", *KNOWN_FIELD)["cautions"] == []


def test_a_setting_without_effect_is_not_computed_twice():
    write_study([1] * 8, "tolerance = 3", reinvasion=False)
    result = result_of("store", "model.c=15", "model.alpha=[0.5,0.7]", *between(rule_probability=(0.25, 1)))
    first, second = result["models"]
    assert (result["best_model"], second["same_as"], second["log_evidence"]) == (0, 0, first["log_evidence"])
    assert not list(Path("store").glob("round*/model1")) and "log_occam_factor" not in first
    assert first["parameters"]["rule_probability"]["median"] == pytest.approx(0.5)
    assert [told.partition(" has no effect")[0] for told in result["cautions"]] == ["alpha", "rule_probability"]
    succeed("report", "store")


def test_nothing_is_inferred_from_a_still_movie():
    _, _, movie = write_study(estimator="")
    np.save("movie.npy", movie.to_array()[[-1, -1]])
    assert "No block is invaded" in refusal("run", "study.toml", "--out", "store", "--set", *between(c=(1, 10)))
    assert [model["log_evidence"] for model in result_of("listed", "model.c=[1,10]")["models"]] == [0, 0]
    succeed("report", "listed")


def test_a_movie_without_losses_gets_the_model_without_reinvasion():
    write_study(reinvasion=False)
    stated = result_of("stated", *KNOWN_FIELD)
    Path("study.toml").write_text(Path("study.toml").read_text().replace("reinvasion = false", ""))
    assert result_of("unset", *KNOWN_FIELD) == stated
    forced = result_of("forced", "model.reinvasion=true", *KNOWN_FIELD)
    assert forced["models"][1]["log_evidence"] < stated["models"][1]["log_evidence"] - 1


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("model.c={between = [200, 1]}", "lower end first"),
        ("model.stray_rate={between = [0, 0.5]}", "above 0"),
        ("model.c={between = [1, inf]}", "finite"),
        ("model.c={between = [1]}", "model.c.between"),
        ("model.c={betwen = [1, 2]}", "between"),
        ("model.alpha={between = [0.5, 2]}", "model.alpha = 2"),
        ("model.gravity={between = [1, 2]}", "cannot be inferred"),
        ("prediction.frames=11", "only 10 follow"),
    ],
)
def test_a_faulty_range_is_refused(setting, words):
    write_study()
    assert words in refusal("run", "study.toml", "--out", "store", "--set", setting)
    assert not Path("store").exists()
