"""Sections as text."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from hpcmfp.errors import printable
from hpcmfp.report.render.parts import Section, Table


def _rich(table: Table) -> RichTable:
    made = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in table.columns:
        made.add_column(printable(heading), justify="left" if table.holds_text(heading) else "right", overflow="fold")
    for row in table.text_rows():
        made.add_row(*map(printable, row))
    return made


def print_sections(sections: Iterable[Section]) -> None:
    screen = Console(markup=False, highlight=False, emoji=False)  # users' text stays text
    if not screen.is_terminal:
        screen.width = 160
    for section in sections:
        shown = [
            part
            for part in section.parts
            if isinstance(part, str) or (isinstance(part, Table) and part.reach == "terminal")
        ]
        if section.terminal and shown:
            screen.print(printable(section.title), style="bold underline")
            for part in shown:
                if isinstance(part, str):
                    screen.print(printable(part), soft_wrap=True)
                else:
                    screen.print(printable(part.caption), style="dim", soft_wrap=True)
                    screen.print(_rich(part))
                screen.print()
