"""Bayes linear adjustment, emulators, history matching and forecasts."""

from importlib import import_module
from typing import Any

# Imported on first use, so that a design does not pay for SciPy.
_HOMES = {
    "adjust": "adjustment",
    "Beliefs": "adjustment",
    "latin_hypercube": "designs",
    "space_filling": "designs",
    "Emulator": "emulator",
    "Prior": "prior",
    "Target": "implausibility",
    "Cut": "implausibility",
    "Region": "region",
    "Failures": "failures",
    "forecast": "forecasts",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
