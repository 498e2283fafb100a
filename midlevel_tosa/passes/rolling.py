"""Loop rerolling: turns the steps of an unrolled loop back into a `scan`, which is small and can be streamed.

Exporters often write a recurrent layer out step by step, and fold its zero initial state into the first step:

    h0 = tanh(W x[0])
    h1 = tanh(W x[1] + R h0)           becomes      scan(h = 0; x[t] in x):
    h2 = tanh(W x[2] + R h1)                            h = tanh(W x[t] + R h)
    y = concat(h0, h1, h2, ...)                     y = the stacked values of h

1. `steps` finds evenly spaced slices of one tensor, groups the operations into steps, and matches the steps' values.
   One step, the model step, becomes the loop's body. Constants that differ from step to step become sequences.
2. The first step looks different, so we guess initial carries (zeros, or values that it reads) and compare the body on
   those with the first step, both in `NormalForm`. If no guess fits, the body keeps the first step's code in a branch.
3. Whatever else read a step's value now reads the scan's results. A value that was not matched keeps its own code, so
   a wrong match costs size and never changes a result.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import BOOL, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.passes.normal_form import NormalForm
from midlevel_tosa.passes.steps import MODEL_STEP, Role, Steps, Unpacking, driven, find_steps, unpackings
from midlevel_tosa.rewrite import copy, inline

MAX_GUESSES = 64


def roll_loops(graph: Graph) -> Graph:
    """Keeps the arguments and results. It has to see the steps before folding makes them differ."""
    # A scan marks its axis as time. A few sums across channels must not do that, or outvote the layers that do.
    timed = any(op.name == "scan" or has(op, Trait.IMAGE) for op in graph.ops)
    while smaller := next((new for new in _rolled(graph, timed) if len(new.ops) < len(graph.ops)), None):
        graph = smaller
    return graph


def _rolled(graph: Graph, timed: bool) -> Iterator[Graph]:
    found = sorted(unpackings(graph).items(), reverse=True)
    for (recurrent, reverse), (_, unpacked) in product([(True, False), (True, True), (False, False)], found):
        steps = find_steps(graph, unpacked, reverse, recurrent)
        if steps and all(x.type.is_static for op in steps.body.values() for x in [*op.operands, op.result]):
            is_layer = recurrent and any(definition(op).macs for op in steps.body.values())
            is_whole = any(unpacking.is_whole for unpacking in steps.elements.values())
            if is_layer or (is_whole and (not timed or _is_filter(graph, steps))):
                yield _Roller(graph, steps).rolled()


def _is_filter(graph: Graph, steps: Steps) -> bool:
    """Whether the steps do more than combine the elements: their state fades, or each of them gives a result."""
    ops = [steps.body[role] for role in driven(steps, recurrent=True)]
    if len(ops) > len(steps.carries) and not all(has(op, Trait.ADDITIVE, Trait.SELECTS, Trait.VIEW) for op in ops):
        return True
    stacks = (op for op in graph.ops if op.name == "concat" and len(op.operands) == steps.length)
    return bool(steps.carries) and any(len({steps.step.get(x) for x in op.operands}) == steps.length for op in stacks)


@dataclass
class _Start:
    """What makes the model step compute the first one."""

    carries: list[Value]
    constants: list[Value]


class _Roller:
    def __init__(self, graph: Graph, steps: Steps) -> None:
        self.graph, self.steps = graph, steps
        self.model = steps.values[MODEL_STEP]
        self.first_ops = [op for op in graph.ops if steps.step.get(op.results[0]) == 0]
        self.first_elements = [steps.values[0][role] for role in steps.elements]
        unpacked = {x.op for x in self.first_elements}
        self.first_ops = [op for op in self.first_ops if op not in unpacked]
        used = [x for op in [*self.first_ops, *steps.body.values()] for x in op.operands if x not in steps.step]
        self.outer = list(dict.fromkeys(used))
        self.start = self._find_start()
        if not self.start:
            self._pair_stacked()
        self.places = {
            x: (role, step)
            for step, values in enumerate(steps.values)
            for role, x in values.items()
            if role in steps.body and x not in self.first_elements
        }

    def _model_step(
        self, b: Builder, outer: dict[Value, Value], given: Sequence[Value], rule: NormalForm | None = None
    ) -> dict[Role, Value]:
        """Builds the model step from the carries, then the elements, then the constants that vary."""
        steps, pending = self.steps, iter(given)
        carries = {role: next(pending) for role in steps.carries}
        values = {role: next(pending) for role in steps.elements}
        constants = {place: next(pending) for place in steps.constants}
        for role, op in steps.body.items():
            operands = [
                (values if steps.step[x] == MODEL_STEP else carries)[steps.role[x]]
                if x in steps.step
                else constants.get((role, index), outer[x])
                for index, x in enumerate(op.operands)
            ]
            with b.at(op.location):
                values[role] = (rule and rule(b, op, operands)) or copy(b, op, operands)[0]
        return values

    def _first_step(
        self, b: Builder, outer: dict[Value, Value], elements: Sequence[Value], rule: NormalForm | None = None
    ) -> dict[Value, Value]:
        old = self.first_elements + [x for op in self.first_ops for x in op.results]
        graph = Graph([*outer, *self.first_elements], self.first_ops, old)
        return dict(zip(old, inline(b, graph, [*outer.values(), *elements], rule), strict=True))

    def _find_start(self) -> _Start | None:
        """Tries zeros and what the first step reads. Gives the first step's values their roles if one fits."""
        steps, b, rule = self.steps, Builder(), NormalForm()
        if not all(x.type.is_static for op in self.first_ops for x in [*op.operands, *op.results]):
            return None
        prelude = self._prelude()
        given = [b.argument(x.type) if x.constant is None else b.const(x.constant, x.dtype) for x in prelude.arguments]
        outer = dict(zip(prelude.results, inline(b, prelude, given, rule), strict=True))
        origins = {new: old for old, new in outer.items()}
        elements = [b.argument(x.type) for x in self.first_elements]
        first = self._first_step(b, outer, elements, rule)
        read = dict.fromkeys(x for op in [*prelude.ops, *self.first_ops] for x in op.operands if x in outer)

        def choices(like: Value, known: Iterable[Value]) -> list[Value]:
            zeros = b.const(np.zeros(like.type.static_shape, like.dtype))
            return list(dict.fromkeys([zeros, *(outer[x] for x in known if x.type == like.type)]))

        constants = [x for x in read if x.constant is not None]
        options = [choices(self.model[role], read) for role in steps.carries]
        options += [choices(found[MODEL_STEP], constants) for found in steps.constants.values()]
        count = len(steps.carries)
        for guess in islice(product(*options), MAX_GUESSES):
            values = self._model_step(b, outer, [*guess[:count], *elements, *guess[count:]], rule)
            if all(values[role] is first[x] for role, x in steps.values[0].items()):
                # Of several values with one form, the last is the one that others read.
                spelt = {new: old for old, new in first.items()}
                steps.values[0] = {role: spelt[x] for role, x in values.items() if x in spelt} | steps.values[0]
                if self._pair_stacked(values, first):
                    return _Start([origins.get(x, x) for x in guess[:count]], list(guess[count:]))
                return None
        return None

    def _prelude(self) -> Graph:
        """Gives the outer values, back to the nearest products: work on an initial state depends on no element."""
        pending, ops = set(self.outer), []
        for op in reversed(self.graph.ops):
            plain = len(op.results) == 1 and op.operands and not op.regions
            if plain and op.result in pending and all(x.type.is_static for x in op.operands):
                ops.append(op)
                pending.update(() if definition(op).macs else op.operands)
        made = dict.fromkeys(op.result for op in ops)
        given = dict.fromkeys(x for x in [*self.outer, *(x for op in ops for x in op.operands)] if x not in made)
        return Graph(list(given), ops[::-1], [*given, *made])

    def _pair_stacked(self, values: dict[Role, Value] | None = None, first: dict[Value, Value] | None = None) -> bool:
        """A value of the first step that is stacked with one role of all the others takes that role.

        Tells whether the `values` that the model step gives agree with that."""
        steps, agree = self.steps, True
        for op in self.graph.ops:
            if op.name == "concat" and len(op.operands) == steps.length:
                for parts in (op.operands, op.operands[::-1]):
                    role, x = steps.role.get(parts[MODEL_STEP], -1), parts[0]
                    if role not in steps.body or role in steps.carries or self.model[role] is not parts[MODEL_STEP]:
                        continue
                    if steps.step.get(x) == 0 and x.type == self.model[role].type:
                        steps.values[0][role] = x
                        agree &= not (values and first) or values[role] is first[x]
        return agree

    def _whole_stack(self, op: Operation) -> tuple[Role, bool] | None:
        """The role that a concat stacks from all the steps, and whether it does so against the elements' order."""
        if op.name == "concat" and len(op.operands) == self.steps.length and op.operands[1] in self.places:
            role, _ = self.places[op.operands[1]]
            track = [values.get(role) for values in self.steps.values]
            if op.operands in (track, track[::-1]):
                return role, (op.operands == track) == self.steps.reverse
        return None

    def _wanted(self) -> tuple[set[Value], list[Role], list[Role]]:
        """The values that the rest of the graph needs, the roles to carry, and the roles to stack."""
        needed, last, stacked = set(self.graph.results), set[Role](), set[Role]()
        for op in reversed(self.graph.ops):
            if needed.isdisjoint(op.results):
                continue
            if whole := self._whole_stack(op):
                stacked.add(whole[0])
            elif op.results[0] in self.places:
                role, step = self.places[op.result]
                (last if step == self.steps.length - 1 else stacked).add(role)
            else:
                needed.update(op.operands)
        return needed, self.steps.carries + sorted(last - stacked - set(self.steps.carries)), sorted(stacked)

    def rolled(self) -> Graph:
        steps, b = self.steps, Builder()
        new = {x: b.argument(x.type, x.name) for x in self.graph.arguments}
        for op in self.graph.ops:
            if op.results[0] not in steps.step:
                with b.at(op.location):
                    new.update(zip(op.results, copy(b, op, [new[x] for x in op.operands]), strict=True))
        needed, carried, stacked = self._wanted()
        with b.at(next(iter(steps.body.values())).location):
            last, stacks = self._scan(b, new, carried, stacked)

        def rule(_: Builder, op: Operation, operands: list[Value]) -> Value | None:
            if whole := self._whole_stack(op):
                stack, axis = stacks[whole[0]], op.attrs["axis"]
                stack = b.op("reverse", stack, axis=0) if whole[1] else stack
                return b.reshape(b.move_axis(stack, 0, axis), op.result.shape)
            if op.results[0] not in self.places:
                return None
            role, step = self.places[op.result]
            if role not in stacks or (role in last and step == steps.length - 1):
                return last[role]
            return b.index(stacks[role], 0, steps.length - 1 - step if steps.reverse else step)

        rest = [op for op in self.graph.ops if op.results[0] in steps.step and not needed.isdisjoint(op.results)]
        return b.finish(inline(b, Graph(list(new), rest, self.graph.results), list(new.values()), rule))

    def _scan(
        self, b: Builder, outer: dict[Value, Value], carried: list[Role], stacked: list[Role]
    ) -> tuple[dict[Role, Value], dict[Role, Value]]:
        steps, start, count = self.steps, self.start, len(self.steps.carries)
        initial = [b.zeros(self.model[role].type) for role in carried]
        if start:
            initial[:count] = [outer.get(x) or b.const(x.constant, x.dtype) for x in start.carries]
        else:  # one more carry tells the first step, which keeps its own code
            initial.append(b.const(True, BOOL))
        sequences = [_sequence(b, outer, unpacking) for unpacking in steps.elements.values()]
        for i, found in enumerate(steps.constants.values()):
            found = found | ({0: start.constants[i]} if start else {})
            table = np.array([found.get(step, found[MODEL_STEP]).constant for step in range(steps.length)])
            sequences.append(b.const(table[::-1].copy() if steps.reverse else table, found[MODEL_STEP].dtype))

        def body(inner: Builder, arguments: list[Value]) -> list[Value]:
            elements = arguments[len(initial) :]

            def usual(branch: Builder) -> list[Value]:
                values = self._model_step(branch, outer, arguments[:count] + elements)
                return [values[role] for role in carried + stacked]

            def first(branch: Builder) -> list[Value]:
                values, own = self._first_step(branch, outer, elements[: len(steps.elements)]), steps.values[0]
                return [values[own[r]] if r in own else branch.zeros(self.model[r].type) for r in carried + stacked]

            if start:
                return usual(inner)
            results = regions.cond_if(inner, arguments[len(carried)], first, usual)
            return [*results[: len(carried)], inner.const(False, BOOL), *results[len(carried) :]]

        results = regions.scan(b, initial, sequences, body, steps.length, steps.reverse)
        return dict(zip(carried, results, strict=False)), dict(zip(stacked, results[len(initial) :], strict=True))


def _sequence(b: Builder, outer: dict[Value, Value], unpacking: Unpacking) -> Value:
    (first, second, *_), axis, length = unpacking.slices, unpacking.axis, len(unpacking.slices)
    start = first.attrs["start"]
    stride = replaced(first.attrs["stride"], axis, second.attrs["start"][axis] - start[axis])
    size = replaced(first.result.shape, axis, length)
    with b.at(first.location):
        part = b.op("slice", outer[first.operands[0]], start=start, size=size, stride=stride)
        return b.reshape(b.move_axis(part, axis, 0), (length, *first.result.shape))
