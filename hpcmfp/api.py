"""What Python users get back from a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcmfp.batch.progress import showing_notices
from hpcmfp.batch.store.store import Store
from hpcmfp.config import Config
from hpcmfp.report import contents

if TYPE_CHECKING:
    from distributed import Client
    from xarray import Dataset


class Result(dict[str, Any]):
    """A study's result: the mapping that `hpcmfp report --json` prints. A notebook displays it as the report.

    Attributes:
        store: The path of the study's store.
    """

    def __init__(self, values: dict[str, Any], store: Path) -> None:
        super().__init__(values)
        self.store = store

    def to_xarray(self) -> "Dataset":
        """Open the arrays at the root of the store."""
        import xarray

        return xarray.open_zarr(self.store)

    def _repr_html_(self) -> str:
        from hpcmfp.report.render.page import html

        store = Store(self.store)
        return html(contents.title(store), list(contents.sections(store)), whole_page=False)


def run(
    config: Config,
    out: Path | str,
    *,
    workers: int | None = None,
    cluster: Config | None = None,
    client: "Client | None" = None,
    settings: Sequence[str] = (),
) -> Result:
    """Run a study, or whatever part of it the store `out` still lacks.

    Give at most one of `workers`, `cluster` and `client`.

    Args:
        config: The study's TOML file, or a mapping of the same shape.
        out: The store to make or to resume.
        workers: The number of local workers. By default there is one for each core.
        cluster: A SLURM profile, as a TOML file or a mapping.
        client: A Dask client of your own, which is left open. Its workers need hpcmfp, and access to `out`.
        settings: Values that override the config's, as for `--set`, such as `["model.c=[5,15]"]`.

    Returns:
        The mapping that `hpcmfp report --json` prints.

    Raises:
        InputError: The config, its data or the store cannot be used.
        RunError: The run stopped before its end. Finished chunks are kept, so call this again to go on.
    """
    from hpcmfp.studies import runner

    with showing_notices():
        values = runner.run(config, out, workers=workers, cluster=cluster, client=client, settings=settings)
    return Result(values, Path(out).resolve())


def load(store: Path | str) -> Result:
    """Read the result of a finished study.

    Args:
        store: The folder that was given as `out`.

    Raises:
        InputError: It is no store, or its study is not finished.
    """
    found = Store(store)
    return Result(found.result(), found.path)
