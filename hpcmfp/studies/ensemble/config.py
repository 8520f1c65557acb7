"""An ensemble's config, and its parameter sets."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.bayes_linear.designs import latin_hypercube
from hpcmfp.bayes_linear.sensitivity import saltelli_design
from hpcmfp.config import AnyCase
from hpcmfp.errors import InputError
from hpcmfp.forcing.periods import Period
from hpcmfp.fuse.parameters import PARAMETERS, SNOW
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.readers.tables.section import TableSettings
from hpcmfp.studies.catchment.config import MOST_PERTURBATIONS, CatchmentConfig, PerturbationsSection
from hpcmfp.studies.catchment.simulator import Catchment

MOST_SETS = 1_000_000
_USUAL_SETS = 50


class DesignSection(TableSettings):
    sets: int | None = Field(default=None, ge=1, le=MOST_SETS)
    sobol: int | None = Field(default=None, ge=16, le=MOST_SETS)
    optimise: str | None = None
    validation: Period | None = None
    starts: int | None = Field(default=None, ge=1, le=256)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [key for key in ("sets", "path", "sobol", "optimise") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"give either `{given[0]}` or `{given[1]}`, as each decides the parameter sets")
        if self.optimise is None and (self.validation or self.starts):
            raise ValueError("`validation` and `starts` belong to a calibration. Add `optimise`, or remove them")
        if self.sobol and self.sobol.bit_count() > 1:
            raise ValueError(f"`sobol` must be a power of two, such as {2 ** self.sobol.bit_length()}")
        if not given:
            self.sets = _USUAL_SETS
        return self


class SourcesSection(PerturbationsSection):
    count_alone: int = Field(default=100, ge=0, le=MOST_PERTURBATIONS)


class EnsembleConfig(CatchmentConfig):
    study: Annotated[Literal["ensemble"], AnyCase]
    series: bool = False
    design: DesignSection = Field(default_factory=DesignSection)
    perturbations: SourcesSection | None = None


def _from_table(design: DesignSection, catchment: Catchment) -> dict[str, np.ndarray]:
    used = catchment.fuse.used(bool(catchment.snow))
    needed = [name for name in catchment.inputs if name not in SNOW or name in catchment.fuse.parameters]
    columns = design.read(needed, optional=[name for name in PARAMETERS if name in used and name not in needed])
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
    """The parameters that may vary, and their values as (set, parameter). A calibration's set is a placeholder."""
    design = config.design
    inputs = len(catchment.inputs)
    if design.path:
        columns = _from_table(design, catchment)
        return list(columns), np.column_stack(list(columns.values()))
    rng = np.random.default_rng([config.seed, Stream.DESIGNS])
    if not design.sobol:
        unit = latin_hypercube(design.sets if design.sets and inputs else 1, inputs, rng)
    elif not inputs:
        raise InputError("design.sobol needs a parameter with a range, and all are fixed.")
    elif (sets := design.sobol * (inputs + 2)) > MOST_SETS:
        raise InputError(f"design.sobol makes {sets:,} parameter sets, over the limit of {MOST_SETS:,}. Lower it.")
    else:
        unit = saltelli_design(design.sobol, inputs, rng)
    return catchment.inputs, catchment.box.from_unit(unit)
