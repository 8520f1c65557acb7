import re
from pathlib import Path

import pytest

from hpcmfp.cli.parser import TEMPLATES
from hpcmfp.studies.examples import write_example
from tests.support import as_json, refusal, succeed

MODEL = """
import math
def cooling(rate, room):
    return {f"after_{minutes}": room + (90 - room) * math.exp(-rate * minutes) for minutes in (5, 40)}
"""


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_new_config_is_valid_with_and_without_its_optional_settings(kind):
    if kind == "evidence":
        succeed("simulate", "--out", "movie.npz", "--set", "movie.shape=[40,30]", "movie.invasions=40")
    elif kind == "simulator":
        Path("model.py").write_text(MODEL)
    else:
        write_example("coin" if kind == "markov" else "ensemble", Path()).unlink()
    succeed("init", kind)
    assert as_json("plan", "study.toml", "--workers", 1)["tasks"] > 0
    optional = re.sub(r"^# (?!optical_density)(?=\w+ = )", "", Path("study.toml").read_text(), flags=re.MULTILINE)
    Path("study.toml").write_text(optional)
    assert as_json("plan", "study.toml", "--workers", 1)["tasks"] > 0


def test_init_replaces_nothing():
    Path("study.toml").write_text("mine")
    assert "--out" in refusal("init", "ensemble")
    assert Path("study.toml").read_text() == "mine"
