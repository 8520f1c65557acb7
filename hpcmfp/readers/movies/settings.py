"""How a file becomes a binary movie: the keys of [movie] that concern reading."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, field_validator, model_validator

from hpcmfp.readers.movies.label_maps import Labels
from hpcmfp.readers.movies.stored import Request

Span = Annotated[list[int], Field(min_length=2, max_length=2)]  # the first and the last, both included


class MovieSettings(BaseModel):
    """None leaves a matter to the file, which is refused if it leaves a doubt."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    variable: str | None = None
    pattern: str | None = None
    numbering: Literal["decimal", "whole"] | None = None
    time_axis: int | None = None
    frames: Span | None = None
    frame_ms: float | None = Field(default=None, ge=1)
    colour: bool | None = None
    channel: Literal["red", "green", "blue", "alpha"] | Annotated[StrictInt, Field(ge=0)] | None = None
    orientation: Annotated[StrictInt, Field(ge=1, le=8)] | Literal["tags"] | None = None
    transpose: bool | None = None
    flip: bool = False
    crop: Annotated[list[Span], Field(min_length=2, max_length=3)] | None = None
    circle: Annotated[list[float], Field(min_length=3, max_length=3)] | None = None
    label: Labels | None = None
    solid_label: Labels | None = None
    threshold: float | None = None
    optical_density: float | None = Field(default=None, gt=0, le=10)
    background: Path | None = None
    background_frames: Span | None = None
    lamp: bool = True
    invert: bool | None = None
    coarsen: int = Field(default=1, ge=1)
    coverage: float = Field(default=0.5, gt=0, le=1)
    persistence: StrictInt | None = Field(default=None, ge=1, le=1000)
    arrival: bool = False
    never: list[float] | None = None

    @field_validator("channel", "numbering", "orientation", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("time_axis", mode="before")
    @classmethod
    def _ends_by_name(cls, value: Any) -> Any:
        return {"first": 0, "last": -1}.get(str(value).lower(), value)

    @field_validator("never", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.threshold is not None) + (self.optical_density is not None) + self.arrival + bool(self.label) > 1:
            raise ValueError("give only one of label, threshold, optical_density and arrival")
        if self.solid_label and not (self.label and set(self.label).isdisjoint(self.solid_label)):
            raise ValueError("solid_label needs label, set to the other value or colour that gas has")
        backgrounds = (self.background is not None) + (self.background_frames is not None)
        if backgrounds > (self.optical_density is not None):
            raise ValueError("give either background or background_frames, with optical_density, such as 0.02")
        if self.never is not None and not self.arrival:
            raise ValueError("never needs arrival = true")
        if self.arrival and (self.invert or self.time_axis is not None):
            raise ValueError("a map of arrival times has neither invert nor time_axis")
        return self

    @property
    def is_grey(self) -> bool:
        return self.threshold is not None or self.optical_density is not None

    def request(self) -> Request:
        return Request(
            usual_name="arrival" if self.arrival else "movie",
            name=self.variable,
            least_axes=2 if self.arrival else 3,
            name_setting="movie.variable",
            channel=self.channel,
            as_shown=not self.arrival,
            pattern=self.pattern,
            frame_ms=self.frame_ms,
            numbering=self.numbering,
            orientation=self.orientation,
            is_mask=not (self.is_grey or self.arrival),
            labels=(*(self.label or ()), *(self.solid_label or ())),
            is_still=self.arrival,
            in_counts=(self.threshold or 0) > 255,
        )
