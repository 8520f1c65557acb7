"""Which files of a folder are its frames, and in what order."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from pathlib import Path

from hpcmfp.errors import InputError

_DECIMAL = re.compile(r"(\d+(?:\.\d+)?)")
_WHOLE = re.compile(r"(\d+)")
_CHOOSE = 'Choose the frames with movie.pattern, such as "frame*.png", or move the others away.'


def _key(file: Path, number: re.Pattern[str]) -> tuple[str | int | float, ...]:
    """Text and numbers in turn, so that img2 comes before img10, and t0.25 before t0.5."""
    pieces = number.split(file.stem.casefold())
    return tuple((float if "." in piece else int)(piece) if place % 2 else piece for place, piece in enumerate(pieces))


def _is_even(values: Sequence[Decimal | int]) -> bool:
    return len(values) > 2 and len({after - before for before, after in pairwise(sorted(values))}) == 1


def _numbering(files: Sequence[Path]) -> str | None:
    """Whether 2.10 is a decimal, which comes before 2.5, or two whole numbers. None if the names leave that open."""
    as_decimals, as_wholes = (sorted(files, key=partial(_key, number=number)) for number in (_DECIMAL, _WHOLE))
    if len({_key(file, _DECIMAL) for file in files}) < len(files):  # as with run1.1 and run1.10
        return "whole"
    if as_decimals == as_wholes:
        return "decimal"
    for numbers in zip(*(_DECIMAL.findall(file.stem) for file in files), strict=False):
        fractions = [number.partition(".")[2] for number in set(numbers)]
        if len(set(map(len, fractions))) == 1:
            continue
        # Decimals of several lengths are not written with a 0 at the end, nor counts with one at the start.
        if any(len(fraction) > 1 and fraction[-1] == "0" != fraction[0] for fraction in fractions):
            return "whole"
        if all(fractions) and _is_even(list(map(int, fractions))):
            return "whole"
        if any(fraction[:1] in ("", "0") for fraction in fractions) or _is_even(list(map(Decimal, set(numbers)))):
            return "decimal"
    return None


def _family(file: Path) -> str:
    return _DECIMAL.sub("#", file.stem.casefold()) + file.suffix.lower()


def frame_files(
    folder: Path, suffixes: Collection[str], pattern: str | None, numbering: str | None
) -> tuple[list[Path], list[str]]:
    """The files in order, and notes on them. Hidden files, such as macOS's ._ twins, are never frames."""
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in suffixes
        and not file.name.startswith(".")
        and fnmatchcase(file.name.casefold(), (pattern or "*").casefold())
    ]
    if not files:
        raise InputError(f"{folder} holds no pictures{f' named {pattern}' * bool(pattern)}. Give the frames' folder.")
    families = Counter(map(_family, files))
    if len(families) > 1 and pattern is None:
        usual, odd = (next(f for f in files if _family(f) == families.most_common()[i][0]) for i in (0, -1))
        raise InputError(f"In {folder}, {odd.name} is not named like {usual.name}, so it may be no frame. {_CHOOSE}")
    numbering = numbering or _numbering(files)
    if not numbering:
        orders = (sorted(files, key=partial(_key, number=number)) for number in (_DECIMAL, _WHOLE))
        one, other = next(pair for pair in zip(*orders, strict=True) if pair[0] != pair[1])
        raise InputError(
            f'In {folder}, the order of the frames is in doubt. Set movie.numbering = "decimal" if {one.name} comes '
            f'before {other.name}, or movie.numbering = "whole" if it comes after.'
        )
    number = _DECIMAL if numbering == "decimal" else _WHOLE
    keys = {_key(file, number): file for file in files}
    for twin in sorted(set(files) - set(keys.values()))[:1]:
        raise InputError(f"In {folder}, {twin.name} and {keys[_key(twin, number)].name} have one number. {_CHOOSE}")
    order = sorted(keys)
    ordered = [keys[key] for key in order]
    first_two = ", ".join(file.name for file in ordered[:2])
    notes = [f"The {len(ordered):,} files are read in the order {first_two} ... {ordered[-1].name}."]
    steps = [float(b[-2]) - float(a[-2]) for a, b in pairwise(order) if len(a) == len(b) > 1]
    jumps = [place for place, step in enumerate(steps) if step > 1]
    if jumps and steps.count(1) > len(jumps):
        notes.append(
            f"Their numbers jump after {ordered[jumps[0]].name} (jumps in all: {len(jumps)}). Are frames missing?"
        )
    return ordered, notes
