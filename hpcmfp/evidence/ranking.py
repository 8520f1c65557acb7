"""From estimates of the evidence to a verdict: Bayes factors (Eq. 3), Jeffreys' scale and model probabilities."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from hpcmfp.numerics.log_mean_exp import LogMeanExp

MIN_EFFECTIVE_SAMPLE_SIZE = 20

UNCONVERGED_MARGIN = 3  # an unconverged estimate loses or wins only by this many uncertainties
DECISIVE = math.log(100)  # nats. A true model falls this far behind another less than once in 100 times
_JEFFREYS_LOG10 = 0.5, 1, 1.5, 2
_JEFFREYS_WORDS = "barely worth mentioning", "substantial", "strong", "very strong", "decisive"


class Estimate(NamedTuple):
    log_evidence: float
    uncertainty: float | None  # nats; None where the error cannot be judged
    converged: bool
    effective_sample_size: float
    upper_bound: float | None = None  # of log_evidence, where it has no uncertainty but this is known
    is_settled: bool = True  # False while the posterior of an inferred setting rests on too few independent draws

    @classmethod
    def exact(cls, log_evidence: float) -> "Estimate":
        return cls(log_evidence, 0.0, True, 1.0)


def plain_estimates(sums: LogMeanExp) -> list[Estimate]:
    """The mean over members (Eq. 2). Where few members carry it, it can be too low by any amount."""
    estimates = []
    for value, size in zip(sums.value.tolist(), sums.effective_sample_size.tolist(), strict=True):
        converged = size >= MIN_EFFECTIVE_SAMPLE_SIZE
        # Three standard errors, as skewed weights understate their own variance; then the bias of the logarithm.
        variance = max(1 / size - 1 / sums.count, 0.0) if converged else 0.0
        estimates.append(
            Estimate(value, 3 * math.sqrt(variance) + variance / 2 if converged else None, converged, size)
        )
    return estimates


def jeffreys(log_bayes_factor: float) -> str:
    return _JEFFREYS_WORDS[bisect_right(_JEFFREYS_LOG10, abs(log_bayes_factor) / math.log(10))]


def _margin(estimate: Estimate) -> float:
    if estimate.uncertainty is None:
        return math.inf
    return estimate.uncertainty * (1 if estimate.converged else UNCONVERGED_MARGIN)


def beats(winner: Estimate, loser: Estimate, by: float = 0.0) -> bool:
    rounding = 1e-12 * (1 + abs(winner.log_evidence))
    ceiling = loser.log_evidence + _margin(loser) if loser.upper_bound is None else loser.upper_bound
    return bool(winner.log_evidence - _margin(winner) > ceiling + by + rounding)


def leader_of(estimates: Sequence[Estimate]) -> int:
    return max(range(len(estimates)), key=lambda index: estimates[index].log_evidence)


def rank(
    estimates: Sequence[Estimate], data_are_sound: bool = True, originals: Sequence[int] | None = None
) -> tuple[int | None, list[dict[str, Any]]]:
    """The index of the best model, if the estimates can tell; and each model's standing against the leader.

    `originals` gives for each model the first that is the same in effect. The leader need not beat its own copies.
    """
    originals = originals or range(len(estimates))
    leader = leader_of(estimates)
    top = estimates[leader]
    possible = top.log_evidence > -math.inf
    others = [estimate for original, estimate in zip(originals, estimates, strict=True) if original != leader]
    decided = possible and data_are_sound and (all(beats(top, other) for other in others) if others else top.converged)
    trusted = possible and data_are_sound and (decided or all(estimate.converged for estimate in estimates))
    # A model that is only bounded is given the benefit of the doubt.
    values = [
        found.log_evidence if found.upper_bound is None or not decided else found.upper_bound for found in estimates
    ]
    factors = [value - top.log_evidence if possible else -math.inf for value in values]
    total = sum(map(math.exp, factors))
    standings = [
        {
            "log_bayes_factor": factor,
            "log10_bayes_factor": factor / math.log(10),
            "jeffreys": jeffreys(factor) if trusted and index != leader else None,
            "posterior_probability": math.exp(factor) / total if trusted else None,
        }
        for index, factor in enumerate(factors)
    ]
    return (leader if decided else None), standings
