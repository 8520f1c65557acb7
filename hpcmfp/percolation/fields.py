"""Ensembles of entry-pressure fields."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcmfp.errors import InputError
from hpcmfp.numerics.counter_random import Stream, member_keys, stream_key
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation.lattice import Lattice
from hpcmfp.percolation.model import LEAST_PORE_SIZE_INDEX, Medium
from hpcmfp.percolation.priors import BrooksCorey, Lognormal, Prior, draw_member, draw_members

_BLOCKS_AT_ONCE = 2**18  # bounds the memory that drawing a whole field takes
_PRESSURE = 1e-30, 1e30, "a positive value in cm of water, or inf for a solid block"
_LIMITS = {
    "entry_pressure": _PRESSURE,
    "displacement_pressure": _PRESSURE,
    "pore_size_index": (LEAST_PORE_SIZE_INDEX, 1e30, f"a finite value of at least {LEAST_PORE_SIZE_INDEX}"),
}


class Layers(NamedTuple):
    """Sand whose Brooks-Corey parameters differ from place to place. Each is an array of the lattice's shape.

    With a map of `labels` that count from 0, write `Layers(np.take([3, 15], labels), np.take([5.6, 2], labels))`.

    Args:
        displacement_pressure: Each block's P_d, in cm of water.
        pore_size_index: Each block's λ.
    """

    displacement_pressure: np.ndarray
    pore_size_index: np.ndarray


@dataclass(frozen=True)
class Fields:
    """A distribution of entry-pressure fields, whose draws are numbered from 0.

    Args:
        entry_pressure: A known field, in cm of water. Without one, fields are drawn from the Brooks-Corey prior.
        noise: The sd of the logarithm of the noise that multiplies a known field. With 0, the field is fixed.
        seed: With a draw's number, it fixes that draw.
        stream: Keeps the draws for different purposes independent under one seed.
        layers: Brooks-Corey parameters for each block, which take the place of the model's.
    """

    entry_pressure: np.ndarray | None = None
    noise: float = 0.0
    seed: int = 0
    stream: Stream = Stream.FIELDS
    layers: Layers | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.entry_pressure is not None and self.layers is not None:
            raise InputError("Give either a known entry_pressure or layers, but not both.")

    @property
    def fixed(self) -> bool:
        return self.entry_pressure is not None and self.noise == 0

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Those that were given, by name. If there are any, the model's Brooks-Corey parameters have no effect."""
        if self.entry_pressure is not None:
            return {"entry_pressure": self.entry_pressure}
        return {name: np.asarray(values) for name, values in self.layers._asdict().items()} if self.layers else {}

    @property
    def solid(self) -> np.ndarray | None:
        """Where a given pressure is inf. It is None if no array was given."""
        return next(map(np.isposinf, self.arrays.values()), None)

    def check(self, lattice: Lattice) -> None:
        for name, values in self.arrays.items():
            if values.shape != lattice.shape:
                given = "map of layers" if self.layers else "field"
                raise InputError(
                    f"The {given} has the shape {values.shape}, but a frame has {lattice.shape}. "
                    "Give one value for each block, as the frames are after any cropping and coarsening."
                )
            least, most, advice = _LIMITS[name]
            for block in np.flatnonzero(~((values >= least) & (values <= most) | lattice.solid))[:1]:
                raise InputError(
                    f"The {name.replace('_', ' ')} of block {lattice.position(block)} is {values.flat[block]}. "
                    f"Give {advice}."
                )

    def prior(self, medium: Medium, blocks: np.ndarray) -> Prior:
        """Of these blocks."""
        if self.entry_pressure is not None:
            return Lognormal(self.entry_pressure, np.array(self.noise)).at(blocks)
        sand = self.layers or medium
        with np.errstate(divide="ignore"):  # a solid block may hold anything
            return BrooksCorey(np.asarray(sand.displacement_pressure), np.divide(1, sand.pore_size_index)).at(blocks)

    @cached_property
    def _key(self) -> np.uint64:
        return stream_key(self.seed, self.stream)

    def keys(self, members: np.ndarray) -> np.ndarray:
        return member_keys(self._key, members)

    def draw(self, medium: Medium, blocks: np.ndarray, members: np.ndarray) -> np.ndarray:
        """P_e as (batch, block, lane), for a multiple of LANES members."""
        prior = self.prior(medium, blocks)
        drawn = np.empty((len(members) // LANES, len(blocks), LANES))
        draw_members(prior.family, prior.scale, prior.spread, blocks, self.keys(members), drawn)
        return drawn

    def moments(self, medium: Medium, lattice: Lattice) -> np.ndarray:
        """The mean and the sd of every block's P_e; NaN in solid blocks."""
        moments = np.full((2, *lattice.shape), np.nan)
        moments[:, ~lattice.solid] = self.prior(medium, np.flatnonzero(~lattice.solid)).moments()
        return moments

    def member(self, medium: Medium, lattice: Lattice, member: int) -> np.ndarray:
        """One whole field of entry pressures in cm of water, with inf in solid blocks.

        Args:
            medium: A model's `medium`, which holds the Brooks-Corey parameters.
            lattice: The grid to fill.
            member: The number of the draw.
        """
        self.check(lattice)
        pressures = np.full(lattice.solid.size, np.inf)
        blocks = np.flatnonzero(~lattice.solid)
        key = self.keys(np.array([member]))[0]
        for piece in np.array_split(blocks, 1 + len(blocks) // _BLOCKS_AT_ONCE):
            padded = np.pad(piece, (0, -len(piece) % LANES), "edge")
            prior = self.prior(medium, padded)
            pressures[padded] = draw_member(prior.family, prior.scale, prior.spread, padded, key)
        return pressures.reshape(lattice.shape)
