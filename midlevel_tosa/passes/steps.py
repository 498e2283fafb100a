"""Finds the steps of an unrolled loop, for `rolling`, and which of their values play the same role.

Each operation belongs to the latest step whose element it depends on. Two values of different steps have one role if
the same operator makes them from operands of the same roles. In

    h1 = tanh(W x[1] + R h0)
    h2 = tanh(W x[2] + R h1)

x[1] and x[2] share a role, and so do both products with W, and h1 and h2. A role that a step reads from the step before
it, as h here, is a carry.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import F32, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has

# The first step is unlike the rest, the second reads it, and the last is cut short. The third is the model for all.
MODEL_STEP = 2
MIN_STEPS = 4

Role: TypeAlias = int


@dataclass
class Unpacking:
    """Slices that take evenly spaced elements along one axis of a tensor, in rising order."""

    axis: int
    slices: list[Operation]

    @property
    def is_whole(self) -> bool:
        return len(self.slices) == self.slices[0].operands[0].shape[self.axis]


def unpackings(graph: Graph) -> dict[int, list[Unpacking]]:
    """By their number of elements."""
    taken: defaultdict[tuple[int, Hashable], dict[int, Operation]] = defaultdict(dict)
    for op in graph.ops:
        if op.name == "slice" and op.operands[0].type.is_static:
            (x,), start, stride = op.operands, op.attrs["start"], op.attrs["stride"]
            for axis, size in enumerate(op.result.shape):
                if size == 1 != x.shape[axis]:
                    rest = x, op.result.shape, replaced(start, axis, 0), replaced(stride, axis, 1)
                    taken[axis, rest][start[axis]] = op
    found = defaultdict(list)
    for (axis, _), slices in taken.items():
        starts = sorted(slices)
        if len(starts) >= MIN_STEPS and starts == list(range(starts[0], starts[-1] + 1, starts[1] - starts[0])):
            found[len(starts)].append(Unpacking(axis, [slices[start] for start in starts]))
    return found


@dataclass
class Steps:
    """A value is given a role only if the model step, repeated, is certain to compute it in that role.

    The first step is the exception: `values[0]` holds just its elements, and what the second step reads from it.
    """

    length: int
    reverse: bool
    step: dict[Value, int] = field(default_factory=dict)
    """The step that each value belongs to. Values that depend on no element have none."""
    values: list[dict[Role, Value]] = field(default_factory=list)
    elements: dict[Role, Unpacking] = field(default_factory=dict)
    body: dict[Role, Operation] = field(default_factory=dict)
    """The model step's operations, in order."""
    role: dict[Value, Role] = field(default_factory=dict)
    carries: list[Role] = field(default_factory=list)
    constants: dict[tuple[Role, int], dict[int, Value]] = field(default_factory=dict)
    """For an operand that is another constant in some steps: the constant of each step."""


def find_steps(graph: Graph, unpacked: list[Unpacking], reverse: bool, recurrent: bool) -> Steps | None:
    """The steps that read these elements, if they are alike. `recurrent` asks for steps that pass values on."""
    steps = Steps(len(unpacked[0].slices), reverse)
    steps.values = [{} for _ in range(steps.length)]
    _number(graph, steps, unpacked)
    _delay_products(graph, steps)
    operands = _guess_roles(graph, steps)
    if not _choose_body(steps, operands, recurrent):
        return None
    _confirm(steps, operands)
    complete = all(role in values for values in steps.values[1 : max(steps.length - 2, 2)] for role in steps.body)
    return steps if complete and any(role in steps.values[-1] for role in driven(steps, recurrent)) else None


def _number(graph: Graph, steps: Steps, unpacked: list[Unpacking]) -> None:
    """A value belongs to the latest step whose element it depends on."""
    places = {
        op: (role, step)
        for role, unpacking in enumerate(unpacked)
        for step, op in enumerate(unpacking.slices[:: -1 if steps.reverse else 1])
    }
    for op in graph.ops:
        if earlier := [steps.step[x] for x in op.operands if x in steps.step]:
            steps.step.update(dict.fromkeys(op.results, max(earlier)))
        elif op in places:
            role, step = places[op]
            steps.elements[role], steps.role[op.result] = unpacked[role], role
            steps.step[op.result], steps.values[step][role] = step, op.result


def _delay_products(graph: Graph, steps: Steps) -> None:
    """A product of the state that only the next step reads belongs to that step, so the loop carries the state."""
    users, step = graph.users(), steps.step
    movable: set[Operation] = set()
    # What gathers the results of many steps is no part of the last one.
    gathering = {op for op in graph.ops if len({step[x] for x in op.operands if x in step}) > 2}
    for op in reversed(graph.ops):
        if len(op.results) == 1 and sum(x in step for x in op.operands) == 1:
            readers = [None if user in gathering else user for user in users[op.result]]
            if all(user and step[user.results[0]] + (user in movable) == step[op.result] + 1 for user in readers):
                movable.add(op)
    # The first step has no state to join, so its product of the element looks the same. The weights tell them apart.
    weights = {op: next((x for x in op.operands if x not in step), None) for op in movable if definition(op).macs}
    of_state = {x for op, x in weights.items() if step[op.result] > 0}
    moved: set[Value] = set()
    for op in graph.ops:
        if (op in weights and weights[op] in of_state) or (op in movable and moved.intersection(op.operands)):
            moved.add(op.result)
            step[op.result] += 1


