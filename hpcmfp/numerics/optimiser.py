"""The LLVM side of `compiler`: each kernel is optimised once, as a whole.

numba optimises every function and turns it into machine code, and then does both again within each caller.
Here a function that Python cannot call is only simplified, and waits for its kernel.
"""

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary

_WRAPPER = "_ZN7cpython"  # how numba names the way into a function from Python

# Level 3 takes twice as long to compile, and none of the benchmarks runs faster for it.
_FUNCTION_LEVEL = 1
_KERNEL_LEVEL = 2


class KernelLibrary(JITCodeLibrary):
    """The code of one function, and of all that it calls."""

    _is_entry_point = False

    def _pass_builder(self, level: int) -> llvm.PassBuilder:
        """Kernels make their own vectors, with `lanes`. Their other loops are short, and run best as they are."""
        options = llvm.create_pipeline_tuning_options(speed_level=level)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        return llvm.create_pass_builder(self._codegen._tm, options)

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.name.startswith(_WRAPPER):  # it is long, and only calls into Python
                self._is_entry_point = True
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not (function.is_declaration or function.name.startswith(_WRAPPER)):
                builder = self._pass_builder(_FUNCTION_LEVEL)
                builder.getFunctionPassManager().run(function, builder)

    def _optimize_final_module(self) -> None:
        if self._is_entry_point:
            builder = self._pass_builder(_KERNEL_LEVEL)
            passes = builder.getModulePassManager()
            passes.add_refprune_pass()
            passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        if self._is_entry_point:
            super()._finalize_final_module()
            return
        # numba next writes to the function's environment, so that one variable must exist.
        variables = (str(variable) for variable in self._final_module.global_variables if "NumbaEnv" in variable.name)
        self._codegen._engine._ee.add_module(llvm.parse_assembly("\n".join(variables)))
        self._finalized = True
