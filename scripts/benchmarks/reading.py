"""CPU time and peak memory of reading a movie of the paper's size, in each format."""

import subprocess
import sys
import tempfile
from contextlib import chdir

from scripts.benchmarks.movies import simulated
from tests.readers.movie_files import written

_FORMATS = "bool.NPY png bytes.tif lzw.tif appended.tif m.gif m.mp4 v7.mat v73.mat m.h5 m.nc group.zarr"
_READ = """
import pathlib, re, sys, time
from hpcmfp.readers.movies.movies import read_movie
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
start, before = time.process_time(), peak()
assert read_movie(sys.argv[1]).digest() == sys.argv[2]
print(f"{time.process_time() - start:5.1f} s {peak() - before:5.0f} MiB more")
"""


def main(frames: int, formats: list[str]) -> None:
    movie = simulated([1] * (frames - 1), 0)
    array = movie.to_array()
    print(f"{array.shape}, {array.nbytes / 2**20:.0f} MiB as bytes")
    for name in formats:
        with tempfile.TemporaryDirectory() as folder:
            with chdir(folder):
                path = written(name, array).resolve()
            print(f"{name:14}", end="", flush=True)
            subprocess.run([sys.executable, "-c", _READ, path, movie.digest()], check=False)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000, sys.argv[2:] or _FORMATS.split())
