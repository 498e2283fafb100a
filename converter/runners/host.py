"""Runs generated code on this machine, in this process."""

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from converter.conversion import Conversion
from converter.linking import c_compiler
from converter.loaded import LoadedModel, Outputs, require_runnable
from converter.runners import Stream, back_ends
from converter.runners.step_loop import StepLoop
from converter.timing import fastest_ns
from midlevel_tosa.errors import Refusal


class HostRunner:
    def __init__(self, name: str, model: LoadedModel) -> None:
        self.name, self._model = name, model
        self._loop: StepLoop | None = None

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        return [self._run(stream) for stream in streams]

    def _run(self, stream: Stream) -> list[Outputs]:
        self._model.reset()
        self._model.poison()
        # An automaton's main loop takes the first half, and then its step must go on from there.
        looped = (len(stream) + 1) // 2 if self._model.has_main_loop else 0
        ticks = self._model.run(stream[:looped]) if looped else []
        for inputs in stream[looped:]:
            self._model.poison()
            ticks.append(self._model.step(*inputs))
        self._model.poison()
        return ticks + self._model.flush()

    def time(self, stream: Stream, seconds: float) -> float:
        """Nanoseconds for the steps of the stream: the fastest pass of those that fit in `seconds`."""
        loop = self._loop = self._loop or StepLoop(self._model)
        inputs = [np.ascontiguousarray(np.stack(frames)) for frames in zip(*stream, strict=True)]
        self._model.reset()
        return fastest_ns(lambda passes: loop(inputs, len(stream), passes), seconds)


def host_runners(conversion: Conversion) -> list[HostRunner]:
    return [
        HostRunner(name, compile_c(conversion) if kind == "c" else conversion.load())
        for name, kind in back_ends(conversion).items()
    ]


class _SharedLibrary:
    def __init__(self, path: Path) -> None:
        self._handle = ctypes.CDLL(str(path))

    def address(self, symbol: str) -> int:
        return ctypes.cast(self._handle[symbol], ctypes.c_void_p).value or 0


def compile_c(conversion: Conversion) -> LoadedModel:
    """Builds the saved files as their manifest says, with $CC or else cc."""
    require_runnable(conversion.compiled.target)
    if conversion.compiled.program.offloads and "tensorflow" in sys.modules:
        problem = "TensorFlow is loaded, and its copy of LLVM crashes an OpenCL driver that has another, as PoCL does"
        raise Refusal(problem, "Run OpenCL kernels in a process that does not import TensorFlow.")
    compiler, manifest = c_compiler(), conversion.manifest
    linked, sources = conversion.linked(), list(manifest["sources"])
    without_one = "or use --emit llvm, which needs no C compiler."
    with tempfile.TemporaryDirectory() as folder:
        conversion.save(folder)
        if linked.addresses:
            sources.append(f"{conversion.name}_linked.c")
            Path(folder, sources[-1]).write_text(linked.forwarding_source())
        library = Path(folder, f"{conversion.name}.so")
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
                if conversion.compiled.program.offloads
                else f"Name another compiler in $CC, {without_one}",
            )
        return LoadedModel(conversion.name, conversion.compiled, _SharedLibrary(library), linked)
