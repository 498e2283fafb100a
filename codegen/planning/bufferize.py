"""Turns a machine's operations on values into tasks on memory.

It does so in the way that is plainly right: every result gets a new buffer, and is then copied to where it belongs.
A recurrent layer's `h = tanh(linear(concat(x, h)))`, which is also the output, becomes

    t0 = state.h                        a copy
    t1 = tanh(linear(x, t0))            one task; the dense layer reads the two parts where they lie
    state.h = t1                        a copy
    output = t1                         a copy

and `coalesce` then removes the copies that it can. Concatenations, the results of branches and the carries of loops
are copies too. Operations under the same clock share a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from codegen.kernels.rules import KernelRule, rule_for, view_rule
from codegen.planning.fusion import groups, is_fusible
from codegen.tasks.tree import Control, Item, Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.errors import NOWHERE, Location, Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.control import scan_parts
from reactive.machine import Machine, Slot


@dataclass
class Places:
    """Where a tick's arguments, outputs and state lie. An output in `counts` is filled frame by frame."""

    arguments: list[View]
    outputs: list[View]
    counts: dict[int, View]
    slots: dict[Slot, View]


def step_tasks(machine: Machine, places: Places) -> list[Item]:
    block: list[Item] = []
    scope = _Scope(machine.step, places.arguments, block)
    last_accesses = set({op.attrs["slot"]: op for op in machine.step.ops if "slot" in op.attrs}.values())

    def effect(op: Operation) -> None:
        views = [scope.views[operand] for operand in op.operands]
        index = op.attrs.get("index", 0)
        if op.name == "step.again":
            scope.block.append(Control("again", sources=views))
        elif op.name == "step.store":
            _assign(scope.block, views, [places.slots[op.attrs["slot"]]], op.location)
        elif op.name == "step.push":
            update, ring = Operation("dynamic_update", op.operands, {"axis": 0}), places.slots[op.attrs["slot"]]
            scope.block.append(Task([], [(op.operands[0], ring)], [], update, views, op.location))
        elif index in places.counts:
            append = replace(op, attrs={"axis": machine.outputs[index].time_axis})
            writes = [(op.operands[0], view) for view in (places.outputs[index], places.counts[index])]
            scope.block.append(Task([], writes, [], append, views, op.location))
        else:
            _assign(scope.block, views, [places.outputs[index]], op.location)
            scope.block.append(Control("output", index=index))

    def straight(ops: list[Operation]) -> None:
        """Loads come first and stores last, which leaves the work between them free to fuse."""
        pure: list[Operation] = []
        effects: list[Operation] = []
        for op in [*ops, None]:
            if op is None or (op.name == "step.load" and any(e.attrs.get("slot") is op.attrs["slot"] for e in effects)):
                scope.run(pure)
                for pending in effects:
                    effect(pending)
                pure, effects = [], []
            if op and op.name == "step.load":
                slot = places.slots[op.attrs["slot"]]
                scope.views[op.result] = slot if op in last_accesses else scope.copied(slot, op.location)
            elif op:
                (pure if op.results else effects).append(op)

    for condition in {value for guard in machine.guards.values() for value, _ in guard}:
        scope.users[condition].append(None)

    def guarded(ops: list[Operation], depth: int) -> None:
        """Neighbours under the same condition share one branch."""
        outer = scope.block
        for condition, run in groupby(ops, lambda op: next((v for v, _ in machine.guard(op)[depth:]), None)):
            if condition is None:
                straight(list(run))
                continue
            members, branch = list(run), Control("if", [[], []], [scope.views[condition]])
            branch.guards = tuple((*machine.guard(members[0])[:depth], (condition, on)) for on in (True, False))
            outer.append(branch)
            for side, scope.block in zip((True, False), branch.blocks, strict=True):
                guarded([op for op in members if machine.guard(op)[depth][1] == side], depth + 1)
            scope.block = outer

    guarded([op for op in machine.step.ops if op.name != "const"], 0)
    return block


def graph_tasks(graph: Graph, arguments: Sequence[View], block: list[Item]) -> list[View]:
    """Adds the tasks of a graph without effects to `block`, and gives its results."""
    scope = _Scope(graph, arguments, block)
    scope.run([op for op in graph.ops if op.name != "const"])
    return [scope.views[result] for result in graph.results]


