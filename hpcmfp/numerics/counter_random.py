"""Random numbers as a pure function of (seed, stream, member, counter), so no order of work can change them."""

from enum import IntEnum

import numpy as np

from hpcmfp.numerics.jit import inline, kernel


class Stream(IntEnum):
    """Independent uses of one seed. A simulated movie's field is never among those that score it."""

    FIELDS = 0
    ORDERINGS = 1
    SIMULATED_FIELD = 2
    SIMULATED_STEPS = 3
    CHAINS = 4
    PERTURBATIONS = 5
    DESIGNS = 6


def stream_key(seed: int, stream: Stream) -> np.uint64:
    return np.random.SeedSequence([seed, int(stream)]).generate_state(1, np.uint64)[0]


@inline
def subkey(key: np.uint64, counter: int) -> np.uint64:
    """Output number `counter` of the SplitMix64 generator started at `key`."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(key: np.uint64, counter: int) -> float:
    """A uniform number strictly between 0 and 1."""
    return (np.int64(subkey(key, counter) >> np.uint64(12)) + 0.5) * 2.0**-52


@inline
def next_uniform(state: np.ndarray) -> float:
    """The next number of the sequence whose key is state[0], which it advances."""
    value = uniform(state[0], 0)
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return value


@kernel
def member_keys(key: np.uint64, members: np.ndarray) -> np.ndarray:
    keys = np.empty(len(members), np.uint64)
    for i in range(len(members)):
        keys[i] = subkey(key, members[i])
    return keys


def uniform_table(key: np.uint64, members: np.ndarray, columns: int) -> np.ndarray:
    """As (member, column). It is no kernel, so that a Markov study need not start numba."""
    return uniform(subkey(key, members[:, None]), np.arange(columns))  # type: ignore[arg-type, return-value]
