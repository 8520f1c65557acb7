"""The config sections of any study that runs FUSE."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from hpcmfp.config import MOST_OUTPUTS, MOST_PERTURBATIONS, AnyCase, Section, Seed
from hpcmfp.errors import refuse_unknown
from hpcmfp.forcing.periods import Period
from hpcmfp.forcing.series import ForcingSection
from hpcmfp.fuse import switches
from hpcmfp.fuse.members import INITIAL_FILL, LEAST_TOLERANCE, TOLERANCE
from hpcmfp.fuse.parameters import PARAMETERS, ranges, used_by
from hpcmfp.fuse.perturbations import MOST_SD, SOURCES, Noise, Perturbations


def _structure_ids(value: Any) -> list[int]:
    if isinstance(value, str) and value.lower() == "all":
        return list(range(1, len(switches.structures()) + 1))
    choices = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(switches.structure(choice).id for choice in choices))


class FuseSection(Section):
    structure: Annotated[list[int], BeforeValidator(_structure_ids), Field(min_length=1)] = Field(default=[17])
    ranges: Annotated[Literal["r", "study"], AnyCase] = "r"
    parameters: dict[str, float | tuple[float, float]] = Field(default_factory=dict)
    warm_up_days: float | None = Field(default=None, ge=0, le=1e6)
    initial_fill: float = Field(default=INITIAL_FILL, ge=0, le=1)
    tolerance: float = Field(default=TOLERANCE, ge=LEAST_TOLERANCE, le=0.1)

    @field_validator("parameters", mode="before")
    @classmethod
    def _pairs(cls, given: Any) -> Any:
        for name, value in given.items() if isinstance(given, dict) else ():
            if isinstance(value, list) and len(value) != 2:
                raise ValueError(f"give {name} as one number, or as [lower, upper]")
        return given

    @field_validator("parameters")
    @classmethod
    def _within_limits(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {name.lower(): value for name, value in given.items()}
        refuse_unknown(given, PARAMETERS, "[fuse.parameters]")
        for name, value in given.items():
            low, high = value if isinstance(value, tuple) else (value, value)
            least, most = PARAMETERS[name].valid
            if not least <= low <= high <= most:
                raise ValueError(f"{name} must be a number or a rising pair of numbers, from {least} to {most}")
        return given

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        for name in sorted(self.parameters.keys() - self.bounds().keys()):
            codes, table = PARAMETERS[name].used_with, switches.SWITCHES.items()
            needed = (f'{switch} = "{key}"' for switch, options in table for key in options if options[key] in codes)
            raise ValueError(f"no chosen structure uses {name}. Remove it, or choose one with {' or '.join(needed)}")
        return self

    def bounds(self) -> dict[str, tuple[float, float]]:
        """Of each parameter that a structure uses. They are equal where it is fixed."""
        used = {name for structure in self.structure for name in used_by(switches.structure(structure))}
        usual = {name: pair for structure in self.structure for name, pair in ranges(structure, self.ranges).items()}
        chosen = usual | {name: v if isinstance(v, tuple) else (v, v) for name, v in self.parameters.items()}
        return {name: chosen[name] for name in PARAMETERS if name in used and name in chosen}


class OutputSection(Period):
    statistic: Annotated[Literal["log_max", "max", "mean", "total", "log_total", "nse", "kge"], AnyCase]


class SizeSection(Section):
    sd: float = Field(ge=0, le=MOST_SD)


class NoiseSection(SizeSection):
    days: float = Field(gt=0)


_USUAL_NOISE = {
    "rain": {"sd": 0.1, "days": 0.5},
    "pet": {"sd": 0.1, "days": 5.0},
    "initial": {"sd": 0.1},
    "parameters": {"sd": 0.05, "days": 30.0},
    "state": {"sd": 0.0, "days": 30.0},
}


class PerturbationsSection(Section):
    count: int = Field(default=300, ge=2, le=MOST_PERTURBATIONS)
    rain: NoiseSection
    pet: NoiseSection
    initial: SizeSection
    parameters: NoiseSection
    state: NoiseSection

    @model_validator(mode="before")
    @classmethod
    def _usual_noise(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        given = {source: raw.get(source, {}) for source in SOURCES}
        return raw | {name: _USUAL_NOISE[name] | v if isinstance(v, dict) else v for name, v in given.items()}

    @model_validator(mode="after")
    def _perturbs_something(self) -> Self:
        if not self.settings(0).sources:
            raise ValueError("every sd is 0. Raise one, or leave the section out")
        return self

    def settings(self, seed: int) -> Perturbations:
        return Perturbations(**{source: Noise(**getattr(self, source).model_dump()) for source in SOURCES}, seed=seed)


class CatchmentConfig(Section):
    seed: Seed = 0
    forcing: ForcingSection
    fuse: FuseSection = Field(default_factory=FuseSection)
    outputs: Annotated[dict[str, OutputSection], Field(max_length=MOST_OUTPUTS)] = Field(default_factory=dict)
    perturbations: PerturbationsSection | None = None
