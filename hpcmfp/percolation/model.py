"""The settings of the stochastic invasion percolation (SIP) model. Defaults are the paper's Table 1."""

from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

PASCAL_PER_CM = 98.2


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
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Below 0.05, a single step's probability can be smaller than any float.
    c: float = Field(default=15.0, ge=0.05, allow_inf_nan=True)
    reinvasion: bool = True
    rule_probability: float = Field(default=0.9, gt=0, le=1)
    stray_rate: float = Field(default=0.0, ge=0, lt=1)
    mobility: float = Field(default=0.0, ge=0, lt=1)
    neighbours: int | None = None
    water_density: float = Field(default=1000.0, gt=0, le=1e6)  # kg/m3
    gravity: float = Field(default=9.82, ge=0, le=1e6)  # m/s2
    alpha: float = Field(default=0.6, gt=0, le=1)  # P_t / P_e
    displacement_pressure: float = Field(default=8.66, ge=1e-9, le=1e9)  # P_d, cm of water
    pore_size_index: float = Field(default=5.57, ge=0.2)  # lambda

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
        return Rules(self.neighbours, self.reinvasion, self.stray_rate > 0, self.mobility > 0)

    @property
    def one_ordering(self) -> bool:
        """Whether a given field leaves nothing to chance."""
        return self.c == np.inf and not (self.reinvasion or self.stray_rate)

    @property
    def medium(self) -> Medium:
        return Medium(*(getattr(self, name) for name in Medium._fields))
