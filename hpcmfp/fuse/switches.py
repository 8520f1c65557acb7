"""The eight switches, and the 1,248 structures that they make."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

from hpcmfp.errors import InputError, refuse_unknown

# Each switch's options and their usual codes. This order numbers the structures, the first switch varying fastest.
SWITCHES = {
    "rferr": {"additive_e": 11, "multiplc_e": 12},
    "arch1": {"tension1_1": 22, "tension2_1": 23, "onestate_1": 21},
    "arch2": {"tens2pll_2": 32, "unlimfrc_2": 33, "unlimpow_2": 34, "fixedsiz_2": 31},
    "qsurf": {"arno_x_vic": 41, "prms_varnt": 42, "tmdl_param": 43},
    "qperc": {"perc_f2sat": 51, "perc_w2sat": 53, "perc_lower": 52},
    "esoil": {"sequential": 62, "rootweight": 61},
    "qintf": {"intflwnone": 71, "intflwsome": 72},
    "q_tdh": {"rout_gamma": 82, "no_routing": 81},
}

ADDITIVE_E = SWITCHES["rferr"]["additive_e"]
TENSION1_1, TENSION2_1, ONESTATE_1 = SWITCHES["arch1"].values()
TENS2PLL_2, UNLIMFRC_2, UNLIMPOW_2, FIXEDSIZ_2 = SWITCHES["arch2"].values()
ARNO_X_VIC, PRMS_VARNT, TMDL_PARAM = SWITCHES["qsurf"].values()
PERC_F2SAT, PERC_W2SAT, PERC_LOWER = SWITCHES["qperc"].values()
SEQUENTIAL, ROOTWEIGHT = SWITCHES["esoil"].values()
INTFLWSOME = SWITCHES["qintf"]["intflwsome"]
ROUT_GAMMA = SWITCHES["q_tdh"]["rout_gamma"]

_PARENTS = 60, 230, 342, 426  # TOPMODEL, ARNO/VIC, PRMS and Sacramento


class Structure(NamedTuple):
    """One FUSE structure, as the code of each switch's option."""

    rferr: int
    arch1: int
    arch2: int
    qsurf: int
    qperc: int
    esoil: int
    qintf: int
    q_tdh: int

    @property
    def id(self) -> int:
        """Its number in the R package."""
        return structures().index(self) + 1

    @property
    def names(self) -> dict[str, str]:
        """The name of each switch's option."""
        chosen = zip(SWITCHES.items(), self, strict=True)
        return {switch: name for (switch, options), code in chosen for name in options if options[name] == code}


Choice = int | Mapping[str, Any] | Structure


def _conflict(structure: Structure) -> str | None:
    if structure.arch1 == TENSION2_1 and structure.arch2 == TENS2PLL_2:
        return 'arch1 = "tension2_1" cannot go with arch2 = "tens2pll_2"'
    if structure.qperc == PERC_W2SAT and structure.arch1 != ONESTATE_1:
        return 'qperc = "perc_w2sat" needs arch1 = "onestate_1"'
    return None


@cache
def structures() -> tuple[Structure, ...]:
    """All 1,248 structures in the order of their ids, which start at 1."""
    combinations = product(*(options.values() for options in reversed(SWITCHES.values())))
    return tuple(found for codes in combinations if not _conflict(found := Structure(*reversed(codes))))


def without_twins(ids: Sequence[int]) -> list[int]:
    """Ids 2k - 1 and 2k differ only in their rain correction. Of both, keep the odd one, or a parent model's own id."""
    given = set(ids)
    pairs = [(odd, odd + 1) for odd in given if odd % 2 and odd + 1 in given]
    dropped = {odd if even in _PARENTS else even for odd, even in pairs}
    return [number for number in ids if number not in dropped]


def _code(switch: str, option: Any) -> int:
    options = SWITCHES[switch]
    if (code := options.get(str(option).lower(), option)) not in options.values():
        raise InputError(f"{switch} = {option!r} is not an option. Use one of {', '.join(options)}.")
    return int(code)


def structure(choice: Choice) -> Structure:
    """Find a structure.

    Args:
        choice: An id from 1 to 1248, or a mapping of switches to their options' names or codes. Switches that are
            left out are as in structure 17.
    """
    if isinstance(choice, Structure):
        choice = choice._asdict()
    if isinstance(choice, Integral) and 1 <= int(choice) <= len(structures()):
        return structures()[int(choice) - 1]
    if not isinstance(choice, Mapping):
        raise InputError(f"{choice!r} is not a FUSE structure. Give an id from 1 to 1248, or a table of switches.")
    refuse_unknown(choice, SWITCHES, "the structure's switches")
    found = structure(17)._replace(**{switch: _code(switch, option) for switch, option in choice.items()})
    if conflict := _conflict(found):
        raise InputError(f"No FUSE structure has these switches: {conflict}.")
    return found
