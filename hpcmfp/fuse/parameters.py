"""The parameters: their ranges, the values that the equations accept, and which structures use them."""

from math import inf
from typing import Literal, NamedTuple

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.fuse import switches as s


class Parameter(NamedTuple):
    usual: tuple[float, float]  # the R package's range
    valid: tuple[float, float]
    used_with: tuple[int, ...] = ()  # any of these switch codes; always, if there are none


_SHARE = (0.05, 0.95), (1e-3, 1 - 1e-3)
_RATE = 0.0, inf
_EXPONENT = 1.0, 100.0
_POWER_PERCOLATION = s.PERC_F2SAT, s.PERC_W2SAT
_TOPOGRAPHY = s.UNLIMPOW_2, s.TMDL_PARAM

SOIL = {
    "rferr_add": Parameter((0.0, 0.0), (-inf, inf), (s.ADDITIVE_E,)),
    "rferr_mlt": Parameter((1.0, 1.0), _RATE, (s.SWITCHES["rferr"]["multiplc_e"],)),
    "maxwatr_1": Parameter((25.0, 500.0), (1e-3, inf)),
    "maxwatr_2": Parameter((50.0, 5000.0), (1e-3, inf)),
    "fracten": Parameter(*_SHARE),
    "frchzne": Parameter(*_SHARE, (s.TENSION2_1,)),
    "fprimqb": Parameter(*_SHARE, (s.TENS2PLL_2,)),
    "rtfrac1": Parameter((0.05, 0.95), (0.0, 1.0), (s.ROOTWEIGHT,)),
    "percrte": Parameter((0.01, 1000.0), _RATE, _POWER_PERCOLATION),
    "percexp": Parameter((1.0, 20.0), _EXPONENT, _POWER_PERCOLATION),
    "sacpmlt": Parameter((1.0, 250.0), _RATE, (s.PERC_LOWER,)),
    "sacpexp": Parameter((1.0, 5.0), _EXPONENT, (s.PERC_LOWER,)),
    "percfrac": Parameter((0.05, 0.95), (0.0, 1.0), (s.TENS2PLL_2,)),
    "iflwrte": Parameter((0.01, 1000.0), _RATE, (s.INTFLWSOME,)),
    "baserte": Parameter((0.001, 1000.0), _RATE, (s.FIXEDSIZ_2, s.UNLIMPOW_2)),
    "qb_powr": Parameter((1.0, 10.0), _EXPONENT, (s.FIXEDSIZ_2, *_TOPOGRAPHY)),
    "qb_prms": Parameter((0.001, 0.25), _RATE, (s.UNLIMFRC_2,)),
    "qbrate_2a": Parameter((0.001, 0.25), _RATE, (s.TENS2PLL_2,)),
    "qbrate_2b": Parameter((0.001, 0.25), _RATE, (s.TENS2PLL_2,)),
    "sareamax": Parameter((0.05, 0.95), (0.0, 1.0), (s.PRMS_VARNT,)),
    "axv_bexp": Parameter((0.001, 3.0), (0.0, 100.0), (s.ARNO_X_VIC,)),
    "loglamb": Parameter((5.0, 10.0), (4.0, 20.0), _TOPOGRAPHY),
    "tishape": Parameter((2.0, 5.0), (1.5, 10.0), _TOPOGRAPHY),
    "timedelay": Parameter((0.01, 5.0), (0.0, 365.0), (s.ROUT_GAMMA,)),
}
SNOW = {
    "mbase": Parameter((0.0, 3.0), (-10.0, 10.0)),
    "mfmax": Parameter((2.0, 8.0), _RATE),
    "mfmin": Parameter((0.4, 6.0), _RATE),
    "pxtemp": Parameter((-1.0, 5.0), (-10.0, 10.0)),
    "opg": Parameter((0.0, 2.5), _RATE),
    "lapse": Parameter((-7.0, -4.0), (-15.0, 5.0)),
}
PARAMETERS = SOIL | SNOW
OF_HEIGHT = "opg", "lapse"  # they act only in bands above or below the forcing

# Their ranges span decades, so studies sample them evenly in the logarithm.
LOGARITHMIC = (
    "maxwatr_1",
    "maxwatr_2",
    "percrte",
    "sacpmlt",
    "iflwrte",
    "baserte",
    "qb_prms",
    "qbrate_2a",
    "qbrate_2b",
)

LOWEST, HIGHEST = np.transpose([parameter.valid for parameter in PARAMETERS.values()]).copy()

_STUDY_RANGES = {
    "maxwatr_1": (50.0, 5000.0),
    "maxwatr_2": (100.0, 10000.0),
    "baserte": (0.001, 10000.0),
    "timedelay": (0.01, 2.0),
}

RAIN_CORRECTIONS = {"rferr_add": 0.0, "rferr_mlt": 1.0}  # at these values they do nothing
DEFAULTS = RAIN_CORRECTIONS | {"mbase": 1.0, "mfmax": 4.2, "mfmin": 2.4, "pxtemp": 1.0, "opg": 0.5, "lapse": -5.0}


def used_by(structure: s.Structure, snow: bool = False) -> list[str]:
    soil = [name for name, (*_, codes) in SOIL.items() if not codes or set(codes) & set(structure)]
    return soil + list(SNOW) if snow else soil


def ranges(
    structure: s.Choice, source: Literal["r", "study"] = "r", snow: bool = False
) -> dict[str, tuple[float, float]]:
    """The lower and upper limit of each parameter that a structure needs, by name.

    Args:
        structure: An id, or a mapping of switches.
        source: `"r"` for the ranges of the R package, or `"study"` for those of the Pontbren study.
        snow: Whether to add the parameters of the snow model.
    """
    if (changed := {"r": {}, "study": _STUDY_RANGES}.get(source.lower())) is None:
        raise InputError(f'The source of ranges is "r" or "study", not {source!r}.')
    needed = (name for name in used_by(s.structure(structure), snow) if name not in RAIN_CORRECTIONS)
    return {name: changed.get(name, PARAMETERS[name].usual) for name in needed}
