"""Implausibility, in standard deviations: of one output, and of several together. The talk's I is its square."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import bdtrc, chdtrc, ndtr, ndtri_exp

from hpcmfp.bayes_linear.adjustment import whitener
from hpcmfp.bayes_linear.diagnostics import sd_distance
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.errors import InputError

_ALLOWED_LOSS = 0.05  # the chance of ruling out the best input that the 3-sigma rule accepts
_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class Target:
    """An output's emulator with its observation, z = f(x*) + discrepancy + measurement error.

    Args:
        emulator: The output's emulator. It reads the first columns of a point, which may have more.
        observed: The observation. Leave it out for an output that is to be forecast.
        measurement_sd: The standard deviation of the observation's error.
        external_sd: That of the external discrepancy.
        internal_sd: That of the internal discrepancy, or an emulator of it.
        summed: Whether the internal and external standard deviations add, and not their variances.
        half_width: If it is above 0, the observation is the interval of this much either side of `observed`.
        internal_mean: How far perturbations move the output on average.
    """

    emulator: Emulator
    observed: float = np.nan
    measurement_sd: float = 0.0
    external_sd: float = 0.0
    internal_sd: float | Emulator = 0.0
    summed: bool = False
    half_width: float = 0.0
    internal_mean: float = 0.0

    def __post_init__(self) -> None:
        self.__dict__["observed"] = np.nan if self.observed is None else self.observed

    @property
    def aim(self) -> float:
        """The unperturbed output that would match the observation."""
        return self.observed - self.internal_mean

    @property
    def error_variance(self) -> float:
        """Of the observation, where only a variance will do. Its interval then counts as uniform."""
        return self.measurement_sd**2 + self.half_width**2 / 3

    def inputs(self, x: np.ndarray) -> np.ndarray:
        return x[:, : self.emulator.x.shape[1]]

    def discrepancy(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variance of the internal discrepancy, E(sigma(x)^2), and of the whole discrepancy."""
        if isinstance(self.internal_sd, Emulator):
            sd, doubt = self.internal_sd.predict(x[:, : self.internal_sd.x.shape[1]])
            sd = np.maximum(sd, 0.0)
        else:
            sd = np.full(len(x), self.internal_sd)
            doubt = np.zeros(len(x))
        internal = sd**2 + doubt
        return internal, internal + self.external_sd**2 + 2 * self.summed * sd * self.external_sd

    def other_variance(self, x: np.ndarray) -> np.ndarray:
        """All but the emulator's."""
        return self.discrepancy(x)[1] + self.measurement_sd**2

    def implausibility(self, x: np.ndarray) -> np.ndarray:
        """The distance to the observation in standard deviations, at each row of the array `x`."""
        return self.emulator.implausibility(self.inputs(x), self.aim, self.other_variance(x), self.half_width)

    def variances(self, x: np.ndarray) -> dict[str, float]:
        """The talk's table: each part's mean over the points. `cross` is the 2 sigma c of a summed discrepancy."""
        own = self.emulator.predict_mean(self.inputs(x))[1].mean()
        nugget = self.emulator.nugget_variance
        internal, whole = self.discrepancy(x)
        parts = {"emulator": max(own - nugget, 0), "nugget": min(own, nugget), "internal": internal.mean()}
        if self.emulator.scatter:
            parts["stochastic"] = self.emulator.run_variance(self.inputs(x)).mean()
        parts |= {"external": self.external_sd**2, "cross": np.mean(whole - (internal + self.external_sd**2))}
        parts |= {"measurement": self.measurement_sd**2}
        return {name: float(value) for name, value in (parts | {"total": sum(parts.values())}).items()}

    def repaired(self, cutoff: float, further_inputs: Sequence[float] = ()) -> Self:
        """With the emulator widened until it would keep the runs that match, each predicted from the others.

        An emulator can be right on the whole and wrong near the observation, which is where a mistake loses x*.
        Runs count by their likelihood, and may be lost no more often than the cutoff allows.
        """
        runs = self.emulator.x
        seen = self.emulator.leave_one_out()
        other = self.other_variance(np.column_stack([runs, np.tile(further_inputs, (len(runs), 1))]))
        other = other + self.emulator.run_variance(runs)
        missed, expected = np.maximum(np.abs(self.aim - np.array(seen[:2])) - self.half_width, 0)
        distance = sd_distance(missed, other)
        if not (matching := (distance <= cutoff) & (seen.variance > 0)).any():
            return self
        needed = ((expected / cutoff) ** 2 - other)[matching] / seen.variance[matching]
        kept = 1 - min(_ALLOWED_LOSS * (3 / cutoff) ** 2, 1)
        factor = np.quantile(needed, kept, weights=np.exp(-(distance[matching] ** 2) / 2), method="inverted_cdf")
        return replace(self, emulator=self.emulator.widened(float(np.sqrt(max(factor * (1 + 1e-9), 1.0)))))


