"""An emulator and a history match with many inputs, and with many runs.

python -m scripts.benchmarks.large_match [INPUTS RUNS]

The match has three waves of that many runs, four observed outputs and one forecast.
"""

import os
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np

import hpcmfp
from hpcmfp.bayes_linear import Emulator, latin_hypercube
from scripts.benchmarks.simulators import borehole, fading, friedman, ishigami, ridge


def simulate(**inputs):
    """Each output reads the inputs in another order."""
    unit, simulators = np.column_stack([*inputs.values()]), (fading, borehole, friedman, ishigami, ridge)
    return {simulator.__name__: simulator(np.roll(unit, 3 * turn, axis=1)) for turn, simulator in enumerate(simulators)}


def emulate(simulator, inputs, runs):
    rng = np.random.default_rng(0)
    x, points = latin_hypercube(runs, inputs, rng), rng.random((100_000, inputs))
    y, start = simulator(x), time.process_time()
    emulator, fitted = Emulator.fit(x, y, [[0, 1]] * inputs), time.process_time()
    emulator.non_implausible(points, np.quantile(y, 0.8), 0.02 * y.var())
    screened, seen = time.process_time(), emulator.diagnose(points[:2000], simulator(points[:2000]))
    print(
        f"{simulator.__name__}, {inputs} inputs, {runs} runs: {fitted - start:.1f} CPU seconds to fit and "
        f"{screened - fitted:.1f} to screen; error / sd {seen.rmse / y.std():.4f}, {seen.within(2):.0%} within 2 sd"
    )


def match(inputs, runs):
    truth = dict(zip(map("x{}".format, range(inputs)), np.random.default_rng(1).random((inputs, 1)), strict=True))
    outputs = {name: {"observed": value.item(), "measurement_sd": "3%"} for name, value in simulate(**truth).items()}
    config = {
        "study": "history_match",
        "simulator": {"function": simulate, "vectorised": True},
        "inputs": dict.fromkeys(truth, (0, 1)),
        "outputs": outputs | {"ridge": outputs["ridge"] | {"forecast": True}},
        "match": {"runs": runs},
    }
    with TemporaryDirectory() as store:
        wall, cpu = time.perf_counter(), sum(os.times()[:4])  # the worker's too
        driver = time.process_time()
        result = hpcmfp.run(config, store, workers=1)
        wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
        driver = time.process_time() - driver
        survives = hpcmfp.load_region(store).contains(np.transpose([*truth.values()]))[0]
    print(
        f"match, {inputs} inputs, {runs} runs: {wall:.0f} s, {cpu:.0f} CPU seconds, {driver:.1f} in the driver; "
        f"{result['waves'][-1]['volume']:.2g} of the box is left; the truth {'survives' if survives else 'is lost'}"
    )


if __name__ == "__main__":
    for size in [tuple(map(int, sys.argv[1:]))] if sys.argv[1:] else [(30, 1000), (30, 3000)]:
        for simulator in ridge, fading:
            emulate(simulator, *size)
        match(*size)
