"""An ensemble's config, and its parameter sets."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.bayes_linear.designs import latin_hypercube
from hpcmfp.config import AnyCase
from hpcmfp.errors import InputError
from hpcmfp.fuse.parameters import PARAMETERS, used_by
from hpcmfp.fuse.switches import structure
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.readers.tables.section import TableSettings
from hpcmfp.studies.catchment.config import MOST_PERTURBATIONS, CatchmentConfig, PerturbationsSection
from hpcmfp.studies.catchment.simulator import Catchment

MOST_SETS = 1_000_000
_USUAL_SETS = 50


class DesignSection(TableSettings):
    sets: int | None = Field(default=None, ge=1, le=MOST_SETS)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.sets and self.path:
            raise ValueError("give either `sets`, for a Latin hypercube, or the `path` of a table")
        self.sets = None if self.path else self.sets or _USUAL_SETS
        return self


class SourcesSection(PerturbationsSection):
    count_alone: int = Field(default=100, ge=0, le=MOST_PERTURBATIONS)


class EnsembleConfig(CatchmentConfig):
    study: Annotated[Literal["ensemble"], AnyCase]
    series: bool = False
    design: DesignSection = Field(default_factory=DesignSection)
    perturbations: SourcesSection | None = None


def _from_table(design: DesignSection, catchment: Catchment) -> dict[str, np.ndarray]:
    used = {name for number in catchment.fuse.structure for name in used_by(structure(number))}
    optional = [name for name in PARAMETERS if name in used and name not in catchment.inputs]
    columns = design.read(catchment.inputs, optional=optional)
    for name, values in columns.items():
        least, most = PARAMETERS[name].valid
        if len(values) > MOST_SETS:
            raise InputError(f"{design.path} is over the limit of {MOST_SETS:,} parameter sets. Split it.")
        if name in catchment.fixed and (values != catchment.fixed[name]).any():
            raise InputError(f"{name} is both a column of {design.path} and fixed in [fuse.parameters]. Remove one.")
        if (bad := np.flatnonzero((values < least) | (values > most))).size:
            raise InputError(
                f"{design.path}: set {bad[0] + 1} has {name} = {values[bad[0]]}. It must be from {least} to {most}."
            )
    if not columns:
        raise InputError(f"{design.path} has no column of a parameter that the structures use.")
    return columns


def parameter_sets(config: EnsembleConfig, catchment: Catchment) -> tuple[list[str], np.ndarray]:
    """The parameters that may vary, and their values as (set, parameter)."""
    if config.design.sets is None:
        columns = _from_table(config.design, catchment)
        return list(columns), np.column_stack(list(columns.values()))
    low, high = catchment.bounds.T
    sets = config.design.sets if catchment.inputs else 1
    unit = latin_hypercube(sets, len(low), np.random.default_rng([config.seed, Stream.DESIGNS]))
    return catchment.inputs, low + (high - low) * unit
