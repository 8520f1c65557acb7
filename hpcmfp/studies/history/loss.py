"""The user's loss, as a function of the forecast outputs and the decisions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.base import tokenize

from hpcmfp.errors import InputError, refuse_unknown
from hpcmfp.studies.history.config import OwnSimulatorConfig
from hpcmfp.studies.user_code import load_object


@dataclass(frozen=True)
class Loss:
    needs: list[str]
    function: Callable[..., Any] | None = None  # with none, the one output that it needs is the loss
    digest: str | None = None

    def __call__(self, values: dict[str, np.ndarray]) -> np.ndarray:
        given = {name: values[name].copy() for name in self.needs}
        if self.function is None:
            return given[self.needs[0]]
        advice = "It is given NumPy arrays, so use numpy.where and numpy.maximum in place of `if` and `max`."
        try:
            losses = np.broadcast_to(np.asarray(self.function(**given), float), len(given[self.needs[0]]))
        except (Exception, SystemExit) as error:
            raise InputError(f"simulator.loss failed with {error!r}. {advice} Mending it costs no run.") from error
        if not np.isfinite(losses).all():
            raise InputError(
                "simulator.loss gave a value that is not finite. Forecasts have normal errors, so it must take any "
                "value of an output, even a negative one. Mending it costs no run."
            )
        return losses


def load_loss(config: OwnSimulatorConfig) -> Loss | None:
    target = config.simulator.loss
    future = [name for name, output in config.outputs.items() if output.forecast]
    if config.decisions and not future:
        raise InputError("Decisions act only on the future. Give at least one output with forecast = true.")
    if target is None:
        return None
    if not config.decisions:
        raise InputError("simulator.loss has nothing to choose between. Add [decisions], or remove it.")
    if isinstance(target, str) and ":" not in target:
        refuse_unknown([target], future, "simulator.loss, which names an output that is forecast")
        return Loss([target])
    function, digest = load_object("simulator.loss", target)
    if not callable(function):
        raise InputError('simulator.loss must be the name of an output, or a function given as "file.py:name".')
    known = [*future, *config.decisions]
    parameters = inspect.signature(function).parameters.values()
    needs = [one.name for one in parameters if one.name in known or one.default is one.empty]
    if not needs or any(one.kind is one.VAR_KEYWORD for one in parameters):
        needs = known
    refuse_unknown(needs, known, "the arguments of simulator.loss")
    return Loss(needs, function, digest or tokenize(function))
