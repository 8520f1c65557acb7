"""Where to run a simulator."""

import numpy as np

_CANDIDATES_PER_POINT = 8


def latin_hypercube(count: int, inputs: int, rng: np.random.Generator) -> np.ndarray:
    """Points of the unit cube, with one in each of `count` equal slices of every input.

    Args:
        count: The number of points.
        inputs: The number of inputs.
        rng: The source of random numbers.

    Returns:
        An array of shape (count, inputs).
    """
    slices = rng.permuted(np.broadcast_to(np.arange(count), (inputs, count)), axis=1).T
    return (slices + rng.random((count, inputs))) / count


def space_filling(sample: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose rows that are spread out, though every row is equally likely to be among them.

    This is the local pivotal method, in which the closest rows compete for their joint chance of being chosen.
    A maximin design would crowd the boundary.

    Args:
        sample: The points to choose from, of shape (point, input).
        count: The number to choose.
        rng: The source of random numbers.

    Returns:
        The indices of the chosen rows.
    """
    from scipy.spatial import KDTree

    sample = np.asarray(sample)
    rows = rng.permutation(len(sample))[: _CANDIDATES_PER_POINT * count]
    spread = sample.std(axis=0)
    certain = len(rows)
    points = sample[rows] / np.where(spread > 0, spread, 1.0)
    chance = np.full(len(rows), min(count, certain))  # in whole parts of `certain`, so that the count is exact
    while len(rivals := np.flatnonzero((chance > 0) & (chance < certain))):
        distance, pairs = KDTree(points[rivals]).query(points[rivals], 2, eps=1.0)
        met: set[int] = set()
        for one, other in rivals[pairs[np.argsort(distance[:, 1])]].tolist():
            if one not in met and other not in met:
                met |= {one, other}
                joint = chance[one] + chance[other]
                high = min(joint, certain)
                low = max(joint - certain, 0)
                chance[[one, other]] = (high, low) if rng.random() * (high - low) < chance[one] - low else (low, high)
    return rows[chance > 0]
