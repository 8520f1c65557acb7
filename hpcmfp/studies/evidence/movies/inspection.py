"""`hpcmfp inspect`: a movie, or a study's config, to what is in the movie."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcmfp.config import load
from hpcmfp.errors import InputError
from hpcmfp.percolation import Movie
from hpcmfp.percolation.inspection import Inspection
from hpcmfp.percolation.plan.problems import Cause
from hpcmfp.readers.movies.arrays import read_extra
from hpcmfp.studies.evidence.sections.config import EvidenceConfig
from hpcmfp.studies.evidence.sections.model import expand_candidates
from hpcmfp.studies.evidence.sections.movie import UNKNOWN_SOURCE, MovieSection, ReadMovie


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


def _light(read: ReadMovie) -> dict[str, Any] | None:
    """None for a mask, and for footage whose light never varies or does not show."""
    lamp = read.reader.lamp
    if lamp is None or np.allclose(lamp.levels, 1, atol=1e-4):
        return None
    return {
        "levels": np.round(lamp.levels, 4).tolist(),
        "dark_frames": (lamp.dark_frames + read.filmed.first_frame).tolist(),
    }


def inspect(path: Path, settings: Sequence[str] = ()) -> list[tuple[Inspection, ReadMovie, dict[str, Any]]]:
    """For each movie: its inspection, how it was read, and an account of both as JSON.

    Events and problems are those of the movie as it was filmed, unless `movie.persistence` is set.
    """
    raw = load(
        path if path.suffix.lower() == ".toml" else {"movie": {"path": path, "source": UNKNOWN_SOURCE}}, settings
    )
    if "movie" not in raw:
        raise InputError(f"{path} has no [movie] to inspect.")
    config = EvidenceConfig.of(raw)
    return [_inspect(config, section) for section in config.movie]


def _inspect(config: EvidenceConfig, section: MovieSection) -> tuple[Inspection, ReadMovie, dict[str, Any]]:
    origin = "as given"
    read = section.read()
    if section.source == UNKNOWN_SOURCE:
        section.source, origin = _likely_source(section, read.filmed)
    lattice = read.lattice(config.fields.fields(config.seed))
    neighbours = expand_candidates(config.model)[0].model.neighbours
    movie = read.movie if section.persistence else read.filmed
    found = Inspection.of(movie, lattice, neighbours)
    scored = found if movie is read.movie else Inspection.of(read.movie, lattice, neighbours)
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
        read,
        {
            "name": section.path.name,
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
            "flicker": read.flicker.summary()
            | {
                "by_gap": read.flicker.by_gap.tolist(),
                "is_in_events": scored is not found,
                "gaps_with_problems": len({problem.frame for problem in scored.problems}),
            },
            "light": _light(read),
        },
    )
