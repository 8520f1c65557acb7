"""How often the uncertainty covers the error: ten seeds on each of six of the calibration's movies, at the true c.

Each estimate is unbiased, so the log-mean-exp of the other nine stands in for the truth.
"""

import tempfile
from pathlib import Path

import numpy as np

import hpcmfp
from hpcmfp.numerics.log_mean_exp import LogMeanExp
from hpcmfp.studies.evidence.simulation import write_movie
from scripts.benchmarks.calibration import BUDGET, INVASIONS, KINDS
from scripts.benchmarks.movies import VALUES_OF_C, simulated

if __name__ == "__main__":
    for number in 0, 4, 5, 6, 7, 8:
        kind, c = list(KINDS)[number % 3], VALUES_OF_C[number // 3]
        steps, reinvasion = KINDS[kind]
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "movie.npz"
            write_movie(path, simulated([steps] * (INVASIONS // steps), number, c=c, reinvasion=reinvasion))
            config = {"movie": {"path": path, "source": [235, 125]}, "model": {"c": c, "reinvasion": reinvasion}}
            config["estimator"] = {"budget": BUDGET}
            runs = [hpcmfp.run(config | {"seed": seed}, f"{scratch}/{seed}", workers=1) for seed in range(10)]
        values, stated = (np.array([run["models"][0][key] for run in runs]) for key in ("log_evidence", "uncertainty"))
        errors = values - [LogMeanExp.of(np.delete(values, seed)[:, None]).value[0] for seed in range(10)]
        ratios = np.abs(errors) / stated
        print(f"{kind}, c = {c}: {np.sum(ratios <= 1)} of 10 covered; at worst {ratios.max():.1f} times", flush=True)
