"""The error of sampled orderings at default settings, against the exact sum, on gaps of 16 invasions."""

import numpy as np

from hpcmfp.percolation import Fields, Scorer, make_plan
from scripts.benchmarks.movies import CELL, last_gaps, models, simulated, true_field

CASES = {
    "growth, made with c = 15": ({"reinvasion": False}, 15),
    "growth without gravity, made with c = 2": ({"reinvasion": False, "gravity": 0}, 2),
    "re-invasion, made with c = 15": ({}, 15),
}

if __name__ == "__main__":
    for name, (settings, c) in CASES.items():
        errors: dict[str, list[np.ndarray]] = {"prior": [], "noisy": [], "fixed": []}
        versions, losses = models(**settings), []
        for seed in range(10):
            gap = last_gaps(simulated([1] * 300 + [16], seed, c=c, **settings), 1)
            exact, sampled = (make_plan(gap, CELL, versions[0].rules, budget) for budget in (2**21, 0))
            if exact.sampled:
                continue
            losses.append(int((~gap.invades).sum()))
            for kind, found in errors.items():
                fields = Fields(None if kind == "prior" else true_field(seed), 0.01 * (kind == "noisy"))
                estimate, truth = (Scorer(plan, versions, fields).log_likelihood(range(8)) for plan in (sampled, exact))
                found.append(estimate - truth)
        figures = ", ".join(f"{kind} {np.sqrt(np.mean(np.square(found))):.2f}" for kind, found in errors.items())
        print(f"{name} ({len(losses)} gaps, up to {max(losses)} losses), rms nats: {figures}")
