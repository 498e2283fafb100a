"""From lus nodes to reactive functions of one block each."""

from dataclasses import replace

import numpy as np

from midlevel_tosa.ir import Graph, Operation, Value, ancestors, types_of
from midlevel_tosa.ops import Trait, has
from reactive.lus import Node, Program, instance_parts
from reactive.lus.clocks import Calculus, Clocks
from reactive.machine import Guard, Machine, StepPort
from reactive.machine.lowering import to_machine
from reactive.sync.ir import Block, Func, Instance, operation

_RENAMED = {"step.merge": "sync.merge", "step.output": "sync.output", "step.again": "sync.again"}
_ACCESSES = {"step.load": "sync.read", "step.store": "sync.assign", "step.push": "sync.push"}


def to_sync(program: Program) -> Func:
    """Raises ClockError and CausalityError."""
    return _Lowering().func(program)


class _Lowering:
    def __init__(self) -> None:
        self.calculus, self.funcs = Calculus(), dict[Node, Func]()

    def func(self, program: Program) -> Func:
        graph, count = program.main.graph, len(program.outputs)
        clocks, needed = self.calculus.of(program.main), ancestors(graph.results)
        ops, witnesses = list(graph.ops), list[Value]()
        for place, op in enumerate(graph.ops):
            if op.name == "lus.instance" and needed.intersection(op.results) and self.stays_apart(op, clocks):
                node = op.attrs["node"]
                if node not in self.funcs:
                    self.funcs[node] = self.func(Program.of(node))
                attrs = {"instance": Instance(len(witnesses), self.funcs[node]), "restart": op.attrs["restart"]}
                ops[place] = replace(op, name="sync.inst", attrs=attrs)
                witnesses.append(op.results[0])
        # An instance must run on every tick of its clock, used or not. Scheduling a result as an output ensures that.
        results = [*graph.results[:count], *witnesses, *graph.results[count:]]
        ports: list[StepPort] = Program.of(Node("", Graph(results=witnesses))).outputs
        main = Node(program.main.name, Graph(graph.arguments, ops, results))
        machine = to_machine(replace(program, main=main, outputs=program.outputs + ports))
        block, _ = to_block(machine, count)
        return Func(main.name, machine.step.arguments, types_of(graph.results[:count]), [block])

    def stays_apart(self, op: Operation, clocks: Clocks) -> bool:
        """Whether an instance has a state to resume, and can run as one call on one clock. Others are inlined."""
        node, (_, restart), own = op.attrs["node"], instance_parts(op), clocks.instances[op]
        inner = self.calculus.of(node).values
        return (
            any(has(item, Trait.MEMORY) for part in Program.of(node).nodes() for item in part.graph.ops)
            and not any(inner.get(result) for result in node.graph.results)
            and (restart is None or clocks.values.get(restart, own) == own)
            and not _needs_itself(op, clocks)
        )


def _needs_itself(start: Operation, clocks: Clocks) -> bool:
    """Within one tick, if every instance takes all its arguments before it gives a result."""
    seen, stack = set[Operation](), [start]
    while stack:
        op = stack.pop()
        conditions = [condition for result in op.results for condition, _ in clocks.values.get(result, ())]
        for value in (op.operands[:1] if op.name == "lus.fby" else op.operands) + conditions:
            if value.op and value.op not in seen:
                seen.add(value.op)
                stack.append(value.op)
    return start in seen


def to_block(machine: Machine, outputs: int, has_frame: bool = False) -> tuple[Block, dict[Value, Value]]:
    """The step, with each slot threaded through its accesses, and the block's value for each of the step's.

    Only the first `outputs` outputs are kept. With `has_frame`, no tick is one of a flush.
    """
    carried = {slot: Value(slot.type, name=slot.name) for slot in machine.slots}
    versions, ops, new = dict(carried), list[Operation](), dict[Value, Value]()
    guards: dict[Operation, Guard] = {}
    for index, argument in enumerate(machine.step.arguments):
        if has_frame and index >= len(machine.inputs):
            ops.append(operation("const", [], [argument.type], value=np.array(True), dtype=argument.dtype))
        else:
            ops.append(operation("sync.input", [], [argument.type], index=index, type=argument.type))
        new[argument] = ops[-1].result
        new[argument].name = argument.name
    for old in machine.step.ops:
        if old.name == "step.output" and old.attrs["index"] >= outputs:
            continue
        operands = [new[operand] for operand in old.operands]
        if old.name in _ACCESSES:
            slot = old.attrs["slot"]
            op = operation(_ACCESSES[old.name], [versions[slot], *operands], [slot.type], variable=slot)
            if not old.results:
                versions[slot] = op.result
        else:
            op = operation(_RENAMED.get(old.name, old.name), operands, types_of(old.results))
            op.attrs, op.regions = old.attrs, old.regions
        op.location = old.location
        for before, after in zip(old.results, op.results, strict=False):
            new[before], after.name = after, before.name
        ops.append(op)
        guards[op] = tuple((new[condition], on) for condition, on in machine.guard(old))
    return Block.of(carried, ops, guards, versions), new
