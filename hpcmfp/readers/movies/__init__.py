"""Users' files as binary movies, masks and arrays."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcmfp.readers.movies.movies import read_movie as read_movie

__all__ = ["read_movie"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Imported on first use, so that reading a plain array does not load the percolation model."""
    if name == "read_movie":
        from hpcmfp.readers.movies.movies import read_movie

        return read_movie
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
