"""The manual's examples run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hpcmfp.percolation import Model
from hpcmfp.studies.percolation_problem import EvidenceConfig
from tests.support import ROOT, as_json, succeed


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme():
    Path("study.toml").write_text(blocks("README.md", "toml")[0])
    for line in blocks("README.md", "sh")[1].splitlines():
        succeed(*shlex.split(line, comments=True)[1:])
    assert as_json("report", "study.zarr")["converged"]
    exec(blocks("docs/store.md", "python")[0], {})
    succeed(*shlex.split(blocks("docs/reports.md", "sh")[0].splitlines()[-1])[1:])
    exec(blocks("docs/reports.md", "python")[0], {})


@pytest.mark.parametrize("script", blocks("docs/python.md", "python"), ids=["markov", "percolation"])
def test_python_scripts(script):
    Path("script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=300)


def test_every_setting_is_documented():
    sections = [EvidenceConfig.model_fields[name].annotation for name in ("movie", "fields", "estimator")]
    page = (ROOT / "docs/config.md").read_text() + (ROOT / "docs/movies.md").read_text()
    assert [key for section in (Model, *sections) for key in section.model_fields if f"| `{key}` |" not in page] == []
