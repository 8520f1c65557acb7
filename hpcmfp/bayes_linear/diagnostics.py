"""How well an emulator predicts runs that it has not seen."""

from typing import NamedTuple

import numpy as np

_ALLOWED_BEYOND = {2.0: 0.05, 3.0: 0.025}  # the share of runs that may lie beyond so many sd


def sd_distance(difference: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """|difference| / sqrt(variance), with 0 / 0 = 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0.0, np.abs(difference) / np.sqrt(variance))


class Diagnostics(NamedTuple):
    """Runs beside an emulator's predictions of them.

    Attributes:
        simulated: The output of each run.
        expectation: The emulator's expectation there.
        variance: The emulator's variance there.
    """

    simulated: np.ndarray
    expectation: np.ndarray
    variance: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Each run's output less its expectation, in standard deviations."""
        difference = self.simulated - self.expectation
        return np.copysign(sd_distance(difference, self.variance), difference)

    @property
    def rmse(self) -> float:
        """The root mean square error, in the output's units."""
        return float(np.sqrt(np.mean((self.simulated - self.expectation) ** 2)))

    def within(self, sd: float) -> float:
        """The share of the runs that are predicted to within `sd` standard deviations."""
        return float(np.mean(np.abs(self.errors) <= sd))

    def needed_widening(self) -> float:
        """The least factor on the sd with which 95% of the runs are within 2 sd, and 97.5% within 3."""
        sizes = np.sort(np.abs(self.errors))
        # Ranked as if the next run were among them, which is what gives that run the coverage.
        ranks = {sd: int(np.ceil((1 - share) * (len(sizes) + 1))) for sd, share in _ALLOWED_BEYOND.items()}
        return float(max(1.0, *(sizes[min(rank, len(sizes)) - 1] / sd * (1 + 1e-9) for sd, rank in ranks.items())))
