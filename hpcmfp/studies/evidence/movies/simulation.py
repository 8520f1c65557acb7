"""`hpcmfp simulate`: a config to a movie file."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
from pydantic import Field

from hpcmfp.config import Config, Count, Section, Seed, load, validate
from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation import Movie, Simulator
from hpcmfp.percolation.lattice import check_shape
from hpcmfp.readers.movies.arrivals import MAX_FRAMES
from hpcmfp.studies.evidence.sections.fields import FieldsSection
from hpcmfp.studies.evidence.sections.lattice import LatticeSection
from hpcmfp.studies.evidence.sections.model import expand_models

_PAPERS_SHAPE = 250, 250


class _MovieSection(LatticeSection):
    shape: tuple[int, ...] | None = None
    source: Any = None
    invasions: Annotated[Count, Field(lt=MAX_FRAMES)] = 1000
    steps_per_frame: Count = 1


class _SimulationConfig(Section):
    seed: Seed = 0
    movie: _MovieSection = _MovieSection()
    model: dict[str, Any] = Field(default_factory=dict)
    fields: FieldsSection = FieldsSection()


def _write_frames(movie: Movie, stream: IO[bytes]) -> None:
    header = {"descr": "|b1", "fortran_order": False, "shape": (movie.gaps + 1, *movie.shape)}
    np.lib.format.write_array_header_1_0(stream, header)
    for frame in movie.frames():
        stream.write(frame.tobytes())


def write_movie(path: Path, movie: Movie, **arrays: Any) -> None:
    """An .npz of `movie` and the arrays, written frame by frame."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("movie.npy", "w", force_zip64=True) as stream:
            _write_frames(movie, stream)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array)


def simulate(config: Config, out: Path, settings: Sequence[str] = (), overwrite: bool = False) -> str:
    """Write a movie and the field that it ran on. Returns a description of them."""
    chosen = validate(_SimulationConfig, load(config, settings))
    models = expand_models(chosen.model)
    section = chosen.movie
    if len(models) > 1:
        raise InputError("A movie is made by one model. Give one value, not a list, for each key of [model].")
    if out.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"--out {out} must end in .npz or .npy.")
    field_file = out if out.suffix.lower() == ".npz" else out.with_name(f"{out.stem}-field.npy")
    for file in out, field_file:
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists already. Choose another --out, or add --overwrite.")

    fields = chosen.fields.fields(chosen.seed, Stream.SIMULATED_FIELD)
    shape = section.shape or (_PAPERS_SHAPE if fields.solid is None else fields.solid.shape)
    check_shape(shape)
    if section.source is None:
        section.source = [shape[0] * 47 // 50, *(size // 2 for size in shape[1:])]
    lattice = section.lattice(shape, fields, section.read_solid())
    entry_pressure = fields.member(models[0].medium, lattice, 0)
    whole_gaps, rest = divmod(section.invasions, section.steps_per_frame)
    steps = [section.steps_per_frame] * whole_gaps + [rest] * (rest > 0)
    movie, ordering = Simulator(lattice, models[0], entry_pressure).run_with_ordering(steps, chosen.seed)

    sources = np.transpose(np.unravel_index(lattice.sources, shape))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if field_file == out:
            truth = {"entry_pressure": entry_pressure, "ordering": ordering}
            write_movie(out, movie, **truth, source=sources, block_mm=section.block_mm)
        else:
            with out.open("wb") as stream:
                _write_frames(movie, stream)
            np.save(field_file, entry_pressure)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
    invasions = int(movie.invades.sum())
    return (
        f"Wrote {out}: {movie.gaps + 1:,} frames of {' x '.join(map(str, shape))} blocks, with {invasions:,} invasions "
        f"and {len(movie.blocks) - invasions:,} losses from the source {section.source}."
        + (
            " At times no step was possible, so there are fewer than asked for."
            if invasions < section.invasions
            else ""
        )
        + f"\nThe entry pressures are in {field_file}."
    )
