import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from hpcmfp.evidence.brackets import uncertainty
from hpcmfp.evidence.effort import Progress, needed_sweeps, next_round

WINDOW = st.tuples(st.floats(0, 500), st.sampled_from([3, 4]), st.floats(10, 1e5))  # lag, chains and a sweep's work


@given(st.lists(WINDOW, min_size=1, max_size=30), st.floats(0.01, 50))
@example([(5.0, 3, 1e3)], 4.8)  # four chains would have met it, but only three were run
def test_the_sweeps_asked_for_meet_the_tolerance(windows, tolerance):
    lags, measured, work = np.transpose(windows)
    sweeps = np.full(len(lags), 96)
    progress = Progress(lags, sweeps, measured, work)
    needed = needed_sweeps(progress, 4, tolerance)
    following, chains, is_last = next_round(progress, 4, tolerance)
    is_run = following > sweeps
    assert uncertainty(lags * sweeps / needed, np.where(needed > sweeps, 4, measured)) <= tolerance
    assert ((following == sweeps) | ((1.3 * sweeps <= following) & (following <= 8 * sweeps))).all()
    assert chains == 4 or (chains == 3 and is_last and tolerance >= 6)
    assert not is_last or uncertainty(lags * sweeps / following, np.where(is_run, chains, measured)) <= tolerance
    assert is_run.any() == (uncertainty(lags, measured) > 0.85 * tolerance)


def test_one_hard_window_gets_the_effort():
    progress = Progress(np.array([0.01, 40, 0.01]), np.full(3, 96), np.full(3, 4), np.full(3, 1e3))
    needed = needed_sweeps(progress, 4, 4.0)
    assert needed[0] == needed[2] == 96 and needed[1] > 5 * 96


def test_a_wide_tolerance_is_met_by_fewer_and_longer_passes():
    progress = Progress(np.array([100.0]), np.array([96]), np.array([4]), np.array([1e3]))
    fewer, whole = (next_round(progress, 4, 25.0, may_drop) for may_drop in (True, False))
    assert (fewer.chains, whole.chains) == (3, 4)
    assert whole.sweeps < fewer.sweeps < 1.4 * whole.sweeps
