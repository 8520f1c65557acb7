"""The [movie] section of a config, to a movie and its lattice."""

from dataclasses import dataclass

from hpcmfp.config import FilePath, validate
from hpcmfp.percolation import Fields, Lattice, Movie
from hpcmfp.readers.movies.arrays import read_extra
from hpcmfp.readers.movies.flicker import Flicker, without_flicker
from hpcmfp.readers.movies.movies import MovieReader
from hpcmfp.readers.movies.settings import MovieSettings
from hpcmfp.studies.evidence.sections.lattice import LatticeSection

UNKNOWN_SOURCE = "unset"


class MovieSection(MovieSettings, LatticeSection):
    path: FilePath
    background: FilePath | None = None

    def read(self) -> "ReadMovie":
        """The size of a block is taken from the file, if it has one and the config does not."""
        source = None if self.source == UNKNOWN_SOURCE else self.source
        reader = MovieReader(self.path, self, source, self.read_solid())
        movie = reader.read()
        if "block_mm" not in self.model_fields_set and (stored := read_extra(self.path, "block_mm")) is not None:
            given = {"source": "top", "block_mm": stored.squeeze().tolist()}
            self.block_mm = validate(LatticeSection, given, self.path.name).block_mm * self.coarsen
        flicker = without_flicker(movie, self.persistence, reader.sources())
        reader.notes += flicker.notes()
        return ReadMovie(flicker.movie, reader, self, movie, flicker)


@dataclass
class ReadMovie:
    movie: Movie  # to be scored: without flicker
    reader: MovieReader
    section: MovieSection
    filmed: Movie
    flicker: Flicker

    def lattice(self, fields: Fields) -> Lattice:
        return self.section.lattice(self.movie.shape, fields, self.reader.solid)
