"""The baseline: the paper's algorithm as it is written, compiled with numba.

It sorts the frontier at each step, walks every ordering, and takes one c at a time. It is spared some work: one
field serves every c, the frontier is updated unless a block was lost, and an ordering ends at its first zero.
"""

from itertools import pairwise, permutations

import numba
import numpy as np

from hpcmfp.percolation import Lattice, Model, Movie

WATER, GAS, SOLID, NEW, LOST = range(5)


@numba.njit(cache=True)
def _grow(phases, offsets, site, marks, cluster, frontier, sizes):
    head, cluster[sizes[0]], marks[site] = sizes[0], site, sizes[2]
    sizes[0] += 1
    while head < sizes[0]:
        for offset in offsets:
            other = cluster[head] + offset
            if marks[other] != sizes[2] and phases[other] != SOLID and phases[other] != LOST:
                marks[other] = sizes[2]
                kind = 1 if phases[other] == WATER else 0
                (frontier if kind else cluster)[sizes[kind]] = other
                sizes[kind] += 1
        head += 1


@numba.njit(cache=True)
def _gap(phases, offsets, source, entry, terminal, c, reinvasion, orderings, marks, cluster, frontier, sizes):
    """orderings is (ordering, step, invaded and lost site or 0). sizes: cluster, frontier, survey, survey is valid."""
    total = 0.0
    for ordering in orderings:
        probability = 1.0
        for invaded, lost in ordering:
            if not sizes[3]:
                sizes[0], sizes[1], sizes[2], sizes[3] = 0, 0, sizes[2] + 1, 1
                _grow(phases, offsets, source, marks, cluster, frontier, sizes)
            if marks[invaded] != sizes[2]:
                probability = 0.0
                break
            ascending = np.sort(entry[frontier[: sizes[1]]])
            cumulative, rank = np.cumsum(ascending), np.searchsorted(ascending, entry[invaded])
            below = cumulative[rank - 1] if rank else 0.0
            probability *= (cumulative[rank] / cumulative[-1]) ** (1 / c) - (below / cumulative[-1]) ** (1 / c)
            sizes[1] -= 1
            for i in range(sizes[1]):
                if frontier[i] == invaded:
                    frontier[i] = frontier[sizes[1]]
            phases[invaded] = NEW
            _grow(phases, offsets, invaded, marks, cluster, frontier, sizes)
            if reinvasion:
                old, choice = 0, 0
                for site in cluster[: sizes[0]]:
                    if phases[site] == GAS and site != source:
                        old += 1
                        choice = site if terminal[site] > terminal[choice] else choice
                if sizes[1] == 0 or terminal[choice] <= entry[frontier[: sizes[1]]].min():
                    choice = 0
                if lost and marks[lost] != sizes[2]:
                    probability = 0.0
                    break
                probability *= 1.0 if old == 0 else 0.9 if lost == choice else 0.1 / old
                if lost:
                    phases[lost], sizes[3] = LOST, 0
        total += probability
        if len(orderings) > 1:
            sizes[3] = 0
            for invaded, lost in ordering:
                phases[invaded] = WATER
                phases[lost] = GAS if lost else SOLID
    for invaded, lost in orderings[0]:
        phases[invaded] = GAS
        phases[lost] = WATER if lost else SOLID
    return np.log(total)


@numba.njit(cache=True)
def _movie(start, offsets, source, entry, terminal, c, reinvasion, gaps):
    phases, sizes = start.copy(), np.zeros(4, np.int64)
    marks, cluster, frontier = np.zeros((3, len(phases)), np.int64)
    total = 0.0
    for orderings in gaps:
        total += _gap(
            phases, offsets, source, entry, terminal, c, reinvasion, orderings, marks, cluster, frontier, sizes
        )
    return total


class Literal:
    def __init__(self, movie: Movie, lattice: Lattice, models: list[Model]) -> None:
        self.lattice, self.models, self.start = lattice, models, lattice.phases(movie.initial)
        self.sites = lattice.sites(np.arange(lattice.solid.size))
        self.water = models[0].medium.water_pressure(lattice.depth_m(np.arange(lattice.solid.size)))
        self.gaps = numba.typed.List()
        for start, stop in pairwise(movie.starts):
            sites, invades = lattice.sites(movie.blocks[start:stop]), movie.invades[start:stop]
            losses = set(permutations([*sites[~invades], *[0] * (2 * invades.sum() - len(sites))]))
            pairs = [list(zip(order, lost, strict=True)) for order in permutations(sites[invades]) for lost in losses]
            self.gaps.append(np.array(pairs, np.int64))

    def draw(self, random: np.random.Generator) -> np.ndarray:
        model = self.models[0]
        return model.displacement_pressure * random.random(self.lattice.shape) ** (-1 / model.pore_size_index)

    def log_likelihood(self, entry_pressure: np.ndarray) -> np.ndarray:
        entry, terminal = np.zeros((2, len(self.start)))
        entry[self.sites] = entry_pressure.ravel() + self.water
        terminal[self.sites] = self.models[0].alpha * entry_pressure.ravel() + self.water
        geometry = self.start, self.lattice.offsets(None), self.lattice.sites(self.lattice.sources)[0]
        return np.array([_movie(*geometry, entry, terminal, m.c, m.reinvasion, self.gaps) for m in self.models])
