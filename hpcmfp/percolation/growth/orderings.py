"""The sum over each gap's orderings, for many columns of parameters at once.

A gap whose layers fit its width is summed exactly. In any other the layers are thinned without bias, as in
`likelihood.beam`. All columns share that beam, so that their estimates err together, and the first column steers it.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.counter_random import next_uniform, uniform
from hpcmfp.numerics.jit import kernel, routine
from hpcmfp.numerics.lanes import load, splat, store, where
from hpcmfp.numerics.records import record_type
from hpcmfp.numerics.thinning import thin
from hpcmfp.numerics.vector_math import maximum
from hpcmfp.percolation.growth.layout import Gaps
from hpcmfp.percolation.growth.look_ahead import new_look_ahead, weigh_survival
from hpcmfp.percolation.growth.steps import Walk, expand, new_walk, start
from hpcmfp.percolation.growth.weights import Weights
from hpcmfp.percolation.likelihood.beam import SPARE_STATES
from hpcmfp.percolation.likelihood.step import normalise
from hpcmfp.percolation.plan.moves import layer_count
from hpcmfp.percolation.plan.search import adopt

_LEAST_WEIGHT = 1e-200

# A *path* is one ordering of every gap. It has two of these for each invasion, and a gap's layers use its first ones.
TURN = record_type(event=np.int32, anchor=np.int32, parent=np.int32)
NO_PATH = np.empty(0, TURN)


class Beams(NamedTuple):
    widths: np.ndarray  # of each gap
    is_sampled: np.ndarray
    dependants: np.ndarray  # of each invasion of a sampled gap, as in `SampledGap`
    reference_paths: np.ndarray  # likewise, with two keys for each invasion


@routine
def _protect(walk: Walk, survival: np.ndarray, children: int, key: np.uint64) -> None:
    """The reference path's child always survives. It is one ordering among so many that its weight could underflow."""
    for child in range(children):
        if walk.search.children[child].key == key:
            survival[child] = np.inf
            for row in range(child * walk.weights.groups, (child + 1) * walk.weights.groups):
                weight = load(walk.after, row)
                store(walk.after, row, where(weight > 0.0, maximum(weight, splat(_LEAST_WEIGHT)), 0.0))


@routine
def _keep(walk: Walk, survival: np.ndarray, layer: int, states: int) -> None:
    """Make the `chosen` children the states, each with its weight divided by its chance of survival."""
    groups = walk.weights.groups
    for state in range(states):
        child = walk.chosen[state]
        for group in range(groups):
            store(walk.before, state * groups + group, load(walk.after, child * groups + group) / survival[child])
    adopt(walk.search, layer, walk.chosen, states)


@routine
def _trace_back(walk: Walk, ancestry: np.ndarray, states: int, path: np.ndarray) -> None:
    """From one of the last states, which is drawn by weight."""
    state = 0
    total = 0.0
    for other in range(states):
        total += walk.before[other, 0]
        if next_uniform(walk.random) * total < walk.before[other, 0]:
            state = other
    for layer in range(len(ancestry) - 1, -1, -1):
        path[layer] = ancestry[layer, state]
        state = path[layer].parent


@kernel
def add_gaps(
    gaps: Gaps,
    beams: Beams,
    weights: Weights,
    laws: np.ndarray,
    key: np.uint64,
    log_probability: np.ndarray,
    path: np.ndarray,
) -> None:
    """Add ln P of each gap's steps to `log_probability`, which is (gap, column).

    A `path` that is not empty is drawn from the orderings that were summed. It needs LANES equal columns.
    """
    random = np.empty(1 if len(path) else 0, np.uint64)
    for index in range(len(random)):
        random[index] = ~key
    for index in range(len(gaps.records)):
        gap = gaps.records[index]
        width = beams.widths[index]
        walk = new_walk(gaps, index, weights, laws, width + SPARE_STATES, random)
        ancestry = np.empty((layer_count(walk.graph) * len(random), len(walk.chosen)), TURN)
        look = new_look_ahead(walk, beams.dependants[gap.first_invasion :], beams.is_sampled[index])
        start(walk)
        states = 1
        for layer in range(layer_count(walk.graph)):
            children = expand(walk, layer, states)
            normalise(walk.after, children, weights.groups, log_probability, gap.number * weights.groups)
            if children <= width:
                states = children
                for child in range(children):
                    walk.chosen[child] = child
                    look.survival[child] = 1.0
            else:
                weigh_survival(walk, look, layer, states, children)
                _protect(walk, look.survival, children, beams.reference_paths[2 * gap.first_invasion + layer])
                states = thin(look.survival, children, width, uniform(key, (gap.number << 32) + layer), walk.chosen)
            for state in range(states * len(random)):
                survivor = walk.search.children[walk.chosen[state]]
                ancestry[layer, state].event = survivor.event
                ancestry[layer, state].anchor = survivor.anchor
                ancestry[layer, state].parent = survivor.parent
            _keep(walk, look.survival, layer, states)
        if len(path) and states:
            _trace_back(walk, ancestry, states, path[2 * gap.first_invasion :])
