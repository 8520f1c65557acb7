"""Compile a user's function alone, and call it through a pointer, so that the kernels stay in their disk cache."""

import dis
import inspect
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numba
import numpy as np
from numba.extending import intrinsic

from hpcmfp.errors import InputError, unknown_key_message
from hpcmfp.numerics.jit import kernel
from hpcmfp.percolation.growth.block import AGE, ATTRIBUTES, THRESHOLD, Block

_OPTIONS = {"error_model": "numpy", "boundscheck": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_KNOWN_TO_NUMBA = "numpy", "numba", "scipy", "random"
_CHATTER = "Failed in", "File ", "During"  # how the lines of numba's messages begin that do not give the cause
_POINTER = numba.types.CPointer(numba.float64)

_ENTRY = "lambda values, parameters: 1.0 * weight(Block({attributes}), {parameters})"


class Compiled(NamedTuple):
    address: int
    library: Any  # which holds the code


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _own_function(value: Any) -> FunctionType | None:
    """The plain function, if it is one that the user wrote."""
    function = getattr(value, "py_func", value)
    is_own = isinstance(function, FunctionType) and (function.__module__ or "").split(".")[0] not in _KNOWN_TO_NUMBA
    return function if is_own else None


def _callees(function: FunctionType) -> Iterator[Any]:
    """Whatever it names outside itself, and whatever it may take from a module that it names."""
    names = {line.argval for line in _instructions(function.__code__) if line.opcode in dis.hasname}
    outside = [function.__globals__[name] for name in names if name in function.__globals__]
    outside += [cell.cell_contents for cell in function.__closure__ or ()]
    yield from outside
    for module in filter(inspect.ismodule, outside):
        yield from (vars(module)[name] for name in names if name in vars(module))


def attributes_read(weight: Callable[..., Any]) -> frozenset[str]:
    """Those of a block that the function names, or that the functions which it calls do."""
    functions: list[Any] = [getattr(weight, "py_func", weight)]
    for function in functions:
        functions += {own for own in map(_own_function, _callees(function)) if own and own not in functions}
    lines = (line for function in functions for line in _instructions(function.__code__))
    return frozenset(line.argval for line in lines if line.opname == "LOAD_ATTR") & frozenset(Block._fields)


def _jitted(value: Any, done: dict[FunctionType, Any]) -> Any:
    """A compiled copy of a plain function, which calls compiled copies of its helpers. Other values are kept."""
    if _own_function(value) is not value or value is None:
        return value
    if value not in done:
        namespace = dict(value.__globals__)
        cells = tuple(CellType(cell.cell_contents) for cell in value.__closure__ or ())
        done[value] = numba.njit(**_OPTIONS)(FunctionType(value.__code__, namespace, None, value.__defaults__, cells))
        for line in _instructions(value.__code__):
            if line.opname == "LOAD_GLOBAL" and line.argval in namespace:
                namespace[line.argval] = _jitted(namespace[line.argval], done)
        for cell in cells:
            cell.cell_contents = _jitted(cell.cell_contents, done)
    return done[value]


def _explanation(error: Exception) -> str:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    if unknown := re.search(r"Unknown attribute '(\w+)' of type Block", text):
        return unknown_key_message(unknown[1], Block._fields, "a block").replace("key", "attribute")
    lines = [
        line.strip() for line in (*text.splitlines(), repr(error)) if line.strip() and not line.startswith(_CHATTER)
    ]
    place = re.search(r'File "([^<].*)", line (\d+)', text)
    if not place and ">>> mul(float64" in text:  # the fault is in `_ENTRY`
        return "It must return one number. Is a `return` missing?"
    where = f" at line {place[2]} of {place[1]}" if place else ""
    return (
        f"It does not compile{where}: {lines[0].rstrip('.:')}. A rule must return one number. It may use arithmetic, "
        "`if`, `math`, `numpy`, constants that are numbers or arrays, and other such functions."
    )


@dataclass(frozen=True)
class _Source:
    """Equal for the copies of one function that tasks bring, but not after a constant that it reads has changed."""

    weight: Callable[..., Any] = field(compare=False)
    pickled: bytes


@lru_cache(maxsize=64)
def _compile(source: _Source, names: tuple[str, ...]) -> Compiled:
    weight = getattr(source.weight, "py_func", source.weight)
    casts = [kind.__name__ for kind in Block.__annotations__.values()]
    text = _ENTRY.format(
        attributes=", ".join(f"{cast}(values[{index}])" for index, cast in enumerate(casts)),
        parameters=", ".join(f"{name}=parameters[{index}]" for index, name in enumerate(names)),
    )
    entry = eval(text, {"weight": _jitted(weight, {}), "Block": Block})
    (result,) = numba.njit(numba.float64(_POINTER, _POINTER), **_OPTIONS)(entry).overloads.values()
    return Compiled(result.library.get_pointer_to_function(result.fndesc.llvm_func_name), result.library)


def compiled(weight: Callable[..., Any], names: tuple[str, ...]) -> Compiled:
    """A function of a block's attributes and the named parameters, for `call_rule`."""
    try:
        return _compile(_Source(weight, cloudpickle.dumps(weight)), names)
    except Exception as error:
        raise InputError(_explanation(error)) from error


@intrinsic
def call_rule(_: Any, address: Any, block: Any, parameters: Any) -> Any:
    """call_rule(address, block, parameters): the ln weight from two contiguous arrays, or NaN if it raises."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = zip(signature.args[1:], values[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, value).data for kind, value in arrays]
        kinds = numba.float64, (_POINTER, _POINTER)
        function = builder.inttoptr(values[0], context.call_conv.get_function_type(*kinds).as_pointer())
        status, result = context.call_conv.call_function(builder, function, *kinds, pointers)
        return builder.select(status.is_ok, result, result.type(math.nan))

    return numba.float64(numba.int64, block, parameters), lower


@kernel
def tabulate(
    address: int, blocks: np.ndarray, ages: np.ndarray, parameters: np.ndarray, thresholds: np.ndarray, rows: int
) -> np.ndarray:
    """ln weights as (row, column). Block i takes `ages[i]` rows, in which it grows older.

    `parameters` is (column, parameter). `thresholds` is (block, column), or empty.
    """
    table = np.empty((rows, len(parameters)))
    block = np.empty(ATTRIBUTES)
    row = 0
    for index in range(len(blocks)):
        for attribute in range(ATTRIBUTES):
            block[attribute] = blocks[index, attribute]
        for _ in range(ages[index]):
            for column in range(len(parameters)):
                if len(thresholds):
                    block[THRESHOLD] = thresholds[index, column]
                table[row, column] = call_rule(address, block, parameters[column])
            block[AGE] += 1
            row += 1
    return table
