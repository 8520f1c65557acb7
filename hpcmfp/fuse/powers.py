"""The powers and logistic curves that take much of a step's time.

At ordinary tolerances they are found in single precision, to about a millionth: eight lanes then fill one AVX2
register, and the series are half as long. Stores and fluxes stay in double precision, so no water is lost.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpcmfp.numerics.jit import inline, routine
from hpcmfp.numerics.lanes import LANES, Lanes
from hpcmfp.numerics.vector_math import exp, ln

EXACT_BELOW = 1e-5  # the tolerance

_SINGLES = ir.VectorType(ir.FloatType(), LANES)
_MANTISSA_BITS = 23
_BIAS = 127
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # adding it leaves a number's nearest integer in the low bits
_MOST_EXPONENT = 100.0  # of 2, which keeps clear of overflow and of slow subnormal numbers
_ROOT_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))


def _fitted(function: Callable[[np.ndarray], np.ndarray], degree: int, low: float, high: float) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef.real))


_LOG2_OVER_X = _fitted(lambda x: np.log2(1 + x) / x, 7, math.sqrt(0.5) - 1, math.sqrt(2) - 1)
_EXP2 = [1.0, *_fitted(lambda x: (np.exp2(x) - 1) / x, 5, -0.5, 0.5)]


class _Emitter:
    """Writes the LLVM instructions. Constants are Python numbers."""

    def __init__(self, builder: Any, width: int = LANES) -> None:
        self.builder = builder
        self.singles = ir.VectorType(ir.FloatType(), width)
        self.bits = ir.VectorType(ir.IntType(32), width)

    def _emit(self, instruction: str, *values: Any) -> Any:
        vectors = [self.singles(value) if isinstance(value, float) else value for value in values]
        return getattr(self.builder, instruction)(*vectors, flags=("contract",))

    def times(self, left: Any, right: Any) -> Any:
        return self._emit("fmul", left, right)

    def plus(self, left: Any, right: Any) -> Any:
        return self._emit("fadd", left, right)

    def polynomial(self, x: Any, terms: Sequence[Any]) -> Any:
        """By Estrin's scheme, whose chain of dependent instructions is short."""
        if len(terms) == 1:
            return terms[0]
        pairs = [self.plus(low, self.times(high, x)) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        return self.polynomial(self.times(x, x), [*pairs, *terms[2 * len(pairs) :]])

    def log2(self, x: Any) -> Any:
        builder = self.builder
        places = self.bits(_MANTISSA_BITS)
        bits = builder.bitcast(x, self.bits)
        exponent = builder.ashr(builder.sub(bits, self.bits(_ROOT_HALF)), places)
        excess = self.plus(builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), self.singles), -1.0)
        return self.plus(
            self.times(excess, self.polynomial(excess, _LOG2_OVER_X)), builder.sitofp(exponent, self.singles)
        )

    def exp2(self, x: Any) -> Any:
        builder = self.builder
        for order, limit in ("<", _MOST_EXPONENT), (">", -_MOST_EXPONENT):
            bound = self.singles(limit)
            x = builder.select(builder.fcmp_ordered(order, x, bound), x, bound)
        shifted = self.plus(x, _ROUNDER)
        fraction = self.polynomial(self._emit("fsub", x, self.plus(shifted, -_ROUNDER)), _EXP2)
        exponent = builder.shl(builder.bitcast(shifted, self.bits), self.bits(_MANTISSA_BITS))
        return builder.bitcast(builder.add(builder.bitcast(fraction, self.bits), exponent), self.singles)

    def power(self, base: Any, exponent: Any) -> Any:
        return self.exp2(self.times(exponent, self.log2(base)))

    def logistic(self, x: Any) -> Any:
        return self._emit("fdiv", 1.0, self.plus(self.exp2(self.times(x, -1 / math.log(2))), 1.0))


def _in_single_precision(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = emit(_Emitter(builder), *(builder.fptrunc(value, _SINGLES) for value in values))
        return builder.fpext(found, values[0].type)

    return lower


@intrinsic
def _quick_power(_: Any, base: Any, exponent: Any) -> Any:
    return base(base, exponent), _in_single_precision(_Emitter.power)


def _part(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    """These lanes of two vectors that are laid end to end."""
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


@intrinsic
def _two_quick_powers(_: Any, base: Any, exponent: Any, other_base: Any, other_exponent: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        singles = [builder.fptrunc(value, _SINGLES) for value in values]
        bases = _part(builder, singles[0], singles[2], range(2 * LANES))
        exponents = _part(builder, singles[1], singles[3], range(2 * LANES))
        found = _Emitter(builder, 2 * LANES).power(bases, exponents)
        halves = (_part(builder, found, found, range(start, start + LANES)) for start in (0, LANES))
        doubles = [builder.fpext(half, values[0].type) for half in halves]
        return context.make_tuple(builder, signature.return_type, doubles)

    return types.UniTuple(base, 2)(base, exponent, other_base, other_exponent), lower


@intrinsic
def _quick_logistic(_: Any, x: Any) -> Any:
    return x(x), _in_single_precision(_Emitter.logistic)


@routine
def _exact_power(base: Lanes, exponent: Lanes) -> Lanes:
    return exp(exponent * ln(base))


@routine
def _exact_logistic(x: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(0.0 - x))


@inline
def power(base: Lanes, exponent: Lanes, exact: bool) -> Lanes:
    """For a base from 1e-30 to 1e30."""
    return _exact_power(base, exponent) if exact else _quick_power(base, exponent)


@inline
def two_powers(
    base: Lanes, exponent: Lanes, other_base: Lanes, other_exponent: Lanes, exact: bool
) -> tuple[Lanes, Lanes]:
    """Each instruction of a power waits for the one before, so two that take turns cost little more than one."""
    if exact:
        return _exact_power(base, exponent), _exact_power(other_base, other_exponent)
    return _two_quick_powers(base, exponent, other_base, other_exponent)


@inline
def logistic(x: Lanes, exact: bool) -> Lanes:
    """For x above -700."""
    return _exact_logistic(x) if exact else _quick_logistic(x)
