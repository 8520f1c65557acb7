"""Annealed importance sampling (Neal 2001): chains move from the prior to the posterior, and each yields one
unbiased weight. A *round* runs a few chains of one length, and sets the schedule of the next, longer one."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, Protocol, Self

import numpy as np

from hpcmfp.evidence.ranking import UNCONVERGED_MARGIN, Estimate
from hpcmfp.numerics.log_mean_exp import LogMeanExp

State = dict[str, np.ndarray]

STAGES = 48  # of equal sweeps; beta is linear within each
FIRST_SWEEPS = 2 * STAGES

_POSTERIOR_DRAWS = 32
_LEAST_GROWTH, _MOST_GROWTH = 2, 6
_WORK_IN_A_CALL, _SWEEPS_IN_A_CALL = 1e7, (8, 256)
_COVERAGE = 0.95


class Trace(NamedTuple):
    """For each gap: ln P, and the expected count of its events that are strays. A first axis may be members."""

    log_probability: np.ndarray
    strays: np.ndarray


class Annealer(Protocol):
    """Moves `chains_together` chains at once. Arrays that it returns have a first axis over those chains."""

    chains: int  # in a round, by default
    chains_together: int
    log_constant: float  # the part of ln P that no move changes
    posterior_size: int
    sweep_work: float  # for one chain, in moves of about 0.1 microseconds

    def guided_by(self, mean: np.ndarray, sd: np.ndarray) -> Self:
        """A copy whose start and proposals may use an earlier round's moments of `posterior_values`."""

    def guesses(self) -> list[Self]:
        """Copies that start in modes which chains are slow to find by themselves."""

    def start(self, keys: np.ndarray, sweeps: int) -> tuple[State, np.ndarray]:
        """Draws at beta = 0, with their log weights: 0 for exact draws, and -inf if none could be made."""

    def advance(self, state: State, betas: np.ndarray) -> np.ndarray:
        """Make a sweep at each of betas[1:], in place. Returns the log weight gained on the way to each."""

    def possible(self, state: State) -> np.ndarray:
        """False where the chain holds something to which the model gives probability zero."""

    def posterior_values(self, state: State) -> np.ndarray: ...

    def trace(self, state: State) -> Trace: ...


class Outcome(NamedTuple):
    """Of one round, with a first axis over its chains."""

    sweeps: int
    log_weight: np.ndarray
    gains: np.ndarray  # by stage
    moments: np.ndarray  # the mean of each posterior value, and of its square
    trace: np.ndarray

    @property
    def alive(self) -> int:
        return int(np.isfinite(self.log_weight).sum())

    def posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of each posterior value. Chains have had time to settle, so all count alike."""
        mean, square = self.moments[np.isfinite(self.log_weight)].mean(axis=0)
        return mean, np.sqrt(np.maximum(square - mean**2, 0))

    def joined(self, other: "Outcome") -> "Outcome":
        return Outcome(self.sweeps, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))

    def best(self, count: int) -> "Outcome":
        chains = np.argsort(-self.log_weight, kind="stable")[:count]
        return Outcome(self.sweeps, *(values[chains] for values in self[1:]))

    def mean_trace(self) -> Trace:
        return mean_trace(Trace(self.trace[:, 0], self.trace[:, 1]), np.ones(len(self.trace)))


def mean_trace(traces: Trace, weights: np.ndarray) -> Trace:
    """Over the members that have no zero; if all do, the trace of the one that gets furthest."""
    zero = np.isneginf(traces.log_probability)
    whole = ~zero.any(axis=1)
    if not whole.any():
        return Trace(*(values[zero.argmax(axis=1).argmax()] for values in traces))
    return Trace(*(np.average(values[whole], axis=0, weights=weights[whole]) for values in traces))


def next_sweeps(sweeps: int, uncertainty: float | None, tolerance: float) -> int:
    """Aim a little past the tolerance. From far away, go most of the way, since only the last round is kept."""
    needed = 1.2 * (uncertainty / tolerance) ** 1.4 if uncertainty else 3.0
    growth = np.clip(needed if needed <= _MOST_GROWTH else needed / 4, _LEAST_GROWTH, _MOST_GROWTH)
    return STAGES * round(sweeps * growth / STAGES)


def first_schedule(guessed: bool = False) -> np.ndarray:
    """Beta at the ends of the stages. Chains that start from the prior change most at first."""
    return np.linspace(0, 1, STAGES + 1) ** (1 if guessed else 3)


def _finite(gains: np.ndarray) -> np.ndarray:
    return gains[np.isfinite(gains).all(axis=1)]


def next_schedule(schedule: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """From the (chain, stage) gains under this schedule. Time in proportion to a stage's sd minimises the variance."""
    gains = _finite(gains)
    if len(gains) < 2:
        return schedule
    variances = np.convolve(np.pad(gains.var(axis=0), 1, "edge"), [0.25, 0.5, 0.25], "valid")
    lengths = np.sqrt(variances) + 0.25 * np.sqrt(variances).mean() + 1e-12
    return np.interp(np.linspace(0, 1, STAGES + 1), np.append(0, np.cumsum(lengths)) / lengths.sum(), schedule)


