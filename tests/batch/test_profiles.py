"""What can be checked of profiles and job scripts without SLURM."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcmfp import InputError
from hpcmfp.batch.slurm import calls
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.batch.store.store import Round
from tests.support import ROOT, as_json, refusal, write_study

RAW = {"kind": "slurm", "jobs": 2, "cores": 4, "memory": "1GB"}


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from([" ", "'", '"', "$HOME", "$(echo x)", "`echo y`", ";", "#", "%j", "é", "*"]), min_size=1)
)
def test_paths_reach_the_commands_as_they_are(parts):
    Path("show.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    store = Path.cwd() / f"a{''.join(parts)[:60]} b"
    profile = Profile(RAW | {"python": f"{sys.executable} -S show.py", "local_directory": str(store)}, store)
    driver, workers = (
        json.loads(subprocess.check_output(["bash"], input=script, text=True))
        for script in profile.scripts(submitting=True).values()
    )
    assert driver == ["-m", "hpcmfp", "drive", str(store)]
    assert str(store) in workers and f"--tls-key={store}-jobs/.keys-{slurm.tag(store)}/key.pem" in workers


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queue": "main\necho"}, "one line"),
        ({"walltime": "2h"}, "02:00:00"),
        ({"walltime": 120}, "in quotes"),
        ({"memory": 8}, "needs a unit"),
        ({"driver": {"memory": "about 8GB"}}, "needs a unit"),
        ({"cores": 0}, "cores = 0 in the cluster profile: .* greater than or equal to 1"),
        ({"jobs": True}, "give a number"),
        ({"job_extra_directives": ["--comment=it's"]}, "cannot be read"),
        ({"processes": 3}, "must divide"),
        ({"job_script_prologue": "module load x"}, "list of texts"),
        ({"mode": "array"}, "allocation"),
        ({"driver": {"wall_time": "1"}}, "Did you mean 'walltime'"),
        ({"security": False}, "Unknown key"),
    ],
)
def test_a_bad_profile_names_its_fault(change, message):
    with pytest.raises(InputError, match=message):
        Profile(RAW | change, Path("store").resolve()).try_out(submitting=True)


@pytest.mark.parametrize("name", ["slurm", "slurm-allocation"])
def test_the_shipped_profiles_make_scripts(name):
    profile = Profile(tomllib.loads((ROOT / f"configs/{name}.toml").read_text()), Path("store").resolve())
    assert ("--nodes=4" in profile.driver_script()) != profile.elastic


def test_a_test_that_starts_no_slurm_meets_none(slurm_stand_ins, monkeypatch):
    monkeypatch.setattr(calls, "_PAUSE_SECONDS", (60, 60))  # too long to ask again
    assert Path(shutil.which("sbatch")).parent == slurm_stand_ins and not Path(os.environ["SLURM_CONF"]).read_text()
    write_study()
    study = "study.toml", "--out", "store", "--cluster", ROOT / "configs/slurm.toml"
    plan = as_json("plan", *study)
    assert "SLURM cannot be reached" in plan["warnings"][0] and "--cpus-per-task=16" in plan["scripts"]["workers"]
    assert "this test started none" in refusal("submit", *study) and not Path("store").exists()


def test_times_are_read_as_sbatch_documents_them():
    texts = "5", "5:06", "4:05:06", "3-4", "3-4:05", "3-4:05:06", "UNLIMITED"
    assert list(map(slurm.seconds, texts)) == [300, 306, 14706, 273600, 273900, 273906, None]


@given(st.integers(1, 10**7), st.integers(1, 10**4), st.integers(1, 3000))
def test_chunks_are_evened_over_a_clusters_cores(rows, grains, cores):
    work = Round("", rows, 8 * grains, {}, None, grain=8)
    size = work.shared_by(cores).chunk_rows
    chunks, before = -(-rows // size), -(-rows // work.chunk_rows)
    assert size % 8 == 0 and chunks <= before
    assert before < cores or -(-chunks // cores) * size <= rows / cores + 8 * (before // cores)
