"""Compiles a bare graph with each back end, and compares it with the NumPy interpreter."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from codegen import targets
from codegen.drivers.step import lower
from codegen.emit import c_printer, header, llvm, llvm_printer
from codegen.policy import Policy
from midlevel_tosa.builder import Builder
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import Graph, Operation, TensorType
from midlevel_tosa.model import Port
from midlevel_tosa.passes import optimize
from midlevel_tosa.verifier import verify
from reactive.machine import Machine, StepPort

# "plain" builds the host's C without its flags, as another machine would.
BACK_ENDS = [("host", "c"), ("host", "plain"), ("host", "llvm"), ("generic", "c"), ("generic", "llvm")]
if targets.resolve("host").lanes > 8:
    BACK_ENDS += [("x86-64-v3", "c"), ("x86-64-v3", "llvm")]
# A Cortex-M's C has scalar definitions too, so its kernels and its memory plan can be run here.
BACK_ENDS += [("cortex-m4", "plain"), ("cortex-m55", "plain")]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-DTOSA_QUIET"]


class Case:
    """A graph under construction, with seeded inputs."""

    def __init__(self, seed=0):
        self.b, self.rng, self.inputs = Builder(), np.random.default_rng(seed), []

    def array(self, shape, dtype="float32", low=None, high=None):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return self.rng.uniform(-2 if low is None else low, 2 if high is None else high, shape).astype(dtype)
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.5
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min if low is None else low, high or limits.max, shape, dtype, endpoint=True)

    def given(self, array):
        self.inputs.append(np.asarray(array))
        return self.b.argument(TensorType(self.inputs[-1].dtype, self.inputs[-1].shape))

    def input(self, *args, **kwargs):
        return self.given(self.array(*args, **kwargs))

    def const(self, *args, **kwargs):
        return self.b.const(self.array(*args, **kwargs))

    def check(self, results, back_end, relative=None, choices=None):
        """Floats are held to 5e-6 of their peak, or each to `relative` of itself."""
        for first in range(0, len(results), 31):
            graph = self.b.finish(results[first : first + 31])
            actual = compiled(optimize(graph), *back_end, choices)(self.inputs)
            for result, ours, theirs in zip(graph.results, actual, run(graph, self.inputs), strict=True):
                if theirs.dtype.kind != "f":
                    np.testing.assert_array_equal(ours, theirs, str(result))
                elif relative:
                    np.testing.assert_allclose(ours, theirs, relative, 1e-37, err_msg=str(result))
                else:
                    peak = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
                    np.testing.assert_allclose(ours, theirs, 0, 5e-6 * peak, err_msg=str(result))


def as_machine(graph):
    verify(graph)
    outputs = [Operation("step.output", [result], {"index": i}) for i, result in enumerate(graph.results)]
    inputs, results = ([StepPort(Port("port"), v.type) for v in values] for values in (graph.arguments, graph.results))
    return Machine(Graph(graph.arguments, graph.ops + outputs), inputs, results)


def compiled(graph, target, kind, choices=None):
    """`target` is a name, which "size" may follow."""
    name, *goal = target.split()
    processor = targets.resolve(name)
    return runnable(lower(as_machine(graph), "m", processor, Policy.of(processor, *goal, choices=choices)), graph, kind)


def runnable(program, graph, kind):
    if kind == "llvm":
        owner = llvm.Jit(llvm_printer.module(program), program.target)
        step = ctypes.CFUNCTYPE(ctypes.c_uint32)(owner.address("m_step"))
    else:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "m.h").write_text(header.header(program))
            (Path(folder) / "m.c").write_text(c_printer.source(program))
            flags = ["-O2", *program.target.cflags] if kind == "c" else ["-O0"]
            subprocess.run(
                ["cc", *STRICT, *flags, "-shared", "-fPIC", "m.c", "-lm", "-o", "m.so"], cwd=folder, check=True
            )
            owner = ctypes.CDLL(f"{folder}/m.so")
        step = owner.m_step

    def call(inputs, owner=owner):
        # Everything is poisoned, and followed by bytes that must stay untouched.
        sizes = [program.state_bytes, program.scratch_bytes] + [result.type.nbytes for result in graph.results]
        state, scratch, *outputs = blocks = [np.full(size + 64, 0xFF, np.uint8) for size in sizes]
        arrays = [state, scratch, *(array.copy() for array in inputs), *outputs]
        assert step(*(ctypes.c_void_p(array.ctypes.data) for array in arrays)) == (1 << len(outputs)) - 1
        assert all((block[-64:] == 0xFF).all() for block in blocks)
        return [raw[:-64].view(v.dtype).reshape(v.shape) for raw, v in zip(outputs, graph.results, strict=True)]

    return call
