"""Store a long series of similar sets of sites in space that follows the changes between them.

Each set is a *slot*. Similar slots are chained into *tracks* and given consecutive positions, so that a site's
stay in a track is one *span* of positions.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import kernel

_SITE, _TRACK, _START, _STOP = range(4)
_VISITS, _SIZE = range(2)


class Spans(NamedTuple):
    """Site `sites[i]` is in every slot from position `starts[i]` up to `stops[i]`. Sorted by start."""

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
    slots: np.ndarray,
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
        slots[counts[2], 0], slots[counts[2], 1] = track, visit
        counts[2] += 1


def _with_room(table: np.ndarray, rows: int) -> np.ndarray:
    return table if rows <= len(table) else np.pad(table, ((0, rows), (0, 0)))


class SpanBuilder:
    def __init__(self, site_count: int) -> None:
        self._span_at = np.zeros(site_count, np.int32)  # span 0 and track 0 stand for none
        self._spans, self._tracks, self._slots = (np.zeros((1, width), np.int32) for width in (4, 2, 2))
        self._counts = np.array([1, 1, 0])

    def add(self, starts: np.ndarray, sites: np.ndarray) -> slice:
        """Add the disjoint sets `sites[starts[i]:starts[i + 1]]`. Returns the numbers of their slots."""
        spans, tracks, slots = self._counts.tolist()
        sets = len(starts) - 1
        self._spans = _with_room(self._spans, spans + int(starts[-1]))
        self._tracks = _with_room(self._tracks, tracks + sets)
        self._slots = _with_room(self._slots, slots + sets)
        _follow(starts, sites, self._span_at, self._spans, self._tracks, self._slots, self._counts)
        return slice(slots, slots + sets)

    def finish(self) -> tuple[Spans, np.ndarray]:
        """The spans, and the position of each slot."""
        visits = self._tracks[:, _VISITS].astype(np.int64)
        track_start = np.cumsum(visits) - visits
        sites, tracks, starts, stops = self._spans[1 : self._counts[0]].T
        starts, stops = starts + track_start[tracks], stops + track_start[tracks]
        order = np.argsort(starts, kind="stable")
        slot_tracks, slot_visits = self._slots[: self._counts[2]].T
        return Spans(sites[order].astype(np.int64), starts[order], stops[order]), track_start[slot_tracks] + slot_visits
