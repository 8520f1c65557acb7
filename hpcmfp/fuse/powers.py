"""The powers and logistic curves that take much of a step's time.

At ordinary tolerances they are found in single precision, to about a millionth: eight lanes then fill one AVX2
register, and the series are half as long. Stores and fluxes stay in double precision, so no water is lost.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from hpcmfp.numerics.jit import inline, routine
from hpcmfp.numerics.lanes import LANES, Lanes
from hpcmfp.numerics.vector_math import exp, ln

EXACT_BELOW = 1e-5  # the tolerance

_SINGLES = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS, _BIAS = 23, 127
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

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def _emit(self, instruction: str, *values: Any) -> Any:
        vectors = [_SINGLES([value] * LANES) if isinstance(value, float) else value for value in values]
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
        builder, places = self.builder, _BITS([_MANTISSA_BITS] * LANES)
        bits = builder.bitcast(x, _BITS)
        exponent = builder.ashr(builder.sub(bits, _BITS([_ROOT_HALF] * LANES)), places)
        excess = self.plus(builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), _SINGLES), -1.0)
        return self.plus(self.times(excess, self.polynomial(excess, _LOG2_OVER_X)), builder.sitofp(exponent, _SINGLES))

    def exp2(self, x: Any) -> Any:
        builder = self.builder
        for order, limit in ("<", _MOST_EXPONENT), (">", -_MOST_EXPONENT):
            bound = _SINGLES([limit] * LANES)
            x = builder.select(builder.fcmp_ordered(order, x, bound), x, bound)
        shifted = self.plus(x, _ROUNDER)
        fraction = self.polynomial(self._emit("fsub", x, self.plus(shifted, -_ROUNDER)), _EXP2)
        exponent = builder.shl(builder.bitcast(shifted, _BITS), _BITS([_MANTISSA_BITS] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(fraction, _BITS), exponent), _SINGLES)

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
def logistic(x: Lanes, exact: bool) -> Lanes:
    """For x above -700."""
    return _exact_logistic(x) if exact else _quick_logistic(x)
