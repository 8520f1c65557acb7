"""Growth rules and baselines, in CPU seconds.

python -m scripts.benchmarks.rules fingering   rules with and without a field on a real movie, beside SIP at c = 1
python -m scripts.benchmarks.rules baselines   their cost and uncertainty, from 40 to 22,000 invasions
python -m scripts.benchmarks.rules recovery    how often a 95% interval holds the parameter that made the movie
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from hpcmfp.percolation import Fields, Lattice, Model, Movie
from hpcmfp.percolation.growth import Block, GrowthRule
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.refinement import Finding
from hpcmfp.studies.evidence.rules.baselines import baselines
from hpcmfp.studies.evidence.rules.model import RuleModel
from hpcmfp.studies.user_code import load_object
from scripts.benchmarks.movies import CELL, simulated
from scripts.benchmarks.processes import hpcmfp, json_of
from tests.growth.rounds import refine

FINGERING = Path("../shared/movies/fingering-growth-only.npz")


def as_sip(block: Block) -> float:
    return math.log(block.threshold)


def by_threshold(block: Block, beta: float) -> float:
    return beta * block.threshold


def by_age(block: Block, beta: float) -> float:
    return beta * block.age


def _timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def _score(rule: GrowthRule, replicates: Replicates, model: Model) -> Finding:
    """To the default tolerance."""
    tolerance = math.sqrt(len(replicates.movies[0].blocks)) / 6
    return refine(RuleModel(rule, "rule", replicates, model, Fields(seed=1)).refinement(), tolerance)


def _text(found: Finding) -> str:
    medians = "".join(f", {name} = {np.median(draws):.3g}" for name, draws in (found.parameters or {}).items())
    return f"{found.estimate.log_evidence:.1f} +/- {found.estimate.uncertainty:.1f}{medians}"


def _fingering() -> Replicates:
    movie = Movie.from_frames(np.load(FINGERING)["movie"])
    return Replicates.single(movie, Lattice(movie.shape, [64, 66]))


def fingering() -> None:
    rules = {name: load_object(name, f"configs/fingering_rules.py:{name}")[0] for name in ("older", "tips")}
    rules["log(threshold)"] = GrowthRule(as_sip)
    for name, rule in rules.items():
        found, seconds = _timed(partial(_score, rule, _fingering(), Model(gravity=0)))
        print(f"{name}: {_text(found)}, {seconds:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        study = "run", "configs/fingering-rules.toml", "--workers", 1, "--set", "rules={}", "model.c=1"
        overhead = hpcmfp(*study, "estimator.members=8", "--out", Path(scratch, "plain")).cpu_seconds
        seconds = hpcmfp(*study, "--out", Path(scratch, "annealed")).cpu_seconds - overhead
        sip = json_of("report", Path(scratch, "annealed"))["models"][0]
    print(f"SIP at c = 1: {sip['log_evidence']:.1f} +/- {sip['uncertainty']:.1f}, {seconds:.1f} s beyond the checks")


def baseline_costs() -> None:
    growth = {"reinvasion": False, "gravity": 0}
    messy = {"stray_rate": 0.01, "mobility": 0.05, "gravity": 0}
    cases = {
        "40 steps, in gaps of 2": ([2] * 20, growth),
        "22,000 steps, in gaps of 200": ([200] * 110, growth),
        "4,000 steps, in gaps of 200 with losses, strays and mobility": ([200] * 20, messy),
        "22,000 steps, atomic": ([1] * 22_000, growth),
    }
    movies = {
        name: (Replicates.single(simulated(steps, 0, **settings), CELL), Model(**settings))
        for name, (steps, settings) in cases.items()
    }
    baselines(Replicates.single(simulated([30] * 2, 0), CELL), Model(), 1)  # loads the kernels
    for name, (replicates, model) in ({"fingering-growth-only": (_fingering(), Model())} | movies).items():
        found, seconds = _timed(partial(baselines, replicates, model, 1))
        print(f"{name}, {len(replicates.movies[0].blocks):,} events: {seconds:.2f} s", flush=True)
        for label, finding in found.items():
            print(f"  {label}: {_text(finding)}")


def recovery() -> None:
    lattice = Lattice((60, 40), [59, 20])
    cases = {"age": (by_age, stats.norm(0, 0.1), 40), "threshold": (by_threshold, stats.norm(0, 0.5), 10)}
    for name, (weight, prior, movies) in cases.items():
        rule = GrowthRule(weight, {"beta": prior})
        held = 0
        for seed, beta in enumerate(prior.rvs(movies, random_state=0)):
            movie = rule.simulate(lattice, [3] * 80, {"beta": beta}, seed=seed)
            parameters = _score(rule, Replicates.single(movie, lattice), Model()).parameters or {}
            lower, upper = np.quantile(parameters["beta"], [0.025, 0.975])
            held += lower < beta < upper
        print(f"beta * {name}: {held} of {movies}", flush=True)


if __name__ == "__main__":
    {"fingering": fingering, "baselines": baseline_costs, "recovery": recovery}[sys.argv[1]]()
