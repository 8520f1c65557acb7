"""Twin experiments: history match made-up observations, and see whether the truth survives and is forecast.

python -m scripts.benchmarks.twins [COUNT [CONFIG]]

Each twin draws its true parameters from the whole box. Its system is FUSE under a perturbation that the study never
sees, plus external discrepancy, and is observed with error. The config is the built-in example unless one is given.
"""

import contextlib
import io
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hpcmfp
from hpcmfp.config import load
from hpcmfp.studies.examples import write_example
from hpcmfp.studies.history.config import absolute
from hpcmfp.studies.history.saved import load_region
from hpcmfp.studies.history.setup import set_up


def twin(config, number, settings=()):
    """Whether the truth survives, the share left, and each forecast's error in sd, with and without the correlation."""
    settings, rng = [*settings, f"seed={number}"], np.random.default_rng([number, 2**31])
    setup = set_up(load(config, settings))
    truth = dict(zip(setup.inputs, setup.box.draw(1, rng).T, strict=True))
    values = setup.simulator.run(truth | {"perturbation": np.array([setup.simulator.perturbations])}, None)[0]
    system = {}
    for (name, output), value in zip(setup.outputs.items(), values, strict=True):
        system[name] = rng.normal(value, absolute(output.external_sd, value))
        settings.append(f"outputs.{name}.observed={rng.normal(system[name], absolute(output.measurement_sd, value))}")
    with TemporaryDirectory() as store, contextlib.redirect_stderr(io.StringIO()):
        result = hpcmfp.run(config, store, settings=settings, workers=1)
        survives = load_region(store).contains(np.transpose([*truth.values()]))[0]
    errors = {
        name: [(system[name] - one["expectation"]) / one["sd"] for one in (entry, entry["without_correlation"])]
        if entry["sd"]
        else [np.inf, np.inf]
        for name, entry in result["forecast"].items()
    }
    return survives, result["waves"][-1]["volume"], errors


def main(count=100, config=None):
    with TemporaryDirectory() as folder, ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        study = partial(twin, config or write_example("history", Path(folder)), settings=["match.sample=25000"])
        survives, shares, errors = zip(*pool.map(study, range(int(count))), strict=True)
    print(f"The truth survives {sum(survives)} times in {count}. The median share left is {np.median(shares):.3f}.")
    print("| forecast | within 2 sd | mean error in sd | its sd | within 2 sd, without the correlation |")
    for name in errors[0]:
        joint, separate = np.transpose([error[name] for error in errors])
        made = joint[np.isfinite(joint)]
        print(
            f"| {name} | {sum(abs(joint) <= 2)} | {made.mean():+.2f} | {made.std():.2f} | {sum(abs(separate) <= 2)} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