class _Scope:
    """Lowers one graph."""

    def __init__(self, graph: Graph, arguments: Sequence[View], block: list[Item]) -> None:
        self.block, self.users = block, graph.users()
        self.views = dict(zip(graph.arguments, arguments, strict=True))
        self.parts: dict[Value, list[View]] = {}
        self.rings: dict[Value, Operation] = {}
        for op in graph.ops:
            if op.name == "const":
                if op.attrs["value"].dtype == object:
                    problem = "the model computes with the length of the whole stream"
                    raise Refusal(problem, "Fix the length with --input-shape.", op.location)
                self.views[op.result] = View.of(op.attrs["value"])

    def copied(self, view: View, location: Location = NOWHERE, block: list[Item] | None = None) -> View:
        new = View.new(view.type)
        _assign(self.block if block is None else block, [view], [new], location)
        return new

    def run(self, ops: Sequence[Operation]) -> None:
        for group in groups(ops, self.users):
            first = group[0]
            if self.is_read_as_ring(first):
                self.rings[first.result] = first
            elif rule := view_rule(first):
                self.views[first.result] = rule.show(first, [self.views[v] for v in first.operands], self.block)
            elif is_fusible(first):
                self.fused(group)
            elif self.is_read_in_parts(first):
                self.parts[first.result] = [self.views[operand] for operand in first.operands]
            else:
                results = self.whole(first, [self.views[operand] for operand in first.operands])
                self.views.update(zip(first.results, results, strict=True))

    def is_read_as_ring(self, op: Operation) -> bool:
        is_ring = op.name == "cyclic_slice" and op.attrs["axis"] in (1, 2)
        return is_ring and self.is_only_input_of(op.result, lambda kernel: kernel.reads_rings)

    def is_read_in_parts(self, op: Operation) -> bool:
        joins_features = op.name == "concat" and op.attrs["axis"] == op.result.rank - 1
        return joins_features and self.is_only_input_of(op.result, lambda kernel: len(op.operands) <= kernel.parts)

    def is_only_input_of(self, value: Value, suits: Callable[[KernelRule], bool]) -> bool:
        """Whether every use of it is as the first operand of a kernel that suits."""
        return all(
            user and (kernel := rule_for(user, KernelRule)) and suits(kernel) and value not in user.operands[1:]
            for user in self.users[value]
        )

    def fused(self, group: list[Operation]) -> None:
        anchor = None if has(group[0], Trait.POINTWISE) else group[0]
        chain, members, shape = group[bool(anchor) :], set(group), group[0].result.type.static_shape
        outside = dict.fromkeys(value for op in chain for value in op.operands if value.op not in members)
        task = Task([(value, self.views[value].broadcast(shape)) for value in outside], [], chain, anchor)
        task.location = next((op.location for op in group if op.location), NOWHERE)
        if anchor and (read := self.rings.get(anchor.operands[0])):
            task.sources = [self.views[value] for value in (read.operands[0], *anchor.operands[1:], read.operands[1])]
            task.ring_axis = read.attrs["axis"]
        elif anchor:
            task.sources = [view for v in anchor.operands for view in self.parts.get(v) or [self.views[v]]]
        for op in group:
            if not members.issuperset(self.users[op.result]):
                self.views[op.result] = View.new(op.result.type, name=op.result.name)
                task.writes.append((op.result, self.views[op.result]))
        if task.writes:
            self.block.append(task)

    def whole(self, op: Operation, operands: list[View]) -> list[View]:
        results = [View.new(result.type, name=result.name) for result in op.results]
        if op.name == "concat":
            start, axis = 0, op.attrs["axis"]
            for part in operands:
                _assign(self.block, [part], [results[0].sliced(axis, start, part.shape[axis])], op.location)
                start += part.shape[axis]
        elif has(op, Trait.UPDATES):
            _assign(self.block, operands[:1], results, op.location)
            self.block.append(Task([], [(op.result, results[0])], [], op, operands[1:], op.location))
        elif rule_for(op, KernelRule):
            self.block.append(Task([], list(zip(op.results, results, strict=True)), [], op, operands, op.location))
        elif op.name == "step.merge":
            branch = Control("if", [[], []], operands[:1])
            for block, chosen in zip(branch.blocks, operands[1:], strict=True):
                _assign(block, [chosen], results, op.location)
            self.block.append(branch)
        elif op.name == "cond_if":
            self.cond_if(op, operands, results)
        elif op.name == "scan":
            self.scan(op, operands, results)
        elif op.name == "while_loop":
            self.while_loop(op, operands, results)
        else:
            raise Refusal(f"no code can be generated for {op.name}", "Replace this layer.", op.location)
        return results

    def cond_if(self, op: Operation, operands: list[View], results: list[View]) -> None:
        """An operand that a branch hands back goes to its result first, so that the other can update it in place."""
        given, homes = operands[1:], dict[int, View]()
        for region in op.regions:
            for value, result in zip(region.results, results, strict=True):
                if value in region.arguments and result not in homes.values():
                    homes.setdefault(region.arguments.index(value), result)
        _assign(self.block, [given[index] for index in homes], list(homes.values()), op.location)
        branch = Control("if", [[], []], operands[:1])
        for region, block in zip(op.regions, branch.blocks, strict=True):
            arguments = [self.copied(homes[i], op.location, block) if i in homes else x for i, x in enumerate(given)]
            _assign(block, graph_tasks(region, arguments, block), results, op.location)
        self.block.append(branch)

    def scan(self, op: Operation, operands: list[View], results: list[View]) -> None:
        initial, sequences, captures = scan_parts(op, operands)
        carries, stacks, counter = results[: len(initial)], results[len(initial) :], Counter(op.attrs["length"])
        _assign(self.block, initial, carries, op.location)

        def element(view: View) -> View:
            return (view.reversed(0) if op.attrs["reverse"] else view).element(counter)

        body: list[Item] = []
        arguments = [self.copied(carry, op.location, body) for carry in carries] + [*map(element, sequences), *captures]
        _assign(body, graph_tasks(op.regions[0], arguments, body), [*carries, *map(element, stacks)], op.location)
        if counter.count:
            self.block.append(Control("for", [body], counter=counter))

    def while_loop(self, op: Operation, operands: list[View], carries: list[View]) -> None:
        _assign(self.block, operands, carries, op.location)
        loop = Control("while", [[], []])
        test, body = loop.blocks
        loop.sources = graph_tasks(op.regions[0], carries, test)
        arguments = [self.copied(carry, op.location, body) for carry in carries]
        _assign(body, graph_tasks(op.regions[1], arguments, body), carries, op.location)
        self.block.append(loop)


def _assign(block: list[Item], sources: Sequence[View], places: Sequence[View], location: Location) -> None:
    block += [Task.copy(source, place, location) for source, place in zip(sources, places, strict=True) if place.size]
