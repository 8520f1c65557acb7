"""What an estimator needs from a set of models and their data, and the settings of estimators."""

from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import AnyCase, Count, Section
from hpcmfp.evidence.trace import Trace
from hpcmfp.studies.evidence.refinement import Refinement


class EstimatorSection(Section):
    method: Annotated[Literal["annealed", "plain"], AnyCase] = "annealed"
    tolerance: float | None = Field(default=None, ge=1e-3)  # nats
    budget: float | None = Field(default=None, gt=0, le=1e18)  # moves, for each model
    chains: int | None = Field(default=None, ge=4, le=4096)
    members: Annotated[Count, Field(le=10**9)] | None = None
    chunk_size: Count | None = None

    @model_validator(mode="after")
    def _members_mean_plain(self) -> Self:
        if self.members is not None and "method" not in self.model_fields_set:
            self.method = "plain"
        return self


class EvidenceProblem(Protocol):
    """Instances are sent to workers, so they must pickle."""

    estimator: EstimatorSection
    config: dict[str, Any]  # resolved, for the record
    identity: dict[str, Any]  # all that results depend on, apart from the estimator's method and effort
    labels: list[dict[str, Any]]  # each model's "label", and the settings that tell it from the others
    originals: list[int]  # for each model, the first that is the same in effect
    group: str  # of the store, under which its rounds go: "", or a name and a slash
    frames: np.ndarray  # the frame that ends each gap
    events: np.ndarray  # the count in each gap
    flicker: dict[str, Any] | None  # what was set aside as such
    is_certain: bool  # False if real events may have gone with it, so that no winner can be named
    holds_gil: bool
    usual_members: int
    usual_tolerance: float
    usual_chains: int
    starts_plain: bool  # whether the default estimator takes a plain mean first
    plain_may_suffice: bool  # whether it then skips the models that this settles
    member_seconds: float  # a rough cost, which only sizes chunks

    def is_exact(self, model: int) -> bool:
        """Whether one member gives the evidence itself."""

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        """As (member, model)."""

    def parameters(self, model: int, members: np.ndarray) -> dict[str, np.ndarray]:
        """Their values in these members, which are draws from the prior."""

    def trace(self, model: int, members: np.ndarray) -> Trace: ...

    def refinement(self, model: int) -> Refinement: ...

    def field_variables(self, posteriors: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[str, Variable]:
        """For the store, from annealed models' means and sds of the entry pressures."""

    def observations(self) -> tuple[dict[str, Variable], dict[str, Any]]:
        """The data as arrays and as JSON, so that a report needs no file but the store."""

    def log_orderings(self, model: int) -> float | None: ...

    def describe_gap(self, gap: int) -> dict[str, Any]: ...

    def explain_zero(self, model: int, gap: int) -> dict[str, Any]:
        """The frame, blocks and cause of a zero first met in this gap."""
