"""The one place that sets how numba compiles and caches."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

from hpcmfp.numerics.compiler import KernelCompiler, Routine
from hpcmfp.numerics.kernel_cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts to a plain int64.
whole: Callable[[Any], int] = numba.int64
# As an index, it spares the test for counting from the end.
unsigned: Callable[[Any], int] = numba.uint64

_COMMON = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _CompileNotice(event.Listener):
    """numba sends this event only when its cache lacks the function."""

    given = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("hpcmfp.") and not self.given:
            self.given = True
            logging.getLogger(__name__).info(
                "Compiling kernels for this CPU, which can take a minute. Later runs will find them in a cache."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def kernel(function: Function) -> Function:
    """Compile an entry point: callable from Python, free of the GIL, cached on disk."""
    users_folder = numba.config.CACHE_DIR
    folder = cache_folder(Path(inspect.getfile(function)).parent)
    numba.config.CACHE_DIR = folder or users_folder
    try:
        return numba.njit(cache=folder is not None, pipeline_class=KernelCompiler, **_COMMON)(function)
    finally:
        numba.config.CACHE_DIR = users_folder


def _part(function: Function, **options: bool) -> Function:
    options |= {"nopython": True, "no_cpython_wrapper": True}
    return Routine(function, targetoptions=_COMMON | options, pipeline_class=KernelCompiler)


def routine(function: Function) -> Function:
    """Compile a part of a kernel. It cannot allocate, and so pays for no reference counting."""
    return _part(function, _nrt=False)


def allocating(function: Function) -> Function:
    """A `routine` that may make arrays."""
    return _part(function, _nrt=True)


def inline(function: Function) -> Function:
    """A `routine` that is always inlined into its callers."""
    return _part(function, _nrt=False, forceinline=True)
