"""The steps of the record that each output is of."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcmfp.config import MOST_OUTPUTS
from hpcmfp.errors import InputError
from hpcmfp.forcing.periods import first_second, last_second
from hpcmfp.forcing.series import Forcing
from hpcmfp.fuse.efficiency import EFFICIENCIES, Efficiency
from hpcmfp.fuse.statistics import AMOUNTS, Steps, unbroken_starts
from hpcmfp.studies.catchment.outputs import OutputSection

Output = TypeVar("Output", bound=OutputSection)


class Window(NamedTuple):
    output: OutputSection
    steps: np.ndarray  # the indices that count
    skipped: int = 0  # for gaps in the observed flow

    @property
    def is_efficiency(self) -> bool:
        return self.output.statistic in EFFICIENCIES

    def _steps(self, forcing: Forcing) -> Steps:
        return Steps(self.steps, forcing.step_days, forcing.rain[self.steps])

    def efficiency(self, forcing: Forcing) -> Efficiency:
        assert forcing.flow is not None
        return Efficiency(self.output.statistic, forcing.flow[self.steps], self.output.transform)

    def summarise(self, flow: np.ndarray, forcing: Forcing) -> np.ndarray:
        flow = flow.take(self.steps, axis=-1)
        if self.is_efficiency:
            return self.efficiency(forcing)(flow)
        amount = AMOUNTS[self.output.statistic]
        settings = [getattr(self.output, amount.setting)] if amount.setting else []
        return amount.function(flow, self._steps(forcing), *settings)

    def lacks(self, forcing: Forcing) -> str | None:
        """What the statistic needs and the window does not have."""
        if self.is_efficiency and (forcing.flow is None or len(np.unique(forcing.flow[self.steps])) < 2):
            return "observed flow that varies in its window. Check forcing.flow"
        if self.output.days and not len(unbroken_starts(self._steps(forcing), self.output.days)[0]):
            return f"{self.output.days:g} days in a row in its window. Widen that, or lower `days`"
        if self.output.statistic == "runoff_ratio" and not forcing.rain[self.steps].any():
            return "some rain in its window. Widen that, or use a total"
        return None

    def describe(self, time: np.ndarray) -> dict[str, Any]:
        settings = self.output.model_dump(include={"exceedance", "days", "transform", "months"}, exclude_none=True)
        return settings | {
            "statistic": self.output.statistic,
            "units": None if self.is_efficiency else AMOUNTS[self.output.statistic].units,
            "start": str(time[self.steps[0]]),
            "end": str(time[self.steps[-1]]),
            "steps": len(self.steps),
            "skipped_steps": self.skipped,
        }


def _step(forcing: Forcing) -> np.timedelta64:
    return np.timedelta64(round(forcing.step_days * 86400), "s")


def written_out(outputs: Mapping[str, Output], forcing: Forcing, warm_up: int) -> dict[str, dict[str, Output]]:
    """For each output of the config, the one or more that it stands for."""
    groups = {}
    for name, output in outputs.items():
        groups[name] = {name: output}
        if output.every:
            repeats = output.repeats(forcing.time[warm_up], forcing.time[-1] + _step(forcing))
            groups[name] = {f"{name}_{suffix}": repeat for suffix, repeat in repeats}
        if not groups[name]:
            raise InputError(
                f"outputs.{name} holds no whole {output.every}. The warm-up lasts until {forcing.time[warm_up]}, and "
                f"the forcing until {forcing.time[-1]}. Change its start or end, or remove `every`."
            )
    names = [name for group in groups.values() for name in group]
    if len(names) > MOST_OUTPUTS:
        raise InputError(f"The windows repeat to {len(names)} outputs, over the limit of {MOST_OUTPUTS}. Use fewer.")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two outputs would be called {twice}, as one repeats. Rename one.")
    return groups


def find_window(name: str, output: OutputSection, forcing: Forcing, warm_up: int, compared: bool) -> Window:
    """One that is `compared` with the observed flow skips the gaps in that."""
    time = forcing.time
    span = output.steps(time)
    steps = np.arange(span.start if output.start else warm_up, span.stop)
    if output.months:
        steps = steps[np.isin(time[steps].astype("M8[M]").astype(int) % 12 + 1, output.months)]
    early = output.start and first_second(output.start) <= time[0] - _step(forcing)
    late = output.end and last_second(output.end) >= time[-1] + _step(forcing)
    if early or late or not len(steps):
        raise InputError(
            f"outputs.{name} needs whole steps of the forcing, which runs from {time[0]} to {time[-1]}, "
            f"with its warm-up until {time[warm_up]}. Change the output's start or end."
        )
    if steps[0] < warm_up:
        raise InputError(
            f"outputs.{name} starts in the warm-up, which lasts until {time[warm_up]}. "
            "Start it later, or lower fuse.warm_up_days."
        )
    seen = steps[:0] if forcing.flow is None else steps[~np.isnan(forcing.flow[steps])]
    used = seen if output.statistic in EFFICIENCIES or (compared and len(seen)) else steps
    window = Window(output, used, len(steps) - len(used))
    if lack := window.lacks(forcing):
        raise InputError(f"outputs.{name} needs {lack}.")
    return window
