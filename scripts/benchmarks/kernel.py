"""CPU time for one field and three values of c, beside the paper's literal algorithm."""

import time
from collections.abc import Callable

import numpy as np

from hpcmfp.percolation import Fields, Model, Movie, Scorer, make_plan
from scripts.benchmarks.literal import Literal
from scripts.benchmarks.movies import CELL, models, real_row, simulated


def best_time(task: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats + 1):  # the first may compile
        start = time.process_time()
        task()
        times.append(time.process_time() - start)
    return min(times[1:])


def literal_seconds(literal: Literal) -> float:
    random = np.random.default_rng(0)
    return best_time(lambda: [literal.log_likelihood(literal.draw(random)) for _ in range(3)], 3) / 3


def compare(name: str, movie: Movie, versions: list[Model]) -> None:
    literal, fields = Literal(movie, CELL, versions), Fields(seed=1)
    scorer = Scorer(make_plan(movie, CELL, versions[0].rules), versions, fields)
    same_field = literal.log_likelihood(fields.member(versions[0].medium, CELL, 0))
    np.testing.assert_allclose(scorer.log_likelihood([0])[0], same_field, rtol=0, atol=1e-6)
    ours, theirs = best_time(lambda: scorer.log_likelihood(range(7000))) / 7000, literal_seconds(literal)
    planning = best_time(lambda: make_plan(movie, CELL, versions[0].rules))
    print(
        f"{name}: literal {theirs * 1e3:.1f} ms, hpcmfp {ours * 1e6:.1f} us, ratio {theirs / ours:,.0f}. "
        f"Planning takes {planning * 1e3:.0f} ms once; with it, 7,000 fields: {theirs / (ours + planning / 7000):,.0f}"
    )


if __name__ == "__main__":
    for events in 300, 1200, 1532, 5000:
        compare(f"atomic, {events} events", simulated([1] * events, 1, reinvasion=False), models(reinvasion=False))
    compare("atomic with re-invasion, 1532 steps", simulated([1] * 1532, 1), models())
    compare('the "Real" row', real_row(), models())
