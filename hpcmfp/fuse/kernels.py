"""The time loop is compiled once for each of the five sets of stores, when that set is first needed.

The compiler then drops all work on the stores that a structure lacks, which frees AVX2's few registers. Tolerances
that need exact powers are rare, so one more kernel serves every structure for them.
"""

from collections.abc import Callable
from functools import cache

from hpcmfp.fuse import switches as s
from hpcmfp.fuse.powers import EXACT_BELOW
from hpcmfp.fuse.runs import Batch, Settings, Tables, run_members
from hpcmfp.numerics.jit import kernel

Kernel = Callable[[s.Structure, Settings, Batch, Tables], None]


@kernel
def _run_exactly(structure: s.Structure, settings: Settings, batch: Batch, tables: Tables) -> None:
    run_members(structure, settings, True, batch, tables)


@cache
def _kernel_with(arch1: int, tanks: bool) -> Kernel:
    def run(given: s.Structure, settings: Settings, batch: Batch, tables: Tables) -> None:
        one_store = s.FIXEDSIZ_2 if given.arch2 == s.TENS2PLL_2 else given.arch2  # so that it is plainly not tanks
        arch2 = s.TENS2PLL_2 if tanks else one_store
        known = s.Structure(given.rferr, arch1, arch2, given.qsurf, given.qperc, given.esoil, given.qintf, given.q_tdh)
        run_members(known, settings, False, batch, tables)

    run.__qualname__ = f"run_{arch1}_{tanks}"  # a cache file of its own, which no other kernel's process writes to
    return kernel(run)


def kernel_for(structure: s.Structure, tolerance: float) -> Kernel:
    return _run_exactly if tolerance < EXACT_BELOW else _kernel_with(structure.arch1, structure.arch2 == s.TENS2PLL_2)
