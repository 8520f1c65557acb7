import shlex
from pathlib import Path

import pytest

from hpcmfp.studies.history.config import Match, MatchedOutput, SimulatorSection
from tests.support import ROOT, as_json, succeed
from tests.test_docs import blocks

PAGE = "docs/history-matching.md"


def test_the_tutorial():
    model, *scripts = blocks(PAGE, "python")
    Path("model.py").write_text(model)
    Path("cooling.toml").write_text(blocks(PAGE, "toml")[0])
    for line in blocks(PAGE, "sh")[0].splitlines():
        succeed(*shlex.split(line)[1:])
    forecast = as_json("report", "cooling.zarr")["forecast"]["after_40"]
    assert forecast["expectation"] == pytest.approx(24.3, abs=forecast["sd"])  # a rate of 0.07 in a room at 20
    for script in scripts:
        exec(script, {})


def test_every_setting_is_documented():
    page = (ROOT / "docs/history-config.md").read_text()
    keys = (key for section in (Match, MatchedOutput, SimulatorSection) for key in section.model_fields)
    assert [key for key in keys if f"| `{key}` |" not in page] == []
