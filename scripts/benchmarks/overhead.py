"""Ten million members on one worker: the share of the run that is not the model's kernel, the memory and the files.

Its members are cheap, so it has about as much to store for each second of work as any study.
"""

import resource
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import hpcmfp
from hpcmfp.studies.evidence.movies.problem import PercolationProblem
from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks import processes
from scripts.benchmarks.movies import real_row

MEMBERS = 10_000_000

_score = PercolationProblem.log_likelihood
_in_kernel = {"wall": 0.0, "cpu": 0.0}


def _timed_score(*arguments: object) -> object:
    wall, cpu = time.perf_counter(), time.thread_time()
    values = _score(*arguments)
    _in_kernel["wall"] += time.perf_counter() - wall
    _in_kernel["cpu"] += time.thread_time() - cpu
    return values


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        config, store = Path(scratch, "study.toml"), Path(scratch, "store")
        write_movie(config.with_name("movie.npz"), real_row())
        config.write_text('[movie]\npath = "movie.npz"\nsource = [235, 125]\n[estimator]\nmethod = "plain"')
        processes.hpcmfp("run", config, "--out", Path(scratch, "compile"), "--set", "estimator.members=8")
        run = hpcmfp.run  # imports
        with patch.object(PercolationProblem, "log_likelihood", _timed_score):
            wall, cpu = time.perf_counter(), time.process_time()
            run(config, store, workers=1, settings=[f"estimator.members={MEMBERS}"])
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        files = [path.stat().st_size for path in store.rglob("*") if path.is_file()]
    print(f"Outside the kernel: {1 - _in_kernel['wall'] / wall:.1%} of {wall:.0f} s of wall time, ", end="")
    print(f"{1 - _in_kernel['cpu'] / cpu:.1%} of {cpu:.0f} s of CPU time")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    print(f"Store: {len(files)} files, {sum(files) / 1e6:.0f} MB")
