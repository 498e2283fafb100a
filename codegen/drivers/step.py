"""The plain driver: NAME_step runs a whole tick for each frame that it is given.

`Entries.plan` makes the tick's tasks and lays out its memory. `run_frames` and `run_drain` write the calls of those
tasks, and the other methods the public functions around them. Where a step takes several frames, the calls lie in
NAME_step_frames, which is told how many at run time, and NAME_step only calls that.
"""

from contextlib import nullcontext

import numpy as np

from codegen.drivers.calls import Calls
from codegen.drivers.externals import externals
from codegen.drivers.fitting import FittingLibrary, fitted, saving_layers, striped_layers
from codegen.drivers.memory import ALIGNMENT, Scratch, state_fields, state_size
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import (
    MASK_BITS,
    WORD,
    Expr,
    Global,
    Member,
    apply,
    const,
    convert,
    index,
    load,
    pointer_to,
    select,
)
from codegen.loops.function import Call, Function, FunctionBuilder, Invoke
from codegen.planning.bufferize import Places, step_tasks
from codegen.planning.coalesce import coalesce
from codegen.planning.layouts import assign_layouts
from codegen.planning.legalize import legalize
from codegen.planning.ordering import reorder
from codegen.policy import Policy
from codegen.program import Program, Site
from codegen.targets.description import Target
from codegen.tasks.tree import Item, Task
from codegen.tasks.views import Buffer, Counter, View
from midlevel_tosa.ir import I32, I64, U8, Array, types_of
from midlevel_tosa.ops.control import CONDITION
from midlevel_tosa.ops.custom import is_kernel
from reactive import lus
from reactive.machine import Machine, Slot
from reactive.machine.lowering import to_machine

_FAILED = 1 << 31


