"""A history match's inputs: the uncertain ones, then any decisions, then any magnitude of the perturbations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from hpcmfp.bayes_linear.box import Box

_MOST_LEVELS = 21  # of a decision's range, which gives steps of 5%
_USUAL_CHOICES = 250  # in all, as each costs a forecast


@dataclass(frozen=True)
class Space:
    names: list[str]
    box: Box
    decisions: Mapping[str, list[float] | None] = field(default_factory=dict)  # with their choices, if they are listed

    @property
    def is_decision(self) -> np.ndarray:
        return np.isin(self.names, list(self.decisions))

    @property
    def is_listed(self) -> np.ndarray:
        return np.array([bool(self.decisions.get(name)) for name in self.names])

    def completed(self, x: np.ndarray) -> np.ndarray:
        """Unperturbed runs have no magnitude, so the middle of its range stands in."""
        return np.hstack([x, np.tile(self.box.bounds[x.shape[1] :].mean(axis=1), (len(x), 1))])

    def at_choices(self, x: np.ndarray) -> np.ndarray:
        """Each listed decision takes one of its choices, which have equal parts of its range."""
        x = x.copy()
        unit = self.box.first(x.shape[1]).to_unit(x)
        for index in np.flatnonzero(self.is_listed):
            choices = np.unique(self.decisions[self.names[index]] or [])
            x[:, index] = choices[np.minimum(unit[:, index] * len(choices), len(choices) - 1).astype(int)]
        return x

    def choices(self) -> np.ndarray:
        """(choice, decision): every combination of the listed values, and of a grid over each range."""
        listed = np.prod([len(choices) for choices in self.decisions.values() if choices])
        ranges = sum(not choices for choices in self.decisions.values())
        levels = int(np.clip((_USUAL_CHOICES / listed) ** (1 / max(ranges, 1)), 3, _MOST_LEVELS))
        grid = self.box.from_unit(np.tile(np.linspace(0, 1, levels)[:, None], len(self.box)))
        values = [choices or grid[:, self.names.index(name)] for name, choices in self.decisions.items()]
        return np.array(list(product(*values)), float)

    def with_choice(self, x: np.ndarray, choice: np.ndarray) -> np.ndarray:
        x = x.copy()
        x[:, self.is_decision] = choice
        return x
