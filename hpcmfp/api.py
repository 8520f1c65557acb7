"""What Python users get back from a study."""

from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcmfp.batch.store.store import Store
from hpcmfp.report import contents
from hpcmfp.studies import runner

if TYPE_CHECKING:
    from xarray import Dataset


class Result(dict[str, Any]):
    """The mapping that `hpcmfp report --json` prints. A notebook displays it as the report."""

    def __init__(self, values: dict[str, Any], store: Path) -> None:
        super().__init__(values)
        self.store = store

    def to_xarray(self) -> "Dataset":
        """The store's arrays."""
        import xarray

        return xarray.open_zarr(self.store)

    def _repr_html_(self) -> str:
        from hpcmfp.report.render.page import html

        store = Store(self.store)
        return html(contents.title(store), list(contents.sections(store)), whole_page=False)


@wraps(runner.run, assigned=["__doc__"])
def run(config: Any, out: Path | str, **options: Any) -> Result:
    return Result(runner.run(config, out, **options), Path(out).resolve())


def load(store: Path | str) -> Result:
    """The result of a finished study."""
    found = Store(store)
    return Result(found.result(), found.path)
