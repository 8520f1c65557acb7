"""Which files of a folder are its frames, and in what order."""

import re
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from hpcmfp.errors import InputError

_DECIMAL, _WHOLE = re.compile(r"(\d+(?:\.\d+)?)"), re.compile(r"(\d+)")
_CHOOSE = 'Choose the frames with movie.pattern, such as "frame*.png", or move the others away.'


def _key(file: Path, number: re.Pattern[str]) -> tuple[str | int | float, ...]:
    """Text and numbers in turn, so that img2 comes before img10, and t0.25 before t0.5."""
    pieces = number.split(file.stem.casefold())
    return tuple((float if "." in piece else int)(piece) if place % 2 else piece for place, piece in enumerate(pieces))


def _family(file: Path) -> str:
    return _DECIMAL.sub("#", file.stem.casefold()) + file.suffix.lower()


def frame_files(folder: Path, suffixes: Collection[str], pattern: str | None) -> tuple[list[Path], list[str]]:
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
    keys = {_key(file, _DECIMAL): file for file in files}
    if len(keys) < len(files):  # as with run1.1 and run1.10
        keys = {_key(file, _WHOLE): file for file in files}
    for twin in sorted(set(files) - set(keys.values()))[:1]:
        raise InputError(f"In {folder}, {twin.name} and {keys[_key(twin, _WHOLE)].name} have one number. {_CHOOSE}")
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
