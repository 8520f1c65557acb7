import math
from pathlib import Path

import numpy as np
import pytest
import xarray

from tests.support import KNOWN_FIELD, ROOT, as_json, refusal, succeed, write_study

pytestmark = pytest.mark.usefixtures("few_runs")

RUN = "run", "study.toml", "--out", "store"


def result_of(*settings):
    succeed(*RUN, *(["--set", *settings] if settings else []))
    return as_json("report", "store")


def test_the_reference_case_through_the_command_line(shared):
    path = shared / "reference/sip/reinvasion-five-step.npz"
    Path("study.toml").write_text(
        f'[movie]\npath = "{path}"\nsource = [22, 7]\nblock_mm = 5\n[fields]\nkind = "fixed"\npath = "{path}"'
    )
    result, case = result_of(), np.load(path)
    for key in "log_evidence", "log_evidence_mean_ordering":
        np.testing.assert_allclose([model[key] for model in result["models"]], case[key], rtol=0, atol=1e-9)
    assert (result["best"], result["best_model"]) == (100, 2)
    weights = np.exp(case["log_evidence"])
    np.testing.assert_allclose([model["posterior_probability"] for model in result["models"]], weights / weights.sum())
    assert [model["jeffreys"] for model in result["models"]] == ["decisive", "barely worth mentioning", None]
    np.testing.assert_allclose(xarray.open_zarr("store")["gap_log_probability"].sum("frame"), case["log_evidence"])


def test_a_mean_that_one_member_dominates_names_no_best():
    write_study([1] * 150, reinvasion=False)
    result = result_of()
    assert (result["best"], result["best_model"]) == (None, None)
    assert {(model["converged"], model["uncertainty"]) for model in result["models"]} == {(False, None)}
    assert "Not converged" in succeed("report", "store", "--no-html")
    assert "curves of estimates that have not converged" in succeed("report", "store")


def test_the_plain_evidence_by_frame_is_that_of_the_frames_so_far():
    write_study([1] * 3, 'method = "plain"\nmembers = 4000', reinvasion=False)
    result_of("model.c=5")
    store = xarray.open_zarr("store")
    for frame, found in enumerate(store["cumulative_log_evidence"].values[:, 0], 1):
        succeed("run", "study.toml", "--out", frame, "--set", "model.c=5", f"movie.frames=[0,{frame}]")
        assert found == pytest.approx(as_json("report", frame)["models"][0]["log_evidence"], abs=0.5)


@pytest.mark.parametrize("field", [KNOWN_FIELD, ()])
def test_a_zero_is_reported_by_frame_block_and_cause(field):
    _, _, movie = write_study([1] * 60, reinvasion=False)
    model = result_of("model.c=[15,inf]", *field)["models"][1]
    assert (model["c"], model["log_evidence"], model["converged"]) == ("inf", None, bool(field))
    zero = model["zero"]
    assert zero["blocks"] == [list(divmod(movie.blocks[zero["frame"] - 1], 21))]
    assert "c = inf" in zero["cause"]
    assert f"frame {zero['frame']}, block {tuple(zero['blocks'][0])}" in succeed("report", "store")


def test_an_impossible_movie_is_refused_with_the_ways_forward():
    write_study([1] * 10, reinvasion=False)
    frames = np.load("movie.npy")
    frames[3:, 0, 0] = True
    np.save("movie.npy", frames)
    message = refusal(*RUN)
    assert "frame 3, block (0, 0): gas appears away from the source's cluster" in message
    assert "stray_rate" in message and "movie.frames = [3, 10]" in message
    assert not Path("store").exists()
    assert result_of("movie.frames=[3,10]")["frames"] == [3, 10]


def test_all_combinations_are_ranked_together_in_the_configs_order():
    write_study([2] * 30, stray_rate=0.1)
    models = result_of("model.c=[100,15]", "model.stray_rate=[0,0.1]", "model.gravity=[9.82,0]", *KNOWN_FIELD)["models"]
    settings = [(model["c"], model["stray_rate"], model["gravity"]) for model in models]
    assert settings == [(c, s, g) for c in (100, 15) for s in (0, 0.1) for g in (9.82, 0)]
    assert all((model["log_evidence"] is None) == (model["stray_rate"] == 0) == bool(model["zero"]) for model in models)
    succeed("run", "study.toml", "--out", "alone", "--set", "model.c=15", "model.gravity=0", *KNOWN_FIELD)
    assert as_json("report", "alone")["models"][0]["log_evidence"] == models[7]["log_evidence"]
    assert 0.02 < models[6]["stray_share"] < 0.3


@pytest.mark.parametrize("config", ["fingering-growth-only", "fingering", "fluidflower"])
@pytest.mark.slow
def test_real_movies_get_finite_values(shared, config):
    settings = "estimator.method=plain", "estimator.members=2", "estimator.beam_width=4"
    succeed("run", ROOT / f"configs/{config}.toml", "--out", "store", "--set", *settings)
    assert all(math.isfinite(model["log_evidence"]) for model in as_json("report", "store")["models"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.gravty=0", "Did you mean 'gravity'"),
        ("estimator.member=5", "Did you mean 'members'"),
        ("feilds.kind=prior", "Did you mean 'fields'"),
        ("model.c=-1", "model.c = -1"),
        ("model.c=nan", "model.c = nan"),
        ("model.c=[]", "empty list"),
        ("model.neighbours=6", "4 or 8"),
        ("model.alpha=true", "model.alpha"),
        ("movie.source=[30,10]", "not a block of the 30 x 21 lattice"),
        ("movie.source=[1.5,2]", "give a block"),
        ("movie.source=[99999999999999999999,1]", "not a block"),
        ("movie.frames=[5]", "at least 2 items"),
        ("movie.source=[]", "not a block"),
        ("movie.source=floor", "top, bottom, left, right"),
        ("movie.path=nothing.npy", "No such file"),
        ("movie.frames=[0,11]", "between 0 and 10"),
        ("movie.solid=field.npy", "not binary"),
        ("fields.kind=fixed", "needs path"),
        ("fields.path=field.npy", "say kind"),
        ("estimator.members=0", "estimator.members"),
        ("study=forecast", "'evidence' or 'markov'"),
        ("seed", "section.key=value"),
    ],
)
def test_bad_settings_are_named(setting, message):
    write_study()
    assert message in refusal(*RUN, "--set", setting)
    assert not Path("store").exists()


def test_paths_are_relative_to_the_config_or_else_the_working_directory(monkeypatch):
    write_study()
    Path("study.toml").write_text("\ufeff" + Path("study.toml").read_text().replace("\n", "\r\n"))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    succeed("run", "../study.toml", "--out", "store", "--set", "fields.kind=Fixed", "--set", "fields.path=../field.npy")
    assert as_json("report", "store")["converged"]
