"""A gap with too many states to list, whose orderings a `beam` samples."""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation import tuning
from hpcmfp.percolation.laws import LAW_ROWS
from hpcmfp.percolation.likelihood.beam import ANCESTOR, SPARE_STATES, run_beam
from hpcmfp.percolation.plan.gap_graph import GapGraph

_NO_ANCESTRY = np.empty((0, 0), ANCESTOR)


def affordable(graph: GapGraph, width: int) -> int:
    return max(2, min(width, tuning.BEAM_CELLS // (3 * graph.invasions + graph.singles)))


def _dependants(graph: GapGraph) -> np.ndarray:
    """How many invasions wait on each one, itself included. By the hook length formula, each invasion that is done
    multiplies the count of remaining orderings by about this number."""
    starts = graph.link_starts.tolist()
    links = graph.links.tolist()
    order = list(range(graph.invasions, len(graph.old_counts)))
    distance = dict.fromkeys(order, 0)
    for node in order:
        for other in links[starts[node] : starts[node + 1]]:
            if other not in distance:
                distance[other] = distance[node] + 1
                order.append(other)
    counts = np.ones(len(graph.old_counts))
    for node in reversed(order):
        parents = [other for other in links[starts[node] : starts[node + 1]] if distance[other] < distance[node]]
        if parents:
            counts[parents] += counts[node] / len(parents)
    return counts[: graph.invasions]


class SampledGap(NamedTuple):
    number: int
    graph: GapGraph
    input_rows: np.ndarray
    dependants: np.ndarray
    reference_path: np.ndarray  # the keys of one possible ordering's states, which always survive; or zeros

    @classmethod
    def of(cls, number: int, graph: GapGraph, input_rows: np.ndarray) -> Self:
        gap = cls(number, graph, input_rows, _dependants(graph), np.zeros(2 * graph.invasions, np.uint64))
        if graph.losses and not graph.strays:
            gap._find_reference_path()
        return gap

    def _find_reference_path(self) -> None:
        """Losses make dead ends, in which a whole beam could end and so give a possible gap probability zero."""
        anywhere = self._replace(input_rows=np.zeros_like(self.input_rows))
        laws = np.full((1, LAW_ROWS, LANES), 0.5)
        table = np.ones((1, 1, LANES))
        for attempt, wanted in enumerate(tuning.REFERENCE_WIDTHS):
            width = affordable(self.graph, wanted)
            ancestry = np.empty((len(self.reference_path), width + SPARE_STATES), ANCESTOR)
            keys = np.full(1, attempt, np.uint64)
            if run_beam(anywhere, table, laws, np.ones(LANES), keys, width, ancestry)[0, 0] > -np.inf:
                state = 0
                for layer in reversed(range(len(ancestry))):
                    self.reference_path[layer] = ancestry[layer, state]["key"]
                    state = ancestry[layer, state]["parent"]
                return

    @property
    def is_easy(self) -> bool:
        """Whether a beam is known to be precise on it."""
        return not self.graph.losses and self.graph.invasions <= tuning.EASY_INVASIONS

    @property
    def work(self) -> int:
        """About the count of moves for each state of the beam's width."""
        graph = self.graph
        return graph.invasions * (10 + graph.invasions + graph.losses) * (2 if graph.reinvasion else 1)

    def log_probability(self, table: np.ndarray, laws: np.ndarray, keys: np.ndarray, width: int) -> np.ndarray:
        """ln P as (member, model), for the table's first len(keys) members and up to LANES (model, row) laws."""
        lane_laws = np.resize(laws, (LANES, LAW_ROWS)).T.copy()[None]
        in_use = (np.arange(LANES) < len(laws)).astype(float)
        return run_beam(self, table, lane_laws, in_use, keys, width, _NO_ANCESTRY)[:, : len(laws)]
