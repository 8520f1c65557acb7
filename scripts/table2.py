"""Rebuild every row of the paper's Table 2, on simulated movies: the paper's own movie is not available.

python -m scripts.table2              the paper's method, in under a minute
python -m scripts.table2 --annealed   also the converged evidence of each row with uncertain fields
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import hpcmfp
from hpcmfp.percolation import Movie
from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks.movies import real_row, simulated, true_field

EVENTS, SEED, NOISE, TOLERANCE = 1200, 1, 0.01, 8
SCENARIOS = {"1": ("fixed", 1, (1, 2, 3, 6)), "2": ("noisy", 1000, (1, 2, 3)), "3": ("prior", 1000, (1, 2, 3))}


def row(scenario: str, events: object, movie: Movie, kind: str, members: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "movie.npz"
        write_movie(path, movie, entry_pressure=true_field(SEED))
        config: dict[str, Any] = {
            "seed": SEED,
            "movie": {"path": path, "source": [235, 125]},
            "model": {"reinvasion": scenario == "Real"},
            "fields": {"kind": kind, "path": path, "noise": NOISE},
        }
        plain = hpcmfp.run(config | {"estimator": {"method": "plain", "members": members}}, Path(scratch) / "plain")
        values = [model["log_evidence_mean_ordering"] for model in plain["models"]]
        factors = [(values[first] - values[second]) / np.log(10) for first, second in ((1, 0), (0, 2), (1, 2))]
        cells = [scenario, members, events, *(f"{-value:.1f}" for value in values), *(f"{x:.1f}" for x in factors)]
        if "--annealed" in sys.argv and kind != "fixed":
            effort = {"tolerance": TOLERANCE if scenario == "3" else None}
            for model in hpcmfp.run(config | {"estimator": effort}, Path(scratch) / "annealed")["models"]:
                cells.append(f"{-model['log_evidence_mean_ordering']:.1f} ± {model['uncertainty']:.1f}")
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    print("-ln evidence by the mean over orderings, and log10 Bayes factors")
    print("| scenario | fields | events a gap | c = 5 | c = 15 | c = 100 | 15/5 | 5/100 | 15/100 | annealed, if asked")
    atomic = simulated([1] * EVENTS, SEED, reinvasion=False).to_array()
    for scenario, (kind, members, strides) in SCENARIOS.items():
        for stride in strides:
            row(scenario, stride, Movie.from_frames(atomic[::stride]), kind, members)
    row("Real", "3 to 5", real_row(), "prior", 7000)
