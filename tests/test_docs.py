"""The manual's examples run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hpcmfp import fuse
from hpcmfp.cli.parser import build_parser
from hpcmfp.percolation import Model
from hpcmfp.studies.catchment.config import FuseSection
from hpcmfp.studies.catchment.outputs import OutputSection
from hpcmfp.studies.ensemble.config import SourcesSection
from hpcmfp.studies.evidence.percolation_problem import EvidenceConfig
from tests.support import ROOT, as_json, blocks, run_commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_evidence_tutorial():
    run_commands("docs/evidence/tutorial.md")
    annealed, plain = as_json("report", "study.zarr"), as_json("report", "plain.zarr")
    assert annealed["converged"] and annealed["best"] == 15 and not plain["converged"]
    Path("short.toml").write_text("seed = 1\n" + blocks("docs/evidence/tutorial.md", "toml")[0])
    assert as_json("plan", "short.toml", "--out", "study.zarr")  # it would refuse another study's store
    run_commands("docs/reference/reports.md")
    for page in "docs/evidence/results.md", "docs/clusters/store.md", "docs/reference/reports.md":
        for script in blocks(page, "python"):
            exec(script, {})


def test_the_ensemble_tutorial():
    run_commands("docs/ensembles/tutorial.md")
    exec(blocks("docs/ensembles/tutorial.md", "python")[0], {})
    assert as_json("report", "wide.zarr")["sets"] == 200


@pytest.mark.parametrize(
    "script", blocks("docs/reference/python.md", "python") + blocks("docs/ensembles/fuse.md", "python"), ids=len
)
def test_python_scripts(script):
    Path("script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=300)


def test_every_command_in_the_manual_parses():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [line.partition("#")[0].split()[1:] for line in lines if line.startswith("hpcmfp ")]
    assert len([build_parser().parse_args(words) for words in commands]) > 20


def test_every_link_has_a_target():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())]
    targets = [(page.parent / name if name else page, anchor) for page, name, anchor in links]
    assert [(page, anchor) for page, anchor in targets if not (page.exists() and anchor in anchors(page))] == []


@pytest.mark.parametrize(
    ("pages", "sections"),
    [
        (
            "evidence/config evidence/movies",
            [Model, *(EvidenceConfig.model_fields[n].annotation for n in ("movie", "fields", "estimator"))],
        ),
        ("ensembles/tutorial", [FuseSection, OutputSection, SourcesSection]),
    ],
)
def test_every_setting_is_documented(pages, sections):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages.split())
    named = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", text, re.MULTILINE)))
    assert [key for section in sections for key in section.model_fields if key not in named] == []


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
