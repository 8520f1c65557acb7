"""Elementary functions of `Lanes`, accurate to about 1e-15. numba's own are scalar."""

from math import factorial, inf, log, pi
from math import sqrt as scalar_sqrt

from hpcmfp.numerics.jit import inline
from hpcmfp.numerics.lanes import Lanes, or_bits, polynomial, shift_bits, splat, where

_LN2 = log(2)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # an integer times the high part is exact
_SQRT2 = scalar_sqrt(2)
_UNIT_ULP = 2.0**52  # adding it leaves a number's integer part in the low bits
_BIAS = 1023
_SMALLEST_EXPONENT = -708.0

_ATANH_SERIES = tuple(2 / (2 * n + 1) for n in range(10))
_EXPM1_SERIES = tuple(1 / factorial(n + 1) for n in range(12))
_SINE_SERIES = tuple((-1) ** n / factorial(2 * n + 1) for n in range(11))


@inline
def minimum(left: Lanes, right: Lanes) -> Lanes:
    return where(left < right, left, right)


@inline
def maximum(left: Lanes, right: Lanes) -> Lanes:
    return where(left > right, left, right)


@inline
def _binary_exponent(x: Lanes) -> Lanes:
    return or_bits(shift_bits(x, -52), _UNIT_ULP) - (_UNIT_ULP + _BIAS)


@inline
def binary_scale(x: Lanes) -> tuple[Lanes, Lanes]:
    """(n, 2^-n) for x >= 0, so that x 2^-n is exact, and is from 1 to 2 unless x is zero or subnormal."""
    exponent = _binary_exponent(x)
    return exponent, shift_bits((_UNIT_ULP + _BIAS) - exponent, 52)


@inline
def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """(n, m) with x = 2^n m and m within a factor sqrt(2) of 1."""
    exponent = _binary_exponent(x)
    mantissa = or_bits(shift_bits(shift_bits(x, 12), -12), 1.0)
    high = mantissa > _SQRT2
    return where(high, exponent + 1.0, exponent), where(high, mantissa * 0.5, mantissa)


@inline
def _log_from_parts(exponent: Lanes, mantissa_less_one: Lanes) -> Lanes:
    z = mantissa_less_one / (mantissa_less_one + 2.0)
    return z * polynomial(z * z, _ATANH_SERIES) + exponent * _LN2


@inline
def ln(x: Lanes) -> Lanes:
    """The natural logarithm of finite x; -inf for zero and subnormal x."""
    exponent, mantissa = _split(x)
    return where(x > 2.3e-308, _log_from_parts(exponent, mantissa - 1.0), -inf)


@inline
def log1p(x: Lanes) -> Lanes:
    """ln(1 + x) for finite x >= 0."""
    exponent, mantissa = _split(x + 1.0)
    return _log_from_parts(exponent, where(exponent > 0.0, mantissa - 1.0, x))


@inline
def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """(2^n, f) with exp(x) = 2^n (1 + f)."""
    x = maximum(x, splat(_SMALLEST_EXPONENT))
    shifted = x * (1 / _LN2) + (_UNIT_ULP + _BIAS)
    n = shifted - (_UNIT_ULP + _BIAS)
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    return shift_bits(shifted, 52), rest * polynomial(rest, _EXPM1_SERIES)


@inline
def exp(x: Lanes) -> Lanes:
    """exp(x) for x < 709; zero below -708."""
    power, fraction = _exp_parts(x)
    return where(x > _SMALLEST_EXPONENT, power * fraction + power, 0.0)


@inline
def expm1(x: Lanes) -> Lanes:
    """exp(x) - 1 for x < 709."""
    power, fraction = _exp_parts(x)
    return power * fraction + (power - 1.0)


@inline
def cos_pi(x: Lanes) -> Lanes:
    """cos(pi x) for x in [0, 1]."""
    angle = (0.5 - x) * pi
    return angle * polynomial(angle * angle, _SINE_SERIES)
