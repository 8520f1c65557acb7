"""The stochastic invasion percolation (SIP) model: simulate movies, and score them by forced probabilities."""

from hpcmfp.percolation.fields import Fields, Layers
from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.likelihood.score import Scorer
from hpcmfp.percolation.model import Model
from hpcmfp.percolation.movie import Movie
from hpcmfp.percolation.plan.plan import make_plan
from hpcmfp.percolation.plan.problems import ImpossibleMovie
from hpcmfp.percolation.simulation import Simulator

__all__ = ["Fields", "ImpossibleMovie", "Lattice", "Layers", "Model", "Movie", "Scorer", "Simulator", "make_plan"]
