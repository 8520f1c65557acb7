"""The settings of the stochastic invasion percolation (SIP) model. Defaults are the paper's Table 1."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

PASCAL_PER_CM = 98.2
LEAST_PORE_SIZE_INDEX = 0.2

DisplacementPressure = Annotated[float, Field(ge=1e-9, le=1e9)]
PoreSizeIndex = Annotated[float, Field(ge=LEAST_PORE_SIZE_INDEX)]


class Rules(NamedTuple):
    """The settings that decide which events can happen at all. Models with equal rules share a plan."""

    neighbours: int | None
    reinvasion: bool
    strays: bool
    mobility: bool


class Medium(NamedTuple):
    """The settings that decide the thresholds. Models with an equal medium share their fields."""

    water_density: float
    gravity: float
    alpha: float
    displacement_pressure: float
    pore_size_index: float

    def water_pressure(self, depth_m: np.ndarray) -> np.ndarray:
        """P_w in cm of water (Eq. 11)."""
        return self.water_density * self.gravity * depth_m / PASCAL_PER_CM


class Model(BaseModel):
    """One variant of stochastic invasion percolation. The defaults are the paper's Table 1.

    Args:
        c: The cell selection weighting factor. The larger it is, the more surely the easiest block is invaded.
        reinvasion: Whether water can take blocks back.
        rule_probability: The probability that a loss follows the re-invasion rule. 1 is the strict rule.
        stray_rate: The weight of events that nothing else explains.
        mobility: The weight of steps in clusters that are detached from the source.
        neighbours: 4 or 8, or in 3D 6, 18 or 26. By default, blocks are neighbours if they share a face.
        water_density: In kg/m³.
        gravity: In m/s². It is 0 for a horizontal cell.
        alpha: The ratio of a block's terminal pressure to its entry pressure.
        displacement_pressure: The Brooks-Corey P_d, in cm of water.
        pore_size_index: The Brooks-Corey λ.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Below 0.05, a single step's probability can be smaller than any float.
    c: float = Field(default=15.0, ge=0.05, allow_inf_nan=True)
    reinvasion: bool = True
    rule_probability: float = Field(default=0.9, gt=0, le=1)
    stray_rate: float = Field(default=0.0, ge=0, lt=1)
    mobility: float = Field(default=0.0, ge=0, lt=1)
    neighbours: int | None = None
    water_density: float = Field(default=1000.0, gt=0, le=1e6)
    gravity: float = Field(default=9.82, ge=0, le=1e6)
    alpha: float = Field(default=0.6, gt=0, le=1)
    displacement_pressure: DisplacementPressure = 8.66
    pore_size_index: PoreSizeIndex = 5.57

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_values(cls, value: Any, about: ValidationInfo) -> Any:
        if isinstance(value, bool) and about.field_name != "reinvasion":
            raise ValueError("give a number, not true or false")
        return value

    @model_validator(mode="after")
    def _check_additions(self) -> Self:
        if self.mobility and not self.reinvasion:
            raise ValueError("mobility needs reinvasion = true: a detached cluster moves by losing blocks")
        if 0 < self.stray_rate < 1e-30:
            raise ValueError("stray_rate must be 0 or at least 1e-30")
        return self

    @property
    def rules(self) -> Rules:
        """The settings that decide which events can happen, for `make_plan`."""
        return Rules(self.neighbours, self.reinvasion, self.stray_rate > 0, self.mobility > 0)

    @property
    def one_ordering(self) -> bool:
        """Whether a given field leaves nothing to chance."""
        return self.c == np.inf and not (self.reinvasion or self.stray_rate)

    @property
    def medium(self) -> Medium:
        """The settings that decide the thresholds, for `Fields.member`."""
        return Medium(*(getattr(self, name) for name in Medium._fields))
