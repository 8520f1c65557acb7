import gc
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

from hpcmfp.numerics import kernel_cache
from hpcmfp.numerics.compiler import KernelCompiler
from hpcmfp.numerics.jit import allocating, inline
from hpcmfp.percolation.plan.contraction import Groups

uncached_kernel = numba.njit(pipeline_class=KernelCompiler)


class Foreign(NamedTuple):
    values: np.ndarray
    factor: float


def test_a_routine_compiles_once_for_all_signed_integers_and_runs_from_python():
    @inline
    def twice(number):
        return 2 * number

    @uncached_kernel
    def total(narrow):
        return twice(1) + twice(2) + twice(narrow[0])

    assert total(np.array([2**30], np.int32)) == 6 + 2**31
    assert len(twice.signatures) == 1
    assert twice(4) == 8


def test_arguments_are_neither_leaked_nor_freed():
    @allocating
    def swapped(groups, other):
        if len(other) > 5:
            other = np.empty(1, np.int32)
        return Groups(groups.values, other)

    @uncached_kernel
    def passed_on(groups, other):
        return swapped(groups, other)

    for size in 3, 9:
        groups = Groups(np.arange(2), np.arange(4.0))
        other = np.zeros(size, np.int32)
        passed_on(groups, other)
        gc.collect()
        counts = list(map(sys.getrefcount, (*groups, other)))
        result = passed_on(groups, other)
        assert result.starts is groups.values and (result.values is other) == (size == 3)
        del result
        assert list(map(sys.getrefcount, (*groups, other))) == counts


def test_other_numba_code_compiles_as_usual_even_after_an_error():
    def scaled(foreign):
        return np.cumsum(foreign.values)[-1] * max(foreign.factor, 1.0)

    assert uncached_kernel(scaled)(Foreign(np.ones(3), 2.0)) == 6
    with pytest.raises(numba.TypingError):
        uncached_kernel(lambda number: number.missing)(1)
    assert gc.isenabled()
    usual = numba.njit(scaled)  # it shares numba's compiled np.cumsum and max with the kernel above
    assert usual(Foreign(np.ones(3), 2.0)) == 6
    assert "optnone" not in usual.inspect_llvm(usual.signatures[0])


@pytest.mark.parametrize(("setting", "value"), [("CPU_NAME", "znver4"), ("CPU_FEATURES", "+avx512f,+avx512dq")])
def test_code_for_another_cpu_has_another_cache(monkeypatch, setting, value):
    folder = Path(kernel_cache.__file__).parent
    usual = kernel_cache._fingerprint(folder)
    monkeypatch.setattr(numba.config, setting, value)
    assert kernel_cache._fingerprint(folder) != usual
