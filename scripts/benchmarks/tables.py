"""Time the reading of forcing, imports included: python -m scripts.benchmarks.tables"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

_LOAD = """
import resource, sys, time
from hpcmfp.forcing.series import ForcingSection, load_forcing
series = {name: {"column": name, "units": "mm/day"} for name in ("rain", "pet", "flow")}
load_forcing(ForcingSection(path=sys.argv[1], **series))
print(f"{time.process_time():.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
"""
_STYLES = {
    "plain": {"date_format": "%Y-%m-%dT%H:%M"},
    "day first, decimal commas": {"date_format": "%d.%m.%Y %H:%M", "sep": ";", "decimal": ","},
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "forcing.csv"
        for rows in 19_080, 1_000_000:
            values = np.random.default_rng(0).uniform(0, 9, (rows, 3)).round(4)
            table = pd.DataFrame(values, pd.date_range("1990", periods=rows, freq="15min"), ["rain", "pet", "flow"])
            for name, style in _STYLES.items():
                table.to_csv(path, index_label="time", **style)
                print(f"{rows:,} rows, {name}: ", end="", flush=True)
                subprocess.run([sys.executable, "-c", _LOAD, path], check=True)
