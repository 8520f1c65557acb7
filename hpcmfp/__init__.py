"""Bayesian evidence for stochastic simulators, on a laptop or a SLURM cluster."""

__version__ = "0.1.0"
