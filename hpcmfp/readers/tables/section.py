"""The keys of any config section that names a table."""

from collections.abc import Collection
from typing import Annotated, Literal

import numpy as np

from hpcmfp.config import AsList, FilePath, Section
from hpcmfp.readers.tables.tables import read_columns


class TableSettings(Section):
    path: FilePath | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: Annotated[list[float | str], AsList] | None = None

    def read(
        self, columns: Collection[str], optional: Collection[str] = (), gaps: Collection[str] = ()
    ) -> dict[str, np.ndarray]:
        assert self.path
        settings = self.model_dump(include={"sheet", "decimal", "missing"}, exclude_none=True)
        return read_columns(self.path, columns, optional=optional, gaps=gaps, **settings)
