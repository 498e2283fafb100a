"""Calls a function of the user's, which takes dense arrays."""

import numpy as np

from codegen.kernels.kernel import Kernel, Span, Tensor, in_memory
from codegen.kernels.rules import kernel
from codegen.loops.expr import WORD, const
from codegen.loops.function import Call
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import U8


@kernel("custom", fuses=False)
def call(k: Kernel, task: Task, symbol: str = "", runtime: View | None = None) -> None:
    """An OpenCL kernel is reached through `symbol`, which first takes the state's field for the `runtime`."""
    assert task.anchor
    name, attributes = symbol or task.anchor.attrs["function"], task.anchor.attrs["attributes"]

    def operand(view: View, role: str) -> tuple[Tensor, Tensor]:
        """As it lies, and as the function sees it. The names start with the function's, so they cannot hide it."""
        x = k.tensor(view, f"{name}_{role}", writable=role == "out")
        if view.is_dense or not view.size:
            return x, x
        dense = k.workspace(in_memory(view.dtype), view.size, f"{name}_dense")
        return x, Tensor(dense, x.dtype, x.shape, View.new(view.type).strides)

    inputs, outputs = [operand(view, "in") for view in task.sources], [operand(view, "out") for _, view in task.writes]
    arguments = [dense.pointer for _, dense in inputs + outputs]
    if runtime:
        arguments.insert(0, k.tensor(runtime, "runtime").pointer)
    if attributes:
        arguments += [k.constant(np.frombuffer(attributes, U8), f"{name}_attributes"), const(len(attributes), WORD)]
    for x, dense in inputs:
        _copy(k, x, dense)
    k.block.append(Call(name, arguments, external=True))
    for out, dense in outputs:
        _copy(k, dense, out)


def _copy(k: Kernel, source: Tensor, destination: Tensor) -> None:
    for at in k.positions(source.shape) if source is not destination else ():
        one = Span(at[-1])
        k.write(destination.at(*at), k.read(source.at(*at), source.dtype, one), one)
