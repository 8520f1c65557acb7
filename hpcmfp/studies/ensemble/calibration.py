"""Search each structure for its most efficient parameters, in rounds with a row for each structure.

The first round starts from random sets. In later ones, a structure also starts from the optima that others have found.
They share most parameters, so a narrow peak that any of them finds soon spreads to all that have it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.checkpoint import Checkpoint
from hpcmfp.batch.store.store import Output, Round
from hpcmfp.bayes_linear.designs import latin_hypercube
from hpcmfp.errors import InputError, refuse_unknown
from hpcmfp.forcing.periods import Period
from hpcmfp.fuse.calibration import Residuals, least_squares, most_promising
from hpcmfp.fuse.switches import structure
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.studies.catchment.simulator import Catchment
from hpcmfp.studies.catchment.windows import find_window

_ROUGH_TOLERANCE = 0.03  # the solver is then three times as fast, and an efficiency is within about 0.001
_DRAWS_FOR_A_START = 8
_ROUNDS = 4
_FEW = 20  # structures cannot count on each other's optima, so their random starts are spread over all the rounds
_LENDERS = 32  # the other structures whose optima a structure tries
_BORROWED = 2  # the best of those, from which it starts
_LAST_STEPS = 8  # of a search, once only its best start is left
_FINE_STEPS = 5  # at the very end, with the study's own tolerance
_RUNS_FOR_A_START = 100  # roughly, to size chunks


def usual_starts(structures: int) -> int:
    return 32 if structures <= _FEW else 4


def validation_name(output: str) -> str:
    return f"{output}_validation"


def prepared(catchment: Catchment, name: str, validation: Period | None) -> Catchment:
    """With the validation period moved from the optimised output's window into an output of its own."""
    if name in catchment.repeats and name not in catchment.windows:
        raise InputError(f"design.optimise needs one window, but outputs.{name} repeats. Remove its `every`.")
    if catchment.forcing.flow is None:
        raise InputError("design.optimise compares runs with the observed flow. Add forcing.flow.")
    refuse_unknown([name], catchment.windows, "design.optimise, which names one of the outputs")
    window = catchment.windows[name]
    if not window.is_efficiency:
        raise InputError(f"design.optimise needs an output whose statistic is nse or kge, and {name} is neither.")
    if not catchment.inputs:
        raise InputError("design.optimise has nothing to search, as every parameter is fixed. Give one a range.")
    if validation is None:
        return catchment
    if validation_name(name) in catchment.windows:
        raise InputError(f"design.validation makes the output {validation_name(name)}. Rename yours.")
    output = window.output.model_copy(update=dict(validation))
    held_out = find_window(validation_name(name), output, catchment.forcing, catchment.warm_up, True)
    rest = window._replace(steps=np.setdiff1d(window.steps, held_out.steps))
    if rest.lacks(catchment.forcing):
        raise InputError(f"design.validation leaves no observed flow in outputs.{name} to calibrate on. Shorten it.")
    return catchment.changed(windows=catchment.windows | {name: rest, validation_name(name): held_out})


