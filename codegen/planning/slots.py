"""How each slot of the state lies in memory.

A ring buffer has time on its first axis. But a product is vectorised over its result's columns, and for attention's
scores those are the keys. So a ring of keys lies with time innermost: a new key is one strided write, and each of the
many reads is a plain vector load.
"""

from dataclasses import replace

from codegen.targets.description import Target
from codegen.tasks.views import View
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from reactive.machine import Machine, Slot


def slot_views(machine: Machine, target: Target) -> dict[Slot, View]:
    users = machine.step.users()
    rings = {op.attrs["slot"] for op in machine.step.ops if op.name == "step.push"}

    def is_columns(user: Operation | None, value: Value, axis: int) -> bool:
        if user is None or not has(user, Trait.VIEW):
            return bool(user and user.name == "matmul" and axis == 2 and user.operands[0] is not value)
        moved = definition(user).axis(user, 0, axis)
        return moved is not None and all(is_columns(further, user.result, moved) for further in users[user.result])

    views = {slot: View.new(slot.type, "state") for slot in machine.slots}
    for op in machine.step.ops if target.lanes > 1 else ():
        is_ring = op.name == "step.load" and op.attrs["slot"] in rings
        if is_ring and all(is_columns(user, op.result, 0) for user in users[op.result]):
            length, *rest = op.result.shape
            turned = View.new(replace(op.result.type, shape=(*rest, length)), "state")
            views[op.attrs["slot"]] = turned.transposed([len(rest), *range(len(rest))])
    return views
