"""A Markov chain over entry pressures and orderings, for annealing the SIP model's evidence."""

from hpcmfp.percolation.chain.annealer import PercolationAnnealer

__all__ = ["PercolationAnnealer"]
