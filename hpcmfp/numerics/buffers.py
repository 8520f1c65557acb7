"""Arrays that a kernel fills without knowing how long they will get."""

import numpy as np

from hpcmfp.numerics.jit import allocating


@allocating
def doubled(values: np.ndarray, used: int) -> np.ndarray:
    """Twice as long, and with the first `used` values."""
    longer = np.empty(2 * len(values), values.dtype)
    for index in range(used):
        longer[index] = values[index]
    return longer
