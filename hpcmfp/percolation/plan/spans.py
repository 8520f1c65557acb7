"""Store a long series of similar sets of sites in space that follows the changes between them.

Similar sets are chained into *tracks* and given consecutive positions, so that a site's
stay in a track is one *span* of positions.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import kernel

_SITE, _TRACK, _START, _STOP = range(4)
_VISITS, _SIZE = range(2)


class Spans(NamedTuple):
    """Site `sites[i]` is in every set from position `starts[i]` up to `stops[i]`. Sorted by start."""

    sites: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@kernel
def _follow(
    starts: np.ndarray,
    sites: np.ndarray,
    span_at: np.ndarray,
    spans: np.ndarray,
    tracks: np.ndarray,
    sets: np.ndarray,
    counts: np.ndarray,
) -> None:
    for group in range(len(starts) - 1):
        members = sites[starts[group] : starts[group + 1]]
        track, lead = 0, 0
        for site in members:  # a majority vote on the track to continue
            if lead == 0:
                track = spans[span_at[site], _TRACK]
            lead += 1 if spans[span_at[site], _TRACK] == track else -1
        staying = 0
        for site in members:
            staying += spans[span_at[site], _TRACK] == track and spans[span_at[site], _STOP] == tracks[track, _VISITS]
        if track == 0 or 2 * staying <= tracks[track, _SIZE]:
            track = counts[1]
            counts[1] += 1
        visit = tracks[track, _VISITS]
        for site in members:
            span = span_at[site]
            if spans[span, _TRACK] != track or spans[span, _STOP] != visit:
                span = span_at[site] = counts[0]
                counts[0] += 1
                spans[span, _SITE], spans[span, _TRACK], spans[span, _START] = site, track, visit
            spans[span, _STOP] = visit + 1
        tracks[track, _VISITS], tracks[track, _SIZE] = visit + 1, len(members)
        sets[counts[2], 0], sets[counts[2], 1] = track, visit
        counts[2] += 1


def _with_room(table: np.ndarray, rows: int) -> np.ndarray:
    return table if rows <= len(table) else np.pad(table, ((0, rows), (0, 0)))


class SpanBuilder:
    def __init__(self, site_count: int) -> None:
        self._span_at = np.zeros(site_count, np.int32)  # span 0 and track 0 stand for none
        self._spans, self._tracks, self._sets = (np.zeros((1, width), np.int32) for width in (4, 2, 2))
        self._counts = np.array([1, 1, 0])

    def add(self, starts: np.ndarray, sites: np.ndarray) -> slice:
        """Add the disjoint sets `sites[starts[i]:starts[i + 1]]`. Returns their numbers."""
        spans, tracks, sets = self._counts.tolist()
        added = len(starts) - 1
        self._spans = _with_room(self._spans, spans + int(starts[-1]))
        self._tracks = _with_room(self._tracks, tracks + added)
        self._sets = _with_room(self._sets, sets + added)
        _follow(starts, sites, self._span_at, self._spans, self._tracks, self._sets, self._counts)
        return slice(sets, sets + added)

    def finish(self) -> tuple[Spans, np.ndarray]:
        """The spans, and the position of each set."""
        visits = self._tracks[:, _VISITS].astype(np.int64)
        track_start = np.cumsum(visits) - visits
        sites, tracks, starts, stops = self._spans[1 : self._counts[0]].T
        starts, stops = starts + track_start[tracks], stops + track_start[tracks]
        order = np.argsort(starts, kind="stable")
        set_tracks, set_visits = self._sets[: self._counts[2]].T
        return Spans(sites[order].astype(np.int64), starts[order], stops[order]), track_start[set_tracks] + set_visits
