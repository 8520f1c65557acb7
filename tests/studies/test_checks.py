"""Whether the leader fits, what it predicts, and whether flicker matters."""

from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy import ndimage

import hpcmfp
from hpcmfp.percolation import Fields, Model, Movie, Scorer, make_plan
from tests.support import KNOWN_FIELD, as_json, refusal, succeed, write_study


def result_of(store, *settings):
    succeed("run", "study.toml", "--out", store, "--set", *settings)
    return as_json("report", store)


@pytest.mark.slow
def test_the_true_model_fits_and_one_without_buoyancy_does_not():
    write_study([2] * 40, "tolerance = 8", reinvasion=False, gravity=98.2)
    right = result_of("right", "model.c=15")
    assert right["fits"] is True and all(baseline["loses_to_leader"] for baseline in right["baselines"])
    wrong = result_of("wrong", "model.c=15", "model.gravity=0")
    assert wrong["fits"] is False and wrong["fit"]["p_value"] == 0.01
    assert "does NOT fit" in succeed("report", "wrong", "--no-html").splitlines()[2]


RULES = """
import hpcmfp
from scipy import stats

def weight(block, beta):
    return beta * block.age

older = hpcmfp.GrowthRule(weight, prior={"beta": stats.norm(0, 1)})
"""


@pytest.mark.slow
def test_a_movie_of_the_age_rule_does_not_fit_until_that_rule_is_ranked():
    lattice, _, _ = write_study(estimator="tolerance = 8", gravity=0, reinvasion=False)
    rule = hpcmfp.GrowthRule(lambda block: 0.5 * block.age)
    np.save("movie.npy", rule.simulate(lattice, [2] * 40).to_array())
    alone = result_of("alone", "model.c=2")
    by_age = alone["baselines"][1]
    assert alone["fits"] is False and by_age["beats_leader"]
    assert "A baseline, growth by age, is" in succeed("report", "alone", "--no-html").splitlines()[2]

    Path("rules.py").write_text(RULES)
    result = result_of("store", "model.c=2", "rules.older=rules.py:older")
    older = result["models"][1]
    assert (result["best"], result["fits"]) == ("older", True)
    assert older["log_evidence"] == pytest.approx(by_age["log_evidence"], abs=0.5)
    assert older["parameters"]["beta"]["lower"] < 0.5 < older["parameters"]["beta"]["upper"]
    Path("rules.py").unlink()
    succeed("report", "store")
    assert all(f'data-name="{name}"' in Path("store.html").read_text() for name in ("runs", "next-steps", "parameters"))
    assert "Wrap it: hpcmfp.GrowthRule" in refusal("plan", "study.toml", "--set", "rules.older=math:exp")


def test_the_last_frames_are_scored_given_the_others():
    write_study([2] * 10, "")
    whole = result_of("whole", "prediction.frames=3", *KNOWN_FIELD)
    earlier = result_of("earlier", "movie.frames=[0,7]", "model.reinvasion=true", *KNOWN_FIELD)
    assert whole["prediction"]["frames"] == [8, 10]
    for model, before in zip(whole["models"], earlier["models"], strict=True):
        assert model["held_out_log_probability"] == pytest.approx(model["log_evidence"] - before["log_evidence"])


@pytest.mark.parametrize("known", [True, False])
def test_the_map_of_the_next_step_is_the_probability_of_each_next_frame(known):
    """With an unknown field it must use the posterior, under which the blocks that have waited are unlikely."""
    lattice, field, movie = write_study([1] * 4, "tolerance = 1", reinvasion=False, gravity=0)
    result_of("store", "model.c=100", "prediction.steps=1", *KNOWN_FIELD[: 2 * known])
    found = xarray.open_zarr("store")["invasion_probability"].values
    frames = movie.to_array()
    model = Model(c=100, reinvasion=False, gravity=0)
    expected = np.zeros(lattice.shape)
    for block in np.flatnonzero(ndimage.binary_dilation(frames[-1]) & ~frames[-1]):
        following = frames[-1].copy()
        following.flat[block] = True
        plan = make_plan(Movie.from_frames([*frames, following]), lattice, model.rules)
        values = Scorer(plan, [model], Fields(field if known else None)).log_likelihood(range(1 if known else 50_000))
        expected.flat[block] = np.exp(values).mean()
    assert found.sum() == pytest.approx(1) and not found[expected == 0].any()
    np.testing.assert_allclose(found, expected / expected.sum(), atol=0.05 if known else 0.15)


def test_the_ranking_is_tried_with_the_flicker_kept():
    _, _, movie = write_study([1] * 60, "", reinvasion=False)
    frames = movie.to_array()
    random = np.random.default_rng(0)
    for frame in frames[2:-2:2]:
        frame.flat[random.choice(np.flatnonzero(ndimage.binary_dilation(frame) & ~frames[-1]), 1)] = True
    np.save("movie.npy", frames)
    kept = result_of("kept", "model.stray_rate=0.01", "movie.persistence=1", *KNOWN_FIELD)
    result = result_of("store", "model.stray_rate=0.01", *KNOWN_FIELD)
    check = result["flicker"]["check"]
    assert (result["best"], check["persistence"], check["changes_the_result"]) == (15, 1, True)
    assert [model["log_evidence"] for model in check["models"]] == [model["log_evidence"] for model in kept["models"]]
    assert "The result depends on that. With them kept, the leader is c = 5" in succeed("report", "store", "--no-html")
    stricter = result_of("no strays", *KNOWN_FIELD)["flicker"]["check"]
    assert (stricter["persistence"], stricter["changes_the_result"]) == (3, False)
    assert len(list(Path("no strays").glob("flicker_*"))) == 1
