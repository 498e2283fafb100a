"""Takes the part of a recurrence's product that does not wait for its state out of the cycle.

    linear(concat(x, h), W)      becomes      linear(h, W[:, n:]) + linear(x, W[:, :n])

The second product is then one for the whole block. Integer sums stay exact.
"""

from dataclasses import replace

import numpy as np

from codegen.planning.blocks.dependencies import Dependencies
from midlevel_tosa.ir import Graph, Operation, TensorType, Value
from midlevel_tosa.ops import behind_views
from reactive.machine import Machine

# With fewer inputs than this, storing and loading the sums costs as much as making them.
_MIN_INPUTS = 8


def with_split_products(machine: Machine) -> Machine:
    """It keeps each operation's results, so the machine that it is given is spent."""
    cycles, guards, ops = Dependencies(machine).cycles(), dict(machine.guards), list[Operation]()
    for op in machine.step.ops:
        joined = op.operands[0].made_by("concat") if op.name == "linear" else None
        parts = [op]
        if joined and joined.attrs["axis"] == op.result.rank - 1 and len(cycles.get(op, [])) > 1:
            waits = [behind_views(part).op in cycles[op] for part in joined.operands]
            parts = _split(op, joined.operands, waits) or parts
        ops += parts
        guards |= {part: machine.guard(op) for part in parts if part.name != "const"}
    needed = {value for op in ops for value in op.operands}
    ops = [op for op in ops if op.name not in ("concat", "const") or op.result in needed]
    return replace(machine, step=Graph(machine.step.arguments, ops), guards={op: guards.get(op, ()) for op in ops})


def _split(op: Operation, parts: list[Value], waits: list[bool]) -> list[Operation] | None:
    weights, bias = (operand.constant for operand in op.operands[1:])
    columns = np.repeat(waits, [part.type.static_shape[-1] for part in parts])
    if weights is None or bias is None or columns.all() or (~columns).sum() < _MIN_INPUTS:
        return None
    ops: list[Operation] = []

    def add(name: str, operands: list[Value], type: TensorType, **attrs: object) -> Value:
        ops.append(Operation(name, operands, attrs, [], op.location))
        ops[-1].results = [Value(type, ops[-1])]
        return ops[-1].result

    def product(side: bool) -> Value:
        x, *more = (part for part, wait in zip(parts, waits, strict=True) if wait == side)
        arrays = weights[:, columns == side], np.zeros_like(bias) if side else bias
        if more:
            x = add("concat", [x, *more], x.type.with_dim(x.rank - 1, arrays[0].shape[1]), axis=x.rank - 1)
        constants = [add("const", [], TensorType(a.dtype, a.shape), value=a, dtype=a.dtype) for a in arrays]
        return add("linear", [x, *constants], op.result.type, **op.attrs)

    free, rest = product(False), product(True)
    op.result.op = Operation("add", [rest, free], {}, [], op.location, op.results)
    return [*ops, op.result.op]
