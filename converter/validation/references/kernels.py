"""Gives the tick interpreter a result for an OpenCL kernel that has no Lustre body."""

from dataclasses import replace

from converter.execution.loaded import LoadedModel, Outputs
from converter.options import Options
from converter.pipeline import compile_program
from converter.result import Conversion
from midlevel_tosa.ir import Array, Operation
from reactive.lus import NodeBuilder, Program


class KernelsAlone:
    """Runs each on the device, as a program of its own."""

    def __init__(self, options: Options) -> None:
        self._options = replace(options, threads=1, schedule=(), self_test=False, max_ram=None, max_flash=None)
        self._loaded: dict[Operation, LoadedModel] = {}

    def __call__(self, op: Operation, *operands: Array) -> Outputs:
        if op not in self._loaded:
            b, options = NodeBuilder(), self._options
            node = b.node("kernel", b.build(op.name, [b.argument(x.type) for x in op.operands], op.attrs))
            self._loaded[op] = Conversion(None, options, compile_program(Program.of(node), options)).load()
        return self._loaded[op].step(*operands)


def notes(conversion: Conversion) -> list[str]:
    """What each kernel is compared with."""
    ops = [offload.op for offload in conversion.compiled.program.offloads]
    return [
        f"The OpenCL kernel {name} is compared with its Lustre body."
        if has_body
        else f"The OpenCL kernel {name} has no Lustre body, so the reference runs it too: only its use is checked."
        for name, has_body in {op.attrs["function"]: bool(op.regions) for op in ops}.items()
    ]
