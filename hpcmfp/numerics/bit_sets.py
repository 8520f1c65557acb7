"""Sets of small integers as rows of 64-bit words, for kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from hpcmfp.numerics.jit import inline, unsigned

WORD_BITS = 64


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@inline
def first_bits(count: int) -> int:
    """A word with so many of its lowest bits set, as far as it can."""
    return -1 if count >= WORD_BITS else (1 << max(count, 0)) - 1


@inline
def has(words: np.ndarray, member: int) -> bool:
    return (words[unsigned(member >> 6)] >> (member & 63)) & 1 != 0


@inline
def add(words: np.ndarray, member: int) -> None:
    words[unsigned(member >> 6)] |= 1 << (member & 63)


@inline
def discard(words: np.ndarray, member: int) -> None:
    words[unsigned(member >> 6)] &= ~(1 << (member & 63))


@inline
def pop(word: int, index: int) -> tuple[int, int]:
    """The lowest member in word number `index`, and the word without it."""
    return WORD_BITS * index + trailing_zeros(word), word & (word - 1)


@inline
def clear(words: np.ndarray, count: int) -> None:
    for index in range(count):
        words[unsigned(index)] = 0


@inline
def copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for index in range(count):
        target[unsigned(index)] = source[unsigned(index)]


@inline
def unite(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for index in range(count):
        target[unsigned(index)] |= source[unsigned(index)]


@inline
def any_member(words: np.ndarray, count: int) -> bool:
    union = 0
    for index in range(count):
        union |= words[unsigned(index)]
    return union != 0
