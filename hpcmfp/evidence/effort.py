"""From the windows' lags to the sweeps and chains of the next round."""

from typing import NamedTuple

import numpy as np

from hpcmfp.evidence.brackets import STAGES, uncertainty

_FALL = 0.85  # of ln lag against ln sweeps. It is under 1, as longer passes meet slower modes
_AIM = 0.85  # of the tolerance, since a near miss costs a whole further round
_LEAST_GROWTH = 1.5  # of a window's sweeps, from one round to its next. A round replaces the one before
_MOST_GROWTH = 8  # as a lag foretells little about far longer passes
_USUAL_GROWTH = 5  # that a round on the way leaves for the last
_WIDE_TOLERANCE = 6.0  # nats. From here on, the lag is large enough for three chains to measure it


class Progress(NamedTuple):
    """By window, after its latest round."""

    lags: np.ndarray
    sweeps: np.ndarray
    chains: np.ndarray
    sweep_work: np.ndarray

    def after(self, sweeps: np.ndarray, chains: int) -> "Progress":
        """As it is expected after a round. A window that gets no more sweeps than before is left alone."""
        lags = self.lags * (self.sweeps / sweeps) ** _FALL
        return Progress(lags, sweeps, np.where(sweeps > self.sweeps, chains, self.chains), self.sweep_work)

    def work(self, sweeps: np.ndarray, chains: int) -> float:
        """Of such a round, in proportion."""
        return float(chains * (sweeps * self.sweep_work)[sweeps > self.sweeps].sum())

    @property
    def uncertainty(self) -> float:
        return uncertainty(self.lags, self.chains)


class NextRound(NamedTuple):
    sweeps: np.ndarray  # by window
    chains: int
    is_last: bool  # whether it is expected to meet the tolerance


def needed_sweeps(progress: Progress, chains: int, tolerance: float) -> np.ndarray:
    """For each window, the sweeps that should meet the tolerance for the least work. Many need no more."""
    sweeps = progress.sweeps
    shares = (progress.lags * sweeps**_FALL / progress.sweep_work) ** (1 / (1 + _FALL)) + 1e-12

    def sweeps_at(log_effort: float) -> np.ndarray:
        wanted = np.exp(log_effort) * shares
        return np.where(wanted > 0.9 * _LEAST_GROWTH * sweeps, np.maximum(wanted, _LEAST_GROWTH * sweeps), sweeps)

    low = -30.0
    high = 60.0
    if progress.uncertainty <= _AIM * tolerance:
        return sweeps
    for _ in range(40):
        middle = (low + high) / 2
        if progress.after(sweeps_at(middle), chains).uncertainty <= _AIM * tolerance:
            high = middle
        else:
            low = middle
    return sweeps_at(high)


def next_round(progress: Progress, chains: int, tolerance: float, may_drop: bool = True) -> NextRound:
    """From far away go only part of the way, since each round improves the next one's start and forecast.

    Only longer passes lower the bias, so a last round for a wide tolerance drops a quarter of the chains if that saves
    work. Two chains would be too few, as one pass that strays then doubles the lag.
    """
    counts = [chains, chains - chains // 4] if may_drop and tolerance >= _WIDE_TOLERANCE else [chains]
    needed = {count: needed_sweeps(progress, count, tolerance) for count in counts}
    last_chains = min(counts, key=lambda count: progress.work(needed[count], count))
    growth = needed[last_chains] / progress.sweeps
    is_last = bool(growth.max() <= _MOST_GROWTH)
    if not is_last:
        growth = np.minimum(growth / _USUAL_GROWTH, _MOST_GROWTH)
        growth[growth < 0.9 * _LEAST_GROWTH] = 1
    sweeps = STAGES * np.ceil(progress.sweeps * growth / STAGES).astype(np.int64)
    return NextRound(sweeps, last_chains if is_last else chains, is_last)
