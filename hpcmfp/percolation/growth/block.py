"""What a rule can know about a frontier block."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hpcmfp.percolation.lattice import Lattice


class Block(NamedTuple):
    """One block of a cluster's frontier, as a `GrowthRule` sees it.

    Args:
        age: The whole gaps that it has waited through beside gas, counted from the first scored frame. It is 0 in the
            gap in which the block joins the frontier, and in the next.
        gas_neighbours: How many of its neighbours hold gas at this step. It is at least 1.
        row: Its index along the first axis, from 0 at the top.
        column: Its index along the second axis.
        layer: Its index along the third axis, or 0 in two dimensions.
        depth: Of its centre below the top edge, in mm.
        distance: In a straight line from the nearest source block, in mm.
        threshold: Its hidden T_e, in cm of water.
    """

    age: int
    gas_neighbours: int
    row: int
    column: int
    layer: int
    depth: float
    distance: float
    threshold: float


# Kernels hold a block as a row of floats, in the order above.
ATTRIBUTES = len(Block._fields)
AGE, GAS_NEIGHBOURS, ROW, COLUMN, LAYER, DEPTH, DISTANCE, THRESHOLD = range(ATTRIBUTES)


def places(lattice: Lattice, blocks: np.ndarray, names: Collection[str]) -> np.ndarray:
    """As (block, attribute), with those of the named attributes that follow from position. The others are 0."""
    values = np.zeros((len(blocks), ATTRIBUTES))
    values[:, ROW : ROW + len(lattice.shape)] = np.transpose(np.unravel_index(blocks, lattice.shape))
    values[:, DEPTH] = (values[:, ROW] + 0.5) * lattice.block_mm
    if "distance" in names:
        from scipy.ndimage import distance_transform_edt  # slow to import, and no baseline needs it

        is_far = np.ones(lattice.shape, bool)
        is_far.flat[lattice.sources] = False
        values[:, DISTANCE] = distance_transform_edt(is_far).flat[blocks] * lattice.block_mm
    return values * [name in names for name in Block._fields]
