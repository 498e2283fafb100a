"""A native loop around NAME_step, so that Python's cost per call stays out of a timing."""

import ctypes
from collections.abc import Sequence

from llvmlite import ir

from codegen import targets
from codegen.emit.llvm import Jit
from converter.execution.loaded import LoadedModel
from midlevel_tosa.ir import Array


class StepLoop:
    """It calls the step through its address, so one loop serves code from either back end."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._jit = Jit(_module(model), targets.resolve("generic"))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * len(model.inputs))
        self._function = signature(self._jit.address("step_loop"))

    def __call__(self, inputs: Sequence[Array], ticks: int, passes: int) -> None:
        """Steps `passes` times through the ticks. Each input is contiguous, with one row per tick."""
        self._function(ticks, passes, *(array.ctypes.data for array in inputs))


def _module(model: LoadedModel) -> str:
    word, byte, pointer = ir.IntType(64), ir.IntType(8), ir.IntType(8).as_pointer()
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [word, word, *[pointer] * len(model.inputs)])
    function = ir.Function(module, signature, "step_loop")
    ticks, passes, *inputs = function.args
    entry, body, end = (function.append_basic_block(name) for name in ("entry", "body", "end"))
    builder = ir.IRBuilder(entry)
    total = builder.mul(ticks, passes)
    builder.branch(body)

    builder.position_at_end(body)
    count, tick = builder.phi(word), builder.phi(word)
    frames = [
        builder.gep(base, [builder.mul(tick, word(port.type.nbytes))], source_etype=byte)
        for base, port in zip(inputs, model.inputs, strict=True)
    ]
    step, context, outputs = model.step_call()
    before, after = ([builder.inttoptr(word(address), pointer) for address in group] for group in (context, outputs))
    arguments = [*before, *frames, *after]
    step_type = ir.FunctionType(ir.IntType(32), [pointer] * len(arguments))
    builder.call(builder.inttoptr(word(step), step_type.as_pointer()), arguments)

    next_count, later = builder.add(count, word(1)), builder.add(tick, word(1))
    next_tick = builder.select(builder.icmp_signed("<", later, ticks), later, word(0))
    for variable, following in ((count, next_count), (tick, next_tick)):
        variable.add_incoming(word(0), entry)
        variable.add_incoming(following, body)
    builder.cbranch(builder.icmp_signed("<", next_count, total), body, end)
    ir.IRBuilder(end).ret_void()
    return str(module)
