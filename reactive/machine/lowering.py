"""From a lus program to its step/reset machine.

Each operation of the normal form gets a guard, which is the slowest clock that covers all uses of its results. In
`y = dense(h) when last`, the dense layer is on every tick, but it runs only `if last`.
"""

from collections.abc import Container

from midlevel_tosa.ir import Attrs, Graph, Operation, Value
from reactive.lus import Program
from reactive.machine.checker import check
from reactive.machine.ir import Machine
from reactive.machine.normal_form import IndexedClock, NormalForm, Write, normalize
from reactive.machine.scheduling import schedule, shared_length


def to_machine(program: Program, rings: Container[int] | None = None) -> Machine:
    """Raises ClockError and CausalityError.

    Delay lines become ring buffers. If `rings` is given, one whose number is not in it may stay a `step.line`.
    """
    form = normalize(program.main, rings).optimized()
    machine, resets = _unscheduled(program, form)
    machine.step.ops = schedule(machine, resets)
    check(machine, resets)
    return machine


def _demand(form: NormalForm) -> dict[Value, IndexedClock]:
    """The narrowest clock that covers every use of each value. It is the value's own clock, or a slower one.

    So work whose result is only sampled, such as a layer before a last step, runs only on the sampled ticks.
    """
    graph = form.graph
    ticks: dict[Value, IndexedClock] = {}

    def need(value: Value, when: IndexedClock) -> None:
        ticks[value] = when[: shared_length(when, ticks.get(value, when))]

    def need_conditions(when: IndexedClock) -> None:
        for depth, (condition, _) in enumerate(when):
            need(graph.results[condition], when[:depth])

    writes = [write for state in form.states for write in (*state.resets, state.update) if write]
    pushes = [push for state in form.states for push in state.pushes]
    writes += [write for push, place in pushes for write in (push, Write(place, push.ticks))]
    for write in form.outputs + writes:
        need(graph.results[write.result], write.ticks)
        need_conditions(write.ticks)
    for op in graph.ops:
        if op.name == "lus.merge":
            need_conditions((*op.attrs["ticks"], (op.attrs["condition"], True)))
        elif op.name == "step.line":
            need_conditions(op.attrs["ticks"])
    for op in reversed(graph.ops):
        uses = [ticks[result] for result in op.results if result in ticks]
        if not uses:
            continue
        when = uses[0][: min(shared_length(uses[0], use) for use in uses)]
        when = () if op.name == "step.line" else when
        ticks.update(dict.fromkeys(op.results, when))
        if op.name == "lus.merge":
            need(op.operands[0], op.attrs["ticks"])
            for operand, on in zip(op.operands[1:], (True, False), strict=True):
                need(operand, (*op.attrs["ticks"], (op.attrs["condition"], on)))
        elif op.name == "step.line":
            for operand, its in zip(op.operands, (op.attrs["ticks"], (), (), ()), strict=True):
                need(operand, its)
        else:
            for operand in op.operands[1:] if op.name == "lus.when" else op.operands:
                need(operand, when)
    return ticks


def _unscheduled(program: Program, form: NormalForm) -> tuple[Machine, set[Operation]]:
    """The machine with its operations in no valid order yet, and the stores that precede their slot's load."""
    graph, count = form.graph, len(program.main.graph.arguments)
    demand = _demand(form)
    new = {argument: Value(argument.type, name=argument.name) for argument in graph.arguments[:count]}
    step = Graph(list(new.values()))
    clocks: dict[Operation, IndexedClock] = {}

    def add(op: Operation, results: list[Value], ticks: IndexedClock) -> Operation:
        op.results = [Value(old.type, op, old.name) for old in results]
        new.update(zip(results, op.results, strict=True))
        step.ops.append(op)
        clocks[op] = () if op.name == "const" else ticks
        return op

    def effect(name: str, write: Write, attrs: Attrs, *more: int) -> Operation:
        value = new[graph.results[write.result]]
        op = Operation(name, [value, *(new[graph.results[result]] for result in more)], attrs)
        if value.op and value.op.name != "const":
            op.location = value.op.location
        return add(op, [], write.ticks)

    for held, state in zip(graph.arguments[count:], form.states, strict=True):
        if held in demand:
            add(Operation("step.load", [], {"slot": state.slot}), [held], demand[held])
    for op in graph.ops:
        if not op.results or op.results[0] not in demand:
            continue
        if op.name == "lus.when":
            new[op.result] = new[op.operands[1]]
            continue
        name, attrs = ("step.merge", {}) if op.name == "lus.merge" else (op.name, op.attrs)
        operands = [new[operand] for operand in op.operands]
        add(Operation(name, operands, attrs, op.regions, op.location), op.results, demand[op.results[0]])
    resets = {effect("step.store", write, {"slot": state.slot}) for state in form.states for write in state.resets}
    for state in form.states:
        for write, place in state.pushes:
            effect("step.push", write, {"slot": state.slot}, place)
        if state.update:
            effect("step.store", state.update, {"slot": state.slot})
    masks = dict(zip(program.pacing.masked, form.outputs[len(program.outputs) :], strict=False))
    for index, write in enumerate(form.outputs[: len(program.outputs)]):
        effect("step.output", write, {"index": index}, *([masks[index].result] if index in masks else []))
    if program.pacing.drains:
        effect("step.again", form.outputs[-1], {})
    guards = {
        op: tuple(dict.fromkeys((new[graph.results[condition]], on) for condition, on in ticks))
        for op, ticks in clocks.items()
        if ticks
    }
    slots = [state.slot for state in form.states]
    return Machine(step, list(program.inputs), list(program.outputs), slots, guards, program.pacing), resets
