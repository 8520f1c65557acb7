"""A simulated movie of the paper's size with every kind of event, and its first tenth."""

import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

from hpcmfp.percolation import Fields, Movie, Scorer, make_plan
from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks.movies import CELL, models, simulated
from scripts.benchmarks.processes import python

MESSY = {"stray_rate": 0.02, "mobility": 0.2}
PLAN = """
import sys, pathlib
from hpcmfp.readers.movies.movies import read_movie
from scripts.benchmarks.whole_movie import *
make_plan(read_movie(pathlib.Path(sys.argv[1])), CELL, models(**MESSY)[0].rules)
"""


def messy_movie() -> Movie:
    random = np.random.default_rng(0)
    steps = np.minimum(random.poisson(random.lognormal(-0.9, 1.5, 10_000)), 130)
    steps[500::1000] = 130
    return simulated(steps.tolist(), 1, **MESSY)


if __name__ == "__main__":
    whole, versions = messy_movie(), models(**MESSY)
    for movie in Movie.from_frames(islice(whole.frames(), 1001)), whole:
        sizes = np.diff(movie.starts)
        print(
            f"{movie.gaps:,} gaps, {sizes.sum():,} events; {(sizes > 20).sum()} gaps over 20, the largest {sizes.max()}"
        )
        plan = make_plan(movie, CELL, versions[0].rules)
        with tempfile.TemporaryDirectory() as scratch:
            write_movie(Path(scratch) / "movie.npz", movie)
            print("  start, read and plan:", python("-c", PLAN, Path(scratch) / "movie.npz"))
        for width in None, 8:
            scorer = Scorer(plan, versions, Fields(), width)
            scorer.log_likelihood([0])
            start = time.process_time()
            assert np.isfinite(scorer.log_likelihood(range(24))).all()
            seconds = (time.process_time() - start) / 24
            print(
                f"  beam width {width or 'default'}, up to {max(scorer.beam_widths)}: {seconds:.3f} s a field, "
                f"so {seconds * 7000 / 3600:.2f} CPU hours for 7,000 (extrapolated from 24)"
            )
