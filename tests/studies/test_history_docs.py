import re
import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest

from hpcmfp.bayes_linear import latin_hypercube
from hpcmfp.studies.history.config import Match, MatchedOutput, SimulatorSection
from scripts.benchmarks import emulator, large_match
from tests.support import ROOT, as_json, blocks, succeed

PAGE = "docs/history/tutorial.md"
PROGRAM = """#!/bin/sh
for minutes in 5 15 40; do awk "BEGIN { print \\"after_$minutes =\\", $4 + (90 - $4) * exp(-$minutes * $2) }"; done
"""
ONE_WAVE = "[[waves]]\nruns = 30"


@pytest.mark.slow
def test_the_tutorial():
    config, *other_simulators = blocks(PAGE, "toml")
    model, *scripts = blocks(PAGE, "python")
    Path("model.py").write_text(model)
    Path("cooling.toml").write_text(config)
    for line in blocks(PAGE, "sh")[0].splitlines():
        succeed(*shlex.split(line)[1:])
    forecast = as_json("report", "cooling.zarr")["forecast"]["after_40"]
    assert forecast["expectation"] == pytest.approx(24.3, abs=forecast["sd"])  # a rate of 0.07 in a room at 20
    for script in scripts:
        exec(script, {})

    Path("model").write_text(PROGRAM)
    Path("model").chmod(0o755)
    first = pandas.DataFrame([0.01, 0] + [0.29, 40] * latin_hypercube(30, 2, np.random.default_rng(0)))
    runs = pandas.concat([first.set_axis(["rate", "room"], axis=1), pandas.read_csv("cooling-tables/next-design.csv")])
    for minutes in 5, 15, 40:
        runs[f"after_{minutes}"] = runs["room"] + (90 - runs["room"]) * np.exp(-minutes * runs["rate"])
    runs.to_csv("runs.csv")
    for number, line in enumerate(other_simulators):
        Path("other.toml").write_text(re.sub("function = .*", line, config.partition("[[waves]]")[0]) + ONE_WAVE)
        succeed("run", "other.toml", "--out", f"{number}.zarr", "--workers", 1)
        other = as_json("report", f"{number}.zarr")["forecast"]["after_40"]
        assert other["expectation"] == pytest.approx(forecast["expectation"], abs=forecast["sd"] / 4)


@pytest.mark.slow
def test_the_benchmarks_at_a_small_size(monkeypatch, capsys):
    monkeypatch.setattr(emulator, "RUNS", 100)
    monkeypatch.setattr(emulator, "POINTS", 1000)
    emulator.compare("ridge", emulator.ridge)
    ours, theirs = (float(row.split("|")[5]) for row in capsys.readouterr().out.splitlines())
    assert ours < theirs
    large_match.emulate(emulator.ridge, 8, 100)
    assert "within 2 sd" in capsys.readouterr().out


def test_every_setting_is_documented():
    page = (ROOT / "docs/history/config.md").read_text()
    keys = (key for section in (Match, MatchedOutput, SimulatorSection) for key in section.model_fields)
    assert [key for key in keys if f"| `{key}` |" not in page] == []
