"""The public functions of an automaton. NAME_step resumes it for one step, and NAME_run is the main loop."""

from dataclasses import dataclass, replace

import numpy as np

from codegen.drivers.automaton.steps import as_step
from codegen.drivers.calls import Calls
from codegen.drivers.externals import externals
from codegen.drivers.memory import ALIGNMENT, Scratch
from codegen.drivers.step import Entries
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import MASK_BITS, WORD, Expr, Global, Member, Var, apply, const, load, pointer_to, recast
from codegen.loops.function import Function, FunctionBuilder, Invoke, Switch
from codegen.planning.bufferize import Places, step_tasks
from codegen.planning.legalize import legalize
from codegen.policy import Policy
from codegen.program import Program
from codegen.targets.description import Target
from codegen.tasks.tree import Control, Item, Task
from codegen.tasks.views import View
from midlevel_tosa.ir import I32, U8, Graph
from reactive.machine import Machine, Slot
from reactive.sync.ir import Func, Instance


def lower_automaton(main: Func, machine: Machine, name: str, target: Target, policy: Policy) -> Program:
    """`machine` is the same program's, and gives the ports."""
    return _Automata(main, machine, name, target, policy).program()


@dataclass
class _State:
    """Where one instance keeps what lasts."""

    counter: View | None
    """Which block comes next. A function of one block needs none."""
    variables: dict[Slot, View]
    instances: dict[Instance, "_State"]

    def restart(self) -> list[Item]:
        copies: list[Item] = [Task.copy(View.of(s.initial), view) for s, view in self.variables.items() if view.size]
        copies += [Task.copy(View.of(np.zeros((), I32)), self.counter)] if self.counter else []
        return copies + [copy for inner in self.instances.values() for copy in inner.restart()]


class _Resuming(Calls):
    """Knows one more kind of control. "resume" runs the block that the counter in `sources` names, and moves the
    counter on; after the last block comes number `index`."""

    def control(self, item: Control) -> None:
        if item.kind != "resume":
            return super().control(item)
        counter = self.address(item.sources[0])
        self.f.block.append(switch := Switch(load(counter, WORD), [[] for _ in item.blocks]))
        for following, (case, block) in enumerate(zip(switch.cases, item.blocks, strict=True), 1):
            with self.f.inside(case):
                self.block(block)
                self.f.store(counter, const(following if following < len(item.blocks) else item.index, WORD))


class _Automata(Entries):
    def __init__(self, main: Func, machine: Machine, name: str, target: Target, policy: Policy) -> None:
        self.main = main
        super().__init__(machine, name, target, policy)
        self.any_count = False

    def plan(self) -> None:
        for slot in self.machine.slots:
            del self.slots[slot]
        places = Places(self.arguments(self.inputs, self.has_frame), self.outputs, self.counts, {})
        self.tick = self.optimized(self.resumed(self.main, self.allocated(self.main, ""), places))
        self.scratch = Scratch.plan(self.library, self.tick)
        # NAME_run keeps the ports after the arena.
        self.scratch_bytes, self.offsets = self.scratch.nbytes, []
        for view in (*self.inputs, *self.outputs):
            self.offsets.append(self.scratch_bytes)
            self.scratch_bytes += view.buffer.nbytes + -view.buffer.nbytes % ALIGNMENT

    def allocated(self, func: Func, prefix: str) -> _State:
        return _State(
            self.keep(f"{prefix}resume_at", np.zeros((), I32)) if len(func.blocks) > 1 else None,
            {slot: self.keep(prefix + slot.name, slot.initial) for slot in func.variables()},
            {inner: self.allocated(inner.func, f"{prefix}{inner.func.name}_") for inner in func.instances()},
        )

    def resumed(self, func: Func, state: _State, places: Places) -> list[Item]:
        """One tick of an instance."""
        blocks = []
        for block in func.blocks:
            step = legalize(as_step(func, block, self.machine), self.library.target, self.library.policy)
            tasks = step_tasks(step, replace(places, slots=state.variables))
            blocks.append(self.linked(tasks, state, is_main=func is self.main))
        return [Control("resume", blocks, [state.counter], index=func.loop)] if state.counter else blocks[0]

    def linked(self, items: list[Item], state: _State, is_main: bool) -> list[Item]:
        """Puts each instance's tasks in the place of its call."""
        result: list[Item] = []
        for item in items:
            if isinstance(item, Control):
                item.blocks = [self.linked(block, state, is_main) for block in item.blocks]
                result += [item] if is_main or item.kind != "output" else []
            elif item.anchor and (instance := item.anchor.attrs.get("instance")):
                inner, count = state.instances[instance], len(instance.func.inputs)
                result += [Control("if", [inner.restart(), []], [restart]) for restart in item.sources[count:]]
                places = Places(item.sources[:count], [view for _, view in item.writes], {}, {})
                result += self.resumed(instance.func, inner, places)
            else:
                result.append(item)
        return result

    def entry(self, *ports: View, scratch: bool = True, writable: bool = True) -> Calls:
        calls = super().entry(*ports, scratch=scratch, writable=writable)
        return _Resuming(calls.f, calls.library, calls.addresses)

    def program(self) -> Program:
        program = super().program()
        ops = [op for func in self.main.funcs() for op in func.ops()]
        functions = externals(Graph(ops=self.machine.step.ops + ops), self.name)
        return replace(program, entries=[*program.entries, self.run()], functions=functions, has_main_loop=True)

    def run(self) -> Function:
        f, address = FunctionBuilder(), pointer_to(U8, writable=True)
        names = ("state", "scratch", "on_input", "on_output", "on_tick", "context")
        state, scratch, on_input, on_output, on_tick, context = (f.parameter(name, address) for name in names)
        arena, views = Member(address, scratch, "arena", 0), (*self.inputs, *self.outputs)
        ports = [recast(arena + at, in_memory(view.dtype)) for view, at in zip(views, self.offsets, strict=True)]

        def asked(function: Expr, arguments: list[Expr], result: Var) -> Var:
            f.block.append(Invoke(function, arguments, result))
            return result

        with f.repeat() as again:
            for i, port in enumerate(ports[: len(self.inputs)]):
                f.block.append(Invoke(on_input, [context, const(i, WORD), port]))
            step, frames = (Global(address, f"{self.name}_{verb}") for verb in ("step", "frames"))
            present = asked(step, [state, scratch, *ports], f.fresh("present", MASK_BITS))
            for i, port in enumerate(ports[len(self.inputs) :]):
                for is_present in f.branch(apply("ne", present & 1 << i, 0)):
                    if is_present:
                        count = asked(frames, [state, const(i, WORD)], f.fresh("frames", MASK_BITS))
                        f.block.append(Invoke(on_output, [context, const(i, WORD), port, count]))
            f.assign(again, apply("ne", asked(on_tick, [context], f.fresh("goes_on", WORD)), 0))
        return f.finish(f"{self.name}_run")
