"""Finds the functions that a model calls among the user's C files and Python callables, for code in this process."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from codegen import targets
from codegen.emit import header
from codegen.program import External, Program
from converter.options import Link
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, TensorType
from midlevel_tosa.ops.custom import Functions, checked_results

# The user's functions are compiled under other names, so that none is confused with one of the C library's.
_PREFIX = "tosa_linked_"


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or ["cc"]


def c_files(link: Sequence[Link]) -> list[str]:
    return [os.path.abspath(item) for item in link if isinstance(item, str)]


def undefined(function: External) -> Refusal:
    return Refusal(
        f"the model calls the function {function.name}, which is not defined",
        f"Define {header.external_prototype(function)} in a C file, and name that with --link FILE.c.",
    )


class Linked:
    """The address of each function that the program calls. They are valid while this object lives."""

    def __init__(self, program: Program, link: Sequence[Link]) -> None:
        self.program, self._errors = program, list[BaseException]()
        callables = {name: item[name] for item in link if isinstance(item, Mapping) for name in item}
        in_c = any(function.name not in callables for function in program.functions)
        library = _compiled(program, c_files(link)) if in_c and c_files(link) else None
        self._pointers: dict[str, Any] = {}
        for function in program.functions:
            if function.name in callables:
                self._pointers[function.name] = self._callback(function, callables[function.name])
            elif hasattr(library, _PREFIX + function.name):
                self._pointers[function.name] = getattr(library, _PREFIX + function.name)
            else:
                raise undefined(function)
        self.addresses = {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in self._pointers.items()}

    def raise_errors(self) -> None:
        """An exception cannot pass through machine code, so it waits until the step has returned."""
        if self._errors:
            raise self._errors.pop()

    @property
    def functions(self) -> Functions:
        """For the interpreters: see `custom.defined`."""
        return {function.name: partial(self._call, function) for function in self.program.functions}

    def _call(self, function: External, *arguments: Any) -> tuple[Array, ...]:
        inputs = [np.ascontiguousarray(x) for x in arguments[: len(function.inputs)]]
        outputs = tuple(np.empty(type.static_shape, type.dtype) for type in function.outputs)
        attributes = [arguments[-1], len(arguments[-1])] if function.has_attributes else []
        _signature(function)(self.addresses[function.name])(*(x.ctypes.data for x in (*inputs, *outputs)), *attributes)
        self.raise_errors()
        return outputs

    def forwarding_source(self) -> str:
        """C that defines each function as a call of its address."""
        lines = [f'#include "{self.program.name}.h"']
        for function in self.program.functions:
            name, arguments = function.name, ", ".join(header.external_parameters(function))
            call = f"((__typeof__({name}) *){self.addresses[name]}u)({arguments});"
            lines.append(f'__attribute__((visibility("hidden"))) {header.external_prototype(function)} {{ {call} }}')
        return "\n".join([*lines, ""])

    def _callback(self, function: External, definition: Callable[..., Any]) -> Any:
        types, count = (*function.inputs, *function.outputs), len(function.inputs)

        def call(*arguments: int) -> None:
            arrays = [_array_at(address, type) for address, type in zip(arguments, types, strict=False)]
            attributes = [ctypes.string_at(*arguments[-2:])] if function.has_attributes else []
            try:
                results = definition(*(x.copy() for x in arrays[:count]), *attributes)
                results = checked_results(function.name, results, function.outputs)
                for out, result in zip(arrays[count:], results, strict=True):
                    out[...] = result
            except BaseException as error:
                self._errors[:] = self._errors or [error]

        return _signature(function)(call)


def _signature(function: External) -> Any:
    extra = [ctypes.c_void_p, ctypes.c_int32] if function.has_attributes else []
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(function.inputs + function.outputs), *extra)


def _array_at(address: int, type: TensorType) -> Array:
    memory = memoryview((ctypes.c_char * type.nbytes).from_address(address))
    return np.frombuffer(memory, type.dtype).reshape(type.static_shape)


def _compiled(program: Program, files: list[str]) -> ctypes.CDLL:
    """The header comes first, so the compiler checks each definition against its declaration."""
    compiler, renames = c_compiler(), [f"-D{f.name}={_PREFIX}{f.name}" for f in program.functions]
    with tempfile.TemporaryDirectory() as folder:
        interface, library = Path(folder, f"{program.name}.h"), Path(folder, "linked.so")
        interface.write_text(header.header(program))
        flags = ["-O2", "-fPIC", "-shared", *targets.resolve("host").cflags, *renames]
        flags += ["-I", folder, "-include", str(interface)]
        command = [*compiler, *flags, *files, "-lm", "-o", str(library)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if not done.returncode:
                return ctypes.CDLL(str(library))
            problem = done.stderr.strip()[:2000].replace(_PREFIX, "")
        except OSError as error:
            problem = str(error)
    raise Refusal(f"cannot build the files of --link with {compiler[0]}: {problem}", "Correct them, or set $CC.")