class Entries:
    """Writes the public functions."""

    def __init__(self, machine: Machine, name: str, target: Target, policy: Policy) -> None:
        self.machine, self.name = legalize(machine, target, policy), name
        self.library = FittingLibrary(name, target, policy)
        self.inputs = [View.new(port.type, "input", f"input{i}") for i, port in enumerate(machine.inputs)]
        self.outputs = [View.new(port.type, "output", f"output{i}") for i, port in enumerate(machine.outputs)]
        self.frame, self.has_frame = Counter(machine.pacing.frames), View.new(CONDITION, "input")
        self.slots = {slot: View.new(slot.type, "state") for slot in self.machine.slots}
        # An output that can get more than one tick's frames, or only some of them, has its count in the state.
        self.counts = {
            op.attrs["index"]: self.keep(f"frames_of_output{op.attrs['index']}", np.zeros((), I32))
            for op in machine.step.ops
            if op.name == "step.output" and types_of(op.operands) != [machine.outputs[op.attrs["index"]].type]
        }
        self.taken = self.keep("frames_taken", np.zeros((), I32)) if machine.pacing.max_frames else None
        self.any_count = machine.pacing.any_count
        """Whether to write NAME_step_frames."""
        self.sites: list[Site] = []
        self.runtime: View | None = None
        """Where the state holds what NAME_open made. A reset leaves it."""
        if any(map(is_kernel, machine.step.walk())):
            self.runtime = self.library.runtime = self.keep("runtime", np.zeros(2, I64))
        self.plan()

    def keep(self, name: str, initial: Array) -> View:
        """Adds a field to the state."""
        slot = Slot(name, initial)
        self.slots[slot] = View.new(slot.type, "state")
        return self.slots[slot]

    def plan(self) -> None:
        self.tick = self.tasks(self.inputs, self.has_frame, self.outputs, self.counts)
        self.scratch = Scratch.plan(self.library, self.tick)
        self.scratch_bytes = self.scratch.nbytes

    def arguments(self, inputs: list[View], has_frame: View) -> list[View]:
        """Those of one tick, among a step's ports."""
        arguments = [
            view if port.time_axis is None or self.frame.count == 1 else view.frame(port.time_axis, self.frame)
            for view, port in zip(inputs, self.machine.inputs, strict=True)
        ]
        return arguments + [has_frame] * self.machine.pacing.flushes

    def tasks(self, inputs: list[View], has_frame: View, outputs: list[View], counts: dict[int, View]) -> list[Item]:
        """One tick, on a step's ports."""
        tick = step_tasks(self.machine, Places(self.arguments(inputs, has_frame), outputs, counts, self.slots))
        return self.optimized(tick)

    def optimized(self, tick: list[Item]) -> list[Item]:
        coalesce(tick)
        own = {slot: self.slots[slot] for slot in self.machine.slots if slot in self.slots}
        is_whole = self.library.policy.arena_bytes is None  # stripes are rows of an image as it lies now
        if relocate := assign_layouts(tick, own.values(), self.library.target.lanes, temporaries=is_whole):
            self.slots |= {slot: relocate(view) for slot, view in own.items()}
            coalesce(tick)
        if not self.library.policy.spends_memory:
            reorder(tick)
        return fitted(tick, self.library)

    def program(self) -> Program:
        steps = [self.full_step(), self.step_frames()] if self.any_count else [self.step()]
        functions = [self.reset(), *steps, self.flush(), self.frames()]
        fields, library = list(state_fields(self.slots).values()), self.library
        ports, shared = (self.machine.inputs, self.machine.outputs), (library.constants, library.kernels)
        sizes, arena = (state_size(fields), max(self.scratch_bytes, ALIGNMENT)), self.scratch.allocations
        program = Program(
            self.name, library.target, library.policy, *ports, fields, *sizes, *shared, functions, arena, self.sites
        )
        program.functions = externals(self.machine.step, self.name)
        if library.policy.arena_bytes is not None:
            program.striped, program.saving_workspace = striped_layers(self.tick), saving_layers(self.tick)
            program.fitted_cost = sum(map(library.cost, self.tick))
        program.max_frames = self.machine.pacing.max_frames
        program.max_step_frames = self.frame.count if self.any_count else 0
        program.offloads = list(library.offloads.values())
        program.runtime_field = state_fields(self.slots)[self.runtime.buffer].name if self.runtime else ""
        return program

    def entry(self, *ports: View, scratch: bool = True, writable: bool = True) -> Calls:
        f = FunctionBuilder()
        state = f.parameter("state", pointer_to(U8, writable))
        if scratch:
            f.parameter("scratch", pointer_to(U8, writable=True))
        addresses: dict[Buffer, Expr] = {
            buffer: Member(pointer_to(field.dtype, writable), state, field.name, field.offset)
            for buffer, field in state_fields(self.slots).items()
        }
        for port in ports:
            addresses[port.buffer] = f.parameter(
                port.buffer.name, pointer_to(in_memory(port.dtype), port in self.outputs)
            )
        return Calls(f, self.library, addresses)

    def reset(self) -> Function:
        calls = self.entry(scratch=False)
        calls.is_traced = False
        calls.block(
            [
                Task.copy(View.of(slot.initial), view)
                for slot, view in self.slots.items()
                if view.size and view is not self.runtime
            ]
        )
        return calls.f.finish(f"{self.name}_reset")

    def bind_has_frame(self, calls: Calls, has_frame: bool) -> None:
        if self.machine.pacing.flushes:
            constant = calls.address(View.of(np.array(has_frame)), "has a frame" if has_frame else "has no frame")
            calls.addresses[self.has_frame.buffer] = constant

    def run_tick(self, calls: Calls) -> None:
        calls.block(self.tick)

    def run_frames(self, calls: Calls, count: Expr) -> None:
        """Runs the inputs' first `count` frames. That is an index, from 1 to a step's frames."""
        for frame in calls.f.range(count, "frame"):
            calls.counters[self.frame] = frame
            with calls.f.repeat() if self.machine.pacing.drains else nullcontext() as calls.again:
                self.run_tick(calls)

    def run_drain(self, calls: Calls) -> None:
        """One tick of a flush, which has no frame. It assigns `calls.again`."""
        calls.block(self.tick)

    def _begin(self, calls: Calls, has_frame: bool) -> Expr:
        """Gives the bits of the outputs that have been written so far."""
        f = calls.f
        self.scratch.bind(calls, Member(pointer_to(U8, True), f.parameters[1], "arena", 0))
        self.bind_has_frame(calls, has_frame)
        present: Expr
        present = calls.present = f.variable(const(0, MASK_BITS), "present")
        for i, count in self.counts.items():
            f.store(calls.address(count), const(0, WORD))
            present = present | select(load(calls.address(count), WORD) > 0, const(1 << i, MASK_BITS), 0)
        return present

    def _unless_failed(self, calls: Calls, present: Expr) -> Expr:
        """A device's error withholds every output."""
        if not self.library.offloads:
            return present
        failed = calls.f.local(I32, "failed")
        calls.f.block.append(Call(f"{self.name}_failed", [calls.f.parameters[0], failed], external=True))
        return select(apply("ne", load(failed, WORD), 0), const(_FAILED, MASK_BITS), present)

    def within_limit(self, calls: Calls, present: Expr, count: Expr) -> Expr:
        """Counts frames. From the call that passes the end of the model's position tables, it gives the error bit."""
        if not self.taken:
            return present
        f, most, count = calls.f, self.machine.pacing.max_frames, convert(count, I32)
        taken = f.let(load(calls.address(self.taken), WORD), "taken")
        fits = f.let(most - taken >= count, "fits")
        f.store(calls.address(self.taken), taken + select(fits, count, most - taken))
        return select(fits, present, const(_FAILED, MASK_BITS))

    def _stepped(self, calls: Calls, count: Expr) -> Expr:
        """Runs `count` frames, and gives the step's result."""
        present = self._begin(calls, has_frame=True)
        self.run_frames(calls, index(count))
        self.sites = calls.sites
        return self.within_limit(calls, self._unless_failed(calls, present), count)

    def step(self) -> Function:
        calls = self.entry(*self.inputs, *self.outputs)
        return calls.f.finish(f"{self.name}_step", self._stepped(calls, const(self.frame.count, WORD)))

    def step_frames(self) -> Function:
        calls = self.entry(*self.inputs, *self.outputs)
        f, count = calls.f, calls.f.fresh("count", WORD)
        f.parameters.insert(2, count)
        result = f.variable(select(apply("eq", count, 0), const(0, MASK_BITS), _FAILED), "result")
        for is_valid in f.branch((count > 0) & (count <= self.frame.count)):
            if is_valid:
                f.assign(result, self._stepped(calls, count))
        return f.finish(f"{self.name}_step_frames", result)

    def full_step(self) -> Function:
        """NAME_step as a call of NAME_step_frames."""
        f = self.entry(*self.inputs, *self.outputs).f
        (state, scratch, *ports), present = f.parameters, f.fresh("present", MASK_BITS)
        callee = Global(pointer_to(U8), f"{self.name}_step_frames")
        f.block.append(Invoke(callee, [state, scratch, const(self.frame.count, WORD), *ports], present))
        return f.finish(f"{self.name}_step", present)

    def flush(self) -> Function:
        calls = self.entry(*self.outputs)
        if not self.machine.pacing.flushes:
            return calls.f.finish(f"{self.name}_flush", const(0, MASK_BITS))
        present = self._begin(calls, has_frame=False)
        calls.counters[self.frame] = index(0)
        for view in self.inputs:
            nothing = View.of(np.zeros(view.size, view.dtype))
            calls.addresses[view.buffer] = calls.address(nothing, "input during a flush")
        with calls.f.repeat() as again:
            calls.again = again
            self.run_drain(calls)
            calls.f.assign(again, again & apply("eq", present, 0))
        return calls.f.finish(f"{self.name}_flush", self._unless_failed(calls, present))

    def frames(self) -> Function:
        calls = self.entry(scratch=False, writable=False)
        output = calls.f.parameter("output", WORD)
        result: Expr = const(0, MASK_BITS)
        for i, port in reversed(list(enumerate(self.machine.outputs))):
            frames: Expr = const(1 if port.time_axis is None else port.type.static_shape[port.time_axis], MASK_BITS)
            if i in self.counts:
                frames = convert(load(calls.address(self.counts[i]), WORD), MASK_BITS.dtype)
            result = select(apply("eq", output, i), frames, result)
        return calls.f.finish(f"{self.name}_frames", result)


def lower(machine: Machine, name: str, target: Target, policy: Policy | None = None) -> Program:
    return Entries(machine, name, target, policy or Policy.of(target)).program()


def node_cost(target: Target, policy: Policy, node: lus.Node) -> int:
    """The instructions of the node's busiest tick, by the cost model."""
    entries = Entries(to_machine(lus.Program.of(node)), "task", target, policy)
    return sum(map(entries.library.cost, entries.tick))