@dataclass(frozen=True)
class Search:
    """Points are in the unit cube of the catchment's inputs, with NaN for those that a structure does not use."""

    catchment: Catchment
    output: str
    starts: int
    seed: int
    number: int = 1  # of the round
    earlier: tuple[np.ndarray, np.ndarray] | None = None  # the last round's points and efficiencies

    def _residuals(self, catchment: Catchment, tolerance: float) -> Residuals:
        catchment = catchment.changed(fuse=catchment.fuse.model_copy(update={"tolerance": tolerance}))
        window = catchment.windows[self.output]
        box = catchment.box
        efficiency = window.efficiency(catchment.forcing)

        def residuals(points: np.ndarray) -> np.ndarray:
            discharge = catchment.discharge(box.from_unit(points), steps=window.steps[-1] + 1)
            return efficiency.residuals(discharge.take(window.steps, axis=1))

        return residuals

    def _borrowed(self, row: int, rng: np.random.Generator) -> np.ndarray:
        """Its own optimum, then those one switch away with the best first, then other good structures' optima."""
        assert self.earlier
        points, scores = self.earlier
        switches = np.array([structure(number) for number in self.catchment.structures])
        distance = np.minimum((switches[:, 1:] != switches[row, 1:]).sum(axis=1), 2)
        distance[row] = -1
        rank = np.argsort(np.argsort(-scores))
        lottery = np.where(distance < 2, rank, (rank + 1) * rng.exponential(size=len(rank)))
        chosen = points[np.lexsort([lottery, distance])[: 1 + _LENDERS]]
        return np.where(np.isnan(chosen), points[row], chosen)

    def _search(self, own: Catchment, row: int, used: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([self.seed, Stream.DESIGNS, own.structure, self.number])
        rough = self._residuals(own, max(own.fuse.tolerance, _ROUGH_TOLERANCE))
        rounds = _ROUNDS if len(self.catchment.structures) <= _FEW else 1
        best = np.empty((0, len(own.inputs)))
        if self.number <= rounds:
            fresh = math.ceil(self.starts / rounds)
            candidates = latin_hypercube(_DRAWS_FOR_A_START * fresh, len(own.inputs), rng)
            best = least_squares(rough, most_promising(rough, candidates, fresh), rng, _LAST_STEPS)
        if self.earlier:
            starts, others = np.split(self._borrowed(row, rng)[:, used], [2])
            if len(others):
                starts = np.vstack([starts, most_promising(rough, others, _BORROWED)])
            best = least_squares(rough, np.vstack([starts, best]), rng, _LAST_STEPS)
        if self.number == _ROUNDS:
            best = least_squares(self._residuals(own, own.fuse.tolerance), best[None], rng, _FINE_STEPS)
        return best

    def _optimum(self, row: int) -> tuple[np.ndarray, float]:
        own = self.catchment.of_structure(self.catchment.structures[row])
        used = np.isin(self.catchment.inputs, own.inputs)
        point = np.full(len(used), np.nan)
        if own.inputs:
            point[used] = self._search(own, row, used)
        flow = own.discharge(own.box.from_unit(point[None, used]))
        return point, own.windows[self.output].summarise(flow, own.forcing)[0]

    def __call__(self, rows: range, _: Checkpoint) -> dict[str, np.ndarray]:
        points, scores = zip(*map(self._optimum, rows), strict=True)
        return {"point": np.array(points), "efficiency": np.array(scores)}

    def round(self) -> Round:
        outputs = {
            "point": Output(("structure", "parameter"), (len(self.catchment.inputs),), "from 0 to 1", allow_nan=True),
            "efficiency": Output(("structure",), (), "at that point", allow_nan=True),
        }
        rows = len(self.catchment.structures)
        size = math.ceil(min(1 / (self.catchment.run_seconds * self.starts * _RUNS_FOR_A_START), rows / 8))
        return Round(f"search{self.number}/optima", rows, size, outputs, self)

    def outline(self) -> list[Round]:
        """With random points in place of the optima."""
        rows = len(self.catchment.structures)
        guesses = latin_hypercube(rows, len(self.catchment.inputs), np.random.default_rng(0)), np.zeros(rows)
        later = [replace(self, number=number, earlier=guesses) for number in range(2, _ROUNDS + 1)]
        return [search.round() for search in (self, *later)]

    def optima(self, engine: Engine) -> np.ndarray:
        """As (structure, input), in the parameters' own units."""
        found = None
        for number in range(1, _ROUNDS + 1):
            work = replace(self, number=number, earlier=found).round()
            engine.fill(f"calibration, round {number} of {_ROUNDS}", [work])
            found = engine.store.read(work.group, "point"), engine.store.read(work.group, "efficiency")
        assert found
        return self.catchment.box.from_unit(found[0])
