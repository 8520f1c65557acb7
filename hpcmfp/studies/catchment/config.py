"""The config sections of any study that runs FUSE."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from hpcmfp.config import MOST_OUTPUTS, MOST_PERTURBATIONS, AnyCase, Section, Seed
from hpcmfp.errors import refuse_unknown
from hpcmfp.forcing.series import ForcingSection
from hpcmfp.fuse import switches
from hpcmfp.fuse.members import INITIAL_FILL, LEAST_TOLERANCE, TOLERANCE
from hpcmfp.fuse.parameters import LOGARITHMIC, OF_HEIGHT, PARAMETERS, SNOW, SOIL, ranges, used_by
from hpcmfp.fuse.perturbations import MOST_SD, SOURCES, Noise, Perturbations
from hpcmfp.fuse.snow_forcing import MOST_BANDS, MOST_HEIGHT_M, Hemisphere
from hpcmfp.studies.catchment.outputs import OutputSection

Scale = Annotated[Literal["linear", "log"], AnyCase]

_LOG_FROM_RATIO = 10  # of a range's ends


def _structure_ids(value: Any) -> list[int]:
    if isinstance(value, str) and value.lower() == "all":
        return list(range(1, len(switches.structures()) + 1))
    choices = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(switches.structure(choice).id for choice in choices))


class ScaledRange(Section):
    between: tuple[float, float]
    scale: Scale


def _ends(value: float | tuple[float, float] | ScaledRange) -> tuple[float, float]:
    if isinstance(value, ScaledRange):
        return value.between
    return value if isinstance(value, tuple) else (value, value)


class BandSection(Section):
    area: float = Field(gt=0)
    height_m: float = Field(ge=-MOST_HEIGHT_M, le=MOST_HEIGHT_M)


class FuseSection(Section):
    structure: Annotated[list[int], BeforeValidator(_structure_ids), Field(min_length=1)] = Field(default=[17])
    ranges: Annotated[Literal["r", "study"], AnyCase] = "r"
    scale: Scale | None = None
    parameters: dict[str, float | tuple[float, float] | ScaledRange] = Field(default_factory=dict)
    snow: bool | None = None
    bands: list[BandSection] | None = Field(default=None, min_length=1, max_length=MOST_BANDS)
    hemisphere: Annotated[Hemisphere, AnyCase] | None = None
    warm_up_days: float | None = Field(default=None, ge=0, le=1e6)
    initial_fill: float = Field(default=INITIAL_FILL, ge=0, le=1)
    tolerance: float = Field(default=TOLERANCE, ge=LEAST_TOLERANCE, le=0.1)

    @field_validator("parameters", mode="before")
    @classmethod
    def _pairs(cls, given: Any) -> Any:
        for name, value in given.items() if isinstance(given, dict) else ():
            if isinstance(value, list) and len(value) != 2:
                raise ValueError(f"give {name} as one number, or as [lower, upper]")
            if isinstance(value, dict) and value.keys() != ScaledRange.model_fields.keys():
                raise ValueError(f'give {name} as {{ between = [lower, upper], scale = "log" }}, or "linear"')
        return given

    @field_validator("parameters")
    @classmethod
    def _within_limits(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = {name.lower(): value for name, value in given.items()}
        refuse_unknown(given, PARAMETERS, "[fuse.parameters]")
        for name, value in given.items():
            low, high = _ends(value)
            least, most = PARAMETERS[name].valid
            if not least <= low <= high <= most:
                raise ValueError(f"{name} must be a number or a rising pair of numbers, from {least} to {most}")
            if isinstance(value, ScaledRange) and value.scale == "log" and low <= 0:
                raise ValueError(f"{name} needs a range above zero for a log scale")
        return given

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        for name in sorted(self.parameters.keys() - self.used(snow=True)):
            if name in OF_HEIGHT:
                raise ValueError(f"{name} acts only in bands above or below the forcing. Give `bands`, or remove it")
            codes = SOIL[name].used_with
            table = switches.SWITCHES.items()
            needed = (f'{switch} = "{key}"' for switch, options in table for key in options if options[key] in codes)
            raise ValueError(f"no chosen structure uses {name}. Remove it, or choose one with {' or '.join(needed)}")
        return self

    @property
    def snow_settings(self) -> list[str]:
        """Those that are given and would have no meaning without snow."""
        keys = [key for key in ("snow", "bands", "hemisphere") if getattr(self, key)]
        return keys + [f"parameters.{name}" for name in self.parameters if name in SNOW]

    def used(self, snow: bool) -> set[str]:
        """The parameters that act in any of the structures."""
        names = {name for structure in self.structure for name in used_by(switches.structure(structure), snow)}
        return names if any(band.height_m for band in self.bands or ()) else names - set(OF_HEIGHT)

    def bounds(self, snow: bool) -> dict[str, tuple[float, float]]:
        """Of each parameter that acts. They are equal where it is fixed."""
        chosen = {name: ends for each in self.structure for name, ends in ranges(each, self.ranges, snow).items()}
        chosen |= {name: _ends(value) for name, value in self.parameters.items()}
        used = self.used(snow)
        return {name: chosen[name] for name in PARAMETERS if name in used and name in chosen}

    def is_logarithmic(self, name: str, low: float, high: float) -> bool:
        if isinstance(given := self.parameters.get(name), ScaledRange):
            return given.scale == "log"
        scale = self.scale or ("linear" if self.ranges == "study" else "log")
        return scale == "log" and name in LOGARITHMIC and 0 < _LOG_FROM_RATIO * low <= high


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
