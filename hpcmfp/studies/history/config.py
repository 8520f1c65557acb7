"""The sections of a history match's config."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    WrapValidator,
    field_validator,
    model_serializer,
    model_validator,
)

from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.runs import FEWEST_RUNS, MOST_INPUTS
from hpcmfp.config import MOST_OUTPUTS, MOST_PERTURBATIONS, AnyCase, AsList, Count, FilePath, Section, Seed
from hpcmfp.readers.tables.section import TableSettings

MOST_RUNS = 5000  # in a wave: a fit takes memory as their square
MOST_WAVES = 100
MOST_REPLICATES = 1000
MOST_DECISIONS = 6  # three values of each already make 729 choices
MOST_CHOICES = 1000  # each costs a forecast


def _check_sd(value: Any) -> float | str:
    if isinstance(value, str) and re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%", value):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError('give a number, zero or more, or a share of the output such as "5%"')
    return float(value)


def _check_range(value: Any, as_pair: Callable[[Any], tuple[float, float]]) -> tuple[float, float]:
    with suppress(ValidationError):
        lower, upper = as_pair(value)
        if lower < upper:
            return lower, upper
    raise ValueError("give [lower, upper], with lower < upper")


def _none_or_enough(count: int) -> int:
    if 0 < count < FEWEST_RUNS:
        raise ValueError(f"an emulator needs at least {FEWEST_RUNS}")
    return count


def _inside_directory(name: str) -> str:
    path = PurePath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("give a file's name within the run's own directory, such as input.dat")
    return name


def _by_own_name(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    return {str(name): name for name in names} if isinstance(names, list | tuple) else value


RunFile = Annotated[str, AfterValidator(_inside_directory)]
Sd = Annotated[float | str, BeforeValidator(_check_sd)]
Range = Annotated[tuple[float, float], WrapValidator(_check_range)]
Names = Annotated[list[str], AsList, Field(min_length=1)]


class Input(Section):
    """Written as [lower, upper], or in full."""

    between: Range
    scale: Annotated[Literal["linear", "log"], AnyCase]

    @model_validator(mode="before")
    @classmethod
    def _from_range(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"between": value, "scale": "linear"}

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        if self.scale == "log" and self.between[0] <= 0:
            raise ValueError("a log scale needs a range above zero")
        return self

    @model_serializer
    def _as_written(self) -> Any:
        return self.between if self.scale == "linear" else dict(self)


class Choices(Section):
    """The only values that a decision can take."""

    choices: list[float] = Field(min_length=2)
    scale: ClassVar[str] = "linear"

    @model_validator(mode="after")
    def _check_distinct(self) -> Self:
        if len(set(self.choices)) < len(self.choices):
            raise ValueError("give each choice once")
        return self

    @property
    def between(self) -> tuple[float, float]:
        return min(self.choices), max(self.choices)


def box_of(inputs: Collection[Input | Choices]) -> Box:
    return Box(np.array([one.between for one in inputs]), [one.scale == "log" for one in inputs])


def absolute(sd: float | str | None, size: float) -> float:
    """An sd in the output's units, where a percentage is of `size`."""
    return float(sd[:-1]) / 100 * abs(size) if isinstance(sd, str) else sd or 0.0


class MatchedOutput(Section):
    observed: Annotated[float, Field(allow_inf_nan=True)] | Range | None = None
    measurement_sd: Sd | None = None
    external_sd: Sd = 0.0
    internal_sd: Sd | None = None
    forecast: bool = False

    @field_validator("observed")
    @classmethod
    def _check_finite(cls, value: Any) -> Any:
        if isinstance(value, float) and math.isinf(value):
            raise ValueError("give a finite number, an interval [lower, upper], or nan if there is no observation")
        return value

    @property
    def half_width(self) -> float:
        return (self.observed[1] - self.observed[0]) / 2 if isinstance(self.observed, tuple) else 0.0

    @property
    def observation(self) -> float:
        """The middle of an interval; NaN if there is none."""
        if isinstance(self.observed, tuple):
            return self.observed[0] + self.half_width
        return self.observed if self.observed is not None and math.isfinite(self.observed) else math.nan


