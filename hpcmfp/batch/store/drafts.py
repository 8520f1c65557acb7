"""Replace a file in one step, so that no reader sees it half written."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

SUFFIX = ".partial"  # a killed writer leaves its draft, which the next driver clears away


@contextmanager
def replacing(file: Path) -> Iterator[IO[bytes]]:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(uuid.uuid4().hex + SUFFIX)
    try:
        with draft.open("wb") as stream:
            yield stream
        draft.replace(file)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
