"""How well flicker is set aside: recovered movies against the true ones, and clean movies against themselves."""

import sys
from itertools import product

import numpy as np

from hpcmfp.percolation import Fields, Model, Movie, Scorer, make_plan
from hpcmfp.percolation.inspection import problems_in
from hpcmfp.readers.movies.flicker import without_flicker
from tests.readers.flickering import with_flicker
from tests.support import simulated

_VALUES_OF_C = [1, 5, 15, 100]
_DECISIVE = np.log(100)
_PACES = {
    "1": lambda random, steps: [1] * steps,
    "4": lambda random, steps: [4] * (steps // 4),
    "1 or 2": lambda random, steps: random.integers(1, 3, steps * 2 // 3).tolist(),
    "Poisson 1": lambda random, steps: random.poisson(1, steps).tolist(),
    "Poisson 4": lambda random, steps: random.poisson(4, steps // 4).tolist(),
}
_VARIANTS = [{}, {"gravity": 0}, {"alpha": 0.9}, {"rule_probability": 1}, {"stray_rate": 0.1, "mobility": 0.2}]
_VARIANTS += [{"stray_rate": 0.1, "reinvasion": False}, {"neighbours": 8}]


def _movie(model: Model, pace: str, steps: int, seed: int) -> tuple:
    return simulated(model, _PACES[pace](np.random.default_rng(seed), steps), seed, (80, 60), 1.0)


def _lead(movie: Movie, lattice, field: np.ndarray, truth: Model) -> float:
    """Of the true c over the best other, in nats. The field is known, so this is quick."""
    models = [Model(c=c, reinvasion=truth.reinvasion, stray_rate=0.01) for c in _VALUES_OF_C]
    scorer = Scorer(make_plan(movie, lattice, models[0].rules), models, Fields(field))
    scores = scorer.log_likelihood(range(4)).mean(axis=0)
    place = _VALUES_OF_C.index(truth.c)
    return scores[place] - np.delete(scores, place).max()


def clean(movies: int) -> None:
    for pace in _PACES:
        cases = list(product(_VALUES_OF_C, _VARIANTS, [40, 150, 600], range(100, 100 + max(movies // 4, 1))))
        changed = []
        for c, variant, steps, seed in cases:
            lattice, _, movie = _movie(Model(c=c, **variant), pace, steps, seed)
            if without_flicker(movie, None, lattice.sources).set_aside:
                changed.append((c, variant, steps, seed))
        print(f"clean, {pace} steps a frame: {len(changed)} of {len(cases)} changed", *changed[:8])


def flickering(movies: int) -> None:
    print("Pairs are as filmed and as read. Flicker is on the edge of the gas or inside it, in a third of the frames.")
    print("re-invasion, steps a frame: found, certain, followed; wrong block-frames; true c wins; a wrong c decisive")
    for reinvasion, pace in product([False, True], _PACES):
        rows = []
        for seed in range(movies):
            model = Model(c=[5, 15][seed % 2], reinvasion=reinvasion)
            lattice, field, movie = _movie(model, pace, 150, seed)
            truth = movie.to_array()
            filmed = Movie.from_frames(with_flicker(truth, seed)).on(lattice)
            found = without_flicker(filmed, None, lattice.sources)
            is_followed = not problems_in(found.movie, lattice) and (reinvasion or found.movie.invades.all())
            wrong = [(each.to_array() != truth).sum() for each in (filmed, found.movie)]
            leads = np.array([_lead(each, lattice, field, model) for each in (filmed, found.movie)])
            is_found = found.set_aside > 0
            verdicts = [*(leads > 0), *(leads < -_DECISIVE)]
            rows.append((is_found, is_found and found.is_certain, is_followed, *wrong, *verdicts))
        print(f"{reinvasion!s:6}{pace:10}", *(f"{total:5}" for total in np.sum(rows, axis=0)))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    flickering(count)
    clean(count)
