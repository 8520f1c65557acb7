"""The config of `study = "evidence"`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from hpcmfp.config import AnyCase, AsList, Count, Section, Seed, validate
from hpcmfp.percolation.plan.plan import STATE_BUDGET
from hpcmfp.studies.evidence.problem import EstimatorSection
from hpcmfp.studies.evidence.sections.fields import FieldsSection
from hpcmfp.studies.evidence.sections.movie import MovieSection

MAX_MOVIES = MAX_RULES = 100


class _EstimatorSection(EstimatorSection):
    state_budget: int = Field(default=STATE_BUDGET, ge=0, le=2**22)
    beam_width: int | None = Field(default=None, ge=2)


class _FieldsSection(FieldsSection):
    shared: bool = False  # by all the movies


class _PredictionSection(Section):
    frames: Count | None = None  # the last ones, which are scored given the others
    steps: Annotated[Count, Field(le=50_000)] | None = None  # after the last frame


class EvidenceConfig(Section):
    study: Annotated[Literal["evidence"], AnyCase] = "evidence"
    seed: Seed = 0
    movie: Annotated[list[MovieSection], AsList] = Field(min_length=1, max_length=MAX_MOVIES)
    model: dict[str, Any] = Field(default_factory=dict)
    rules: dict[str, Any] = Field(default_factory=dict, max_length=MAX_RULES)
    fields: _FieldsSection = _FieldsSection()
    estimator: _EstimatorSection = _EstimatorSection()
    prediction: _PredictionSection = _PredictionSection()

    @classmethod
    def of(cls, raw: dict[str, Any]) -> Self:
        if isinstance(raw.get("movie"), Mapping):
            validate(MovieSection, raw["movie"], "movie")  # so that its errors do not speak of movie[1]
        return validate(cls, raw)

    def recorded(self) -> dict[str, Any]:
        """With every default, as a config would give it."""
        record = self.model_dump(exclude={"rules"})
        if len(self.movie) == 1:
            (record["movie"],) = record["movie"]
        rules = {
            label: target if isinstance(target, str) else "given in Python" for label, target in self.rules.items()
        }
        return record | ({"rules": rules} if rules else {})
