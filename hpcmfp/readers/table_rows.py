"""The header and rows of a text table or workbook, among its titles, comments, units and totals."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile, is_zipfile

from hpcmfp.errors import InputError
from hpcmfp.readers.numbers import NO_VALUE, is_number, tidy

MAX_BYTES = 2**28
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
HEADER_LINES = 500
WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
SPACES = " "

_SEPARATORS = "\t", ";", "|", ",", SPACES
_WORD = re.compile(r'"([^"]*)"|(\S+(?: \d\d?:\d\d\S*(?: [AaPp][Mm]\b)?)?)')  # a date keeps its time of day
_DATE = re.compile(r"\d[-/.:]\d|\d{4}")
_COMMENT = re.compile(r"#(?!N/A|DIV/0|VALUE|NUM|REF|NAME|#)")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|min(imum)?|max(imum)?)\b:?")

Row = tuple[int, list[str]]  # the line's number and its cells


class Layout(NamedTuple):
    rows: Callable[[], Iterator[Row]]
    separator: str
    header_line: int  # 0 for none
    header: list[str]


def fold(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _split(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    if separator == SPACES:
        for number, line in enumerate(lines, 1):
            yield number, [quoted or bare for quoted, bare in _WORD.findall(line)]
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            yield reader.line_num, cells


def _refuse_beyond(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{path} is over the limit of {limit:,} {what} for a table. Keep only what the study needs.")


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes

    text = str(from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best() or "")
    if not text.strip() or "\0" in text:
        raise InputError(f"{path} is empty or is not text. Give a table, such as a CSV file or an .xlsx workbook.")
    _refuse_beyond(path, max(text.count("\n"), text.count("\r")), MAX_ROWS, "rows")
    return text.rstrip("\x1a")


def _sheet(path: Path, sheet: str | None) -> list[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if is_zipfile(path):
            with ZipFile(path) as archive:
                _refuse_beyond(path, sum(part.file_size for part in archive.filelist), MAX_BYTES, "unpacked bytes")
        with CalamineWorkbook.from_path(path) as book:
            names = [name for name in book.sheet_names if not sheet or fold(name) == fold(sheet)]
            filled = [page for page in map(book.get_sheet_by_name, names) if page.height]
            if len(filled) != 1:
                raise InputError(f"{path} has the sheets {', '.join(book.sheet_names)}. Set sheet to the table's.")
            rows = filled[0].to_python(skip_empty_area=False)
    except (CalamineError, BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}. Save it again, or as CSV.") from error
    return [(number, [str(cell).removesuffix(".0") for cell in cells]) for number, cells in enumerate(rows, 1)]


def _head(rows: Iterable[Row], path: Path) -> list[Row]:
    head = []
    try:
        for number, cells in islice(rows, 2 * HEADER_LINES):
            _refuse_beyond(path, len(cells), MAX_COLUMNS, "columns")
            if any(cells):
                head.append((number, cells))
    except csv.Error:  # not this separator
        pass
    return head


def _is_data(cells: Sequence[str]) -> bool:
    return any(is_number(cell) or _DATE.search(cell) for cell in cells)


def find_layout(path: Path, expected: Collection[str], names: Sequence[str] | None, sheet: str | None) -> Layout:
    """The header is the line that, under some separator, has most of the expected names and the body's width."""
    readers: dict[str, Callable[[], Iterator[Row]]]
    try:
        _refuse_beyond(path, path.stat().st_size, MAX_BYTES, "bytes")
        if path.suffix.lower() in WORKBOOKS:
            readers = {"": _sheet(path, sheet).__iter__}
        else:
            text = _text(path)
            readers = {mark: partial(_split, text, mark) for mark in _SEPARATORS if mark == SPACES or mark in text}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    wanted = set(map(fold, expected))
    candidates: list[tuple[tuple[int, ...], Layout]] = []
    for separator, rows in readers.items():
        head = _head(rows(), path)
        widths = Counter(len(cells) for _, cells in head[len(head) // 2 :])
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        if names:
            first = next((line for line, cells in head if len(cells) >= len(names) and _is_data(cells)), 1)
            candidates.append(((width == len(names), width), Layout(rows, separator, first - 1, list(names))))
            continue
        for line, cells in head[:HEADER_LINES]:
            header = [cells[0].lstrip("#").strip(), *map(str.strip, cells[1:])]
            header = header[separator == SPACES and cells[0] == "#" :]
            words = {fold(cell) for cell in header if cell[:1].isalpha() or fold(cell) in wanted}
            score = len(words & wanted), bool(words) and len(header) == width > 1, separator != SPACES and width > 1
            candidates.append(((*score, len(words)), Layout(rows, separator, line, header)))
    if not candidates:
        raise InputError(f"{path} has no rows.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _is_footer(cells: Sequence[str]) -> bool:
    filled = [tidy(cell) for cell in cells if cell.strip()]
    is_note = filled[0][:1].isalpha() and filled[0] not in NO_VALUE and not any(map(is_number, filled))
    return bool(_SUMMARY.fullmatch(filled[0])) or (is_note and len(filled) <= max(1, len(cells) // 2))


def _is_units(cells: Sequence[str]) -> bool:
    return not _is_data(cells) and any(tidy(cell) not in NO_VALUE for cell in cells)


def body(path: Path, layout: Layout) -> Iterator[Row]:
    """The rows of values, each as wide as the header."""
    width, line, started, footer = len(layout.header), 0, False, []
    named_width = max(index for index, name in enumerate(["-", *layout.header]) if name)
    try:
        for line, cells in layout.rows():
            if line <= layout.header_line:
                continue
            if not (started and cells and cells[0][:1].isdigit()):
                if not "".join(cells).strip() or _COMMENT.match(cells[0]) or cells == layout.header:
                    continue
                if not started and width > 1 and _is_units(cells):
                    continue
                if started and width > 1 and _is_footer(cells):
                    footer.append((line, cells))
                    continue
            started = True
            for number, row in (*footer, (line, cells)):  # what looked like a footer is data if data follows
                if len(row) != width or named_width < width:
                    if "".join(row[width:]).strip() or (layout.separator == SPACES and len(row) < width):
                        raise InputError(
                            f"{path}, line {number}, has {len(row)} cells for {width} column names. Give each column "
                            "one name and one cell, and put quotes round any cell that holds the separator."
                        )
                    row = row + [""] * (width - len(row))
                yield number, row
            footer.clear()
    except csv.Error as error:
        raise InputError(f"{path}, after line {line}: {error}. Is a closing quote missing?") from error
