"""Checks a scheduled machine, sharing no logic with the scheduler. A failure is a bug, never a fault of the model."""

from collections.abc import Collection

from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.verifier import VerificationError, verify
from reactive.machine.ir import Guard, Machine


def check(machine: Machine, resets: Collection[Operation] = ()) -> None:
    """Each value is computed on the ticks that use it, and each slot is reset, pushed to, read and updated in order.

    `resets` are the stores that belong before their slot's load.
    """
    verify(machine.step)
    computed: dict[Value, Guard] = dict.fromkeys(machine.step.arguments, ())
    stages = dict.fromkeys(machine.slots, 0)
    written = []

    def need(op: Operation, value: Value, guard: Guard) -> None:
        if value not in computed or not set(computed[value]) <= set(guard):
            raise VerificationError(f"{op} uses {value} on a tick where it may not have been computed")

    for op in machine.step.ops:
        guard = machine.guard(op)
        if guard and op.name == "const":
            raise VerificationError("a constant has a guard")
        for depth, (condition, _) in enumerate(guard):
            need(op, condition, guard[:depth])
        for index, operand in enumerate(op.operands):
            branch = ((op.operands[0], index == 1),) if op.name == "step.merge" and index else ()
            branch = ((op.operands[2], True),) if op.name == "step.line" and not index else branch
            need(op, operand, guard + branch)
        computed.update(dict.fromkeys(op.results, guard))
        if "slot" in op.attrs:
            slot, stage = op.attrs["slot"], 0 if op in resets else {"step.push": 1, "step.load": 2}.get(op.name, 3)
            if slot not in stages or stage < stages[slot]:
                raise VerificationError(f"{slot} is undeclared, or accessed out of order")
            stages[slot] = stage
        if op.name == "step.output":
            port, type = machine.outputs[op.attrs["index"]], op.operands[0].type
            axis = port.time_axis
            written.append((op.attrs["index"], type if axis is None else type.with_dim(axis, port.type.shape[axis])))
    if sorted(written, key=lambda item: item[0]) != [(i, port.type) for i, port in enumerate(machine.outputs)]:
        raise VerificationError("the outputs that are written differ from those declared")
