"""The paper's Appendix A: forward Monte Carlo against forced probabilities, on ever longer runs of a fair coin."""

import numpy as np

from hpcmfp.evidence.markov import MarkovScorer
from hpcmfp.examples.coin.models import fair

RUNS, REPEATS = 10_000, 200

if __name__ == "__main__":
    random = np.random.default_rng(0)
    print(f"flips  forced      Monte Carlo  its CV  Appendix A's CV  runs for a CV of 10%   ({RUNS:,} runs)")
    for flips in 3, 6, 9, 12, 15, 30:
        observed = np.resize([0, 1, 1, 0], flips + 1)
        scorer = MarkovScorer(fair, observed)
        forced = np.exp(scorer.log_likelihood(scorer.quantiles(np.arange(1)))[0])
        paths = (np.cumsum(random.random((RUNS, flips)) < 0.5, axis=1) % 2 for _ in range(REPEATS))
        hits = np.array([(runs == observed[1:]).all(axis=1).mean() for runs in paths])
        spread = f"{hits.std() / hits.mean():6.2f}" if hits.any() else "     -"
        theory = np.sqrt((1 - forced) / (RUNS * forced))
        print(f"{flips:5}  {forced:10.4g}  {hits.mean():11.4g}  {spread}  {theory:15.2f}  {2**flips / 0.01:20.2g}")
