"""Stores that version 0.1 (commit 91489a5) wrote, packed with their configs and the JSON that it printed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hpcmfp
from tests.support import ROOT, as_json, refusal, succeed


@pytest.fixture(autouse=True)
def _unpack(_work_in_a_scratch_folder):
    shutil.unpack_archive(ROOT / "tests/format_1/stores.tar.xz", filter="data")


@pytest.mark.parametrize("name", ["annealed", "plain", "markov", "ensemble", "history", "simulator"])
def test_a_store_opens_whole(name):
    printed = json.loads(Path(f"{name}.json").read_text())
    assert as_json("report", f"{name}.zarr") == hpcmfp.load(f"{name}.zarr") == printed
    assert as_json("status", f"{name}.zarr")["complete"]
    succeed("report", f"{name}.zarr")
    assert "<img" in Path(f"{name}.zarr.html").read_text()


def test_stored_emulators_predict_as_they_did():
    before = json.loads(Path("region.json").read_text())
    region = hpcmfp.load_region("simulator.zarr")
    points = np.array(before["points"])
    expectation, variance = region.cuts[-1].targets["after_5"].emulator.predict(points)
    assert region.contains(points).tolist() == before["contains"]
    np.testing.assert_allclose(expectation, before["expectation"], rtol=1e-8)
    np.testing.assert_allclose(variance, before["variance"], rtol=1e-4, atol=1e-9)


def test_old_annealed_results_carry_a_warning_and_are_not_built_on():
    assert "Run the study again" in succeed("report", "annealed.zarr", "--no-html")
    assert "Run the study again" not in succeed("report", "plain.zarr", "--no-html")
    assert "version" in refusal("run", "evidence.toml", "--out", "annealed.zarr")


def test_an_old_plain_store_takes_more_members():
    for store in "plain.zarr", "fresh.zarr":
        succeed("run", "evidence.toml", "--out", store, "--set", "estimator.members=32")
    old, fresh = (hpcmfp.load(store).to_xarray()["log_evidence"] for store in ("plain.zarr", "fresh.zarr"))
    np.testing.assert_allclose(old, fresh, rtol=1e-9)
