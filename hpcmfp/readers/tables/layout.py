"""The header and the rows of values in a table, among its titles, comments, units and totals."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hpcmfp.errors import InputError
from hpcmfp.readers.tables.files import SPACES, Row, Rows, open_table
from hpcmfp.readers.tables.numbers import NO_VALUE, is_number, tidy

HEADER_LINES = 500

_DATE = re.compile(r"\d[-/.:]\d|\d{4}|\d-[A-Za-z]{3}-\d")
_COMMENT = re.compile(r"#(?!N/A|DIV/0|VALUE|NUM|REF|NAME|#)")
_SUMMARY = re.compile(r"(?P<total>(grand |sub)?totals?|sum):?|(mean|average|median|min(imum)?|max(imum)?):?")


class Layout(NamedTuple):
    score: tuple[int, ...]  # first, how many of the expected names the header has
    rows: Rows
    separator: str
    usual_width: int
    header_line: int
    header: list[str]


def fold(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _is_data(cells: Sequence[str]) -> bool:
    return any(is_number(cell) or _DATE.search(cell) for cell in cells)


def _layouts(rows: Rows, separator: str, wanted: set[str], names: Sequence[str] | None) -> Iterator[Layout]:
    head = []
    with suppress(csv.Error):  # it is raised again if this is the separator
        for row in islice(rows(), 2 * HEADER_LINES):
            head += [row] * any(row[1])
    widths = Counter(len(cells) for _, cells in head[len(head) // 2 :])
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    if names:
        first = next((line for line, cells in head if len(cells) > 1 and _is_data(cells[:1])), 1)
        yield Layout((0, width == len(names), width), rows, separator, width, first - 1, list(names))
        return
    for index, (line, cells) in enumerate(head[:HEADER_LINES]):
        header = [cells[0].lstrip("#").strip(), *map(str.strip, cells[1:])]
        header = header[separator in SPACES and cells[0] == "#" :]
        if len(header) + 1 == width and [row[0] for _, row in head[index + 1 : index + 3]] == ["1", "2"]:
            header = ["", *header]  # R gives its row numbers no heading
        words = {word for word in map(fold, header) if word[:1].isalpha() or word in wanted}
        fits = bool(words) and len(header) == width > 1
        score = len(words & wanted), fits, separator not in SPACES and width > 1, len(words)
        yield Layout(score, rows, separator, width, line, header)


def find_layout(path: Path, expected: Collection[str], names: Sequence[str] | None, sheet: str | None) -> Layout:
    """The header is the line that, under some separator, has most of the expected names and the body's width."""
    sheets = open_table(path)
    wanted = set(map(fold, expected)) - {""}
    best = []
    for name, readings in sheets.items():
        if not (sheet and name) or fold(name) == fold(sheet):
            layouts = [each for mark, rows in readings.items() for each in _layouts(rows, mark, wanted, names)]
            best += [max(layouts, key=lambda layout: layout.score)] if layouts else []
    best = [layout for layout in best if layout.score[0] == max(other.score[0] for other in best)]
    if len(best) != 1:
        advice = f"has the sheets {', '.join(sheets)}. Set sheet to the table's" if any(sheets) else "has no rows"
        raise InputError(f"{path} {advice}.")
    return best[0]


def _fitted(path: Path, layout: Layout, line: int, cells: list[str]) -> Row:
    width = len(layout.header)
    is_long = "".join(cells[width:]).strip() or len(cells) > max(width, layout.usual_width)
    if is_long or (layout.separator in SPACES and len(cells) < width):
        raise InputError(
            f"{path}, line {line}, has {len(cells)} cells for {width} column names. Give each column one name and "
            "one cell, and put quotes round any cell that holds the separator."
        )
    return line, cells + [""] * (width - len(cells))


def body(path: Path, layout: Layout) -> Iterator[Row]:
    """The rows of values, each at least as wide as the header."""
    width = len(layout.header)
    line = 0
    first: list[str] = []
    notes: list[Row] = []
    try:
        for line, cells in layout.rows():
            if line <= layout.header_line:
                continue
            if not (first and cells and cells[0][:1].isdigit()):
                filled = [text for cell in cells if (text := tidy(cell))]
                if not filled or _COMMENT.match(cells[0]) or cells == layout.header:
                    continue
                if not first and width > 1 and not _is_data(cells):  # units
                    continue
                if first and (summary := _SUMMARY.fullmatch(filled[0])):
                    if summary["total"] or _is_data(first[:1]):
                        continue
                    raise InputError(f"{path}, line {line}: {filled[0]!r} may sum up other rows. Remove or rename it.")
                is_text = filled[0] not in NO_VALUE and not _is_data(filled[0].split()[:1] + filled[1:])
                if first and is_text and len(filled) <= width // 2:
                    notes.append((line, cells))
                    continue
            first = first or cells
            while notes:  # they were no footnotes, since values follow
                yield _fitted(path, layout, *notes.pop(0))
            yield (line, cells) if len(cells) == width else _fitted(path, layout, line, cells)
    except csv.Error as error:
        raise InputError(f"{path}, line {line + 1}: {error}. Is a closing quote missing?") from error
