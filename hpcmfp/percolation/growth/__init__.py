"""Users' own growth rules: a step picks a frontier block in proportion to a weight that they write in Python."""

from hpcmfp.percolation.growth.block import Block
from hpcmfp.percolation.growth.rule import GrowthRule

__all__ = ["Block", "GrowthRule"]
