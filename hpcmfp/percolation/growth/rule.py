"""A growth rule: the ln weight of a frontier block, and a prior for its parameters."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.evidence.markov import MarkovModel
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation.fields import Fields
from hpcmfp.percolation.growth.block import AGE, THRESHOLD, Block
from hpcmfp.percolation.growth.compiled import Compiled, attributes_read, compiled, tabulate
from hpcmfp.percolation.growth.simulation import grow
from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.movie import Movie

LOSS_PROBABILITY = "loss_probability"
NO_THRESHOLDS = np.empty((0, 0))
_RESERVED = LOSS_PROBABILITY, "stray_rate", "mobility"

# From (blocks, ages, parameters, thresholds) to ln weights, as in `compiled.tabulate`.
Tabulator = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _each_age(blocks: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """The block of each row of a table."""
    rows = blocks.repeat(ages, axis=0)
    rows[:, AGE] += np.arange(len(rows)) - (np.cumsum(ages) - ages).repeat(ages)
    return rows


@dataclass(frozen=True)
class GrowthRule:
    """A model in which each step invades a frontier block with a probability in proportion to exp(weight).

    Args:
        weight: A function `weight(block, **parameters)` that returns the ln weight of one `Block`, or `-math.inf` to
            forbid it. numba compiles it, so it may use arithmetic, `math`, `numpy`, constants and other such functions.
        prior: A frozen `scipy.stats` distribution, or anything else with a `ppf`, for each of the parameters.
    """

    weight: Callable[..., float]
    prior: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        MarkovModel(self.weight, self.prior)  # checks the prior
        function = getattr(self.weight, "py_func", self.weight)
        if not inspect.isfunction(function):
            raise InputError(f"A rule's weight must be a plain function of a block, not a {type(function).__name__}.")
        for name in self.prior:
            if name in _RESERVED:
                raise InputError(f"Every rule may have a {name} of the model's. Give your parameter another name.")
        try:
            inspect.signature(function).bind(None, **self.prior)
        except TypeError as error:
            raise InputError(
                f"{function.__name__}{inspect.signature(function)} must take a block, and then the parameters that "
                f"the prior names, which are {list(self.prior)}: {error}."
            ) from error

    @property
    def reads(self) -> frozenset[str]:
        """The attributes of a block that the rule uses."""
        return attributes_read(self.weight)

    @property
    def reads_field(self) -> bool:
        """Whether one of them is the hidden `threshold`."""
        return "threshold" in self.reads

    def _compiled(self) -> Compiled:
        return compiled(self.weight, tuple(self.prior))

    def _arguments(self, values: np.ndarray, parameters: np.ndarray) -> tuple[Block, dict[str, float]]:
        block = Block(*(kind(value) for kind, value in zip(Block.__annotations__.values(), values, strict=True)))
        return block, dict(zip(self.prior, parameters.tolist(), strict=True))

    def _describe(self, values: np.ndarray, parameters: np.ndarray) -> str:
        block, named = self._arguments(values, parameters)
        shown = {f"block.{name}": getattr(block, name) for name in Block._fields if name in self.reads} | named
        return ", ".join(f"{name} = {value:.6g}" for name, value in shown.items()) or "every block"

    def _refusal(self, result: float, values: np.ndarray, parameters: np.ndarray) -> InputError:
        block, named = self._arguments(values, parameters)
        outcome = f"returned {result}"
        try:
            with np.errstate(all="ignore"):
                self.weight(block, **named)
        except Exception as error:
            outcome += f" ({error!r})"
        return InputError(
            f"The rule {self.weight.__name__} {outcome} for {self._describe(values, parameters)}. It must return a "
            "number, or -math.inf to forbid a block, for every value that its prior allows."
        )

    def tabulator(self) -> Tabulator:
        """It refuses NaN and +inf."""
        function = self._compiled()

        def log_weights(blocks: np.ndarray, ages: np.ndarray, parameters: np.ndarray, thresholds: np.ndarray) -> Any:
            table = tabulate(function.address, blocks, ages, parameters, thresholds, ages.sum())
            if not table.max(initial=0) < math.inf:
                row, column = np.argwhere(~(table < math.inf))[0]
                values = _each_age(blocks, ages)[row]
                if len(thresholds):
                    values[THRESHOLD] = thresholds[:, column].repeat(ages)[row]
                raise self._refusal(table[row, column], values, parameters[column])
            return table

        return log_weights

    def check(self, blocks: np.ndarray, parameters: np.ndarray) -> None:
        """That these blocks' weights follow from the attributes in `reads`, and that compiling has not changed them."""
        ages = np.ones(len(blocks), np.int64)
        table = self.tabulator()(blocks, ages, parameters, NO_THRESHOLDS)
        others = blocks + [name not in self.reads for name in Block._fields]
        if (self.tabulator()(others, ages, parameters, NO_THRESHOLDS) != table).any():
            raise InputError(
                f"The rule {self.weight.__name__} depends on more than the attributes that it names. It must read "
                "each as in block.age, and draw no random numbers."
            )
        for (row, column), value in np.ndenumerate(table):
            block, named = self._arguments(blocks[row], parameters[column])
            try:
                with np.errstate(all="ignore"):
                    plain = float(self.weight(block, **named))
            except (ArithmeticError, ValueError):  # such as math.log(0), which compiles to -inf
                continue
            if not math.isclose(plain, value, rel_tol=1e-6, abs_tol=1e-6):
                raise InputError(
                    f"For {self._describe(blocks[row], parameters[column])}, the rule {self.weight.__name__} gives "
                    f"{plain} in Python, but {value} once compiled. In a power of whole numbers, write one "
                    "as a float, such as 2.0 ** block.age."
                )

    def simulate(
        self,
        lattice: Lattice,
        steps: Sequence[int],
        parameters: Mapping[str, float] | None = None,
        *,
        seed: int = 0,
        model: Model | None = None,
        initial: np.ndarray | None = None,
        ages: np.ndarray | None = None,
        entry_pressure: np.ndarray | None = None,
    ) -> Movie:
        """Run the rule forwards.

        Args:
            lattice: The cell, with its source.
            steps: How many steps each gap takes.
            parameters: A value for each name in the prior. With `loss_probability`, steps lose blocks too.
            seed: Of the steps, and of the field if one is drawn.
            model: It gives `neighbours`, `stray_rate`, `mobility` and the medium. The default is `Model()`.
            initial: The first frame, which is True where there is gas. The default has only the sources.
            ages: Those of the first frame's blocks, in the shape of a frame. The default is 0.
            entry_pressure: The field in cm of water, if the rule reads `threshold`. The default is a prior draw.

        Returns:
            The movie, whose `to_array()` gives its frames. It ends early if no step is possible.
        """
        given = dict(parameters or {})
        loss_probability = given.pop(LOSS_PROBABILITY, 0.0)
        if set(given) != set(self.prior):
            raise InputError(f"Give a value for each of the rule's parameters {list(self.prior)}, not {list(given)}.")
        if not 0 <= loss_probability <= 1:
            raise InputError(f"loss_probability must be between 0 and 1, not {loss_probability}.")
        for name, frame in {"initial": initial, "ages": ages}.items():
            if frame is not None and np.shape(frame) != lattice.shape:
                raise InputError(f"{name} has the shape {np.shape(frame)}, but the lattice has {lattice.shape}.")
        model = model or Model()
        if self.reads_field and entry_pressure is None:
            entry_pressure = Fields(seed=seed, stream=Stream.SIMULATED_FIELD).member(model.medium, lattice, 0)
        values = np.array([given[name] for name in self.prior], float)
        function = self._compiled()
        movie, refused = grow(
            function.address, values, loss_probability, lattice, model, steps, seed, initial, ages, entry_pressure
        )
        if refused is not None:
            raise self._refusal(refused[0], refused[1], values)
        return movie


@dataclass(frozen=True)
class ArrayRule(GrowthRule):
    """One whose function is known to be sound, and to work on arrays too. Scoring it compiles nothing."""

    ages_alike: bool = False  # whether adding the same to every block's age leaves their odds as they are

    def tabulator(self) -> Tabulator:
        def log_weights(blocks: np.ndarray, ages: np.ndarray, parameters: np.ndarray, _: np.ndarray) -> np.ndarray:
            rows = _each_age(blocks, ages)
            named = dict(zip(self.prior, parameters.T, strict=True))
            return self.weight(Block(*rows.T[:, :, None]), **named) + np.zeros((len(rows), len(parameters)))

        return log_weights
