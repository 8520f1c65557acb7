"""The sizes and time scales of the perturbations that measure internal discrepancy."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from hpcmfp.errors import InputError

_DRAWS_IN_A_TIME_SCALE = 4
MOST_SD = 2.0


class Noise(NamedTuple):
    """The size and the time scale of one source of perturbation.

    Args:
        sd: The standard deviation of the multiplier's logarithm.
        days: The time in which its correlation falls to 1/e. By default the multiplier is steady all through a run.
    """

    sd: float
    days: float = math.inf


@dataclass(frozen=True)
class Perturbations:
    """Each source multiplies its quantity by lognormal noise of mean 1. A source that is left out is not perturbed.

    Args:
        rain: The noise of the rain.
        pet: The noise of the potential evaporation.
        initial: The noise of each store's first level.
        parameters: The noise of each parameter, as the run goes on.
        state: The noise of each store's level and of the snow. Its `days` must be given.
        seed: With the `draw` of `simulate`, it fixes the noise.
    """

    rain: Noise = Noise(0.0)  # noqa: RUF009
    pet: Noise = Noise(0.0)  # noqa: RUF009
    initial: Noise = Noise(0.0)  # noqa: RUF009
    parameters: Noise = Noise(0.0)  # noqa: RUF009
    state: Noise = Noise(0.0)  # noqa: RUF009
    seed: int = 0

    def __post_init__(self) -> None:
        for source in SOURCES:
            if np.shape(getattr(self, source)) != (2,):
                raise InputError(f"Give the {source} perturbation as Noise(sd, days).")
            sd, days = getattr(self, source)
            if not (0 <= sd <= MOST_SD and days > 0):
                raise InputError(f"The {source} perturbation needs an sd from 0 to {MOST_SD}, and days above 0.")
        if self.state[0] and math.isinf(self.state[1]):
            raise InputError("The state perturbation needs `days`: the time in which its steps add up to its sd.")

    @property
    def sources(self) -> list[str]:
        return [source for source in SOURCES if getattr(self, source)[0]]

    def only(self, source: str) -> Self:
        """That source has the same noise as when all act together."""
        return type(self)(**{source: getattr(self, source)}, seed=self.seed)

    def schedule(self, step_days: float) -> np.ndarray:
        """For each source: the sd of a draw, the steps between draws (0 for none), and the correlation of two."""
        rows = []
        for source in SOURCES:
            sd, days = getattr(self, source)
            steps = max(round(min(days / step_days, 2.0**50) / _DRAWS_IN_A_TIME_SCALE), 1)
            elapsed = steps * step_days / days
            if source == "state":  # a random walk, which the stores' own dynamics pull back
                rows.append((sd * math.sqrt(elapsed), steps * bool(sd), 0.0))
            else:
                rows.append((sd, steps * bool(sd), math.exp(-elapsed)))
        return np.array(rows)


SOURCES = tuple(field.name for field in fields(Perturbations) if field.name != "seed")
