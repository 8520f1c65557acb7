"""The Method of Forced Probabilities for a user's own Markov model (the paper's section 3.5)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import Stream, stream_key, uniform_table


@dataclass(frozen=True)
class MarkovModel:
    """A model that states the probability of each observed transition, with a prior for its uncertain parameters.

    Args:
        transition: `transition(before, after, **parameters)` gives P(after | before). It gets two observed states,
            and each parameter as an array with one value for each member.
        prior: Maps each parameter's name to a frozen `scipy.stats` distribution, or anything else with a `ppf`.
            The parameters are independent.
        log: Whether `transition` gives the logarithm of the probability.
    """

    transition: Callable[..., Any]
    prior: Mapping[str, Any] = field(default_factory=dict)
    log: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Mapping):
            raise InputError('A prior maps names to distributions, such as {"pi": scipy.stats.beta(2, 2)}.')
        for name, distribution in self.prior.items():
            advice = (
                f"The prior of {name!r} must be a distribution with valid parameters, such as scipy.stats.beta(2, 2)"
            )
            try:
                quartiles = distribution.ppf(np.array([0.25, 0.75]))
            except Exception as error:
                raise InputError(f"{advice}. Its ppf failed with {error!r}.") from error
            if np.shape(quartiles) != (2,) or not np.isfinite(quartiles).all():
                raise InputError(f"{advice}. Its quartiles are {quartiles}.")

    def parameters(self, quantiles: np.ndarray) -> dict[str, np.ndarray]:
        """From (member, parameter) points of the unit cube."""
        return {name: prior.ppf(column) for (name, prior), column in zip(self.prior.items(), quantiles.T, strict=True)}


class MarkovScorer:
    """Forces one model along the observed states, whose first axis is time. The first state is given."""

    def __init__(self, model: MarkovModel, states: np.ndarray, seed: int = 0) -> None:
        self.model = model
        self.seed = seed
        pairs = np.stack([states[:-1], states[1:]], axis=1)
        # A transition that recurs is evaluated once.
        self._pairs, self._first_gaps, pair_of_gap, self._counts = np.unique(
            pairs, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        self.pair_of_gap = pair_of_gap.ravel()

    @property
    def transitions(self) -> int:
        return len(self._pairs)

    def quantiles(self, members: np.ndarray) -> np.ndarray:
        return uniform_table(stream_key(self.seed, Stream.FIELDS), np.asarray(members, np.int64), len(self.model.prior))

    def _name(self, pair: int) -> str:
        before, after = self._pairs[pair]
        return f"The transition from state {self._first_gaps[pair]} ({before}) to the next ({after})"

    def _no_probability(self, pair: int, value: float) -> InputError:
        advice = "" if self.model.log else " If it is a logarithm, pass log=True to MarkovModel."
        return InputError(f"{self._name(pair)} returned {value}, which is no probability.{advice}")

    def log_transition(self, pair: int, parameters: dict[str, np.ndarray], members: int) -> np.ndarray:
        before, after = self._pairs[pair].copy()  # copies, in case the model changes its arguments
        parameters = {name: values.copy() for name, values in parameters.items()}
        try:
            values = np.asarray(self.model.transition(before, after, **parameters), float)
            if values.shape != (members,):
                values = np.broadcast_to(values, members)
        except Exception as error:
            raise InputError(
                f"{self._name(pair)} failed with {error!r}. It must take (before, after, **parameters), "
                "each parameter an array over members, and return one value or one for each member."
            ) from error
        if not (highest := values.max(initial=0)) < np.inf:
            raise self._no_probability(pair, highest)
        if self.model.log:
            return values
        if (lowest := values.min(initial=0)) < 0:
            raise self._no_probability(pair, lowest)
        with np.errstate(divide="ignore"):
            return np.log(values)

    def log_likelihood(self, quantiles: np.ndarray) -> np.ndarray:
        """Eq. 7, for each row of quantiles."""
        return self.sums(quantiles, self._counts[None])[0]

    def sums(self, quantiles: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """ln P of several sets of transitions, as (set, member). `counts` says how often each set holds each."""
        parameters = self.model.parameters(quantiles)
        totals = np.zeros((len(counts), len(quantiles)))
        rows = list(totals)
        pairs = np.flatnonzero(counts.any(axis=0))
        for pair, own_counts in zip(pairs.tolist(), counts[:, pairs].T.tolist(), strict=True):
            terms = self.log_transition(pair, parameters, len(quantiles))
            for total, count in zip(rows, own_counts, strict=True):
                if count:
                    total += terms if count == 1 else count * terms
        return totals

    def by_gap(self, quantiles: np.ndarray) -> np.ndarray:
        """Its terms, as (member, gap)."""
        parameters = self.model.parameters(quantiles)
        terms = [self.log_transition(pair, parameters, len(quantiles)).copy() for pair in range(self.transitions)]
        return np.transpose(terms)[:, self.pair_of_gap]
