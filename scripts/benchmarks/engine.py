"""Start-up, scaling over workers, and memory, through the command line."""

import tempfile
from pathlib import Path

from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks.movies import real_row, simulated
from scripts.benchmarks.processes import Usage, hpcmfp

if __name__ == "__main__":
    print("--help:", min(hpcmfp("--help") for _ in range(5)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_movie(folder / "atomic.npz", simulated([1] * 1532, 1, reinvasion=False))
        write_movie(folder / "real.npz", real_row())
        (folder / "study.toml").write_text('[movie]\nsource = [235, 125]\n[estimator]\nmethod = "plain"')

        def run(movie: str, members: int, workers: int) -> Usage:
            settings = f"movie.path={folder / movie}.npz", f"model.reinvasion={str(movie == 'real').lower()}"
            options = (
                "--out",
                tempfile.mkdtemp(dir=folder),
                "--workers",
                workers,
                "--set",
                f"estimator.members={members}",
            )
            return hpcmfp("run", folder / "study.toml", *options, *settings)

        run("atomic", 8, 1)  # compiles
        print("atomic movie, 7,000 fields, 2 workers:", run("atomic", 7000, 2))
        one, two = (run("atomic", 1_000_000, workers) for workers in (1, 2))
        print(f"1,000,000 fields: 1 worker {one}; 2 workers {two}; ratio {one.seconds / two.seconds:.2f}")
        print('"Real" row, 7,000 fields, 2 workers:', run("real", 7000, 2))
