"""The one place that sets how numba compiles and caches."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts to a plain int64. numba compiles a function again for each literal or narrower integer that it is given.
whole: Callable[[Any], int] = numba.int64
# As an index, it spares the test for counting from the end.
unsigned: Callable[[Any], int] = numba.uint64

_COMMON = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _cache_folder(package: Path) -> str:
    """A folder for this source and CPU: numba notices neither a changed callee nor another node's writes."""
    machine = numba.__version__ + llvmlite.binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(machine.encode())
    numerics = Path(__file__).parent
    science = next((parent for parent in package.parents if parent.parent == numerics.parent), package)
    for source in sorted({*numerics.rglob("*.py"), *science.rglob("*.py")}):
        digest.update(source.read_bytes())
    base = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("hpcmfp"))
    return str(base / digest.hexdigest()[:16])


def kernel(function: Function) -> Function:
    """Compile an entry point: callable from Python, free of the GIL, cached on disk."""
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(inspect.getfile(function)).parent)
    try:
        return numba.njit(cache=True, **_COMMON)(function)
    finally:
        numba.config.CACHE_DIR = users_folder


def routine(function: Function) -> Function:
    """Compile a part of a kernel. It cannot allocate, and so pays for no reference counting."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_COMMON)(function)


def inline(function: Function) -> Function:
    """A `routine` that is always inlined into its callers."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, forceinline=True, **_COMMON)(function)
