"""From a step machine to a program in the loop IR."""

from collections.abc import Iterable

from codegen.calls import Calls, Library
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import MASK_BITS, WORD, Expr, Member, Op, apply, const, pointer_to, select
from codegen.loops.function import Function, FunctionBuilder
from codegen.planning import arena
from codegen.planning.bufferize import step_tasks
from codegen.planning.coalesce import coalesce
from codegen.planning.tasks import Item, Task
from codegen.planning.views import Buffer, View
from codegen.prepare import prepare
from codegen.program import Field, Program
from codegen.targets import Target
from codegen.text import identifier
from midlevel_tosa.ir import F32, U8
from reactive.machine import Machine, Slot

SCRATCH_ALIGNMENT = 8


def lower(machine: Machine, name: str, target: Target) -> Program:
    machine = prepare(machine, target)
    inputs = [View.new(port.type, "input", f"input{i}") for i, port in enumerate(machine.inputs)]
    outputs = [View.new(port.type, "output", f"output{i}") for i, port in enumerate(machine.outputs)]
    slots = {slot: View.new(slot.type, "state") for slot in machine.slots}
    fields = _fields(slots)
    block = step_tasks(machine, inputs, outputs, slots)
    coalesce(block)
    library = Library(name, target)

    def entry(*ports: View, scratch: bool = True) -> tuple[FunctionBuilder, dict[Buffer, Expr]]:
        f = FunctionBuilder()
        state = f.parameter("state", pointer_to(U8, writable=True))
        if scratch:
            f.parameter("scratch", pointer_to(U8, writable=True))
        addresses: dict[Buffer, Expr] = {
            buffer: Member(pointer_to(field.dtype, True), state, field.name, field.offset)
            for buffer, field in fields.items()
        }
        for port in ports:
            addresses[port.buffer] = f.parameter(port.buffer.name, pointer_to(in_memory(port.dtype), port in outputs))
        return f, addresses

    f, addresses = entry(scratch=False)
    initial: list[Item] = [Task.copy(View.of(slot.initial), view) for slot, view in slots.items() if view.size]
    Calls(f, library, addresses).block(initial)
    reset = f.finish(f"{name}_reset")

    f, addresses = entry(*inputs, *outputs)
    scratch_bytes = _allocate(f, library, block, addresses)
    present = f.variable(const(0, MASK_BITS), "present")
    Calls(f, library, addresses, present).block(block)
    step = f.finish(f"{name}_step", present)

    flush = entry(*outputs)[0].finish(f"{name}_flush", const(0, MASK_BITS))
    entries = [reset, step, flush, _frames(machine, name)]
    ports, members = (machine.inputs, machine.outputs), list(fields.values())
    sizes = _size(members), max(scratch_bytes, SCRATCH_ALIGNMENT)
    return Program(name, target, *ports, members, *sizes, library.constants, library.kernels, entries)


def _fields(slots: dict[Slot, View]) -> dict[Buffer, Field]:
    """Widest elements first, so that no compiler pads between them."""
    fields, offset = {}, 0
    for number, (slot, view) in enumerate(sorted(slots.items(), key=lambda item: -item[1].dtype.itemsize)):
        count = max(view.size, 1)
        fields[view.buffer] = Field(f"{identifier(slot.name)}_{number}", in_memory(view.dtype), count, offset)
        offset += count * view.dtype.itemsize
    return fields


def _size(fields: Iterable[Field]) -> int:
    sizes = [(field.dtype.itemsize, field.count) for field in fields] or [(1, 1)]
    return _round_up(sum(size * count for size, count in sizes), sizes[0][0])


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit


def _allocate(f: FunctionBuilder, library: Library, block: list[Item], addresses: dict[Buffer, Expr]) -> int:
    """Gives each temporary its address, and returns the size of the scratch structure."""
    spans, alignment = arena.lifetimes(block, library.workspaces(block)), library.target.alignment
    # Counters and conditions are local variables, which the compiler keeps in registers.
    for buffer in [buffer for buffer in spans if buffer.size == 1 and buffer.dtype != F32]:
        addresses[buffer] = f.local(in_memory(buffer.dtype), "flag" if buffer.dtype.kind == "b" else "number")
        del spans[buffer]
    placements = arena.place(spans, alignment)
    arena.check(placements)
    size = max((placement.offset + placement.buffer.nbytes for placement in placements), default=0)
    size += library.overread
    base: Expr = Member(pointer_to(U8, True), f.parameters[1], "arena", 0)
    if alignment > SCRATCH_ALIGNMENT and size >= alignment:
        base, size = Op(base.type, "align", (base,), (alignment,)), size + alignment - SCRATCH_ALIGNMENT
    base = f.let(base, "arena")
    for placement in placements:
        type = pointer_to(in_memory(placement.buffer.dtype), True)
        addresses[placement.buffer] = Op(type, "convert", (base + placement.offset,))
    return _round_up(size, SCRATCH_ALIGNMENT)


def _frames(machine: Machine, name: str) -> Function:
    f = FunctionBuilder()
    f.parameter("state", pointer_to(U8))
    output = f.parameter("output", WORD)
    result: Expr = const(0, MASK_BITS)
    for i, port in reversed(list(enumerate(machine.outputs))):
        frames = 1 if port.time_axis is None else port.type.static_shape[port.time_axis]
        result = select(apply("eq", output, i), frames, result)
    return f.finish(f"{name}_frames", result)
