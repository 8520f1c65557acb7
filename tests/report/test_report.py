import csv
import json
import pickle
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.special import logsumexp

import hpcmfp
from hpcmfp.batch.store.store import Store
from hpcmfp.report import contents
from hpcmfp.report.provenance import toml_lines
from hpcmfp.report.render.parts import Plot
from tests.support import KNOWN_FIELD, as_json, succeed, write_study
from tests.support import hpcmfp as command

pytestmark = pytest.mark.usefixtures("few_runs")

RUN = "run", "study.toml", "--out", "store"
NAMES = "<script>document.title = 'run'</script>", "=1+1", r"_costs $\oops$ 5 €, [bold]"


def parts(kind):
    found = [part for section in contents.sections(Store("store")) for part in section.parts if isinstance(part, kind)]
    assert len({part.name for part in found}) == len(found)
    return {part.name: part for part in found}


def drawn(name):
    figure = Figure(layout="constrained")
    parts(Plot)[name].draw(figure)
    return figure


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def coin(names=("fair", "loaded")):
    models = {
        name: hpcmfp.MarkovModel(lambda before, after, p=0.5 - place / 4: p if after == before else 1 - p)
        for place, name in enumerate(names)
    }
    return hpcmfp.run({"study": "markov", "data": {"states": ["$a", "b", "b", "$a"]}, "models": models}, "store")


def test_an_annealed_study_is_reported_from_its_store_alone(browser):
    _, _, movie = write_study([1] * 12, "budget = 3e6", reinvasion=False)
    succeed(*RUN, "--set", "model.c=[5,100]")
    Path("movie.npy").unlink()
    succeed("report", "store", "--tables", "out")

    page, requests = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("store.html").resolve().as_uri())
    figures = page.locator("figure:has(img)").evaluate_all("all => all.map(figure => figure.dataset.name)")
    expected = "ranking evidence-by-c runs fit simulations next-steps by-frame costs entry-pressure annealing"
    assert figures == expected.split()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 500)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert movie.digest() in page.inner_text("body") and "Neal 2001" in page.inner_text("body")
    assert tomllib.loads(page.inner_text("pre"))["model"]["c"] == [5, 100]

    models, store = as_json("report", "store")["models"], xarray.open_zarr("store")
    assert [float(row["ln evidence"]) for row in rows("out/ranking.csv")] == [m["log_evidence"] for m in models]
    assert float(rows("out/rounds.csv")[-1]["ln evidence"]) == pytest.approx(models[1]["log_evidence"])
    field = store["entry_pressure_mean"].values[store["model_log_evidence"].values.argmax()]
    learned = {(int(row["row"]), int(row["column"])): row["mean"] for row in rows("out/entry-pressure.csv")}
    assert set(zip(*np.divmod(movie.blocks, 21), strict=True)) <= set(learned)
    assert all(np.float32(mean) == field[block] for block, mean in learned.items())


def test_the_maps_show_the_movie_and_its_costs():
    _, _, movie = write_study([1] * 25, reinvasion=False)
    succeed(*RUN, "--set", "model.c=[15,inf]", "movie.frames=[5,25]", *KNOWN_FIELD)
    frames, scores = movie.to_array(), xarray.open_zarr("store")["gap_log_probability"].values[:, 0]
    observed, _, certain = (axes.images[0].get_array() for axes in drawn("simulations").axes[:3])
    np.testing.assert_array_equal(observed.filled(-1), np.where(frames[-1], 5 + frames[5:].argmax(0), -1))
    assert sorted(certain.compressed()) == [5] * 6 + list(range(6, 26))
    uniform = [-np.log(ndimage.binary_dilation(frame).sum() - frame.sum()) for frame in frames[5:-1]]
    costs = drawn("costs").axes[0].images[0].get_array().ravel()[movie.blocks[5:]]
    np.testing.assert_allclose(costs, uniform - scores)
    assert [text.get_text() for text in drawn("ranking").axes[0].texts] == ["impossible"]


