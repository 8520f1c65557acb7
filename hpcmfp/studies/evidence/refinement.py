"""What the default estimator needs from the method that suits one model."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.store import Round, Store
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.evidence.trace import Trace

Order = dict[str, Any]  # what one round is to do for one model, as JSON


class Finding(NamedTuple):
    estimate: Estimate
    trace: Trace
    effort: dict[str, Any]
    field: tuple[np.ndarray, np.ndarray] | None = None  # the posterior mean and sd of P_e in the plan's blocks
    parameters: dict[str, np.ndarray] | None = None  # draws from their posterior
    source: Any = None  # the refinement that found it, if one did


class Proposal(NamedTuple):
    order: Order
    work: float | None = None  # in moves of about 0.1 microseconds. None if an estimate needs it, whatever the budget
    is_last: bool = False  # whether it is expected to meet the tolerance


class Rehearsal(Protocol):
    """A short trial of a refinement, which needs no store."""

    log_evidence: float  # roughly

    def rounds(self, name: str, tolerance: float, budget: float) -> Iterator[Bound]:
        """Those that it expects, with the groups "round1/name", "round2/name" and so on."""


class Refinement(Protocol):
    """Ever better estimates of one model's evidence. What it proposes follows from the rounds that it has learnt."""

    estimate: Estimate  # whether it has converged is for the caller to judge

    @property
    def spent(self) -> float:
        """In moves."""

    def propose(self, tolerance: float) -> Proposal | None:
        """None if the tolerance is met, or if more work cannot help."""

    def round(self, store: Store, group: str, order: Order) -> Round: ...

    def learn(self, store: Store, group: str, order: Order) -> None: ...

    def closing_tasks(self, store: Store) -> list[Any]:
        """Functions of no argument, whose results `finding` needs. They must pickle."""

    def finding(self, results: list[Any]) -> Finding: ...

    def rehearse(self) -> Rehearsal: ...
