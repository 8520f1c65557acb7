"""Columns of text as numbers. The decimal mark is settled by the table or by a setting, never by one cell."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

NO_VALUE = {"", "na", "n/a", "#n/a", "n.a.", "nan", "-nan", "null", "none", "missing", "-", "--", "---", "?", "."}
NO_VALUE |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "<na>"}
MISSING_CODES = -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32767, -32768

_PLAIN = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{EM DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
    | dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
)
_SPELLINGS = {
    mark: re.compile(rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?([ed][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


class CellError(ValueError):
    """Raised with the column's name, the row's index, and the rest of a sentence that starts with the cell."""


def tidy(cell: str) -> str:
    return cell.translate(_PLAIN).strip().lstrip("'").lower()


def _read(text: str, mark: str) -> float | None:
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^\ded+\-{mark}]", "", text).replace(",", ".").replace("d", "e"))


def is_number(cell: str) -> bool:
    return any(spelling.fullmatch(tidy(cell)) for spelling in _SPELLINGS.values())


def is_code(values: np.ndarray, codes: Collection[float]) -> np.ndarray:
    """Codes may have passed through single precision."""
    found = np.zeros(values.shape, bool)
    for code in codes:
        found |= (values == code) | (values == float(np.float32(code)))
    return found


def _readings(name: str, cells: Sequence[str], marks: str, blanks: Collection[str]) -> dict[str, np.ndarray]:
    """The column under each decimal mark that fits all of it."""
    for mark in marks:
        other = ",."[mark == ","]
        with suppress(ValueError):  # most columns have plain numbers only
            plain = np.array([cell.replace(other, "?").replace(mark, ".") or "nan" for cell in cells], float)
            if not any(mark in cell for cell in cells):
                return dict.fromkeys(marks, plain)
            if other not in marks or any(_read(cell.strip(), other) is None for cell in cells if mark in cell):
                return {mark: plain}
    known: dict[str, dict[str, float | None]] = {mark: {} for mark in marks}
    for cell in dict.fromkeys(cells):
        text = tidy(cell)
        is_blank = text in blanks or text.lstrip("+-") in ("inf", "infinity")
        read = {mark: np.nan if is_blank else _read(text, mark) for mark in known}
        if all(value is None for value in read.values()):
            fault = "is not a number. Correct it, or list it in missing = [...] if it stands for no value"
            if is_number(cell):
                fault = "has another decimal mark than " + ("the cells above" if len(marks) > 1 else "decimal says")
                fault += ". Use one mark throughout"
            raise CellError(name, cells.index(cell), fault)
        known = {mark: known[mark] for mark, value in read.items() if value is not None}
        for mark, values in known.items():
            values[cell] = read[mark]
    return {mark: np.array([values[cell] for cell in cells], float) for mark, values in known.items()}


def read_numbers(
    columns: Mapping[str, Sequence[str]], decimal: str | None, point_is_usual: bool, missing: Collection[float | str]
) -> dict[str, np.ndarray]:
    """Float64 columns, with NaN for empty cells, infinities, and the usual and the given missing-value codes."""
    blanks = NO_VALUE | {tidy(code) for code in missing if isinstance(code, str)}
    codes = [_read(tidy(code), ".") if isinstance(code, str) else code for code in (*MISSING_CODES, *missing)]
    readings = {name: _readings(name, cells, decimal or ".,", blanks) for name, cells in columns.items()}
    settled = {mark for options in readings.values() if len(options) == 1 for mark in options}
    numbers = {}
    for name, options in readings.items():
        values = next(iter(options.values()))
        if len(options) > 1 and len(differ := np.flatnonzero(np.abs(options["."] - options[","]) > 0)):
            if len(settled) == 1:
                values = options[min(settled)]
            elif not point_is_usual or any("," in cell for cell in columns[name]):
                both = " or ".join(f"{option[differ[0]]:g}" for option in options.values())
                raise CellError(name, differ[0], f'could be {both}. Set decimal = "." or decimal = ","')
        is_missing = np.isinf(values) | is_code(values, [code for code in codes if code is not None])
        numbers[name] = np.where(is_missing, np.nan, values)
    return numbers
