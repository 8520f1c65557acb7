"""What a history match needs of a simulator, and how a Python function provides it."""

import hashlib
import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from dask.base import tokenize

from hpcmfp.batch.store.store import Variable
from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.emulator import LARGEST_OUTPUT
from hpcmfp.errors import InputError
from hpcmfp.studies.history.config import OwnSimulatorConfig
from hpcmfp.studies.user_code import load_object


class Runner(Protocol):
    """It must pickle. It raises RunFailed, or returns NaN, for runs that fail."""

    together: bool  # whether it takes many runs at once
    grain: int  # the runs that cost no more than one

    def chunk_rows(self, rows: int) -> int: ...

    def __call__(self, arguments: dict[str, np.ndarray], wait: Callable[[], None]) -> np.ndarray:
        """(run, output), from each input by name, and perhaps `perturbation` and `magnitude`.

        A slow one calls `wait` now and then, which raises if the worker is closing.
        """


class RunFailed(Exception):
    pass


def without_diverged(y: np.ndarray) -> np.ndarray:
    """NaN in place of what is infinite, or so large that it is a solver's last step before that."""
    return np.where(np.abs(y) <= LARGEST_OUTPUT, y, np.nan)


@dataclass(frozen=True)
class Simulator:
    inputs: list[str]
    bounds: np.ndarray
    outputs: list[str]
    identity: dict[str, Any]
    usual_runs: int
    run: Runner | None = None
    fast: Runner | None = None
    perturbations: int = 0
    holds_gil: bool = False
    finished: tuple[np.ndarray, np.ndarray] | None = None  # the x and y of a table
    chunk_size: int | None = None
    illustrate: Callable[[np.ndarray], dict[str, Variable]] | None = None  # arrays for the report, from some inputs
    log: Any = False  # the inputs that are log-uniform: a mark for each

    @property
    def box(self) -> Box:
        return Box(self.bounds, self.log)


@dataclass
class Function:
    function: Callable[..., Any]
    outputs: list[str]
    together: bool
    grain: int = 1

    def chunk_rows(self, rows: int) -> int:
        return math.ceil(rows / (8 if self.together else 32))

    def __call__(self, arguments: dict[str, np.ndarray], wait: Callable[[], None]) -> np.ndarray:
        given = {name: values.copy() if self.together else values.item() for name, values in arguments.items()}
        try:
            found = self.function(**given)
        except (Exception, SystemExit) as error:
            raise RunFailed(repr(error)) from error
        if found is None:
            raise RunFailed("the function returned None")
        return self._as_table(found, len(next(iter(arguments.values()))))

    def _as_table(self, found: Any, runs: int) -> np.ndarray:
        """Several outputs of many runs must come by name, as an array's axes could be either way round."""
        with suppress(KeyError, TypeError, ValueError):
            found = found._asdict() if hasattr(found, "_asdict") else found
            if isinstance(found, Mapping) or hasattr(found, "keys"):
                found = [found[name] for name in self.outputs]
            elif len(self.outputs) == 1:
                found = [found]
            elif self.together:
                raise TypeError
            columns = [np.broadcast_to(np.ravel(value), runs) for value in found]
            if len(columns) == len(self.outputs):
                return np.transpose([np.where(np.iscomplex(one), np.nan, one.real) for one in columns]).astype(float)
        wanted = f"a dict with {'an array' if self.together else 'a number'} for each of {', '.join(self.outputs)}"
        raise InputError(f"The simulator returned {str(found)[:200]}. It must return {wanted}.")


def load_function(key: str, config: OwnSimulatorConfig, needed: list[str]) -> tuple[Function, str]:
    """With its hash. `needed` are the keywords that it will be given beside the inputs."""
    target = getattr(config.simulator, key)
    function, file_digest = load_object(f"simulator.{key}", target)
    try:
        for extra in [], needed:
            inspect.signature(function).bind(**dict.fromkeys([*config.inputs, *extra]))
    except TypeError as error:
        wanted = ", ".join([*config.inputs, *(f"{name}=None" for name in needed)])
        raise InputError(f"simulator.{key} does not fit: {error}. It must take ({wanted}) by name.") from error
    # A file may hold several simulators, or import this one from another.
    origin, source = f"{file_digest}:{target.rpartition(':')[2]}" if file_digest else tokenize(function), ""
    with suppress(OSError, TypeError):
        source = inspect.getsource(function)
    digest = hashlib.sha256((origin + source).encode()).hexdigest()
    return Function(function, list(config.outputs), config.simulator.vectorised), digest
