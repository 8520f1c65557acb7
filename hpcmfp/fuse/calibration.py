"""Search the unit cube for the least sum of squares: Levenberg-Marquardt from many starts, which race each other.

A hydrograph's residuals say how each parameter bends it, so a step needs only one run for each parameter. Searches that
see the score alone, such as differential evolution, need many times more.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

Residuals = Callable[[np.ndarray], np.ndarray]  # from (point, input) to (point, residual), with NaN for a failed run

_STEPS_IN_A_HEAT = 4
_FIRST_PROBE, _PROBES = 0.05, (0.003, 0.15)  # shares of an input's range
_PROBED_CHANGE = 0.02  # of the residuals' length: well above the solver's noise, yet nearly linear
_FIRST_REACH = 0.3
_REACHES = (0.02, 1.0)
_TRIED_REACHES = np.array([2.0, 1.0, 0.4, 0.12])  # as multiples of the last good step's length
_DAMPINGS = np.logspace(-7, 4, 45)  # over the mean curvature
_STALLED, _PATIENCE = 1e-3, 3  # a step's gain as a share of the cost, and how many such steps in a row end a descent


@dataclass
class _Descent:
    point: np.ndarray
    residuals: np.ndarray
    cost: float
    reach: float = _FIRST_REACH
    stalls: int = 0
    probe: np.ndarray | float = _FIRST_PROBE
    probed: tuple[np.ndarray, np.ndarray] = field(init=False)  # the last probes, and their residuals

    def slopes(self, function: Residuals, rng: np.random.Generator) -> np.ndarray:
        """(input, residual). An input with little effect gets a long probe next time, which sees past its kinks."""
        probe = self.probe * rng.choice([-1.0, 1.0], len(self.point))
        probe[np.abs(self.point + probe - 0.5) > 0.5] *= -1
        points = self.point + np.diag(probe)
        self.probed = points, function(points)
        slopes = (self.probed[1] - self.residuals) / probe[:, None]
        slopes[np.isnan(slopes[:, 0])] = 0.0
        self.probe = np.clip(_PROBED_CHANGE * np.sqrt(self.cost / (_costs(slopes) + 1e-30)), *_PROBES)
        return slopes

    def trials(self, slopes: np.ndarray) -> np.ndarray:
        """Damped Gauss-Newton steps of several lengths. An input that would leave the cube stops at its face."""
        curvature = slopes @ slopes.T
        gradient = slopes @ self.residuals
        identity = np.eye(len(gradient))
        systems = curvature + (_DAMPINGS * (np.diag(curvature).mean() + 1e-30))[:, None, None] * identity
        moves = np.zeros((len(systems), len(gradient)))
        held = np.tile(np.abs(self.point - 1e-9 * np.sign(gradient) - 0.5) > 0.5, (len(systems), 1))
        for _ in range(3):
            right = np.where(held, moves, -gradient)
            moves = np.linalg.solve(np.where(held[..., None], identity, systems), right[..., None])[..., 0]
            held |= np.abs(self.point + moves - 0.5) > 0.5
            moves = np.clip(self.point + moves, 0, 1) - self.point
        lengths = np.log(np.linalg.norm(moves, axis=1) + 1e-30)
        wanted = np.log(self.reach * _TRIED_REACHES)
        return np.clip(self.point + moves[np.abs(lengths - wanted[:, None]).argmin(axis=1)], 0, 1)

    def move(self, trials: np.ndarray, residuals: np.ndarray) -> None:
        """To the best of the trials and the probes, if that is better."""
        costs = np.concatenate([_costs(residuals), _costs(self.probed[1])])
        best = costs.argmin()
        self.stalls = 0 if costs[best] < self.cost * (1 - _STALLED) else self.stalls + 1
        moved = 0.0
        if costs[best] < self.cost:
            point = [*trials, *self.probed[0]][best]
            moved = float(np.linalg.norm(point - self.point))
            self.point = point
            self.residuals = [*residuals, *self.probed[1]][best]
            self.cost = costs[best]
        self.reach = float(np.clip(max(moved, self.reach / 3), *_REACHES))


def _costs(residuals: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.einsum("pr,pr->p", residuals, residuals), nan=np.inf)


def _descend(descents: list[_Descent], steps: int, function: Residuals, rng: np.random.Generator) -> list[_Descent]:
    """They come back with the best first. Their trials run together, which fills the solver's vectors."""
    for _ in range(steps):
        going = [descent for descent in descents if descent.stalls < _PATIENCE]
        if not going:
            break
        trials = [descent.trials(descent.slopes(function, rng)) for descent in going]
        found = np.split(function(np.concatenate(trials)), len(going))
        for descent, points, residuals in zip(going, trials, found, strict=True):
            descent.move(points, residuals)
    return sorted(descents, key=lambda descent: descent.cost)


def most_promising(function: Residuals, candidates: np.ndarray, count: int) -> np.ndarray:
    costs = np.concatenate([_costs(function(candidates[row : row + 16])) for row in range(0, len(candidates), 16)])
    return candidates[np.argsort(costs)[:count]]


def least_squares(function: Residuals, starts: np.ndarray, rng: np.random.Generator, last_steps: int) -> np.ndarray:
    """The best point found. After each few steps the worse half drop out, and the winner takes up to `last_steps`."""
    residuals = function(starts)
    descents = [_Descent(*start) for start in zip(starts, residuals, _costs(residuals), strict=True)]
    descents = [descent for descent in descents if np.isfinite(descent.cost)]
    if not descents:
        return starts[0]
    while len(descents) > 1:
        descents = _descend(descents, _STEPS_IN_A_HEAT, function, rng)[: -(-len(descents) // 2)]
    return _descend(descents, last_steps, function, rng)[0].point
