"""Changes to how numba compiles this package's functions, which more than halve the time that it takes.

They use numba's private names, and leave other packages' functions alone.
"""

import gc
from collections import Counter
from contextlib import ExitStack
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel.models import TupleModel
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.types.functions import BaseFunction
from numba.core.untyped_passes import InlineClosureLikes, WithLifting
from numba.extending import register_model

from hpcmfp.numerics.optimiser import KernelLibrary

_DEFAULT_FLAGS = Flags().values()
# They serve array expressions, comprehensions and `with`, which kernels do without.
_NEEDLESS_PASSES = NopythonRewrites, InlineClosureLikes, WithLifting
_SIGNATURES: dict[Any, Any] = {}


class _WholeTupleModel(TupleModel):
    """An argument that stays one value. numba takes it apart for each call, into seven values for each array."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


@register_model(types.NamedTuple)
def _tuple_model(manager: Any, numba_type: Any) -> TupleModel:
    ours = numba_type.instance_class.__module__.startswith("hpcmfp.")
    return (_WholeTupleModel if ours else TupleModel)(manager, numba_type)


class _Lower(Lower):
    """Uses an argument as it is, unless it is assigned to. numba copies each, and counts references to its arrays."""

    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.alignstack = 64  # or vectors that spill from registers straddle cache lines
        self.function.attributes.add("nounwind")  # llvmlite writes the alignment only beside another attribute
        assignments = [line for block in self.blocks.values() for line in block.find_insts(ir.Assign)]
        counts = Counter(line.target.name for line in assignments)
        self._borrowed = {
            line.target.name: self.fnargs[line.value.index]
            for line in assignments
            if isinstance(line.value, ir.Arg)
            and counts[line.target.name] == 1
            and self.typeof(line.target.name) == self.fndesc.argtypes[line.value.index]
        }

    def lower_inst(self, line: Any) -> None:
        if not (isinstance(line, ir.Assign) and line.target.name in self._borrowed):
            super().lower_inst(line)

    def loadvar(self, name: str) -> Any:
        return self._borrowed[name] if name in self._borrowed else super().loadvar(name)

    def delvar(self, name: str) -> None:
        if name not in self._borrowed:
            super().delvar(name)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "hpcmfp_lowering"
    lowering_class = _Lower


class _Flags(Flags):
    """numba compares these many times for each array access, and reads them one by one each time."""

    def values(self) -> dict[str, Any]:
        return _DEFAULT_FLAGS | self._values


def _remembered_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """numba tries every template for each `+` or index. A built-in one's answer depends on the types alone."""
    key = function, tuple(arguments), tuple(dict(keywords).items())
    if key in _SIGNATURES:
        return _SIGNATURES[key]
    signature = BaseFunction.get_call_type(function, context, arguments, keywords)
    if function.get_impl_key(signature) is function.typing_key:
        _SIGNATURES[key] = signature
    return signature


class KernelCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        needed = (pair for pair in pipeline.passes if pair[0] not in _NEEDLESS_PASSES)
        pipeline.passes = [(_Lowering if step is NativeLowering else step, text) for step, text in needed]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """numba holds its global lock meanwhile, so no other thread compiles with what is swapped here."""
        self.state.flags = _Flags(self.state.flags)
        codegen = self.state.targetctx.codegen()
        with ExitStack() as undo:
            undo.callback(setattr, codegen, "_library_class", codegen._library_class)
            codegen._library_class = KernelLibrary
            undo.callback(setattr, types.Function, "get_call_type", types.Function.get_call_type)
            types.Function.get_call_type = _remembered_call_type
            if gc.isenabled():
                undo.callback(gc.enable)
                gc.disable()  # it would walk the growing heap again and again
            return super().compile_extra(function)


def _plain(numba_type: Any) -> Any:
    numba_type = types.unliteral(numba_type)
    return types.int64 if isinstance(numba_type, types.Integer) and numba_type.signed else numba_type


class Routine(CPUDispatcher):
    """Takes every signed integer as an int64. numba compiles a function again for each constant or width."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """From Python, it runs as Python."""
        return self.py_func(*arguments, **keywords)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        plain_keywords = {name: _plain(value) for name, value in keywords.items()}
        return super().get_call_template(tuple(map(_plain, arguments)), plain_keywords)
