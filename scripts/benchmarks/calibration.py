"""Sixty simulated movies of 300 to 1,000 events, at default settings: whether the uncertainty is honest.

The reference is reverse annealing from the field and the ordering that made the movie. It takes the whole movie at
once, so it shares neither windows nor pilots with the estimate. It errs high, and has an error of its own. So where it
misses the estimate, it is run again with passes four times as long.

Arguments, if any, are the numbers of the movies to run. Each is scored at the c that made it. The usual order mixes
kinds, sizes and values of c, so that a run which is stopped early is still a fair sample.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hpcmfp
from hpcmfp.numerics.log_mean_exp import log_mean_exp
from hpcmfp.percolation import Fields, Lattice, Model, Simulator, make_plan
from hpcmfp.percolation.chain.reverse import reverse_log_weights, true_state
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.timeline import lay_out
from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks.movies import CELL, VALUES_OF_C, true_field

CUBE = Lattice((80, 40, 40), [75, 20, 20])
GROWTH = {"reinvasion": False}
# The steps in a gap, the settings and the lattice. Their count shares no factor with that of the values of c.
KINDS = {
    "atomic": (1, GROWTH, CELL),
    "re-invasion": (1, {}, CELL),
    "gaps of 5": (5, GROWTH, CELL),
    "3D": (1, GROWTH, CUBE),
    "gaps of 20": (20, GROWTH, CELL),
    "strays": (2, GROWTH | {"stray_rate": 0.02}, CELL),
    "re-invasion, gaps of 3": (3, {}, CELL),
    "mobility": (1, {"mobility": 0.2}, CELL),
    "8 neighbours, gaps of 10": (10, GROWTH | {"neighbours": 8}, CELL),
    "strays and mobility": (2, {"stray_rate": 0.02, "mobility": 0.2}, CELL),
}
INVASIONS = 300, 400, 600, 900  # with re-invasion, four fifths as many give about as many events
REVERSE_CHAINS = 2
ORDER = 17 * np.arange(60) % 60


def compare(number: int) -> tuple[bool, float]:
    """Whether the estimate converged, and its distance from the reference in uncertainties."""
    kind, c = list(KINDS)[number % len(KINDS)], VALUES_OF_C[number % 3]
    steps, settings, lattice = KINDS[kind]
    model, field = Model(c=c, **settings), true_field(number, lattice)
    invasions = INVASIONS[number // 15] * (0.8 if model.reinvasion else 1)
    movie, ordering = Simulator(lattice, model, field).run_with_ordering([steps] * int(invasions / steps), number)
    start = time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "movie.npz"
        write_movie(path, movie)
        source = list(lattice.position(lattice.sources[0]))
        config = {"seed": number, "movie": {"path": path, "source": source}, "model": settings | {"c": c}}
        (found,) = hpcmfp.run(config, Path(scratch) / "store", workers=1)["models"]
    seconds = time.process_time() - start

    plan = make_plan(movie, lattice, model.rules)
    target = Target.of(plan, lay_out(plan), model, Fields())
    state, random = true_state(target, plan, field, ordering), np.array([number + 1], np.uint64)
    for sweeps in 2 * found["sweeps"], 8 * found["sweeps"]:
        reference = -log_mean_exp(-reverse_log_weights(target, state, sweeps, REVERSE_CHAINS, random))
        distance = abs(reference - found["log_evidence"]) / found["uncertainty"]
        if distance <= 1:
            break
    print(
        f"{number:2} {kind}, c = {c}, {len(movie.blocks)} events: {found['log_evidence']:.1f} +/- "
        f"{found['uncertainty']:.1f} in {seconds:.0f} CPU s, converged {found['converged']}; reverse {reference:.1f} "
        f"with {sweeps // found['sweeps']} times the sweeps",
        flush=True,
    )
    return found["converged"], distance


if __name__ == "__main__":
    converged, distances = np.transpose([compare(number) for number in map(int, sys.argv[1:] or ORDER)])
    print(f"Of {len(distances)}, {converged.sum():.0f} converged, and the uncertainty covers {(distances <= 1).sum()}.")
    print(f"The worst is off by {distances.max():.1f} uncertainties.")
