"""Two mechanisms for the reaction A -> B, seen as counts of A at equal intervals."""

import numpy as np
from scipy import stats

from hpcmfp import MarkovModel

MOLECULES = 200


def catalysed(before: int, after: int, rate: np.ndarray, feedback: np.ndarray | float = 0.0) -> np.ndarray:
    """Each molecule of A survives an interval on its own, less often the more B there is."""
    hazard = rate * (1 + feedback * (MOLECULES - before) / MOLECULES)
    return stats.binom.logpmf(after, before, np.exp(-hazard))


RATE = stats.loguniform(0.001, 1)

first_order = MarkovModel(catalysed, prior={"rate": RATE}, log=True)
autocatalytic = MarkovModel(catalysed, prior={"rate": RATE, "feedback": stats.uniform(0, 20)}, log=True)
