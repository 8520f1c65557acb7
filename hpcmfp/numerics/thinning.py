"""Thin a set of weighted states without bias, as in Fearnhead and Clifford (2003)."""

import numpy as np

from hpcmfp.numerics.jit import routine


@routine
def thin(promise: np.ndarray, states: int, width: int, offset: float, chosen: np.ndarray) -> int:
    """List about `width` states (at most two more) in `chosen`, by systematic sampling from a uniform `offset`.

    Each state's promise is replaced by its chance of survival, which its weight is to be divided by. That chance is
    in proportion to promise, up to 1. Returns the count.
    """
    cut, certain = 1e300, -1  # states whose promise reaches the cut all survive
    while True:
        count, rest = 0, 0.0
        for state in range(states):
            count += promise[state] >= cut
            rest += promise[state] if promise[state] < cut else 0.0
        if count <= certain or count >= width or rest < 1e-290:
            break
        cut, certain = rest / (width - count) * (1 - 1e-9), count
    count = 0
    for state in range(states):
        chance = promise[state] = min(promise[state] / cut, 1.0)
        if chance < 1.0:
            offset += chance
        if chance == 1.0 or offset >= 1.0:
            offset -= chance < 1.0
            chosen[count] = state
            count += 1
    return count
