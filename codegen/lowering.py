"""From a step machine to a program in the loop IR."""

from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np

from codegen.calls import Calls, Library
from codegen.externals import externals
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import (
    MASK_BITS,
    WORD,
    Expr,
    Member,
    Op,
    apply,
    const,
    convert,
    index,
    load,
    pointer_to,
    recast,
    select,
)
from codegen.loops.function import Function, FunctionBuilder
from codegen.planning import arena
from codegen.planning.bufferize import Places, step_tasks
from codegen.planning.coalesce import coalesce
from codegen.planning.ordering import reorder
from codegen.planning.tasks import Item, Task, walk
from codegen.planning.views import Buffer, Counter, View
from codegen.prepare import prepare
from codegen.program import Allocation, Field, Program, Site
from codegen.targets import Target
from codegen.text import identifier
from midlevel_tosa.ir import F32, I32, U8, types_of
from midlevel_tosa.ops.control import CONDITION
from reactive.machine import Machine, Slot

SCRATCH_ALIGNMENT = 8


def lower(machine: Machine, name: str, target: Target) -> Program:
    entries = _Entries(prepare(machine, target), name, target)
    functions = [entries.reset(), entries.step(), entries.flush(), entries.frames()]
    fields, library = list(entries.fields.values()), entries.library
    sizes = _size(fields), max(entries.scratch_bytes, SCRATCH_ALIGNMENT)
    ports, shared = (machine.inputs, machine.outputs), (library.constants, library.kernels)
    program = Program(
        name, target, *ports, fields, *sizes, *shared, functions, arena=entries.arena, sites=entries.sites
    )
    program.functions = externals(entries.machine.step, name)
    return program


class _Entries:
    """Writes the public functions."""

    def __init__(self, machine: Machine, name: str, target: Target) -> None:
        self.machine, self.name, self.library = machine, name, Library(name, target)
        self.inputs = [View.new(port.type, "input", f"input{i}") for i, port in enumerate(machine.inputs)]
        self.outputs = [View.new(port.type, "output", f"output{i}") for i, port in enumerate(machine.outputs)]
        self.frame, self.has_frame = Counter(machine.pacing.frames), View.new(CONDITION, "input")
        # An output that can get more than one tick's frames, or only some of them, has its count in the state.
        counters = {
            op.attrs["index"]: Slot(f"frames_of_output{op.attrs['index']}", np.zeros((), I32))
            for op in machine.step.ops
            if op.name == "step.output" and types_of(op.operands) != [machine.outputs[op.attrs["index"]].type]
        }
        self.slots = {slot: View.new(slot.type, "state") for slot in (*machine.slots, *counters.values())}
        self.counts = {i: self.slots[slot] for i, slot in counters.items()}
        self.fields = _fields(self.slots)
        arguments = [
            view if port.time_axis is None or self.frame.count == 1 else view.frame(port.time_axis, self.frame)
            for view, port in zip(self.inputs, machine.inputs, strict=True)
        ]
        arguments += [self.has_frame] * machine.pacing.flushes
        self.tick = step_tasks(machine, Places(arguments, self.outputs, self.counts, self.slots))
        coalesce(self.tick)
        if not target.spends_memory:
            reorder(self.tick)
        self.scratch_bytes, self.arena = 0, list[Allocation]()
        self.sites: list[Site] = []

    def _entry(self, *ports: View, scratch: bool = True, writable: bool = True) -> Calls:
        f = FunctionBuilder()
        state = f.parameter("state", pointer_to(U8, writable))
        if scratch:
            f.parameter("scratch", pointer_to(U8, writable=True))
        addresses: dict[Buffer, Expr] = {
            buffer: Member(pointer_to(field.dtype, writable), state, field.name, field.offset)
            for buffer, field in self.fields.items()
        }
        for port in ports:
            addresses[port.buffer] = f.parameter(
                port.buffer.name, pointer_to(in_memory(port.dtype), port in self.outputs)
            )
        return Calls(f, self.library, addresses)

    def reset(self) -> Function:
        calls = self._entry(scratch=False)
        calls.block([Task.copy(View.of(slot.initial), view) for slot, view in self.slots.items() if view.size])
        return calls.f.finish(f"{self.name}_reset")

    def _begin(self, calls: Calls, has_frame: bool) -> Expr:
        """Gives the bits of the outputs that have been written so far."""
        f = calls.f
        self.scratch_bytes, self.arena = _allocate(f, self.library, self.tick, calls.addresses)
        if self.machine.pacing.flushes:
            calls.addresses[self.has_frame.buffer] = calls.address(
                View.of(np.array(has_frame)), "whether a tick has a frame"
            )
        present: Expr
        present = calls.present = f.variable(const(0, MASK_BITS), "present")
        for i, count in self.counts.items():
            f.store(calls.address(count), const(0, WORD))
            present = present | select(load(calls.address(count), WORD) > 0, const(1 << i, MASK_BITS), 0)
        return present

    def step(self) -> Function:
        calls = self._entry(*self.inputs, *self.outputs)
        present = self._begin(calls, has_frame=True)
        for frame in calls.f.range(self.frame.count, "frame"):
            calls.counters[self.frame] = frame
            with calls.f.repeat() if self.machine.pacing.drains else nullcontext() as calls.again:
                calls.block(self.tick)
        self.sites = calls.sites
        return calls.f.finish(f"{self.name}_step", present)

    def flush(self) -> Function:
        calls = self._entry(*self.outputs)
        if not self.machine.pacing.flushes:
            return calls.f.finish(f"{self.name}_flush", const(0, MASK_BITS))
        present = self._begin(calls, has_frame=False)
        calls.counters[self.frame] = index(0)
        for view in self.inputs:
            nothing = View.of(np.zeros(view.size, view.dtype))
            calls.addresses[view.buffer] = calls.address(nothing, "stands in for an input during a flush")
        with calls.f.repeat() as calls.again:
            calls.block(self.tick)
            calls.f.assign(calls.again, calls.again & apply("eq", present, 0))
        return calls.f.finish(f"{self.name}_flush", present)

    def frames(self) -> Function:
        calls = self._entry(scratch=False, writable=False)
        output = calls.f.parameter("output", WORD)
        result: Expr = const(0, MASK_BITS)
        for i, port in reversed(list(enumerate(self.machine.outputs))):
            frames: Expr = const(1 if port.time_axis is None else port.type.static_shape[port.time_axis], MASK_BITS)
            if i in self.counts:
                frames = convert(load(calls.address(self.counts[i]), WORD), MASK_BITS.dtype)
            result = select(apply("eq", output, i), frames, result)
        return calls.f.finish(f"{self.name}_frames", result)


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


