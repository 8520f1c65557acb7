"""FUSE on a catchment as the simulator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.batch.store.store import Variable
from hpcmfp.config import MOST_OUTPUTS, validate
from hpcmfp.errors import InputError
from hpcmfp.numerics.lanes import LANES
from hpcmfp.studies.catchment.config import CatchmentConfig
from hpcmfp.studies.catchment.hydrograph import hydrograph_variables, sample_size
from hpcmfp.studies.catchment.outputs import OutputSection
from hpcmfp.studies.catchment.simulator import Catchment
from hpcmfp.studies.history.config import HistorySections, MatchedOutput, absolute
from hpcmfp.studies.history.simulator import Simulator

_USUAL_RUNS, _TASK_SECONDS = 1000, 1.0


class FuseOutput(MatchedOutput, OutputSection):
    @model_validator(mode="after")
    def _percentages_of_the_flow(self) -> Self:
        """An error of 3% in a flow is one of 0.03 in its logarithm."""
        for key in ("measurement_sd", "external_sd", "internal_sd") if self.statistic.startswith("log_") else ():
            if isinstance(sd := getattr(self, key), str):
                setattr(self, key, absolute(sd, 1.0))
        return self

    @model_validator(mode="after")
    def _one_window_for_an_observation(self) -> Self:
        if self.every and self.observed is not None:
            raise ValueError("one `observed` value cannot be that of every repeat. Remove it, or `every`")
        return self


class FuseConfig(HistorySections, CatchmentConfig):
    outputs: Annotated[dict[str, FuseOutput], Field(min_length=1, max_length=MOST_OUTPUTS)]  # type: ignore[assignment]


@dataclass
class _Runner:
    catchment: Catchment
    together: bool = True
    grain: int = LANES

    def chunk_rows(self, rows: int) -> int:
        return LANES * math.ceil(min(_TASK_SECONDS / self.catchment.run_seconds, rows / 2) / LANES)

    def __call__(self, arguments: dict[str, np.ndarray], wait: Callable[[], None]) -> np.ndarray:
        x = np.column_stack([arguments[name] for name in self.catchment.inputs])
        return self.catchment.summaries(x, arguments.get("perturbation"), arguments.get("magnitude", 1.0))

    def illustrate(self, x: np.ndarray, until: int | None) -> dict[str, Variable]:
        """Runs are called good or poor by the flow before anything that is forecast."""
        shown = np.random.default_rng(0).permutation(x[:, : len(self.catchment.inputs)])[: sample_size(self.catchment)]
        past = np.arange(len(self.catchment.forcing.time))[self.catchment.warm_up : until]
        return hydrograph_variables(self.catchment, self.catchment.discharge(shown), past, learn=False)


def fuse_simulator(raw: dict[str, Any]) -> tuple[HistorySections, Simulator, dict[str, MatchedOutput], dict[str, Any]]:
    """With the config, the outputs and their observations, and the config for the record."""
    config = validate(FuseConfig, raw)
    ungauged = [name for name, output in config.outputs.items() if output.forecast or output.observed is not None]
    catchment = Catchment(config, ungauged)
    if len(config.fuse.structure) > 1 or not catchment.inputs:
        raise InputError("A history match needs one fuse.structure, and at least one parameter with a range.")
    written: dict[str, Any] = {name: window.output for name, window in catchment.windows.items()}
    outputs: dict[str, MatchedOutput] = {
        name: output.model_copy(update={} if output.observed is not None else {"observed": float(observed)})
        for (name, output), observed in zip(written.items(), catchment.observed, strict=True)
    }
    for wave in config.match, *(config.waves or ()):
        if wave.outputs:
            wave.outputs = [name for group in wave.outputs for name in catchment.repeats.get(group, [group])]
    starts = [int(catchment.windows[name].steps[0]) for name, output in outputs.items() if output.forecast]
    simulator = Simulator(
        catchment.inputs,
        catchment.box.bounds,
        catchment.outputs,
        catchment.identity | {"outputs": {name: catchment.describe(name) for name in outputs}},
        _USUAL_RUNS,
        run=_Runner(catchment),
        fast=_Runner(catchment.daily()) if catchment.forcing.step_days < 1 else None,
        perturbations=config.perturbations.count if config.perturbations else 0,
        illustrate=partial(_Runner(catchment).illustrate, until=min(starts, default=None)),
        log=catchment.box.log,
    )
    record = config.model_dump(mode="json", exclude_none=True)
    return config, simulator, outputs, record
