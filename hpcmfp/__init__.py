"""Model evidence and history matching for simulators, on a laptop or a SLURM cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers, which do not run `__getattr__`
    from hpcmfp import bayes_linear as bayes_linear
    from hpcmfp import evidence as evidence
    from hpcmfp import fuse as fuse
    from hpcmfp import percolation as percolation
    from hpcmfp.api import Result as Result
    from hpcmfp.api import load as load
    from hpcmfp.api import run as run
    from hpcmfp.errors import InputError as InputError
    from hpcmfp.errors import RunError as RunError
    from hpcmfp.evidence.markov import MarkovModel as MarkovModel
    from hpcmfp.percolation.growth import Block as Block
    from hpcmfp.percolation.growth import GrowthRule as GrowthRule
    from hpcmfp.studies.history.saved import load_region as load_region

__version__ = "0.1.0"

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "run": "api",
    "load": "api",
    "Result": "api",
    "load_region": "studies.history.saved",
    "MarkovModel": "evidence.markov",
    "Block": "percolation.growth",
    "GrowthRule": "percolation.growth",
    "InputError": "errors",
    "RunError": "errors",
}
_PACKAGES = "bayes_linear", "evidence", "fuse", "percolation"

__all__ = [*_HOMES, *_PACKAGES]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"hpcmfp.{name}")
    if name in _HOMES:
        return getattr(import_module(f"hpcmfp.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'hpcmfp' has no attribute {name!r}")