def error_correlation(emulators: Sequence[Emulator]) -> np.ndarray:
    """Of the leave-one-out errors at the runs that they share, shrunk towards none if those are few."""
    errors = [dict(zip(map(bytes, one.x), one.leave_one_out().errors, strict=True)) for one in emulators]
    shared = [run for run in errors[0] if all(run in other for other in errors)]
    table = np.clip([[by_run[run] for run in shared] for by_run in errors], -5, 5)
    products = table @ table.T + len(emulators) * np.eye(len(emulators))
    return products / np.sqrt(np.outer(np.diag(products), np.diag(products)))


class Predictions(NamedTuple):
    """Of the system's values, were the best input at each of some points. Each is (point, output)."""

    expectation: np.ndarray
    emulator_variance: np.ndarray
    correlated_variance: np.ndarray  # the part of the discrepancy that is correlated between outputs
    other_variance: np.ndarray  # the rest of it

    def with_outputs(self, chosen: np.ndarray, new: "Predictions") -> "Predictions":
        """With `new` in place of the outputs that are marked."""
        parts = np.array(self)
        parts[:, :, chosen] = new
        return Predictions(*parts)


def predictions(targets: Sequence[Target], x: np.ndarray) -> Predictions:
    expectation, own = np.transpose([target.emulator.predict(target.inputs(x)) for target in targets], (1, 2, 0))
    internal, whole = np.transpose([target.discrepancy(x) for target in targets], (1, 2, 0))
    correlated: Any = np.where(np.array([target.summed for target in targets]), whole, internal)
    expectation = expectation + [target.internal_mean for target in targets]
    return Predictions(expectation, own, correlated, np.maximum(whole - correlated, 0.0))


