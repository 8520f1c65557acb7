"""Simulated movies with flicker."""

import numpy as np
from scipy import ndimage


def with_flicker(frames, seed, kinds=("edge", "hole"), share=1 / 3, length=1):
    """In that share of the frames, one block is shown wrongly for up to `length` frames.

    It is water on the edge of the gas, or water anywhere (a speck), or gas (a hole).
    """
    random, shown = np.random.default_rng(seed), frames.copy()
    for number in np.flatnonzero(random.random(len(frames)) < share):
        gas = frames[number]
        places = {"edge": ndimage.binary_dilation(gas) & ~gas, "speck": ~gas, "hole": gas}[random.choice(kinds)]
        block = random.choice(np.flatnonzero(places))
        shown.reshape(len(frames), -1)[number : number + random.integers(length) + 1, block] = not gas.flat[block]
    return shown
