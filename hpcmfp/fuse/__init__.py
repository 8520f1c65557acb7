"""The FUSE family of rainfall-runoff models (Clark et al. 2008)."""

from hpcmfp.fuse.parameters import ranges
from hpcmfp.fuse.perturbations import Noise, Perturbations
from hpcmfp.fuse.simulation import simulate
from hpcmfp.fuse.snow_forcing import Band
from hpcmfp.fuse.switches import SWITCHES, Structure, structure, structures
from hpcmfp.fuse.weather import generate_weather

__all__ = [
    "SWITCHES",
    "Band",
    "Noise",
    "Perturbations",
    "Structure",
    "generate_weather",
    "ranges",
    "simulate",
    "structure",
    "structures",
]
