"""The default estimator on a movie of ../shared/reference/sip, beside the literal algorithm's 7,000 fields.

python -m scripts.benchmarks.annealing 300 1532
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from hpcmfp.readers.movies.movies import read_movie
from scripts.benchmarks.kernel import literal_seconds
from scripts.benchmarks.literal import Literal
from scripts.benchmarks.movies import CELL, models
from scripts.benchmarks.processes import hpcmfp, result_of

if __name__ == "__main__":
    for events in sys.argv[1:]:
        path = Path(f"../shared/reference/sip/annealed-{events}.npz").resolve()
        literal = Literal(read_movie(path), CELL, models(reinvasion=False))
        with tempfile.TemporaryDirectory() as scratch:
            config, store = Path(scratch) / "study.toml", Path(scratch) / "store"
            config.write_text(f'seed = 1\n[movie]\npath = "{path}"\nsource = [235, 125]\n[model]\nreinvasion = false')
            hpcmfp("run", config, "--out", f"{store}-compile", "--set", "movie.frames=[0,5]")
            before = literal_seconds(literal)
            usage = hpcmfp("run", config, "--out", store, "--workers", 1)
            theirs, result = 7000 * (before + literal_seconds(literal)) / 2, result_of(store)
        print(
            f"{events} events: {usage}; literal {theirs:.0f} CPU s (extrapolated); x {theirs / usage.cpu_seconds:.2f}"
        )
        for model, reference in zip(result["models"], np.load(path)["log_evidence"], strict=True):
            print(
                f"  {model['label']}: {model['log_evidence']:.1f} +/- {model['uncertainty']:.1f}, "
                f"reference {reference}, converged {model['converged']}, {model['sweeps']:,} sweeps",
                flush=True,
            )
