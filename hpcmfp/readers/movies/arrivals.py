"""A map of when gas reaches each block, as a movie."""

from pathlib import Path

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.percolation.movie import Movie

MAX_FRAMES = 2_000_000


def _refuse_unnamed_marks(times: np.ndarray, path: Path) -> None:
    """Programs also mark "never" with 0, or with a large number."""
    values, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    marked = counts.sum() < times.size
    for end in (0, -1)[: len(values)]:
        if end == 0:
            suspect = values[0] == 0 and counts[0] > max(marked * times.size / 10, 1)
        else:
            apart = values[-1] > 2 * values[-2] + 10
            suspect = apart or (not marked and counts[-1] > counts[:-1].max())
        if suspect:
            raise InputError(
                f"In {path}, {counts[end]:,} pixels hold {values[end]:.15g}, which may be a time, or may mark "
                f"those that gas never reaches. Set movie.never = {values[end]:.15g} if it is a mark, or else to []."
            )


def arrival_times(values: np.ndarray, never: list[float] | None, path: Path) -> np.ndarray:
    """With inf where gas never arrives: at NaN, negative values and those of `never`."""
    marks = np.array(never or [], values.dtype if values.dtype.kind == "f" else float)
    times = np.where((values >= 0) & ~np.isin(values, marks), values.astype(float), np.inf)
    if never is None:
        _refuse_unnamed_marks(times, path)
    return times


def arrival_movie(times: np.ndarray, sources: np.ndarray | None, path: Path) -> tuple[Movie, str]:
    """Also returns a note on how its frames are numbered."""
    blocks = np.flatnonzero(np.isfinite(times))
    blocks = blocks[np.argsort(times.flat[blocks], kind="stable")]
    values, ranks = np.unique(times.flat[blocks], return_inverse=True)
    if len(values) < 2:
        raise InputError(f"{path} holds fewer than two arrival times. If it is a movie, remove movie.arrival.")
    numbered = (values == np.rint(values)).all() and values[-1] < MAX_FRAMES
    frames = times.flat[blocks].astype(int) if numbered else ranks
    # A map may count the inlet as its first step, or leave it out. In that case, the first invasion is scored too.
    from_inlet = sources is not None and not np.isin(blocks[ranks == 0], sources).any()
    frames += from_inlet and frames[0] == 0
    first = int(frames[0]) - from_inlet
    if frames[-1] - first >= MAX_FRAMES:
        raise InputError(f"{path} is over the limit of {MAX_FRAMES:,} different arrival times. Round them.")
    ends = np.searchsorted(frames, np.arange(first, frames[-1] + 1), side="right")
    events = blocks[ends[0] :]
    movie = Movie(times.shape, blocks[: ends[0]], ends - ends[0], events, np.ones(len(events), bool), first)
    steps = "Each step of 1" if numbered else "Each different time"
    start = "The frame before holds only the source." if from_inlet else "It is given, not scored."
    return movie, f"{steps} in the map is a frame, and the earliest, {values[0]:g}, is frame {frames[0]}. {start}"
