"""Thirty simulated movies: how often each estimator finds the true c, and whether the uncertainty is honest.

The field that made a movie is an exact posterior draw, so annealing back from it bounds the true model's evidence
from above, as the forward run does from below (Grosse, Ghahramani and Adams 2015). Where chains of the same
length leave the bounds further apart than the uncertainty, the reverse ones are run again, eight times as long.

Arguments, if any, are the numbers of the movies to run.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import hpcmfp
from hpcmfp.batch.store.store import Store
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.percolation import Fields, Model, Movie, Scorer, make_plan
from hpcmfp.percolation.chain import PercolationAnnealer
from hpcmfp.percolation.chain.course import lay_out
from hpcmfp.studies.evidence.simulation import write_movie
from scripts.benchmarks.movies import CELL, VALUES_OF_C, models, simulated, true_field

INVASIONS, BUDGET = 150, 3e8
KINDS = {"atomic": (1, False), "thinned": (3, False), "re-invasion": (2, True)}


def reverse_estimate(
    movie: Movie, model: Model, seed: int, store: Path, index: int, sweeps: int, stretch: int
) -> float:
    plan, last_round = (
        make_plan(movie, CELL, model.rules),
        Store(store).array(f"model{index}_sweeps{sweeps}", "moments"),
    )
    mean, square = np.mean(last_round, axis=0)
    annealer = PercolationAnnealer(plan, lay_out(plan), model, Fields()).guided_by(mean, np.sqrt(square - mean**2))
    deviates = model.pore_size_index * np.log(true_field(seed).flat[plan.blocks] / model.displacement_pressure)
    log_weights = []
    for key in np.random.default_rng(seed).integers(0, 2**63, (8, 1)).astype(np.uint64):
        state, start = annealer.start(key, sweeps)
        state["deviates"][: len(deviates)] = deviates
        annealer.advance(state, np.linspace(0, 1, 1000) ** 0.5, move_field=False)  # orderings, given the field
        log_weights.append(annealer.advance(state, np.linspace(1, 0, stretch * sweeps + 1) ** 1.2).sum() - start)
    return annealer.log_constant - LogMeanExp.of(np.array(log_weights)).value[0]


if __name__ == "__main__":
    rows = []
    for seed in map(int, sys.argv[1:] or range(30)):
        kind, c = list(KINDS)[seed % 3], VALUES_OF_C[seed // 3 % 3]
        (steps, reinvasion), truth = KINDS[kind], VALUES_OF_C.index(c)
        movie, versions = (
            simulated([steps] * (INVASIONS // steps), seed, c=c, reinvasion=reinvasion),
            models(reinvasion=reinvasion),
        )
        plain = LogMeanExp.of(
            Scorer(make_plan(movie, CELL, versions[0].rules), versions, Fields()).log_likelihood(range(7000))
        )
        with tempfile.TemporaryDirectory() as scratch:
            path, store = Path(scratch) / "movie.npz", Path(scratch) / "store"
            write_movie(path, movie)
            config = {"seed": seed, "movie": {"path": path, "source": [235, 125]}, "model": {"reinvasion": reinvasion}}
            result = hpcmfp.run(config | {"estimator": {"budget": BUDGET}}, store, workers=1)
            found = result["models"][truth]
            bound = partial(reverse_estimate, movie, versions[truth], seed, store, truth, found["sweeps"])
            reverse = longer = bound(1)
            if abs(reverse - found["log_evidence"]) > found["uncertainty"]:
                longer = bound(8)
        leader = VALUES_OF_C[np.argmax([model["log_evidence"] for model in result["models"]])]
        gap, plain_leader = reverse - found["log_evidence"], VALUES_OF_C[plain.value.argmax()]
        rows.append(
            (
                result["best"] == c,
                result["best"] not in (c, None),
                leader == c,
                plain_leader == c,
                found["converged"],
                abs(gap) <= found["uncertainty"],
                abs(longer - found["log_evidence"]) <= found["uncertainty"],
            )
        )
        print(
            f"{seed:2} {kind:11} c = {c:3}: best {result['best']}, leader {leader}, plain {plain_leader}; forward "
            f"{found['log_evidence']:.1f} +/- {found['uncertainty']:.1f}, reverse {reverse:.1f}, then {longer:.1f}",
            flush=True,
        )
    names = (
        "best is the true c",
        "best is another c",
        "the true c leads",
        "the true c leads the plain mean of 7,000 fields",
        "converged at the true c",
        "reverse is within the uncertainty",
        "reverse is within the uncertainty, after the longer run",
    )
    for name, count in zip(names, np.sum(rows, axis=0), strict=True):
        print(f"{count} of {len(rows)}: {name}")
