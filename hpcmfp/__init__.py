"""Model evidence and history matching for simulators, on a laptop or a SLURM cluster."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "run": "api",
    "load": "api",
    "load_region": "studies.history.saved",
    "MarkovModel": "evidence.markov",
    "InputError": "errors",
    "RunError": "errors",
}
_PACKAGES = "bayes_linear", "evidence", "fuse", "percolation"

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"hpcmfp.{name}")
    if name in _HOMES:
        return getattr(import_module(f"hpcmfp.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'hpcmfp' has no attribute {name!r}")
