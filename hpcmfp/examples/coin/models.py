"""The paper's coin (section 2.3): at each flip, the state switches with probability pi."""

from scipy import stats

from hpcmfp import MarkovModel


def flip(before: int, after: int, pi: float = 0.5) -> float:
    """Eq. 9."""
    return pi if after != before else 1 - pi


fair = MarkovModel(flip)
unknown = MarkovModel(flip, prior={"pi": stats.beta(1, 1)})
