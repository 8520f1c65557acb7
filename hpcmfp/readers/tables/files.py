"""Text files and workbooks as numbered rows of cells, within the size limits."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np

from hpcmfp.errors import InputError

MAX_BYTES = 2**28
MAX_ROWS = 5_000_000
MAX_LINE = 100_000
MAX_SHEET_CELLS = 20_000_000
WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"

# Where spaces separate cells, a time of day is either a cell of its own or part of the date's.
SPACES = {
    "spaces": re.compile(r'"([^"]*)"|(\S+)'),
    "spaces, but not before a time": re.compile(r'"([^"]*)"|(\S+(?: \d\d?:\d\d\S*(?: [AaPp][Mm]\b)?)?)'),
}

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_FIXED_WIDTH_LINES = 10_000  # over a year of hours, so that some month and day have one digit
_is_numbers = re.compile(r" *[-\d][-+.\deE ]*\n?").fullmatch
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"')

Row = tuple[int, list[str]]  # the line's number and its cells
Rows = Callable[[], Iterator[Row]]


def _refuse_beyond(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{path} is over the limit of {limit:,} {what}. Keep only what the study needs.")


def _lines(path: Path, text: bytes) -> Iterator[str]:
    for line in iter(partial(io.TextIOWrapper(io.BytesIO(text), "utf-8-sig").readline, MAX_LINE + 1), ""):
        _refuse_beyond(path, len(line), MAX_LINE, "characters in a line")
        yield line


def _fixed_ends(path: Path, text: bytes) -> list[int]:
    """Where each column ends, if numbers stand right-aligned in fixed widths, and some fill theirs and run together."""
    layouts: set[tuple[int, ...]] = set()
    for line in filter(_is_numbers, islice(_lines(path, text), _FIXED_WIDTH_LINES)):
        layouts.add(tuple(cell.end() for cell in re.finditer(r"\S+", line)))
        if len({ends[-1] for ends in layouts}) > 1:
            return []
    fullest = max(layouts, key=len, default=())
    return list(fullest) if len(layouts) > 1 and all(set(ends) <= set(fullest) for ends in layouts) else []


def _split(path: Path, text: bytes, separator: str) -> Iterator[Row]:
    if separator in SPACES:
        ends = _fixed_ends(path, text)
        for number, line in enumerate(_lines(path, text), 1):
            if ends and _is_numbers(line) and len(line.rstrip()) == ends[-1]:
                fields = [line[start:end].split() for start, end in pairwise([0, *ends])]
                line = " ".join(field[0] for field in fields) if all(len(field) == 1 for field in fields) else line
            yield number, [quoted or bare for quoted, bare in SPACES[separator].findall(line)]
        return
    reader = csv.reader(_lines(path, text), delimiter=separator, skipinitialspace=True)
    number = 0
    for cells in reader:
        if reader.line_num > number + 1:
            swallowed = (line for cell in cells for line in cell.split("\n")[1:])
            if any(line.count(separator) >= max(1, len(cells) - 1) and re.search(r"\d", line) for line in swallowed):
                raise csv.Error("a quoted cell runs on over the next rows")
        yield (number := reader.line_num), cells


def _text(path: Path) -> bytes:
    from charset_normalizer import from_bytes

    decodings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=99)
    decoded = max(decodings, key=lambda decoding: "utf_8" in decoding.could_be_from_charset, default="")
    text = str(decoded).rstrip("\x1a").encode()
    if not text or b"\0" in text:
        raise InputError(f"{path} is empty or is not text. Give a table, saved as UTF-8 CSV or as .xlsx.")
    _refuse_beyond(path, max(text.count(b"\n"), text.count(b"\r")), MAX_ROWS, "rows")
    return text


def _refuse_large_workbook(path: Path) -> None:
    """A sheet is read as a full rectangle, so one stray cell far away could take all the memory."""
    with ZipFile(path) as archive:
        _refuse_beyond(path, sum(part.file_size for part in archive.filelist), MAX_BYTES, "bytes when unpacked")
        for part in archive.filelist:
            with archive.open(part) as stream:
                if last := _LAST_CELL.search(stream.read(4096)):
                    columns = sum((letter - 64) * 26**place for place, letter in enumerate(last[1][::-1]))
                    where = f"cells in a sheet, since one reaches to {(last[1] + last[2]).decode()}"
                    _refuse_beyond(path, columns * int(last[2]), MAX_SHEET_CELLS, where)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):  # with four decimals, the point cannot pass for a thousands mark
        return str(int(cell)) if cell.is_integer() else np.format_float_positional(cell, min_digits=4)
    return str(cell)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, list(map(_cell_text, cells))


def _sheets(path: Path) -> dict[str, Rows]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if is_zipfile(path):
            _refuse_large_workbook(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            return {sheet.name: partial(_sheet_rows, sheet) for sheet in sheets if sheet.height}
    except (CalamineError, BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}. Save it again, or as CSV.") from error


def open_table(path: Path) -> dict[str, dict[str, Rows]]:
    """The rows of each sheet under each separator that it could have. A text file is one sheet with no name."""
    try:
        _refuse_beyond(path, path.stat().st_size, MAX_BYTES, "bytes for a table")
        if path.suffix.lower() in WORKBOOKS:
            return {name: {"": rows} for name, rows in _sheets(path).items()}
        text = _text(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    marks = [mark for mark in "\t;|," if mark.encode() in text]
    return {"": {mark: partial(_split, path, text, mark) for mark in (*marks, *SPACES)}}
