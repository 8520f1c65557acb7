"""Where to run a simulator."""

import numpy as np

_CANDIDATES_PER_POINT, _FEWEST_CANDIDATES = 4, 1000
_BLOCK = 256


def latin_hypercube(count: int, inputs: int, rng: np.random.Generator) -> np.ndarray:
    """(count, inputs) points of the unit cube, with one in each of `count` equal slices of every input."""
    slices = rng.permuted(np.broadcast_to(np.arange(count), (inputs, count)), axis=1).T
    return (slices + rng.random((count, inputs))) / count


def space_filling(sample: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of `count` rows that are spread out, and still distributed as the sample is.

    Each next row is the one that most lowers the energy distance to the sample. Maximin would crowd the boundary.
    """
    from scipy.spatial.distance import cdist

    candidates = rng.permutation(len(sample))[: max(_CANDIDATES_PER_POINT * count, _FEWEST_CANDIDATES)]
    if count >= len(candidates):
        return candidates
    spread = sample.std(axis=0)
    points = sample[candidates] / np.where(spread > 0, spread, 1.0)
    blocks = np.array_split(points, len(points) // _BLOCK + 1)
    to_sample = np.concatenate([cdist(block, points).mean(axis=1) for block in blocks])
    to_chosen, chosen = np.zeros(len(points)), np.empty(count, int)
    for number in range(count):
        best = chosen[number] = np.argmin(to_sample - to_chosen / (number + 1))
        distance = cdist(points[best, None], points)[0]
        to_chosen += distance
        to_sample[distance == 0] = np.inf
    return candidates[chosen]
