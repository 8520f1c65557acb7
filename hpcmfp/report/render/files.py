"""Write a report's page, figures and tables, without replacing anything of the user's."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from hpcmfp.errors import InputError
from hpcmfp.report.render.drawing import render
from hpcmfp.report.render.page import SIGNATURE, html
from hpcmfp.report.render.parts import Plot, Section, Table
from hpcmfp.studies.user_files import write_files


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value
    return value if value == value else None


def csv_bytes(table: Table) -> bytes:
    stream = io.StringIO()
    csv.writer(stream).writerows(map(_cell, row) for row in (table.columns, *table.rows()))
    text = stream.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark to see UTF-8


def _is_free_for_page(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE.encode()


def numbered_names(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    return (folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))


def usual_page(store: Path) -> Path:
    return next(filter(_is_free_for_page, numbered_names(store.parent, store.name, ".html")))


def write_page(title: str, sections: Sequence[Section], path: Path, overwrite: bool) -> None:
    """An earlier report is replaced."""
    write_files({path: html(title, sections).encode()}, overwrite or _is_free_for_page(path))


def write_figure(plot: Plot, path: Path, overwrite: bool) -> None:
    if (suffix := path.suffix.lower()[1:]) not in ("png", "pdf", "svg"):
        raise InputError(f"The picture {path} must end in .png, .pdf or .svg.")
    write_files({path: render(plot, suffix, dpi=200)}, overwrite)


def write_figures(sections: Sequence[Section], folder: Path, suffix: str, overwrite: bool) -> None:
    plots = [part for section in sections for part in section.parts if isinstance(part, Plot)]
    write_files({folder / f"{plot.name}.{suffix}": render(plot, suffix) for plot in plots}, overwrite)


def write_tables(sections: Sequence[Section], folder: Path, overwrite: bool) -> None:
    tables = [part for section in sections for part in section.parts if isinstance(part, Table)]
    write_files({folder / f"{table.name}.csv": csv_bytes(table) for table in tables}, overwrite)
