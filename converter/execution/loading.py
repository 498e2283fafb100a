"""Turns generated code into machine code in this process: through LLVM's JIT, or through a C compiler."""

import ctypes
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from converter.artifacts.bundle import Bundle, naming_file
from converter.execution.linking import Linked, c_compiler
from converter.execution.loaded import LoadedModel, require_runnable
from midlevel_tosa.errors import Refusal


def linked_functions(bundle: Bundle) -> Linked:
    return Linked(bundle.compiled.program, bundle.options.link)


def load(bundle: Bundle) -> LoadedModel:
    """Through the JIT, unless the program has a runtime, which is written in C."""
    from codegen.emit.llvm import Jit

    with naming_file(bundle.source):
        if bundle.compiled.program.runtime_field:
            return compile_c(replace(bundle, options=replace(bundle.options, emit=("obj",))))
        require_runnable(bundle.compiled.target)
        program, linked = bundle.compiled.program, linked_functions(bundle)
        code = Jit(bundle.llvm_text, program.target, program.external.values(), linked.addresses)
        return LoadedModel(bundle.name, bundle.compiled, code, linked)


class _SharedLibrary:
    def __init__(self, path: Path) -> None:
        self._handle = ctypes.CDLL(str(path))

    def address(self, symbol: str) -> int:
        return ctypes.cast(self._handle[symbol], ctypes.c_void_p).value or 0


def compile_c(bundle: Bundle) -> LoadedModel:
    """Builds the saved files as their manifest says, with $CC or else cc."""
    require_runnable(bundle.compiled.target)
    if bundle.compiled.program.offloads and "tensorflow" in sys.modules:
        problem = "TensorFlow is loaded, and its copy of LLVM crashes an OpenCL driver that has another, as PoCL does"
        raise Refusal(problem, "Run OpenCL kernels in a process that does not import TensorFlow.")
    bundle = bundle.unpackaged()
    compiler, manifest = c_compiler(), bundle.manifest
    linked, sources = linked_functions(bundle), list(manifest["sources"])
    without_one = "or use --emit llvm, which needs no C compiler."
    with tempfile.TemporaryDirectory() as folder:
        bundle.save(folder)
        if linked.addresses:
            sources.append(f"{bundle.name}_linked.c")
            Path(folder, sources[-1]).write_text(linked.forwarding_source())
        library = Path(folder, f"{bundle.name}.so")
        flags = ["-std=c99", "-O2", "-fPIC", "-shared", *manifest["cflags"]]
        command = [*compiler, *flags, *(str(Path(folder, source)) for source in sources)]
        command += [f"-l{name}" for name in manifest["libraries"]]
        try:
            done = subprocess.run([*command, "-lm", "-o", library], capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise Refusal(
                f"cannot run the C compiler {compiler[0]!r}: {error.strerror}",
                f"Install one (Debian's package is gcc), name it in $CC, {without_one}",
            ) from None
        if done.returncode:
            raise Refusal(
                f"{compiler[0]} failed on the generated C: {done.stderr.strip()[:2000]}",
                "It needs OpenCL's headers and library (Debian's package is ocl-icd-opencl-dev)."
                if bundle.compiled.program.offloads
                else f"Name another compiler in $CC, {without_one}",
            )
        return LoadedModel(bundle.name, bundle.compiled, _SharedLibrary(library), linked)