def _start(annealer: Annealer, keys: np.ndarray, sweeps: int) -> State:
    state, log_weights = annealer.start(keys, sweeps)
    return state | {
        "sweeps_done": np.array(0),
        "gains": np.pad(log_weights[:, None], ((0, 0), (0, STAGES - 1))),
        "possible": np.zeros(len(keys), bool),
        "moments": np.zeros((len(keys), 2, annealer.posterior_size)),
    }


def run_chains(
    annealer: Annealer,
    keys: np.ndarray,
    schedule: np.ndarray,
    sweeps: int,
    saved: State | None = None,
    save: Callable[[State], None] = lambda state: None,
) -> dict[str, np.ndarray]:
    """Anneal, then stay at the posterior for a sixteenth as long to learn about it.

    `save` is offered the state about once a second. Going on from a `saved` one gives the same bits.
    """
    length = int(np.clip(_WORK_IN_A_CALL / (annealer.sweep_work * annealer.chains_together), *_SWEEPS_IN_A_CALL))
    spacing = max(sweeps // (16 * _POSTERIOR_DRAWS), 1)
    draws = range(sweeps + spacing, sweeps + spacing * _POSTERIOR_DRAWS + 1, spacing) if annealer.posterior_size else ()
    last = max(draws, default=sweeps)
    state = saved or _start(annealer, keys, sweeps)
    for start, stop in pairwise(sorted({*range(0, last, length), sweeps, *draws})):
        if stop <= state["sweeps_done"] or np.isneginf(state["gains"]).any(axis=1).all():
            continue
        betas = np.interp(np.arange(start, stop + 1), np.linspace(0, sweeps, STAGES + 1), schedule)
        stages = np.minimum(np.arange(start, stop) * STAGES // sweeps, STAGES - 1)
        np.add.at(state["gains"].T, stages, annealer.advance(state, betas).T)
        if stop == sweeps:
            state["possible"] = annealer.possible(state)
        if stop in draws:
            values = annealer.posterior_values(state)
            state["moments"] += np.stack([values, values**2], axis=1) / _POSTERIOR_DRAWS
        state["sweeps_done"] = np.array(stop)
        save(state)
    trace = annealer.trace(state)
    return {
        "log_weight": np.where(state["possible"], state["gains"].sum(axis=1) + annealer.log_constant, -np.inf),
        "gains": state["gains"],
        "moments": state["moments"],
        "trace": np.stack(trace, axis=1),
    }


def _error_bound(variance: float, measured_on: int, chains: int) -> float:
    """What the log-mean-exp of that many normal log weights misses by, at most, 95 times in 100.

    Their variance was measured on few chains, so the true one is drawn too, as for Student's t.
    """
    random, draws = np.random.default_rng(0), 4000
    variances = variance * (measured_on - 1) / random.chisquare(measured_on - 1, draws)
    log_weights = random.normal(-variances / 2, np.sqrt(variances), (chains, draws))
    return float(np.quantile(np.abs(LogMeanExp.of(log_weights).value), _COVERAGE))


def judge(
    latest: Outcome, earlier: Outcome | None, tolerance: float, log_constant: float, mode_spread: float
) -> Estimate:
    """The estimate of a round. Near equilibrium, log weights are normal and lie half their variance below the truth.

    That variance is taken as the largest of three: that between the chains; the sum of those of the stages; and that
    implied by how far the chains rose since the round before, which shows a lag that they all share.
    `mode_spread` is added, for modes that the chains cannot reach from their start.

    Chains that end on an impossible step have annealed a more lenient model, whose evidence bounds this one's.
    """
    sums = LogMeanExp.of(latest.log_weight[:, None])
    value, size = float(sums.value[0]), float(sums.effective_sample_size[0])
    if earlier is None or min(len(_finite(latest.gains)), len(_finite(earlier.gains))) < 2:
        return Estimate(value, None, False, size)
    gains = _finite(latest.gains)
    totals = gains.sum(axis=1)
    lag = (totals.mean() - _finite(earlier.gains).sum(axis=1).mean()) / (latest.sweeps / earlier.sweeps - 1)
    variance = max(totals.var(ddof=1), gains.var(axis=0, ddof=1).sum(), 2 * lag)
    if latest.alive < 2:
        lenient = LogMeanExp.of(totals[:, None]).value[0] + log_constant
        return Estimate(
            value, None, False, size, lenient + UNCONVERGED_MARGIN * _error_bound(variance, len(totals), len(totals))
        )
    lost_chains = 2 * np.sqrt(1 / latest.alive - 1 / len(latest.log_weight))
    uncertainty = float(_error_bound(variance, len(totals), latest.alive) + lost_chains + mode_spread)
    return Estimate(value, uncertainty, uncertainty <= tolerance, size)
