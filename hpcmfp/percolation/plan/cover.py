"""Regroup spans, so that the sites which stay together through a range of positions are worked on together.

The ranges are the nodes of a segment tree. Each span is cut into the fewest that cover it.
"""

from typing import NamedTuple, Self

import numpy as np

from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.plan.spans import Spans
from hpcmfp.percolation.tuning import TREE_BRANCHES

GROUP = record_type(start=np.int32, stop=np.int32, first_site=np.int32, end_site=np.int32)


class Cover(NamedTuple):
    """A group's sites are in every set from its `start` up to its `stop`. A set is the union of such groups."""

    groups: np.ndarray  # of GROUP, by start
    sites: np.ndarray  # ascending within each group

    @classmethod
    def of(cls, spans: Spans) -> Self:
        sites, starts, sizes = _pieces(spans)
        order = np.lexsort([sites, -sizes, starts])
        starts = starts[order]
        sizes = sizes[order]
        firsts = np.flatnonzero(np.diff(starts, prepend=-1) | np.diff(sizes, prepend=0))
        groups = np.empty(len(firsts), GROUP)
        groups["start"] = starts[firsts]
        groups["stop"] = starts[firsts] + sizes[firsts]
        groups["first_site"] = firsts
        groups["end_site"] = np.append(firsts, len(order))[1:]
        return cls(groups, sites[order])

    def stretched(self, positions: np.ndarray) -> Self:
        """With position i moved to positions[i]."""
        groups = self.groups.copy()
        for end in "start", "stop":
            groups[end] = positions[groups[end]]
        return self._replace(groups=groups)


def _pieces(spans: Spans) -> np.ndarray:
    """The site, the start and the size of each piece. Each level of the tree takes what is uneven at either end."""
    left = np.array(spans, np.int32)
    pieces = [np.empty((3, 0), np.int32)]
    size = 1
    while left.size:
        sites, starts, stops = left
        for _ in range(TREE_BRANCHES - 1):
            uneven = (starts % (size * TREE_BRANCHES) > 0) & (starts < stops)
            pieces.append(np.stack(np.broadcast_arrays(sites[uneven], starts[uneven], np.int32(size))))
            starts[uneven] += size
            uneven = (stops % (size * TREE_BRANCHES) > 0) & (starts < stops)
            stops[uneven] -= size
            pieces.append(np.stack(np.broadcast_arrays(sites[uneven], stops[uneven], np.int32(size))))
        left = left[:, starts < stops]
        size *= TREE_BRANCHES
    return np.concatenate(pieces, axis=1)
