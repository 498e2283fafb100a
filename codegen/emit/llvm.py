"""Compiles LLVM IR text through llvmlite: to an object file, or into this process."""

import ctypes.util
import weakref
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from codegen.program import Constant
from codegen.targets.description import Target
from midlevel_tosa.ir import Array


@cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def _optimized(text: str, target: Target, jit: bool = False) -> tuple[Any, Any]:
    llvm = _binding()
    relocation = "static" if target.bare_metal else "pic"
    options = {"jit": True} if jit else {"reloc": relocation, "codemodel": "small", "abiname": target.abi}
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, 2, **options)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    # The kernels are already vectorised and unrolled as far as pays.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_interleaving = tuning.slp_vectorization = False
    tuning.loop_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module, machine


def object_code(text: str, target: Target) -> bytes:
    module, machine = _optimized(text, target)
    code = bytes(machine.emit_object(module))
    if target.bare_metal:
        # GNU ld warns if only some objects have this empty section, and newlib's do not. The names follow the data.
        code = b".none.GNU-stack\0".join(code.rsplit(b".note.GNU-stack\0", 1))
    return code


def assembly(text: str, target: Target) -> str:
    module, machine = _optimized(text, target)
    return str(machine.emit_assembly(module))


@cache
def _load_libm() -> None:
    if library := ctypes.util.find_library("m"):
        _binding().load_library_permanently(library)


def _aligned(constant: Constant) -> Array:
    room = np.empty(constant.data.nbytes + constant.alignment, np.uint8)
    array = room[-room.ctypes.data % constant.alignment :][: constant.data.nbytes]
    array[:] = constant.data.view(np.uint8)
    return array


class Jit:
    """Machine code in this process. Its addresses are valid while this object lives."""

    def __init__(
        self, text: str, target: Target, external: Iterable[Constant] = (), functions: Mapping[str, int] | None = None
    ) -> None:
        """`external` are the constants that the text only declares, and `functions` the addresses of such functions."""
        _load_libm()
        module, machine = _optimized(text, target, jit=True)
        self._engine = _binding().create_mcjit_compiler(module, machine)
        # In a reference cycle, Python might otherwise free the module's context before the engine, which crashes.
        weakref.finalize(self, self._engine.close).atexit = False
        declared = {variable.name: variable for variable in module.global_variables}
        self._arrays = [
            (declared[constant.name], _aligned(constant)) for constant in external if constant.name in declared
        ]
        for variable, array in self._arrays:
            self._engine.add_global_mapping(variable, array.ctypes.data)
        for function in module.functions:
            if functions and function.name in functions:
                self._engine.add_global_mapping(function, functions[function.name])
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