def _guess_roles(graph: Graph, steps: Steps) -> dict[Operation, list[int]]:
    """Names each value by how its step computes it. Gives each operation's operands in an order common to all steps."""
    ops = [op for op in graph.ops if len(op.results) == 1 and steps.step.get(op.result) and not op.regions]
    read = Counter(x for x, _ in {(x, steps.step[op.result]) for op in ops for x in op.operands})
    numbers: dict[Hashable, int] = {}
    seen, orders = Counter[Hashable](), {}
    first = max(steps.elements, default=0) + 1

    def source(op: Operation, index: int) -> tuple[int, int] | None:
        x = op.operands[index]
        if x not in steps.step:
            varies = x.constant is not None and read[x] < steps.length - 2 and _may_vary(op, index)
            return 0, numbers.setdefault(x.type if varies else x, len(numbers))
        if (age := steps.step[op.result] - steps.step[x]) == 1:
            return 1, numbers.setdefault(x.type, len(numbers))
        return (2, steps.role[x]) if age == 0 and x in steps.role else None

    for op in ops:
        sources = [found for index in range(len(op.operands)) if (found := source(op, index))]
        if op.result in steps.role or len(sources) < len(op.operands) or not definition(op).evaluate:
            continue
        orders[op] = list(range(len(sources)))
        if has(op, Trait.COMMUTATIVE):  # exporters reorder these
            orders[op].sort(key=sources.__getitem__)
        attrs = tuple(
            (key, item.tobytes() if hasattr(item, "tobytes") else repr(item)) for key, item in sorted(op.attrs.items())
        )
        form, step = (op.name, attrs, op.result.type, *(sources[i] for i in orders[op])), steps.step[op.result]
        seen[step, form] += 1
        role = first + numbers.setdefault((form, seen[step, form]), len(numbers))
        steps.role[op.result], steps.values[step][role] = role, op.result
    return orders


def _may_vary(op: Operation, index: int) -> bool:
    """Weights and the parameters of integer arithmetic have to stay constants for the kernels."""
    plain = has(op, Trait.POINTWISE) or op.name == "concat" or (op.name, index) == ("linear", 2)
    return plain and op.result.dtype == F32


def driven(steps: Steps, recurrent: bool) -> set[Role]:
    """The roles that depend on an earlier step, or all of them in a loop that carries nothing."""
    found: set[Role] = set()
    for role, op in steps.body.items():
        if not recurrent or any(steps.step.get(x) == MODEL_STEP - 1 or steps.role.get(x) in found for x in op.operands):
            found.add(role)
    return found


def _choose_body(steps: Steps, orders: dict[Operation, list[int]], recurrent: bool) -> bool:
    """The recurrence and all that it needs. Other work on the elements may belong to a loop that runs the other way."""
    model = steps.values[MODEL_STEP]
    steps.body = {role: x.op for role, x in model.items() if x.op in orders}
    pending, needed, carries = list(driven(steps, recurrent)), set(), set()
    while pending:
        if (role := pending.pop()) in needed or role in steps.elements:
            continue
        needed.add(role)
        for x in steps.body[role].operands:
            if x in steps.step:
                if steps.role.get(x) not in model:
                    return False
                pending.append(steps.role[x])
                if steps.step[x] < MODEL_STEP:
                    carries.add(steps.role[x])
    steps.body = {role: op for role, op in steps.body.items() if role in needed}
    steps.carries = sorted(carries)
    return bool(needed) and bool(carries) == recurrent


def _confirm(steps: Steps, orders: dict[Operation, list[int]]) -> None:
    """Keeps the values whose operands are wired as in the model step, and collects the constants."""
    constants: defaultdict[tuple[Role, int], dict[int, Value]] = defaultdict(dict)
    for step in range(1, steps.length):
        guessed = steps.values[step]
        kept = steps.values[step] = {role: guessed[role] for role in steps.elements}
        for role, model in steps.body.items():
            if role not in guessed or not (op := guessed[role].op):
                continue
            alike = True
            for index, own in zip(orders[model], orders[op], strict=True):
                expected, x = model.operands[index], op.operands[own]
                if expected not in steps.step:
                    constants[role, index][step] = x
                    continue
                origin = step - MODEL_STEP + steps.step[expected]
                if origin == 0:
                    steps.values[0].setdefault(steps.role[expected], x)
                alike &= steps.values[origin].get(steps.role[expected]) is x
            if alike:
                kept[role] = op.result
    steps.constants = {place: found for place, found in constants.items() if len(set(found.values())) > 1}
