"""Named columns from users' tables: text with any usual separator, or a workbook."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.readers.tables.layout import body, find_layout, fold
from hpcmfp.readers.tables.numbers import CellError, is_number, read_numbers


def matches(name: str, names: Sequence[str]) -> list[int]:
    """Letter case counts only where it tells two columns apart."""
    exact = [index for index, other in enumerate(names) if other == name]
    return exact or [index for index, other in enumerate(names) if fold(other) == fold(name)]


def locate(name: str, names: Sequence[str], path: Path, noun: str = "column") -> int:
    found = matches(name, names)
    if len(found) > 1:
        raise InputError(f"{path} has {len(found)} {noun}s named {name!r}. Rename all but one.")
    if not found:
        folded = {fold(other): other for other in names if other}
        nearest = get_close_matches(fold(name), folded, n=1)
        listed = ", ".join(other[:40] for other in list(folded.values())[:40]) + ", ..." * (len(folded) > 40)
        advice = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
        if not nearest and any(map(is_number, names)):
            advice = " If it has no header, add one or, for forcing, set names."
        raise InputError(f"{path} has no {noun} {name!r}.{advice} Its {noun}s are {listed}.")
    return found[0]


class Table:
    """`expected` names help to find the header, and need not all be there. `names` stand in for a missing header."""

    def __init__(
        self, path: Path, expected: Collection[str] = (), names: Sequence[str] | None = None, sheet: str | None = None
    ) -> None:
        self.path = path
        self._layout = find_layout(path, expected, names, sheet)
        self.names = self._layout.header
        self.lines: list[int] = []
        self.cells: dict[str, list[str]] = {}

    def __contains__(self, name: str) -> bool:
        return bool(matches(name, self.names))

    def load(self, columns: Collection[str]) -> None:
        """Read these columns into `cells`, in one pass."""
        places = {name: locate(name, self.names, self.path) for name in columns if name not in self.cells}
        if not places:
            return
        self.lines = []
        targets = [(self.cells.setdefault(name, []).append, place) for name, place in places.items()]
        for line, row in body(self.path, self._layout):
            self.lines.append(line)
            for append, place in targets:
                append(row[place])
        if not self.lines:
            raise InputError(f"{self.path} has no rows of values below its header.")

    def keep(self, column: str, label: str | float) -> None:
        """Drop the rows that have another label in this column, which must be loaded like all that are needed."""
        cells = self.cells[column]
        rows = [row for row, cell in enumerate(cells) if fold(cell) == fold(str(label))]
        if not rows:
            some = ", ".join(list(dict.fromkeys(cells))[:5])
            raise InputError(f"{self.path} has no {column} = {label!r} to select. Its values start with {some}.")
        self.lines = [self.lines[row] for row in rows]
        self.cells = {name: [cells[row] for row in rows] for name, cells in self.cells.items()}

    @contextmanager
    def naming_cells(self) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            name, row, fault = error.args
            cell = self.cells[name][row].strip()
            shown = repr(cell[:60]) if cell else "an empty cell"
            raise InputError(f"{self.path}, line {self.lines[row]}, column {name or '1'}: {shown} {fault}.") from None

    def numbers(
        self,
        columns: Collection[str],
        gaps: Collection[str] = (),
        decimal: str | None = None,
        missing: Collection[float | str] = (),
    ) -> dict[str, np.ndarray]:
        self.load(columns)
        separator = self._layout.separator
        with self.naming_cells():
            numbers = read_numbers({name: self.cells[name] for name in columns}, decimal, separator != ";", missing)
            for name, values in numbers.items():
                if name not in gaps and np.isnan(values).any():
                    fault = "gives no value, and this column needs one in every row. Fill it in, or remove the row"
                    raise CellError(name, np.isnan(values).argmax(), fault)
        return numbers


def read_columns(
    path: Path,
    columns: Collection[str],
    *,
    optional: Collection[str] = (),
    gaps: Collection[str] = (),
    decimal: str | None = None,
    missing: Collection[float | str] = (),
    sheet: str | None = None,
) -> dict[str, np.ndarray]:
    """Float64 columns under the names asked for, and those of `optional` that the table has.

    In the columns named in `gaps`, empty cells, infinities, codes such as NA and -999, and the codes in `missing`
    are NaN. Elsewhere they are errors.
    """
    table = Table(path, [*columns, *optional], sheet=sheet)
    numbers = table.numbers([*columns, *(name for name in optional if name in table)], gaps, decimal, missing)
    for name, values in numbers.items():
        if np.isnan(values).all():
            raise InputError(f"{path}: column {name} has no values. Fill it in, or name another.")
    return numbers
