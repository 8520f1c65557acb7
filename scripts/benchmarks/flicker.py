"""How well flicker is set aside: recovered movies against the true ones, and clean movies against themselves."""

import sys
from itertools import product

import numpy as np

from hpcmfp.percolation import Model, Movie
from hpcmfp.percolation.inspection import problems_in
from hpcmfp.readers.movies.flicker import without_flicker
from tests.readers.flickering import with_flicker
from tests.support import simulated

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
    lattice, _, movie = simulated(model, _PACES[pace](np.random.default_rng(seed), steps), seed, (80, 60), 1.0)
    return lattice, movie


def clean(movies: int) -> None:
    for pace in _PACES:
        cases = list(product([1, 5, 15, 100], _VARIANTS, [40, 150, 600], range(max(movies // 5, 1))))
        changed = []
        for c, variant, steps, seed in cases:
            lattice, movie = _movie(Model(c=c, **variant), pace, steps, seed)
            if without_flicker(movie, None, lattice.sources).set_aside:
                changed.append((c, variant, steps, seed))
        print(f"clean, {pace} steps a frame: {len(changed)} of {len(cases)} changed", *changed[:8])


def flickering(movies: int) -> None:
    print("re-invasion, steps a frame, flicker: found, certain, can be followed; wrong block-frames before and after")
    for reinvasion, pace, kinds in product([False, True], _PACES, [("edge", "hole"), ("speck", "hole")]):
        rows = []
        for seed in range(movies):
            lattice, movie = _movie(Model(c=[5, 15][seed % 2], reinvasion=reinvasion), pace, 150, seed)
            truth = movie.to_array()
            shown = with_flicker(truth, seed, kinds)
            found = without_flicker(Movie.from_frames(shown).on(lattice), None, lattice.sources)
            is_followed = not problems_in(found.movie, lattice) and (reinvasion or found.movie.invades.all())
            wrong = (shown != truth).sum(), (found.movie.to_array() != truth).sum()
            rows.append((found.set_aside > 0, found.set_aside > 0 and found.is_certain, is_followed, *wrong))
        print(f"{reinvasion!s:6}{pace:10}{kinds[0]:6}", *(f"{total:6}" for total in np.sum(rows, axis=0)))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    flickering(count)
    clean(count)
