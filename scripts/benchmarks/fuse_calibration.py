"""Calibration, snow and Sobol indices on real catchments.

python -m scripts.benchmarks.fuse_calibration [evolution] [structures] [snow] [salib]

`salib` needs `pip install SALib`.
"""

import contextlib
import io
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas
from scipy.optimize import differential_evolution

import hpcmfp
from hpcmfp import fuse
from hpcmfp.studies.ensemble.study import EnsembleStudy
from scripts.benchmarks.catchments import CATCHMENTS
from scripts.benchmarks.kernel import best_time

RAIN_FED = {key: value for key, value in CATCHMENTS["CAMELS-GB 73014"].items() if key != "temperature"}
FIVE_YEARS = {
    "CAMELS-GB 73014, without snow": RAIN_FED | {"end": "2003-12-31"},
    "CAMELS-GB 33029": CATCHMENTS["CAMELS-GB 33029"] | {"end": "2003-12-31"},
    "Bow": CATCHMENTS["Bow"] | {"start": "1990-01-01", "end": "1994-12-31"},
}


def config_of(forcing, structure, design, seed=1):
    return {"study": "ensemble", "seed": seed, "forcing": forcing, "fuse": {"structure": structure}, "design": design}


def timed(config):
    """The result, its arrays, and the CPU time. The workers are threads of this process."""
    start = time.process_time()
    with TemporaryDirectory() as store, contextlib.redirect_stderr(io.StringIO()):
        result = hpcmfp.run(config, store, workers=1)
        return result, result.to_xarray().load(), time.process_time() - start


def weather_of(catchment):
    forcing = catchment.forcing
    air = pandas.Series(forcing.temperature, forcing.time) if catchment.snow else None
    return {"rain": forcing.rain, "pet": forcing.pet, "temperature": air, "step_days": forcing.step_days}


def evolved(catchment):
    """SciPy's defaults, with each generation in one call, and on the same scales. Polishing would only cost it time."""
    box, weather, start = catchment.box, weather_of(catchment), time.process_time()

    def loss(unit):
        sets = dict(zip(catchment.inputs, box.from_unit(unit.T).T, strict=True))
        flow = fuse.simulate(catchment.structure, sets, **weather)["discharge"].values
        return 1 - catchment.windows["kge"].summarise(flow, catchment.forcing)

    options = {"vectorized": True, "updating": "deferred", "polish": False, "seed": 1}
    found = differential_evolution(loss, [(0, 1)] * len(box), **options)
    return 1 - found.fun, time.process_time() - start


def evolution():
    timed(config_of(FIVE_YEARS["Bow"], 17, {"sets": 8}))  # compiles, and imports
    print("| catchment | structure | KGE | CPU s | differential evolution's KGE | its CPU s |")
    for (name, forcing), structure in zip(FIVE_YEARS.items(), (17, 60, 17), strict=True):
        config = config_of(forcing, structure, {"optimise": "kge"})
        result, _, seconds = timed(config)
        theirs = "{:.3f} | {:.1f}".format(*evolved(EnsembleStudy(config).catchment))
        print(
            f"| {name} | {structure} | {result['outputs']['kge']['max']:.3f} | {seconds:.1f} | {theirs} |", flush=True
        )


def structures():
    scores = []
    for seed in 1, 2:
        _, arrays, seconds = timed(config_of(next(iter(FIVE_YEARS.values())), "all", {"optimise": "kge"}, seed))
        scores.append(arrays["summary"].sel(output="kge", set=0).to_series())
        ranked = scores[-1].nlargest(50)
        print(
            f"Seed {seed}: {seconds / 60:.1f} CPU minutes. KGE {ranked.iloc[0]:.4f} to {ranked.iloc[-1]:.4f}",
            flush=True,
        )
    shared = scores[0].nlargest(50).index.intersection(scores[1].nlargest(50).index)
    print(f"They share {len(shared)} of their top 50. Median difference: {(scores[0] - scores[1]).abs().median():.5f}")


def snow():
    catchment = EnsembleStudy(config_of(FIVE_YEARS["Bow"], 17, {})).catchment
    sets = dict(zip(catchment.inputs, catchment.box.draw(200, np.random.default_rng(0)).T, strict=True))
    weather, five = weather_of(catchment), [fuse.Band(1, height) for height in range(-600, 601, 300)]
    for name, options in {
        "no snow": {"temperature": None},
        "snow": {},
        "five bands": {"bands": five},
        "the snow model, too warm to snow": {"temperature": 20.0},
    }.items():
        seconds = best_time(lambda options=options: fuse.simulate(17, sets, **weather | options))
        print(f"The Bow, {name}: {seconds / 200 * 1e3:.3f} ms for five years")


def salib():
    from SALib.analyze import sobol as analyse
    from SALib.sample import sobol as sample

    count = 1024
    config = config_of(RAIN_FED | {"end": "2000-12-31"}, 17, {"sobol": count})
    catchment, arrays = EnsembleStudy(config).catchment, timed(config)[1].sel(structure=17)
    problem = {"num_vars": len(catchment.box), "names": catchment.inputs, "bounds": [[0, 1]] * len(catchment.box)}
    own_runs = catchment.summaries(
        catchment.box.from_unit(sample.sample(problem, count, calc_second_order=False, seed=1))
    )
    blocks = arrays["summary"].values.reshape(-1, count, len(catchment.outputs))
    our_runs = blocks[[0, *range(2, len(blocks)), 1]].transpose(1, 0, 2).reshape(own_runs.shape)
    ours = np.array([arrays["sobol_first_order"], arrays["sobol_total"]]).transpose(1, 0, 2, 3)
    for name, runs in ("our runs", our_runs), ("its own design", own_runs):
        found = [analyse.analyze(problem, y, calc_second_order=False, seed=1) for y in runs.T]
        theirs, margin = (
            np.array([[one[key + end] for key in ("S1", "ST")] for one in found]) for end in ("", "_conf")
        )
        print(
            f"SALib on {name}: the largest of {theirs.size} differences is {np.abs(ours[..., 0] - theirs).max():.2g}."
        )
        print(f"  Our intervals are {np.ptp(ours[..., 1:], axis=-1).sum() / 2 / margin.sum():.2f} times as wide.")


if __name__ == "__main__":
    for part in evolution, structures, snow, salib:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
