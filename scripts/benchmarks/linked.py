"""Emulators of hourly FUSE from a few runs: direct, and linked to 1,000 runs of daily FUSE.

python -m scripts.benchmarks.linked
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hpcmfp.bayes_linear import Emulator, latin_hypercube
from hpcmfp.config import load
from hpcmfp.studies.examples import write_example
from hpcmfp.studies.history.setup import set_up


def compare(config, output, slow_runs, designs=10, fast_runs=1000):
    """For each count of slow runs: direct and linked (error over the output's sd, share within 2 sd), as means."""
    simulator, rng = set_up(load(config)).simulator, np.random.default_rng(0)
    lower, upper = simulator.bounds.T

    def runs(runner, count):
        x = lower + (upper - lower) * latin_hypercube(count, len(lower), rng)
        return x, runner(dict(zip(simulator.inputs, x.T, strict=True)), None)[:, simulator.outputs.index(output)]

    def scores(x, y, fast):
        seen = Emulator.fit(x, y, simulator.bounds, fast=fast).diagnose(*held)
        return seen.rmse / held[1].std(), seen.within(2)

    fast, held = Emulator.fit(*runs(simulator.fast, fast_runs), simulator.bounds), runs(simulator.run, 1000)
    for count in slow_runs:
        tried = [runs(simulator.run, count) for _ in range(designs)]
        yield count, np.mean([[scores(*slow, link) for link in (None, fast)] for slow in tried], axis=0)


if __name__ == "__main__":
    print("| output | hourly runs | direct: error / sd | within 2 sd | linked: error / sd | within 2 sd |")
    with TemporaryDirectory() as folder:
        for output in "autumn_peak", "autumn_total":
            for count, found in compare(write_example("history", Path(folder)), output, [10, 20, 50]):
                print(f"| {output} | {count} |", *(f"{error:.3f} | {covered:.0%} |" for error, covered in found))
