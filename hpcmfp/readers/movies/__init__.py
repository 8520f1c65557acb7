"""Users' files as binary movies, masks and arrays."""

from hpcmfp.readers.movies.movies import read_movie

__all__ = ["read_movie"]
