"""Work on every field of a named tuple of `Lanes` at once."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from hpcmfp.numerics.lanes import MATH_FLAGS


def _fieldwise(context: Any, builder: Any, bundle: Any, emit: Callable[..., Any], *values: Any) -> Any:
    fields = zip(*(cgutils.unpack_tuple(builder, value) for value in values), strict=True)
    return context.make_tuple(builder, bundle, [emit(*field) for field in fields])


@intrinsic
def plus(_: Any, base: Any, factor: Any, other: Any) -> Any:
    """plus(base, factor, other): base + factor * other, where the factor is `Lanes`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def emit(left: Any, right: Any) -> Any:
            return builder.fadd(left, builder.fmul(values[1], right, flags=MATH_FLAGS), flags=MATH_FLAGS)

        return _fieldwise(context, builder, base, emit, values[0], values[2])

    return (base(base, factor, other), lower) if base == other and factor == base.dtype else None


@intrinsic
def times(_: Any, left: Any, right: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _fieldwise(context, builder, left, lambda *pair: builder.fmul(*pair, flags=MATH_FLAGS), *values)

    return (left(left, right), lower) if left == right else None


@intrinsic
def choose(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`where`, for bundles."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _fieldwise(context, builder, chosen, lambda *pair: builder.select(values[0], *pair), *values[1:])

    return (chosen(mask, chosen, otherwise), lower) if chosen == otherwise else None