class Wave(Section):
    runs: int | None = Field(default=None, ge=FEWEST_RUNS, le=MOST_RUNS)
    fast_runs: Annotated[int, Field(ge=0, le=MOST_RUNS), AfterValidator(_none_or_enough)] = 0
    replicates: int | None = Field(default=None, ge=1, le=MOST_REPLICATES)
    outputs: Names | None = None
    experiments: int | None = Field(default=None, ge=0, le=1000)
    internal: Annotated[Literal["maximum", "emulated"], AnyCase] = "maximum"
    magnitude: Range | None = None
    discrepancy: Annotated[Literal["quadrature", "sum"], AnyCase] = "quadrature"
    cutoff: float = Field(default=3.0, gt=0)
    nth: Count | None = None
    multivariate: bool = False
    transforms: bool = True
    correlation: Annotated[Literal["gaussian", "matern"], AnyCase] | None = None
    active: Names | None = None


class Match(Wave):
    """What every wave has unless it says otherwise."""

    sample: int = Field(default=100_000, ge=1000, le=10**8)


class HistorySections(Section):
    study: Annotated[Literal["history_match"], AnyCase]
    seed: Seed = 0
    match: Match = Match()
    waves: Annotated[list[Wave], AsList, Field(min_length=1, max_length=MOST_WAVES)] | None = None


class SimulatorSection(TableSettings):
    function: Any = None
    command: str | list[str] | None = None
    fast: Any = None
    vectorised: bool = False
    folder: FilePath | None = None
    timeout_seconds: float | None = Field(default=None, gt=0)
    perturbations: int = Field(default=0, ge=0, le=MOST_PERTURBATIONS)
    chunk_size: Count | None = None
    templates: Annotated[dict[RunFile, str], BeforeValidator(_by_own_name)] = Field(default_factory=dict)
    files: Annotated[list[RunFile], AsList] = Field(default_factory=list)
    output_file: RunFile | None = None
    loss: Any = None

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        shared = {"fast", "perturbations", "chunk_size", "timeout_seconds"}
        keys = {
            "function": shared | {"vectorised"},
            "command": shared | {"folder", "templates", "files", "output_file"},
            "path": set(TableSettings.model_fields),
        }
        kinds = [kind for kind in keys if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError('give one of function = "file.py:name", command, or the path of a table of finished runs')
        if idle := self.model_fields_set - keys[kinds[0]] - {kinds[0], "loss"}:
            raise ValueError(f"{min(idle)} has no meaning beside {kinds[0]}. Remove it")
        if self.perturbations in (1, 2):
            raise ValueError("an sd needs at least 3 perturbations, and 100 or more are better")
        return self


class OwnSimulatorConfig(HistorySections):
    simulator: SimulatorSection
    inputs: dict[str, Input] = Field(min_length=1, max_length=MOST_INPUTS)
    outputs: dict[str, MatchedOutput] = Field(min_length=1, max_length=MOST_OUTPUTS)
    decisions: dict[str, Choices | Input] = Field(default_factory=dict, max_length=MOST_DECISIONS)

    @model_validator(mode="after")
    def _check_decisions(self) -> Self:
        if both := self.inputs.keys() & self.decisions.keys():
            raise ValueError(f"{min(both)} is under both [inputs] and [decisions]. Keep one")
        counts = [len(one.choices) if isinstance(one, Choices) else 3 for one in self.decisions.values()]
        if math.prod(counts) > MOST_CHOICES:
            raise ValueError(f"[decisions] has over {MOST_CHOICES:,} combinations of choices. List fewer")
        return self

    @property
    def settable(self) -> dict[str, Input | Choices]:
        """All that the simulator is given."""
        return {**self.inputs, **self.decisions}
