"""Where to run a simulator."""

import numpy as np

_CANDIDATES_PER_POINT = 8


def latin_hypercube(count: int, inputs: int, rng: np.random.Generator) -> np.ndarray:
    """(count, inputs) points of the unit cube, with one in each of `count` equal slices of every input."""
    slices = rng.permuted(np.broadcast_to(np.arange(count), (inputs, count)), axis=1).T
    return (slices + rng.random((count, inputs))) / count


def space_filling(sample: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of `count` rows that are spread out, though every row is equally likely to be among them.

    The local pivotal method: the closest rows compete for their joint chance. Maximin would crowd the boundary.
    """
    from scipy.spatial import KDTree

    sample = np.asarray(sample)
    rows = rng.permutation(len(sample))[: _CANDIDATES_PER_POINT * count]
    spread, certain = sample.std(axis=0), len(rows)
    points = sample[rows] / np.where(spread > 0, spread, 1.0)
    chance = np.full(len(rows), min(count, certain))  # in whole parts of `certain`, so that the count is exact
    while len(rivals := np.flatnonzero((chance > 0) & (chance < certain))):
        distance, pairs = KDTree(points[rivals]).query(points[rivals], 2, eps=1.0)
        met: set[int] = set()
        for one, other in rivals[pairs[np.argsort(distance[:, 1])]].tolist():
            if one not in met and other not in met:
                met |= {one, other}
                joint = chance[one] + chance[other]
                high, low = min(joint, certain), max(joint - certain, 0)
                chance[[one, other]] = (high, low) if rng.random() * (high - low) < chance[one] - low else (low, high)
    return rows[chance > 0]
