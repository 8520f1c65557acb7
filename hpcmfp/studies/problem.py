"""What an estimator needs from a set of models and their data, and the settings of estimators."""

from typing import Annotated, Any, Literal, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from hpcmfp.studies.config import AnyCase, Count, Section


class EstimatorSection(Section):
    method: Annotated[Literal["plain"], AnyCase] = "plain"
    members: Annotated[Count, Field(le=10**9)] | None = None
    chunk_size: Count | None = None


class Trace(NamedTuple):
    """For each gap: ln P, and the expected count of its events that are strays. A first axis may be members."""

    log_probability: np.ndarray
    strays: np.ndarray


class EvidenceProblem(Protocol):
    """Instances are sent to workers, so they must pickle."""

    estimator: EstimatorSection
    config: dict[str, Any]  # resolved, for the record
    identity: dict[str, Any]  # all that results depend on, apart from the estimator's method and effort
    labels: list[dict[str, Any]]  # each model's "label", and the settings that tell it from the others
    frames: np.ndarray  # the frame that ends each gap
    events: np.ndarray  # the count in each gap
    holds_gil: bool
    usual_members: int
    member_seconds: float  # a rough cost, which only sizes chunks

    def is_exact(self, model: int) -> bool:
        """Whether one member gives the evidence itself."""

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        """As (member, model)."""

    def trace(self, model: int, members: np.ndarray) -> Trace: ...

    def log_orderings(self, model: int) -> float | None: ...

    def describe_gap(self, gap: int) -> dict[str, Any]: ...

    def explain_zero(self, model: int, gap: int) -> dict[str, Any]:
        """The frame, blocks and cause of a zero first met in this gap."""
