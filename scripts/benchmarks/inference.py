"""Inferred settings and the check of fit, at default settings.

calibration [N ...]   forty movies with c drawn from its prior, or those numbers: the intervals, and `fits`
quadrature            the evidence with c inferred, against a sum over a list of c; and the cost of three values
misfit                movies that are made by the age rule
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from scipy import stats

import hpcmfp
from hpcmfp.percolation import Model, Simulator
from hpcmfp.percolation.ranges import Range
from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks.movies import CELL, true_field

PRIOR = Range("c", 0.5, 200)
INFERRED = {"c": {"between": [PRIOR.low, PRIOR.high]}}
MOVIES, STEPS = 40, 300
KINDS = {"atomic": (1, False), "re-invasion": (1, True), "gaps of 3": (3, False)}  # the steps in a gap


def study(movie, model, seed=0, **sections):
    """The result, and its CPU time."""
    start = time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "movie.npz"
        write_movie(path, movie)
        source = list(CELL.position(CELL.sources[0]))
        config = {"seed": seed, "movie": {"path": path, "source": source}, "model": model} | sections
        return hpcmfp.run(config, Path(scratch) / "store", workers=1), time.process_time() - start


def simulated(number, c, kind):
    steps, reinvasion = KINDS[kind]
    simulator = Simulator(CELL, Model(c=c, reinvasion=reinvasion), true_field(number, CELL))
    return simulator.run([steps] * (STEPS // steps), number)


def calibration(*numbers):
    outcomes = []
    for number in map(int, numbers or range(MOVIES)):
        c = float(PRIOR.ppf(np.random.default_rng(number).random()))
        kind = list(KINDS)[number % len(KINDS)]
        result, seconds = study(simulated(number, c, kind), INFERRED, number)
        (found,) = result["models"]
        median, lower, upper = found["parameters"]["c"].values()
        outcomes.append([lower <= c <= upper, result["fits"], found["converged"], seconds])
        print(
            f"{number:2} {kind}, c = {c:.3g}: {median:.3g} ({lower:.3g} to {upper:.3g}), held {outcomes[-1][0]}, fits "
            f"{result['fits']} (p = {result['fit']['p_value']:.2f}), converged {found['converged']}, {seconds:.0f} s",
            flush=True,
        )
    held, fits, converged, seconds = np.sum(outcomes, axis=0)
    print(f"Of {len(outcomes)}: held {held:.0f}, fits {fits:.0f}, converged {converged:.0f}, in {seconds:.0f} CPU s")


def quadrature():
    for kind in "atomic", "re-invasion":
        movie = simulated(100, 15, kind)
        result, seconds = study(movie, INFERRED)
        (found,) = result["models"]
        _, lower, upper = found["parameters"]["c"].values()
        print(f"{kind}: inferred {found['log_evidence']:.1f} +/- {found['uncertainty']:.1f}, in {seconds:.0f} CPU s")
        print(f"  three values take {study(movie, {'c': [5, 15, 100]})[1]:.0f} CPU s")
        # The trapezoidal rule is nearly exact for a bell with a point in every 1.5 sd.
        log_values = np.log(lower * upper) / 2 + np.log(upper / lower) / 4 * 1.5 * np.arange(-2, 3)
        listed = study(movie, {"c": np.exp(log_values).tolist()})[0]["models"]
        weight = np.diff(log_values)[0] / np.log(PRIOR.high / PRIOR.low)
        total = np.logaddexp.reduce([model["log_evidence"] for model in listed]) + np.log(weight)
        print(f"  quadrature {total:.1f}, from", ", ".join(f"{m['log_evidence']:.1f}" for m in listed), flush=True)


def misfit():
    older = hpcmfp.GrowthRule(lambda block, beta: beta * block.age, {"beta": stats.norm()})
    for number, (beta, steps, gravity) in enumerate(product((-0.05, 0.02, 0.2), (1, 3), (0, 9.82))):
        movie = older.simulate(CELL, [steps] * (STEPS // steps), {"beta": beta}, seed=number)
        result, seconds = study(movie, INFERRED | {"gravity": gravity}, number)
        lead = result["baselines"][1]["log_evidence"] - result["models"][0]["log_evidence"]
        print(
            f"beta = {beta}, gaps of {steps}, gravity {gravity}: fits {result['fits']}, p = "
            f"{result['fit']['p_value']:.2f}, the age baseline leads by {lead:.1f} nats, {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    {"calibration": calibration, "quadrature": quadrature, "misfit": misfit}[sys.argv[1]](*sys.argv[2:])