@pytest.mark.parametrize(
    "changes",
    [
        ("model.c=inf", *KNOWN_FIELD),
        ("model.c=[1,5,15,inf]", "model.reinvasion=[true,false]", "model.stray_rate=[0,0.1]", *KNOWN_FIELD),
        (
            "movie.path=deep.npy",
            "movie.source=bottom",
            "model.c=15",
            "estimator.method=annealed",
            "estimator.budget=3e6",
        ),
    ],
    ids=["impossible", "many", "3D"],
)
@pytest.mark.slow
def test_unusual_studies_get_a_page(changes):
    write_study([2] * 20, reinvasion=False)
    succeed(
        "simulate",
        "--out",
        "deep.npy",
        "--set",
        "movie.shape=[6,5,5]",
        "movie.source=bottom",
        "movie.invasions=9",
        "model.reinvasion=false",
    )
    succeed(*RUN, "--set", *changes)
    succeed("report", "store")
    page = Path("store.html").read_text()
    assert page.count("<img") == len(parts(Plot)) > 0
    assert all(model["label"] in page for model in as_json("report", "store")["models"])


def test_an_unfinished_study_shows_what_is_done():
    write_study(estimator="members = 64\nchunk_size = 16")
    succeed(*RUN)
    values = xarray.open_zarr("store")["log_evidence"].values
    shutil.rmtree("store/log_evidence/c/3")
    assert "provisional" in succeed("report", "store", "--tables", "out")
    found = [float(row["ln evidence"]) for row in rows("out/so-far.csv")]
    np.testing.assert_allclose(found, logsumexp(values[:48], axis=0) - np.log(48))
    assert "not finished" in Path("store.html").read_text() and list(parts(Plot)) == ["simulations"]


def test_users_text_stays_text(browser):
    coin(NAMES)
    printed = succeed("report", "store", "--tables", "out", "--figures", "out", "--format", "PDF")
    page = browser.new_page()
    page.goto(Path("store.html").resolve().as_uri())
    assert page.locator("script").count() == 0
    assert all(name in printed and name in page.inner_text("table") for name in NAMES)
    assert [row["model"] for row in rows("out/ranking.csv")] == [NAMES[0], "'=1+1", NAMES[2]]
    assert Path("out/ranking.pdf").read_bytes().startswith(b"%PDF")


def test_only_earlier_reports_are_replaced():
    coin()
    for name in "store.html", "ranking.csv":
        Path(name).write_text("mine")
    for _ in range(2):
        succeed("report", "store", "--figures", "figures")
    assert sorted(path.name for path in Path().glob("*.html")) == ["store-2.html", "store.html"]
    for option in ("--html", "store.html"), ("--tables", "."):
        assert "--overwrite" in refusal_after_printing("report", "store", *option)
    assert Path("store.html").read_text() == Path("ranking.csv").read_text() == "mine"
    assert [path.name for path in Path().glob("*.csv")] == ["ranking.csv"]
    succeed("report", "store", "--tables", ".", "--overwrite", "--no-html")
    assert len(rows("ranking.csv")) == 2


def refusal_after_printing(*arguments):
    outcome = command(*arguments)
    assert outcome.code == 2
    return outcome.err


def test_the_result_is_the_json_and_displays_in_a_notebook():
    result = coin()
    assert json.loads(json.dumps(result)) == as_json("report", "store") == hpcmfp.load("store")
    assert pickle.loads(pickle.dumps(result)).store == result.store
    assert "Best model: loaded" in result._repr_html_() and "<body" not in result._repr_html_()
    np.testing.assert_allclose(result.to_xarray()["model_log_evidence"], np.log([1 / 8, 9 / 64]))


def test_json_imports_nothing_heavy_and_writes_nothing():
    coin()
    line = [sys.executable, "-X", "importtime", "-m", "hpcmfp", "report", "store", "--json"]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert not any(f" {name}\n" in imports for name in ("matplotlib", "numba", "distributed", "pandas"))
    assert [path.name for path in Path().iterdir()] == ["store"]


_VALUES = st.integers(-9, 9) | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.text()


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.text(), st.recursive(_VALUES, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=6)
    )
)
def test_the_config_is_shown_as_toml(config):
    assert tomllib.loads("\n".join(toml_lines(config))) == config
