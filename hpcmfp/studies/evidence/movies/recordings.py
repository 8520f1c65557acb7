"""The movies of an evidence study, as they were read: what identifies them, and how a store keeps them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hpcmfp.batch.store.store import Variable
from hpcmfp.errors import InputError
from hpcmfp.percolation import Fields, Lattice, Movie
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.sections.fields import AXES, digest
from hpcmfp.studies.evidence.sections.movie import ReadMovie

BLOCKS_SHOWN = 10


class Recording(NamedTuple):
    movie: Movie  # to be scored
    lattice: Lattice
    filmed: Movie  # with any flicker
    flicker: dict[str, Any]
    name: str
    notes: list[str]

    @classmethod
    def of(cls, read: ReadMovie, fields: Fields) -> Self:
        is_certain = read.flicker.is_certain or read.section.persistence is not None
        flicker = read.flicker.summary() | {"is_certain": is_certain}
        return cls(read.movie, read.lattice(fields), read.filmed, flicker, read.section.path.name, read.reader.notes)


def suffix(movie: int) -> str:
    """Of the names of one movie's arrays and axes in a store."""
    return f"_{movie + 1}" if movie else ""


def lattice_axes(lattice: Lattice, movie: int) -> tuple[str, ...]:
    return tuple(axis + suffix(movie) for axis in AXES[: len(lattice.shape)])


@dataclass(frozen=True, eq=False)
class Recordings:
    each: Sequence[Recording]
    one_field: bool

    def __post_init__(self) -> None:
        cells = [(found.lattice.shape, found.lattice.block_mm) for found in self.each]
        for number, (shape, block_mm) in enumerate(cells, 1):
            if self.one_field and (shape, block_mm) != cells[0]:
                raise InputError(
                    f"fields.shared needs movies of one cell, but movie 1 has {cells[0][0]} blocks of {cells[0][1]:g} "
                    f"mm, and movie {number} has {shape} of {block_mm:g} mm. Crop them alike, or leave it out."
                )
        contents = [found.movie.digest() for found in self.each]
        for index, content in enumerate(contents):
            if (first := contents.index(content)) < index and self.each[first].name == self.each[index].name:
                raise InputError(f"Movies {first + 1} and {index + 1} are the same, and would count twice. Remove one.")

    @cached_property
    def replicates(self) -> Replicates:
        movies = tuple(found.movie.on(found.lattice) for found in self.each)
        return Replicates(movies, tuple(found.lattice for found in self.each), self.one_field)

    @cached_property
    def frames(self) -> np.ndarray:
        """The frame that ends each gap."""
        return np.concatenate([movie.frame_after(0) + np.arange(movie.gaps) for movie in self.replicates.movies])

    @cached_property
    def events(self) -> np.ndarray:
        return np.concatenate([np.diff(movie.starts) for movie in self.replicates.movies])

    @property
    def notes(self) -> list[str]:
        if len(self.each) == 1:
            return self.each[0].notes
        return [f"Movie {number}: {note}" for number, found in enumerate(self.each, 1) for note in found.notes]

    @property
    def flicker(self) -> dict[str, Any]:
        joined = {"persistence": max, "set_aside": sum, "blips": sum, "is_certain": all}
        return {key: join(found.flicker[key] for found in self.each) for key, join in joined.items()}  # type: ignore[operator]

    def _one_or_all(self, values: list[Any]) -> Any:
        return values[0] if len(self.each) == 1 else values

    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings, and the hashes."""
        settings = {
            "first_frame": self._one_or_all([found.movie.first_frame for found in self.each]),
            "block_mm": self._one_or_all([found.lattice.block_mm for found in self.each]),
        }
        hashes = {
            "movie": self._one_or_all([found.movie.digest() for found in self.each]),
            "source": self._one_or_all([digest(found.lattice.sources) for found in self.each]),
            "solid": self._one_or_all([digest(np.flatnonzero(found.lattice.solid)) for found in self.each]),
        }
        return settings | ({"one_field": self.one_field} if len(self.each) > 1 else {}), hashes

    def observations(self) -> tuple[dict[str, Variable], dict[str, Any]]:
        arrays = {}
        for index, (movie, lattice) in enumerate(zip(self.replicates.movies, self.replicates.lattices, strict=True)):
            own = {
                "initial": ("initial_block", movie.initial, "flat indices of the first frame's gas"),
                "starts": ("picture", movie.starts, "count of events up to each frame"),
                "blocks": ("event", movie.blocks, "flat index of the block that changes"),
                "invades": ("event", movie.invades, "False where the block is lost"),
                "sources": ("source", lattice.sources, "flat indices"),
            }
            for name, (axis, values, about) in own.items():
                arrays[name + suffix(index)] = Variable((axis + suffix(index),), values, about)
            if lattice.solid.any():
                solid = Variable(lattice_axes(lattice, index), lattice.solid, "True where no fluid can go")
                arrays["solid" + suffix(index)] = solid
        shapes = {"shape" + suffix(index): list(found.lattice.shape) for index, found in enumerate(self.each)}
        return arrays, shapes | {"notes": self.notes}

    def describe_gap(self, gap: int) -> dict[str, Any]:
        index, own_gap = self.replicates.locate(gap)
        movie = self.replicates.movies[index]
        lattice = self.replicates.lattices[index]
        return {
            "invaded": lattice.positions(movie.changed(own_gap, True)[:BLOCKS_SHOWN]),
            "lost": lattice.positions(movie.changed(own_gap, False)[:BLOCKS_SHOWN]),
        } | ({"movie": index + 1} if len(self.each) > 1 else {})


def stored_replicates(identity: dict[str, Any], arrays: dict[str, np.ndarray], about: dict[str, Any]) -> Replicates:
    """From a store's identity, and the `observations` that it keeps."""
    given = identity["movie"]
    movies = []
    lattices = []
    for index, first_frame in enumerate(np.atleast_1d(given["first_frame"]).tolist()):
        shape = tuple(about["shape" + suffix(index)])
        own = {name: arrays[name + suffix(index)] for name in ("initial", "starts", "blocks", "invades")}
        movies.append(Movie(shape, first_frame=first_frame, **own))
        sources = np.transpose(np.unravel_index(arrays["sources" + suffix(index)], shape)).tolist()
        block_mm = float(np.atleast_1d(given["block_mm"])[index])
        lattices.append(Lattice(shape, sources, arrays.get("solid" + suffix(index)), block_mm))
    return Replicates(tuple(movies), tuple(lattices), given.get("one_field", False))
