"""`hpcmfp inspect`: a movie, or a study's config, to what is in the movie."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.config import load, validate
from hpcmfp.errors import InputError
from hpcmfp.percolation import Movie
from hpcmfp.percolation.inspection import Inspection
from hpcmfp.percolation.plan.problems import Cause
from hpcmfp.readers.movies.arrays import read_extra
from hpcmfp.readers.movies.movies import MovieReader
from hpcmfp.studies.evidence.movie_section import UNKNOWN_SOURCE, MovieSection
from hpcmfp.studies.evidence.percolation_config import expand_models
from hpcmfp.studies.evidence.percolation_problem import EvidenceConfig


def _likely_source(section: MovieSection, movie: Movie) -> tuple[Any, str]:
    """A source for a movie that came without one, and where it is from."""
    moved = section.crop or section.coarsen > 1 or section.flip or section.transpose
    if not moved and (stored := read_extra(section.path, "source")) is not None:
        return stored.tolist(), "from the file"
    # The block that holds gas in most frames; among equals, the one nearest their centre.
    frames_in_gas = np.zeros(np.prod(movie.shape))
    frames_in_gas[movie.initial] = movie.gaps + 1
    np.add.at(frames_in_gas, movie.blocks, np.where(movie.invades, 1, -1) * (movie.gaps - movie.event_gaps))
    longest = np.transpose(np.unravel_index(np.flatnonzero(frames_in_gas == frames_in_gas.max()), movie.shape))
    nearest = np.square(longest - longest.mean(axis=0)).sum(axis=1).argmin()
    return longest[nearest].tolist(), "a guess: it holds gas longest. Set it with --source"


def inspect(path: Path, settings: Sequence[str] = ()) -> tuple[Inspection, MovieReader, dict[str, Any]]:
    """The inspection, how the movie was read, and an account of both as JSON."""
    raw = load(
        path if path.suffix.lower() == ".toml" else {"movie": {"path": path, "source": UNKNOWN_SOURCE}}, settings
    )
    if "movie" not in raw:
        raise InputError(f"{path} has no [movie] to inspect.")
    config = validate(EvidenceConfig, raw)
    section, origin = config.movie, "as given"
    read = section.read()
    movie = read.movie
    if section.source == UNKNOWN_SOURCE:
        section.source, origin = _likely_source(section, movie)
    found = Inspection.of(
        movie,
        read.lattice(config.fields.fields(config.seed)),
        expand_models(config.model)[0].neighbours,
    )
    invasions, losses = found.movie.counts(True), found.movie.counts(False)

    def gaps_where(chosen: np.ndarray, invaded: bool) -> list[dict[str, Any]]:
        return [
            {"frame": movie.frame_after(gap), "blocks": found.lattice.positions(found.movie.changed(gap, invaded))}
            for gap in np.flatnonzero(chosen).tolist()
        ]

    def caused_by(*causes: Cause) -> list[dict[str, Any]]:
        return [problem._asdict() for problem in found.problems if problem.cause in causes]

    return (
        found,
        read.reader,
        {
            "shape": movie.shape,
            "frames": [movie.first_frame, movie.first_frame + movie.gaps],
            "notes": read.reader.notes,
            "source": section.source,
            "source_origin": origin,
            "invasions": invasions.tolist(),
            "losses": losses.tolist(),
            "problems": {
                "non_atomic": gaps_where(invasions > 1, True),
                "reinvasion": gaps_where(losses > 0, False),
                "detached_invasion": caused_by(Cause.DETACHED_INVASION),
                "net_loss": caused_by(Cause.NET_LOSS),
                "unreachable_loss": caused_by(Cause.DETACHED_LOSS, Cause.NO_ORDERING),
            },
            "longest_window": found.window,
        },
    )
