"""The manual's examples run as they are written."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import hpcmfp
from hpcmfp import fuse
from hpcmfp.cli.parser import build_parser
from hpcmfp.percolation import Fields, Model, Movie, Scorer, make_plan
from hpcmfp.studies.catchment.config import FuseSection
from hpcmfp.studies.catchment.outputs import OutputSection
from hpcmfp.studies.ensemble.config import SourcesSection
from hpcmfp.studies.evidence.sections.config import EvidenceConfig
from hpcmfp.studies.evidence.sections.movie import MovieSection
from tests.support import ROOT, as_json, blocks, run_commands, succeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.slow
def test_the_evidence_tutorial():
    run_commands("docs/evidence/tutorial.md")
    annealed, plain = as_json("report", "study.zarr"), as_json("report", "plain.zarr")
    interval = annealed["models"][0]["parameters"]["c"]
    assert annealed["converged"] and annealed["fits"] and interval["lower"] < 15 < interval["upper"]
    assert as_json("report", "ranked.zarr")["best"] == 15 and not plain["converged"]
    Path("short.toml").write_text("seed = 1\n" + blocks("docs/evidence/tutorial.md", "toml")[0])
    assert as_json("plan", "short.toml", "--out", "study.zarr")  # it would refuse another study's store
    run_commands("docs/reference/reports.md")
    for page in "docs/evidence/results.md", "docs/clusters/store.md", "docs/reference/reports.md":
        for script in blocks(page, "python"):
            exec(script, {})


@pytest.mark.slow
def test_the_ensemble_tutorial():
    run_commands("docs/ensembles/tutorial.md")
    exec(blocks("docs/ensembles/tutorial.md", "python")[0], {})
    assert as_json("report", "wide.zarr")["sets"] == 200
    design = blocks("docs/ensembles/tutorial.md", "toml")[0]
    Path("demo/calibrate.toml").write_text(Path("demo/study.toml").read_text().replace("[design]\nsets = 16", design))
    brief = "fuse.structure=17", "design.starts=4", "perturbations.count=8"
    assert "validation" in succeed("run", "demo/calibrate.toml", "--out", "best.zarr", "--set", *brief)


@pytest.mark.parametrize(
    "script", blocks("docs/reference/python.md", "python") + blocks("docs/ensembles/fuse.md", "python"), ids=len
)
@pytest.mark.slow
def test_python_scripts(script):
    Path("script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=300)


def test_the_worked_gap():
    """Its numbers come from scoring each move as a movie of its own, and its evidence from both estimators."""
    page = "docs/contributing/gap.md"
    example = {}
    exec(blocks(page, "python")[0], example)
    lattice, model, field = (example[name] for name in ("lattice", "model", "field"))

    def probability(*lower_rows, fields=None, members=1):
        movie = Movie.from_frames([[[0, 0, 0], row] for row in lower_rows])
        scorer = Scorer(make_plan(movie, lattice, model.rules), [model], fields or Fields(field))
        return np.exp(scorer.log_likelihood(range(members))).mean()

    first, left, right, both = [0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]
    moves = [probability(*pair) for pair in [(first, left), (first, right), (left, both), (right, both)]]
    paths = [probability(first, left, both), probability(first, right, both)]
    moved = probability(right, both, fields=Fields(np.where(field == 5, 8, field)))
    evidence = probability(first, both, fields=Fields(), members=100_000)
    text = (ROOT / page).read_text()
    drawing = (ROOT / "docs/figures/gap.svg").read_text()
    shown = [f"{move:.3f}" for move in moves]
    assert re.findall(r">(0\.\d+)<", drawing) == re.findall(r"(0\.\d+) \|", text) == shown
    expected = {f"{value:.3f}" for value in (*moves, *paths, sum(paths), moved)} | {f"{evidence:.2f}"}
    assert set(re.findall(r"\b0\.\d+", text)) == expected
    assert f"{paths[0] / sum(paths):.0%} of the time" in text

    np.save("movie.npy", example["movie"].to_array())
    study = {"movie": {"path": "movie.npy", "source": [1, 1]}, "model": model.model_dump(exclude_unset=True)}
    [annealed] = hpcmfp.run(study, "store", workers=1)["models"]
    assert annealed["log_evidence"] == pytest.approx(np.log(evidence), abs=annealed["uncertainty"] + 0.01)


def test_the_files_that_contributors_are_sent_to_exist():
    text = "".join(page.read_text() for page in (ROOT / "docs/contributing").glob("*.md"))
    named = set(re.findall(r"`([\w/]+\.py)`", text))
    sources = [f"/{file.relative_to(ROOT)}" for folder in ("hpcmfp", "tests") for file in (ROOT / folder).rglob("*.py")]
    assert len(named) > 20
    assert [name for name in named if not any(source.endswith(f"/{name}") for source in sources)] == []


def test_every_command_in_the_manual_parses():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [line.partition("#")[0].split()[1:] for line in lines if line.startswith("hpcmfp ")]
    assert len([build_parser().parse_args(words) for words in commands]) > 20


def test_every_link_has_a_target():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())]
    targets = [(page.parent / name if name else page, anchor) for page, name, anchor in links]
    assert [page for page, _ in targets if not page.exists()] == []
    assert [(page, anchor) for page, anchor in targets if anchor and anchor not in anchors(page)] == []


@pytest.mark.parametrize(
    ("pages", "sections"),
    [
        (
            "evidence/config evidence/movies",
            [
                Model,
                MovieSection,
                *(EvidenceConfig.model_fields[n].annotation for n in ("fields", "estimator", "prediction")),
            ],
        ),
        ("ensembles/config", [FuseSection, OutputSection, SourcesSection]),
    ],
)
def test_every_setting_is_documented(pages, sections):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages.split())
    named = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", text, re.MULTILINE)))
    assert [key for section in sections for key in section.model_fields if key not in named] == []


def test_the_api_reference_has_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text()
    listed = re.findall(r"^\.\. \w+:: ([\w.]+)", page, re.MULTILINE)
    packages = hpcmfp, hpcmfp.percolation, hpcmfp.fuse, hpcmfp.bayes_linear
    public = [f"{package.__name__}.{name}" for package in packages for name in package.__all__]
    assert [name for name in public if name not in listed and not inspect.ismodule(resolve_name(name))] == []


def test_the_documented_ranges_of_fuse():
    rows = re.findall(
        r"^\| (`.*?`) \|.*?\| (-?[\d.,]+) to (-?[\d.,]+) \|",
        (ROOT / "docs/ensembles/fuse.md").read_text(),
        re.MULTILINE,
    )
    pairs = {names: tuple(float(limit.replace(",", "")) for limit in limits) for names, *limits in rows}
    documented = {name: pair for names, pair in pairs.items() for name in re.findall(r"\w+", names)}
    assert documented == {
        name: pair for each in fuse.structures() for name, pair in fuse.ranges(each, snow=True).items()
    }


@pytest.mark.slow
def test_the_real_movie_is_made_as_the_tutorial_says(shared):
    page = "docs/evidence/real-movie.md"
    Path("fingering.mp4").symlink_to(shared / "movies/fingering.mp4")
    exec(blocks(page, "python")[0], {"__name__": "tutorial"})
    made, published = (np.load(folder / "fingering-growth-only.npz")["movie"] for folder in (Path(), shared / "movies"))
    np.testing.assert_array_equal(made, published)
    Path("fingering.toml").write_text(blocks(page, "toml")[0])
    assert sum(as_json("inspect", "fingering.toml")["invasions"]) == 3520
