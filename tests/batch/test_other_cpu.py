import os
import subprocess
import sys
from pathlib import Path

import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__

from hpcmfp.config import load
from hpcmfp.studies import runner
from hpcmfp.studies.examples import write_example

PROGRAM = """
import sys
from pathlib import Path
from hpcmfp.config import load
from hpcmfp.studies import runner

for folder in map(Path, sys.argv[1:]):
    assert runner.existing_store(runner.make_study(load(folder / "study.toml")), folder / "store")
"""


@pytest.mark.slow
def test_a_store_is_of_the_same_study_on_an_older_cpu():
    """NumPy, BLAS and the C library are each made to use other instructions, which changes their last bits."""
    names = "reactions", "ensemble", "history"
    configs = {name: write_example(name, Path(name)) for name in names}
    # So many log-uniform draws are sure to differ somewhere.
    configs["ensemble"].write_text(configs["ensemble"].read_text().replace("sets = 16", "sets = 2000"))
    for name, config in configs.items():
        runner.open_store(runner.make_study(load(config)), Path(name, "store"))
    older = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
        "OPENBLAS_CORETYPE": "Nehalem",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX512F",
    }
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *names], env=os.environ | older, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
