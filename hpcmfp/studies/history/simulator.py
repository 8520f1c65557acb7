"""What a history match needs of a simulator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.runs import LARGEST_OUTPUT

if TYPE_CHECKING:
    from hpcmfp.studies.history.flow_record import FlowRecord


class Runner(Protocol):
    """It must pickle. It raises RunFailed, or returns NaN, for runs that fail."""

    together: bool  # whether it takes many runs at once
    grain: int  # the runs that cost no more than one

    def chunk_rows(self, rows: int) -> int: ...

    def __call__(self, arguments: dict[str, np.ndarray], wait: Callable[[], None]) -> np.ndarray:
        """(run, output), from each input by name, and perhaps `seed`, `perturbation` and `magnitude`.

        A slow one calls `wait` now and then, which raises if the worker is closing.
        """


def without_diverged(y: np.ndarray) -> np.ndarray:
    """NaN in place of what is infinite, or so large that it is a solver's last step before that."""
    return np.where(np.abs(y) <= LARGEST_OUTPUT, y, np.nan)


@dataclass(frozen=True)
class Simulator:
    inputs: list[str]
    bounds: np.ndarray
    outputs: list[str]
    identity: dict[str, Any]
    usual_runs: int
    run: Runner | None = None
    fast: Runner | None = None
    perturbations: int = 0
    holds_gil: bool = False
    finished: tuple[np.ndarray, np.ndarray] | None = None  # the x and y of a table
    chunk_size: int | None = None
    flow_record: "FlowRecord | None" = None  # of a catchment
    structure: int | None = None  # of FUSE, if it is one of several in the match
    log: Any = False  # the inputs that are log-uniform: a mark for each
    stochastic: bool = False  # every run needs a seed
    decisions: dict[str, list[float] | None] = field(default_factory=dict)  # the last inputs, and any listed choices

    @property
    def box(self) -> Box:
        return Box(self.bounds, self.log)