def _allocate(
    f: FunctionBuilder, library: Library, block: list[Item], addresses: dict[Buffer, Expr]
) -> tuple[int, list[Allocation]]:
    """Gives each temporary its address, and returns the size of the scratch structure and what lies in it."""
    spans, alignment = arena.lifetimes(block, library.workspaces(block)), library.target.alignment
    # Counters and conditions are local variables, which the compiler keeps in registers.
    for buffer in [buffer for buffer in spans if buffer.size == 1 and buffer.dtype != F32]:
        addresses[buffer] = f.local(in_memory(buffer.dtype), "flag" if buffer.dtype.kind == "b" else "number")
        del spans[buffer]
    leads = {} if library.target.spends_memory else arena.usable(library.leads(block), block, spans)
    placements = arena.place(spans, alignment, leads)
    arena.check(placements, leads)
    size = max((placement.offset + placement.buffer.nbytes for placement in placements), default=0)
    size += library.overread
    base: Expr = Member(pointer_to(U8, True), f.parameters[1], "arena", 0)
    if alignment > SCRATCH_ALIGNMENT and size >= alignment:
        base, size = Op(base.type, "align", (base,), (alignment,)), size + alignment - SCRATCH_ALIGNMENT
    base = f.let(base, "arena")
    for placement in placements:
        addresses[placement.buffer] = recast(base + placement.offset, in_memory(placement.buffer.dtype))
    return _round_up(size, SCRATCH_ALIGNMENT), _labelled(placements, library, block)


def _labelled(placements: list[arena.Placement], library: Library, block: list[Item]) -> list[Allocation]:
    """A buffer belongs to the first layer that writes it."""
    labels: dict[Buffer, tuple[str, str]] = {}
    workspaces = library.workspaces(block)
    for task in (item for item in walk(block) if isinstance(item, Task) and item.location):
        for _, view in task.writes:
            labels.setdefault(view.buffer, (str(task.location), "result"))
        labels |= dict.fromkeys(workspaces[task], (str(task.location), "workspace"))
    return [
        Allocation(*labels.get(p.buffer, ("", "result")), p.offset, p.buffer.nbytes, p.first, p.last)
        for p in placements
    ]