def joint_moments(
    targets: Sequence[Target], x: np.ndarray, emulator_correlation: np.ndarray, discrepancy_correlation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The expectation (point, output) and variance (point, output, output) of the system's values, were x* = x."""

    def spread(variances: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        return np.sqrt(variances[:, :, None] * variances[:, None, :]) * correlation

    expectation, own, correlated, rest = predictions(targets, x)
    separate = rest[:, :, None] * np.eye(len(targets))
    return expectation, spread(own, emulator_correlation) + spread(correlated, discrepancy_correlation) + separate


def pieces(x: np.ndarray, outputs: int) -> list[np.ndarray]:
    """x in pieces whose `joint_moments` take bounded memory."""
    return np.array_split(x, len(x) * outputs**2 // _BLOCK_VALUES + 1)


def nth_maximum(implausibility: np.ndarray, nth: int = 1) -> np.ndarray:
    """Over the last axis. It is zero if there are fewer than n outputs."""
    if implausibility.shape[-1] < nth:
        return np.zeros(implausibility.shape[:-1])
    return np.partition(implausibility, -nth, axis=-1)[..., -nth]


def usual_nth(outputs: int) -> int:
    """The least n whose n-th maximum loses x* under 3% of the time, for independent normal errors and a cutoff of 3."""
    return next(nth for nth in count(1) if nth >= outputs or bdtrc(nth - 1, outputs, 2 * ndtr(-3)) < 0.03)


def multivariate(difference: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """d' V^-1 d at each point, as the number of sd of one normal error that is as rare as it is under chi-squared.

    So one cutoff suits any number of outputs, and a single output gives its usual implausibility.
    """
    root = whitener(variance)
    square = np.sum(np.einsum("pi,pij->pj", difference, root) ** 2, axis=1)
    tail = chdtrc(np.maximum(root.any(axis=1).sum(axis=1), 1), square)
    limit = 1e-300
    return np.where(tail > limit, np.abs(ndtri_exp(np.log(np.maximum(tail, limit) / 2))), np.sqrt(square))


@dataclass(frozen=True)
class Cut:
    """One wave's rule for ruling out inputs. Only targets with an observation and an informative emulator take part.

    Args:
        targets: The outputs to match, by name.
        cutoff: The implausibility above which an input is ruled out.
        nth: The number of outputs that must pass the cutoff to rule an input out.
        correlation: The correlation matrix of the targets' discrepancies. With it, they are judged jointly.
        failures: Where the simulator fails. Inputs at which it surely does are ruled out.
    """

    targets: Mapping[str, Target]
    cutoff: float = 3.0
    nth: int = 1
    correlation: np.ndarray | None = None
    failures: Failures | None = None

    def __post_init__(self) -> None:
        if not (self.cutoff > 0 and self.nth >= 1):
            raise InputError("A cut needs a cutoff above 0, and an nth of 1 or more.")

    @cached_property
    def used(self) -> dict[str, Target]:
        return {
            name: one for name, one in self.targets.items() if one.emulator.informative and np.isfinite(one.observed)
        }

    @cached_property
    def _cheapest_first(self) -> list[Target]:
        return sorted(self.used.values(), key=lambda target: target.emulator.prior.active.sum())

    @cached_property
    def _correlations(self) -> tuple[np.ndarray, np.ndarray]:
        among = [name in self.used for name in self.targets]
        emulators = [target.emulator for target in self.used.values()]
        return error_correlation(emulators), np.asarray(self.correlation)[np.ix_(among, among)]

    def by_output(self, x: np.ndarray) -> np.ndarray:
        """(point, output), in the order of `used`."""
        return np.reshape([target.implausibility(x) for target in self.used.values()], (len(self.used), len(x))).T

    def _fails(self, x: np.ndarray) -> np.ndarray:
        return self.failures.certain(x) if self.failures else np.zeros(len(x), bool)

    def implausibility(self, x: np.ndarray) -> np.ndarray:
        """The measure that is compared with the cutoff, at each row of the array `x`."""
        return np.where(self._fails(x), np.inf, self._of_outputs(x))

    def _of_outputs(self, x: np.ndarray) -> np.ndarray:
        if self.correlation is None or not self.used:
            return nth_maximum(self.by_output(x), self.nth)
        targets = list(self.used.values())
        observed = [one.observed for one in targets]
        errors = np.diag([one.error_variance for one in targets])
        moments = (joint_moments(targets, piece, *self._correlations) for piece in pieces(x, len(targets)))
        return np.concatenate([multivariate(observed - mean, variance + errors) for mean, variance in moments])

    def keeps(self, x: np.ndarray, cutoff: float | None = None) -> np.ndarray:
        """Whether each row of the array `x` is within the cut's own cutoff, or within `cutoff` if that is given."""
        cutoff = cutoff or self.cutoff
        if self.correlation is not None:
            return self.implausibility(x) <= cutoff
        misses = self.nth * self._fails(x)
        for target in self._cheapest_first:
            if not len(left := x[alive := misses < self.nth]):
                break
            other = target.other_variance(left)
            misses[alive] += ~target.emulator.non_implausible(
                target.inputs(left), target.aim, other, cutoff, target.half_width
            )
        return misses < self.nth
