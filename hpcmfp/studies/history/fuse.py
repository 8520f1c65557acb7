"""FUSE on a catchment as the simulator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from hpcmfp.config import MOST_OUTPUTS, validate
from hpcmfp.errors import InputError
from hpcmfp.numerics.lanes import LANES
from hpcmfp.studies.catchment.config import CatchmentConfig
from hpcmfp.studies.catchment.outputs import OutputSection
from hpcmfp.studies.catchment.simulator import Catchment
from hpcmfp.studies.history.config import HistorySections, MatchedOutput, absolute
from hpcmfp.studies.history.flow_record import FlowRecord
from hpcmfp.studies.history.simulator import Simulator

_USUAL_RUNS = 1000  # in a wave, as in the talk
_TASK_SECONDS = 1.0  # long beside a task's overhead of a few milliseconds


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
    hindcast: bool = True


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


def _simulator(config: FuseConfig, catchment: Catchment, outputs: dict[str, MatchedOutput], several: bool) -> Simulator:
    if not catchment.inputs:
        raise InputError(
            f"A history match needs a parameter with a range, and structure {catchment.structure} has none."
        )
    # Observations of the user's own may be of another river than the record is, as in a twin experiment.
    gauged = any(output.observed is None and not output.forecast for output in config.outputs.values())
    return Simulator(
        catchment.inputs,
        catchment.box.bounds,
        catchment.outputs,
        catchment.identity | {"outputs": {name: catchment.describe(name) for name in outputs}},
        _USUAL_RUNS,
        run=_Runner(catchment),
        fast=_Runner(catchment.daily()) if catchment.forcing.step_days < 1 else None,
        perturbations=config.perturbations.count if config.perturbations else 0,
        flow_record=FlowRecord(catchment, outputs, gauged, config.hindcast),
        structure=catchment.structure if several else None,
        log=catchment.box.log,
    )


def fuse_simulators(raw: dict[str, Any]) -> tuple[FuseConfig, list[Simulator], dict[str, MatchedOutput]]:
    """One for each structure, with the config, and the outputs with their observations."""
    config = validate(FuseConfig, raw)
    ungauged = [name for name, output in config.outputs.items() if output.forecast or output.observed is not None]
    catchment = Catchment(config, ungauged)
    written: dict[str, Any] = {name: window.output for name, window in catchment.windows.items()}
    outputs: dict[str, MatchedOutput] = {
        name: output.model_copy(update={} if output.observed is not None else {"observed": float(observed)})
        for (name, output), observed in zip(written.items(), catchment.observed, strict=True)
    }
    for wave in config.match, *(config.waves or ()):
        if wave.outputs:
            wave.outputs = [name for group in wave.outputs for name in catchment.repeats.get(group, [group])]
    numbers = catchment.structures
    simulators = [_simulator(config, catchment.of_structure(each), outputs, len(numbers) > 1) for each in numbers]
    return config, simulators, outputs
