from datetime import date, datetime
from pathlib import Path

import numpy as np
import pytest

from hpcmfp.config import Count, Section, load, validate
from hpcmfp.errors import InputError
from hpcmfp.forcing.periods import Period


class Wave(Section):
    runs: Count = 1
    window: Period | None = None


class Study(Section):
    outputs: dict[str, Period] | None = None
    waves: list[Wave] | int = 1


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"outputs": {"peak flow": {"strat": 1}}}, "Unknown key 'strat' in [outputs.peak flow]. Did you mean 'start'?"),
        ({"waves": [{}, {"window": {"ned": 1}}]}, "Unknown key 'ned' in [waves[2].window]. Did you mean 'end'?"),
        ({"waves": [{}, {"runs": 0}]}, "waves[2].runs = 0: Input should be greater than or equal to 1."),
        ({"outputs": {"peak": {"end": "01/02/2003"}}}, "outputs.peak.end = 01/02/2003: give a date with the year"),
        ({"outputs": {"peak": {"start": "2003-01-02", "end": "2003-01-01"}}}, "outputs.peak: start (2003-01-02) is"),
        ({"outputs": {"peak": 3}}, "outputs.peak = 3: give a section with keys from start, end."),
    ],
)
def test_errors_name_nested_keys(raw, message):
    with pytest.raises(InputError) as refusal:
        validate(Study, raw)
    assert str(refusal.value).startswith(message)


def test_nested_paths_are_relative_to_the_config():
    Path("folder").mkdir()
    Path("folder/study.toml").write_text('[a.b]\npath = "b.csv"\nc = [{ path = "c.csv" }]\nd.path = "d.csv"')
    section = load("folder/study.toml", ["a.b.d.path=e.csv"])["a"]["b"]
    assert section == {"path": "folder/b.csv", "c": [{"path": "folder/c.csv"}], "d": {"path": "e.csv"}}


def test_settings_leave_the_callers_mapping_alone():
    config = {"a": {"b": {"c": 1}}}
    assert (load(config, ["a.b.c=2"]), config) == ({"a": {"b": {"c": 2}}}, {"a": {"b": {"c": 1}}})


@pytest.mark.parametrize(
    ("end", "stop"), [(date(2003, 1, 2), 48), ("2003-01-02", 48), (datetime(2003, 1, 2), 25), ("2003-01-02 06:00", 31)]
)
def test_a_date_as_end_includes_its_day(end, stop):
    period = Period(start="2003-01-01T03:00", end=end)
    assert period.steps(np.arange("2003-01-01", "2003-01-05", dtype="M8[h]").astype("M8[s]")) == slice(3, stop)
    assert Period(**period.model_dump(mode="json")) == period


def test_a_simulators_files_are_relative_to_the_config():
    Path("folder").mkdir()
    Path("folder/study.toml").write_text('[simulator]\nfunction = "model.py:run"\ncommand = "run model.py:main"')
    expected = {"function": "folder/model.py:run", "command": "run model.py:main", "folder": "folder"}
    assert load("folder/study.toml")["simulator"] == expected


def test_a_users_own_name_is_no_path():
    Path("folder").mkdir()
    Path("folder/study.toml").write_text('[models]\nbackground = "models.py:noise"\nsolid = "package:solid"')
    assert load("folder/study.toml", ["inputs.background=[0,2]"]) == {
        "models": {"background": "folder/models.py:noise", "solid": "package:solid"},
        "inputs": {"background": [0, 2]},
    }
