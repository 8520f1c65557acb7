"""Store a long series of similar sets of sites in space that follows the changes between them.

Similar sets are chained into *tracks* and given consecutive positions, so that a site's stay in a track is one
*span* of positions.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.numerics.jit import inline, kernel
from hpcmfp.numerics.records import record_type
from hpcmfp.percolation.plan.contraction import Groups

_SPAN = record_type(site=np.int32, track=np.int32, start=np.int32, stop=np.int32)  # positions within the track
_TRACK = record_type(length=np.int32, last_size=np.int32)  # its count of sets, and the size of the latest
_SET = record_type(track=np.int32, position=np.int32)
_COUNTS = record_type(spans=np.int64, tracks=np.int64, sets=np.int64)


class Spans(NamedTuple):
    """Site `sites[i]` is in every set from position `starts[i]` up to `stops[i]`. Sorted by start."""

    sites: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@inline
def _track_to_continue(members: np.ndarray, span_at: np.ndarray, spans: np.ndarray, tracks: np.ndarray) -> int:
    """The track that most of the sites were last in, if they are most of its latest set; or else 0."""
    track = lead = 0
    for site in members:  # Boyer and Moore's majority vote
        if lead == 0:
            track = spans[span_at[site]].track
        lead += 1 if spans[span_at[site]].track == track else -1
    staying = 0
    for site in members:
        span = spans[span_at[site]]
        staying += span.track == track and span.stop == tracks[track].length
    return track if 2 * staying > tracks[track].last_size else 0


@kernel
def _follow(
    added: Groups, span_at: np.ndarray, spans: np.ndarray, tracks: np.ndarray, sets: np.ndarray, all_counts: np.ndarray
) -> None:
    counts = all_counts[0]
    for group in range(len(added.starts) - 1):
        members = added.values[added.starts[group] : added.starts[group + 1]]
        track = _track_to_continue(members, span_at, spans, tracks)
        if track == 0:
            track = counts.tracks
            counts.tracks += 1
        position = tracks[track].length
        for site in members:
            span = spans[span_at[site]]
            if span.track != track or span.stop != position:
                span_at[site] = counts.spans
                span = spans[counts.spans]
                counts.spans += 1
                span.site = site
                span.track = track
                span.start = position
            span.stop = position + 1
        tracks[track].length += 1
        tracks[track].last_size = len(members)
        sets[counts.sets].track = track
        sets[counts.sets].position = position
        counts.sets += 1


def _with_room(table: np.ndarray, rows: int) -> np.ndarray:
    return table if rows <= len(table) else np.concatenate([table, np.zeros(rows, table.dtype)])


class SpanBuilder:
    def __init__(self, site_count: int) -> None:
        self._span_at = np.zeros(site_count, np.int32)  # span 0 and track 0 stand for none
        self._spans = np.zeros(1, _SPAN)
        self._tracks = np.zeros(1, _TRACK)
        self._sets = np.zeros(1, _SET)
        self._counts = np.zeros(1, _COUNTS)
        self._counts["spans"] = self._counts["tracks"] = 1

    def add(self, added: Groups) -> slice:
        """Add disjoint sets of sites. Returns their numbers."""
        spans, tracks, sets = self._counts.item()
        count = len(added.starts) - 1
        self._spans = _with_room(self._spans, spans + int(added.starts[-1]))
        self._tracks = _with_room(self._tracks, tracks + count)
        self._sets = _with_room(self._sets, sets + count)
        _follow(added, self._span_at, self._spans, self._tracks, self._sets, self._counts)
        return slice(sets, sets + count)

    def finish(self) -> tuple[Spans, np.ndarray]:
        """The spans, and the position of each set."""
        spans = self._spans[1 : self._counts[0]["spans"]]
        sets = self._sets[: self._counts[0]["sets"]]
        lengths = self._tracks["length"].astype(np.int64)
        track_starts = np.cumsum(lengths) - lengths
        starts = spans["start"] + track_starts[spans["track"]]
        stops = spans["stop"] + track_starts[spans["track"]]
        order = np.argsort(starts, kind="stable")
        ordered = Spans(spans["site"][order].astype(np.int64), starts[order], stops[order])
        return ordered, track_starts[sets["track"]] + sets["position"]
