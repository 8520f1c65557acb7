"""Compile a user's function alone, and call it through a pointer, so that the kernels stay in their disk cache."""

import dis
import inspect
import math
import pickle
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from hpcmfp.errors import InputError, unknown_key_message
from hpcmfp.numerics.jit import kernel
from hpcmfp.percolation.growth.block import AGE, ATTRIBUTES, THRESHOLD, Block

_OPTIONS = {"error_model": "numpy", "boundscheck": True}
_KNOWN_TO_NUMBA = "numpy", "numba", "scipy", "random"
_POINTER = numba.types.CPointer(numba.float64)

# numba would print an exception and return 0.
_ENTRY = """
def entry(values, parameters):
    try:
        return float(weight(Block({attributes}), {parameters}))
    except Exception:
        return nan
"""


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
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    place = re.search(r'File "([^<].*)", line (\d+)', text)
    where = f" at line {place[2]} of {place[1]}" if place else ""
    return (
        f"It does not compile{where}: {' '.join(lines[:2])} A rule must return one number. It may use arithmetic, "
        "`if`, `math`, `numpy`, constants that are numbers or arrays, and other such functions."
    )


@lru_cache(maxsize=64)
def _compile(pickled: bytes, names: tuple[str, ...]) -> Any:
    weight = pickle.loads(pickled)
    casts = [kind.__name__ for kind in Block.__annotations__.values()]
    source = _ENTRY.format(
        attributes=", ".join(f"{cast}(values[{index}])" for index, cast in enumerate(casts)),
        parameters=", ".join(f"{name}=parameters[{index}]" for index, name in enumerate(names)),
    )
    namespace = {"weight": _jitted(getattr(weight, "py_func", weight), {}), "Block": Block, "nan": math.nan}
    exec(source, namespace)
    return numba.cfunc(numba.float64(_POINTER, _POINTER), error_model="numpy")(namespace["entry"])


def compiled(weight: Callable[..., Any], names: tuple[str, ...]) -> Any:
    """A C function of a block's attributes and the named parameters. Its `address` lasts as long as it does."""
    try:
        return _compile(cloudpickle.dumps(weight), names)  # the pickle holds the constants that it reads
    except Exception as error:
        raise InputError(_explanation(error)) from error


@intrinsic
def call_rule(_: Any, address: Any, block: Any, parameters: Any) -> Any:
    """call_rule(address, block, parameters): the ln weight, from two contiguous arrays."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = zip(signature.args[1:], values[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, value).data for kind, value in arrays]
        function_type = ir.FunctionType(ir.DoubleType(), [pointer.type for pointer in pointers])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), pointers)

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
