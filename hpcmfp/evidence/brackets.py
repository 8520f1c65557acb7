"""From annealing passes up and down to the evidence of a window, and its uncertainty.

The log weight of a pass up lies below the truth on average, and that of a pass down above it. Near equilibrium both are
normal, and miss by the same *lag*, which is half their variance (Crooks 1999). The lag falls about as 1 / sweeps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcmfp.evidence.trace import adding_up_to
from hpcmfp.numerics.log_mean_exp import log_mean_exp

STAGES = 24  # of equal sweeps; beta is linear within each
FIRST_SWEEPS = 4 * STAGES  # about the cost of a pilot

# Where mixing is slow, the estimate is low by up to this share of the lag. It cancels to first order in a small lag.
_BIAS_SHARE = 0.4
_SMALL_LAG = 0.5  # nats
_UNSEEN_LAG = 0.1  # nats. Short passes have rare low weights, and four chains that miss them see a third of the lag
_STANDARD_ERRORS = 2.0
WELL_ABOVE = 3.0  # nats. An unbiased estimate exceeds the truth by this much less than one time in twenty


class Bracket(NamedTuple):
    """One round's passes through one window."""

    sweeps: int
    schedule: np.ndarray  # beta at the ends of the stages
    gains: np.ndarray  # (chain, up or down, stage)

    @property
    def up(self) -> np.ndarray:
        return self.gains[:, 0].sum(axis=1)

    @property
    def down(self) -> np.ndarray:
        return self.gains[:, 1].sum(axis=1)

    @property
    def variance(self) -> float:
        """Of a pass. One that is caught far from the mode lands far outside the others, and has no weight.

        So only the upper half of the passes up counts, and the lower half of the passes down.
        """
        inward = np.maximum([self.up - np.median(self.up), np.median(self.down) - self.down], 0)
        return float((inward**2).sum() / (len(self.up) - 1))

    @property
    def lag(self) -> float:
        """The likeliest h, as the passes' mean square about their centre is h^2 + 2 h.

        The stages' own variances give a steadier lower limit.
        """
        mean_square = (np.median(self.down) - np.median(self.up)) ** 2 / 4 + self.variance
        by_stage = self.gains.var(axis=0, ddof=1).sum(axis=1).min()
        seen = max(np.sqrt(1 + mean_square) - 1, by_stage / 2)
        return float(seen + min(2 * seen, _UNSEEN_LAG * FIRST_SWEEPS / self.sweeps))

    @property
    def survivors(self) -> np.ndarray:
        """For each chain, the pass whose posterior state it goes on from, as a flat index of (chain, up or down).

        From any beta on, a pass down from the posterior gains more than a pass up, on average. If it gains less, the
        pass up has probably found as good a state. A chain whose passes both end far below the evidence joins the best.
        """
        chains = np.arange(len(self.up))
        lead_of_up = np.cumsum((self.gains[:, 0] - self.gains[:, 1])[:, ::-1], axis=1)
        passes = 2 * chains + (lead_of_up.max(axis=1) < 0)
        poor = np.maximum(self.up, self.down) < acceptance_ratio(self.up, self.down) - 1
        return passes[np.where(poor, (self.up + self.down).argmax(), chains)]

    def next_schedule(self) -> np.ndarray:
        """Time in proportion to each stage's sd minimises the variance."""
        distances = (self.gains[:, 1] - self.gains[:, 0]).mean(axis=0)
        variances = np.maximum(self.gains.var(axis=0, ddof=1).mean(axis=0), distances / 2)
        lengths = np.sqrt(np.convolve(np.pad(variances, 1, "edge"), [0.25, 0.5, 0.25], "valid"))
        lengths += 0.25 * lengths.mean() + 1e-12
        return np.interp(np.linspace(0, 1, STAGES + 1), np.append(0, np.cumsum(lengths)) / lengths.sum(), self.schedule)


def first_schedule() -> np.ndarray:
    """A fitted base leaves the most to change near the start."""
    return np.linspace(0, 1, STAGES + 1) ** 2


def acceptance_ratio(up: np.ndarray, down: np.ndarray) -> Any:
    """The estimate of least variance from as many log weights in each direction (Bennett 1976), by bisection.

    The first axis is the chains. There is an estimate for each place on the others.
    """
    low = np.minimum(up, down).min(axis=0)
    high = np.maximum(up, down).max(axis=0)
    for _ in range(50):
        middle = (low + high) / 2
        from_below = np.logaddexp.reduce(-np.logaddexp(0, middle - up))
        from_above = np.logaddexp.reduce(-np.logaddexp(0, down - middle))
        low = np.where(from_below > from_above, middle, low)
        high = np.where(from_below > from_above, high, middle)
    return middle


def by_gap(total: float, up: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Share a window's evidence out, by (chain, gap) log weights. The gaps with the widest brackets take the error."""
    widths = np.maximum(down.mean(axis=0) - up.mean(axis=0), 0) + 1e-9
    return adding_up_to(total, acceptance_ratio(up, down), widths)


def shortfall(estimate: float, unbiased: float) -> float:
    """How far an estimate is below what another, unbiased one makes likely. Its uncertainty must grow by this."""
    return max(unbiased - WELL_ABOVE - estimate, 0.0)


class Measure(NamedTuple):
    """Of one window."""

    log_evidence: float
    lag: float
    variance: float
    chains: int
    shortfall: float  # what the pilots and earlier rounds show that it may still lack

    @classmethod
    def of(cls, pilots: np.ndarray, brackets: Sequence[Bracket]) -> "Measure":
        latest = brackets[-1]
        value = float(acceptance_ratio(latest.up, latest.down))
        highest = max(log_mean_exp(weights) for weights in (pilots, *(bracket.up for bracket in brackets)))
        lag = latest.lag
        below = shortfall(value, highest)
        if len(brackets) > 1:
            before = brackets[-2]
            # Rounds stop at a low lag, so one that has fallen faster than 1 / sweeps is partly luck.
            lag = max(lag, (lag + before.lag * before.sweeps / latest.sweeps) / 2)
            # A rise past the last uncertainty shows chains on their way to the posterior, which may go on rising.
            allowed = uncertainty(np.array([before.lag]), len(before.up), before.variance)
            below += max(value - float(acceptance_ratio(before.up, before.down)) - allowed, 0.0)
        return cls(value, lag, latest.variance, len(latest.up), below)


def uncertainty(lags: np.ndarray, chains: np.ndarray | int, variances: np.ndarray | float = 0.0) -> float:
    """Of the sum over windows with these lags: noise adds in quadrature, and bias in full.

    Passes that end in different modes have `variances` of more than twice their lag.
    """
    noise = _STANDARD_ERRORS * np.sqrt((np.maximum(2 * lags, variances) / (2 * chains)).sum())
    return float(noise + _BIAS_SHARE * (lags**2 / (lags + _SMALL_LAG)).sum())
