"""One call of a user's Python function, in its host process."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from subprocess import CalledProcessError
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hpcmfp.errors import InputError
from hpcmfp.studies.history.host import RunFailed, failure


@dataclass
class Function:
    function: Callable[..., Any]
    outputs: list[str]
    together: bool
    takes_seed: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        threadpool_limits(1)  # a run has one core, and the function's libraries are loaded by now

    def __call__(self, arguments: dict[str, Any]) -> list[list[float]]:
        given = {name: value for name, value in arguments.items() if name != "seed" or self.takes_seed}
        try:
            found = self.function(**given)
        except CalledProcessError as error:
            raise failure(error.returncode, f"{error} {(error.stderr or '')[-200:]!r}") from error
        except (Exception, SystemExit) as error:
            raise RunFailed(repr(error)) from error
        if found is None:
            raise RunFailed("the function returned None")
        return self._as_table(found, np.size(next(iter(arguments.values())))).tolist()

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
