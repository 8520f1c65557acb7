"""Bayes linear adjustment, emulators, history matching and forecasts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers, which do not run `__getattr__`
    from hpcmfp.bayes_linear.adjustment import Beliefs as Beliefs
    from hpcmfp.bayes_linear.adjustment import adjust as adjust
    from hpcmfp.bayes_linear.designs import latin_hypercube as latin_hypercube
    from hpcmfp.bayes_linear.designs import space_filling as space_filling
    from hpcmfp.bayes_linear.emulator import Emulator as Emulator
    from hpcmfp.bayes_linear.failures import Failures as Failures
    from hpcmfp.bayes_linear.forecasts import forecast as forecast
    from hpcmfp.bayes_linear.implausibility import Cut as Cut
    from hpcmfp.bayes_linear.implausibility import Target as Target
    from hpcmfp.bayes_linear.prior import Prior as Prior
    from hpcmfp.bayes_linear.region import Region as Region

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


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
