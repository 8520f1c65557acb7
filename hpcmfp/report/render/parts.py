"""What a report is made of. The terminal, the page and the exported files all render these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PAGE_INCHES = 7.2  # the width of two columns in a journal


@dataclass(frozen=True)
class Table:
    """Cells are numbers, text, or None for no value. CSV keeps every digit; the screen uses `formats`."""

    name: str  # of its file
    caption: str
    columns: Mapping[str, Sequence[Any] | np.ndarray]
    formats: Mapping[str, str] = field(default_factory=dict)  # by heading, such as ".2f"
    reach: Literal["terminal", "page", "csv"] = "terminal"  # each includes those after it

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.columns.values(), strict=True)

    def text_rows(self) -> Iterator[list[str]]:
        return ([self._text(*cell) for cell in zip(self.columns, row, strict=True)] for row in self.rows())

    def _text(self, heading: str, value: Any) -> str:
        if value is None or value != value:
            return "-"
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        usual = ".4g" if isinstance(value, float | np.floating) else ""
        return value if isinstance(value, str) else format(value, self.formats.get(heading, usual))

    def holds_text(self, heading: str) -> bool:
        return {isinstance(value, str) for value in self.columns[heading] if value is not None} == {True}


@dataclass(frozen=True)
class Plot:
    """`draw` fills an empty figure. The terminal never calls it, so slow work belongs inside it."""

    name: str  # of its file
    caption: str
    draw: Callable[["Figure"], object]
    height: float = 3.0  # inches; `draw` may change it


@dataclass(frozen=True)
class Code:
    text: str


Part = str | Table | Plot | Code  # a str is a paragraph of plain text


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]
    terminal: bool = True  # whether `hpcmfp report` prints its text and tables


def literal(text: object) -> str:
    """Users' text for a figure. Matplotlib takes $ for mathematics, and hides labels that begin with _."""
    escaped = str(text).replace("$", r"\$")
    return " " * escaped.startswith("_") + escaped


def legend_below(axes: "Axes", title: str | None = None) -> None:
    """The labels of these axes under the figure, which grows to hold them, in as many columns as fit."""
    figure = axes.figure.figure
    (handles, labels) = axes.get_legend_handles_labels()
    columns = max(min(110 // (max(map(len, labels)) + 9), len(labels)), 1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title)
    figure.set_figheight(figure.get_figheight() + 0.17 * (-(-len(labels) // columns) + bool(title)))
