"""A binary movie, held as its first frame and the blocks that change, so its size follows the events."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.percolation.lattice import Lattice

MAX_EVENTS = 20_000_000


@dataclass(frozen=True)
class Movie:
    """A movie of gas and water, held as its first frame and the blocks that change. Make one with `from_frames`.

    Gap g leads from frame g to frame g + 1. Its events are `starts[g]:starts[g + 1]` of `blocks` and `invades`.
    """

    shape: tuple[int, ...]
    initial: np.ndarray  # the blocks that hold gas in the first frame
    starts: np.ndarray
    blocks: np.ndarray
    invades: np.ndarray  # False where the block is lost to water
    first_frame: int = 0  # its number in the user's file

    @classmethod
    def from_frames(cls, frames: Iterable[np.ndarray], first_frame: int = 0) -> Self:
        """Make a movie from its frames, of which only two are in memory at a time.

        Args:
            frames: Boolean arrays of one shape that are true for gas, or one array with time first.
            first_frame: The number by which messages call the first frame.
        """
        stream = iter(frames)
        before = np.asarray(next(stream), bool)
        initial, starts = np.flatnonzero(before), [0]
        blocks, invades = [np.empty(0, np.int64)], [np.empty(0, bool)]
        for frame in stream:
            after = np.asarray(frame, bool)
            blocks.append(np.flatnonzero(before != after))
            invades.append(after.flat[blocks[-1]])
            starts.append(starts[-1] + len(blocks[-1]))
            if starts[-1] > MAX_EVENTS:
                raise InputError(
                    f"By frame {first_frame + len(starts) - 1} the movie is over the limit of {MAX_EVENTS:,} "
                    "changed blocks. Check that time is its first axis, or coarsen it."
                )
            before = after
        return cls(
            before.shape, initial, np.array(starts), np.concatenate(blocks), np.concatenate(invades), first_frame
        )

    @property
    def gaps(self) -> int:
        """The number of gaps, which is one less than the number of frames."""
        return len(self.starts) - 1

    @property
    def event_gaps(self) -> np.ndarray:
        """The gap of each event."""
        return np.repeat(np.arange(self.gaps), np.diff(self.starts))

    @property
    def shrinks(self) -> bool:
        return 2 * int(self.invades.sum()) < len(self.invades)

    def counts(self, invasions: bool) -> np.ndarray:
        """Of invasions, or of losses, in each gap."""
        return np.bincount(self.event_gaps[self.invades == invasions], minlength=self.gaps)

    def changed(self, gap: int, invasions: bool) -> np.ndarray:
        """The blocks that are invaded, or lost, in that gap."""
        events = slice(*self.starts[gap : gap + 2])
        return self.blocks[events][self.invades[events] == invasions]

    def frame_after(self, gap: int) -> int:
        return self.first_frame + gap + 1

    def frames(self) -> Iterator[np.ndarray]:
        """Yield each frame in turn, as a boolean array that is true for gas."""
        frame = np.zeros(self.shape, bool)
        frame.flat[self.initial] = True
        yield frame.copy()
        for start, stop in pairwise(self.starts):
            frame.flat[self.blocks[start:stop]] = self.invades[start:stop]
            yield frame.copy()

    def last_frame(self) -> np.ndarray:
        frame = np.zeros(self.shape, bool)
        frame.flat[self.initial] = True
        changed, latest = np.unique(self.blocks[::-1], return_index=True)
        frame.flat[changed] = self.invades[::-1][latest]
        return frame

    def arrival_frames(self) -> np.ndarray:
        """For each block, how many frames after the first it first holds gas; NaN for never."""
        arrival = np.full(self.shape, np.nan)
        blocks, first = np.unique(self.blocks[self.invades], return_index=True)
        arrival.flat[blocks] = 1 + self.event_gaps[self.invades][first]
        arrival.flat[self.initial] = 0
        return arrival

    def to_array(self) -> np.ndarray:
        """All the frames as one boolean array, with time first."""
        return np.stack(list(self.frames()))

    def digest(self) -> str:
        """SHA-256 of the content, whatever the format of its file."""
        parts = (self.shape, len(self.initial), self.gaps, self.initial, self.starts, self.blocks)
        return hashlib.sha256(b"".join(np.asarray(part, "<i8").tobytes() for part in parts)).hexdigest()

    def on(self, lattice: Lattice) -> Self:
        """The movie as the model sees it: sources hold gas in every frame, and solid blocks never do."""
        if self.shape != lattice.shape:
            raise InputError(f"The frames have the shape {self.shape}, but the lattice has {lattice.shape}.")
        for blocks, gaps in (self.initial, np.full(len(self.initial), -1)), (self.blocks, self.event_gaps):
            for clash in np.flatnonzero(lattice.solid.flat[blocks])[:1]:
                raise InputError(
                    f"Frame {self.frame_after(gaps[clash])} has gas in the solid block "
                    f"{lattice.position(blocks[clash])}. Correct the solid mask (True means solid) or the movie."
                )
        kept = ~np.isin(self.blocks, lattice.sources)
        starts = np.concatenate([[0], np.cumsum(kept)])[self.starts]
        initial = np.union1d(self.initial, lattice.sources)
        return type(self)(self.shape, initial, starts, self.blocks[kept], self.invades[kept], self.first_frame)
