"""What the tables of a history match share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hpcmfp.report.render.parts import Table


def table_of(name: str, caption: str, rows: list[dict[str, Any]], formats: dict[str, str], **options: Any) -> Table:
    """Without the columns that hold no value."""
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    columns = {heading: cells for heading, cells in columns.items() if any(cell is not None for cell in cells)}
    return Table(name, caption, columns, formats, **options)


def resolving(pairs: Iterable[tuple[float, float]]) -> str:
    """A format with digits enough to show each (value, spread)'s spread in its value."""
    ratio = max((abs(value) / spread for value, spread in pairs if spread), default=1.0)
    return f".{int(np.clip(np.log10(ratio + 1) + 3, 5, 15))}g"
