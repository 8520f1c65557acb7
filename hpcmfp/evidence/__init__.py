"""Forced probabilities for any Markov model, and the ranking of models by their evidence."""

from hpcmfp.evidence.markov import MarkovModel

__all__ = ["MarkovModel"]
