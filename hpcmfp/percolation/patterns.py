"""A few numbers that describe the growth in a movie, by which simulated runs are compared with it."""

import numpy as np

from hpcmfp.percolation.lattice import GAS, WATER, Lattice
from hpcmfp.percolation.movie import Movie

MEANINGS = {
    "width": "the root-mean-square spread of the invaded blocks across the lattice, in blocks",
    "height": "their spread up and down, in blocks",
    "rise": "their mean height above the source, in blocks",
    "roughness": "the faces between gas and water in the last frame, for each block of gas",
    "waiting time": "the geometric mean of the steps from a block's first contact with gas to its invasion",
    "losses": "the blocks that are lost, for each invasion",
}


def _roughness(movie: Movie, lattice: Lattice) -> float:
    phases = lattice.phases(np.flatnonzero(movie.last_frame()))
    gas = np.flatnonzero(phases == GAS)
    return float((phases[gas[:, None] + lattice.offsets(None)] == WATER).sum() / len(gas))


def _waiting_time(movie: Movie, lattice: Lattice) -> float:
    """Of each block's first invasion. One that no gas touched before has waited for one step."""
    steps_so_far = np.cumsum(movie.counts(True))[movie.event_gaps[movie.invades]]
    blocks, first = np.unique(movie.blocks[movie.invades], return_index=True)
    sites = lattice.sites(blocks)
    arrival = np.full(lattice.site_count, np.inf)
    arrival[sites] = steps_so_far[first]
    arrival[lattice.sites(movie.initial)] = 0
    contact = arrival[sites[:, None] + lattice.offsets(None)].min(axis=1)
    return float(np.exp(np.log(np.maximum(arrival[sites] - contact, 1)).mean()))


def pattern(movie: Movie, lattice: Lattice) -> np.ndarray:
    """In the order of MEANINGS; zeros if nothing is invaded."""
    if not movie.invades.any():
        return np.zeros(len(MEANINGS))
    rows, *across = np.unravel_index(movie.blocks[movie.invades], movie.shape)
    source_rows = np.unravel_index(lattice.sources, movie.shape)[0]
    return np.array(
        [
            np.sqrt(np.var(across, axis=1).sum()),
            rows.std(),
            source_rows.mean() - rows.mean(),
            _roughness(movie, lattice),
            _waiting_time(movie, lattice),
            (~movie.invades).sum() / movie.invades.sum(),
        ]
    )
