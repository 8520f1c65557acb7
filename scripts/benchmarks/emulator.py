"""Fit 1,000 runs of 9 inputs and screen 100,000 points, beside scikit-learn's Gaussian process.

python -m scripts.benchmarks.emulator [--ten-million]
"""

import resource
import sys
import time
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from hpcmfp.bayes_linear import Emulator, latin_hypercube
from scripts.benchmarks.simulators import borehole, ridge

RUNS, INPUTS, POINTS = 1000, 9, 100_000


def ours(x, y, points, observed, variance):
    emulator = Emulator.fit(x, y, [[0, 1]] * INPUTS)
    return emulator.predict, emulator.non_implausible(points, observed, variance)


def theirs(x, y, points, observed, variance):
    kernel = ConstantKernel() * RBF(np.ones(INPUTS)) + WhiteKernel(1e-2)
    with warnings.catch_warnings(action="ignore"):
        process = GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)

    def predict(x):
        expectation, sd = np.hstack([process.predict(part, return_std=True) for part in np.array_split(x, 50)])
        return expectation, sd**2

    expectation, own = predict(points)
    return predict, np.abs(observed - expectation) <= 3 * np.sqrt(own + variance)


def compare(name, simulator):
    rng = np.random.default_rng(0)
    x, held, points = latin_hypercube(RUNS, INPUTS, rng), rng.random((2000, INPUTS)), rng.random((POINTS, INPUTS))
    y, truth = simulator(x), simulator(held)
    for label, method in ("hpcmfp", ours), ("scikit-learn", theirs):
        wall, cpu = time.perf_counter(), time.process_time()
        predict, kept = method(x, y, points, np.quantile(y, 0.8), 0.02 * y.var())
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        expectation, variance = predict(held)
        error, covered = (
            np.sqrt(np.mean((truth - expectation) ** 2)),
            np.mean((truth - expectation) ** 2 <= 4 * variance),
        )
        print(
            f"| {name} | {label} | {wall:.2f} | {cpu:.2f} | {error / y.std():.5f} | {covered:.1%} | {kept.mean():.1%} |"
        )


def ten_million():
    rng = np.random.default_rng(0)
    x, points = latin_hypercube(RUNS, INPUTS, rng), rng.random((10**7, INPUTS))
    emulator = Emulator.fit(x, ridge(x), [[0, 1]] * INPUTS)
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    emulator.non_implausible(points, 0.0, 0.02 * emulator.y.var())
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"10 million points: {time.perf_counter() - start:.1f} s, and {growth:.0f} MB more at the peak")


if __name__ == "__main__":
    if "--ten-million" in sys.argv:
        ten_million()
    else:
        print("| simulator | emulator | seconds | CPU seconds | error / sd | within 2 sd | kept |")
        for simulator in borehole, ridge:
            compare(simulator.__name__, simulator)
