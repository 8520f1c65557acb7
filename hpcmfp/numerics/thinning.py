"""Thin a set of weighted states without bias, as in Fearnhead and Clifford (2003)."""

import numpy as np

from hpcmfp.numerics.jit import routine


@routine
def thin(survival: np.ndarray, states: int, width: int, offset: float, chosen: np.ndarray) -> int:
    """List about `width` states (at most two more) in `chosen`, by systematic sampling from a uniform `offset`.

    Each state's survival weight is replaced by its chance of survival, which its weight is to be divided by. That
    chance is in proportion to the survival weight, up to 1. Returns the count.
    """
    cut = 1e300  # states whose survival weight reaches it all survive
    certain = -1
    while True:
        count = 0
        rest = 0.0
        for state in range(states):
            count += survival[state] >= cut
            rest += survival[state] if survival[state] < cut else 0.0
        if count <= certain or count >= width or rest < 1e-290:
            break
        cut = rest / (width - count) * (1 - 1e-9)
        certain = count
    count = 0
    for state in range(states):
        chance = survival[state] = min(survival[state] / cut, 1.0)
        if chance < 1.0:
            offset += chance
        if chance == 1.0 or offset >= 1.0:
            offset -= chance < 1.0
            chosen[count] = state
            count += 1
    return count
