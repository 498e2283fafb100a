"""Builds a program from its printed text, operation for operation, and checks it."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from lark import Token

from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import BOOL, Attrs, Graph, Operation, TensorType, Value, types_of
from midlevel_tosa.limits import check_nesting
from midlevel_tosa.model import Port
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.attributes import WrongAttribute
from midlevel_tosa.ops.control import CONDITION
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.printer import Names, full_name
from reactive.lus.causality import ordered
from reactive.lus.inlining import flatten
from reactive.lus.ir import Node, Program
from reactive.lus.ports import MAX_OUTPUTS, Pacing, StepPort
from reactive.lus.printer import FORMAT
from reactive.lus.reading.syntax import Damage, Literals, Syntax, at, damage, parse, tensor_type
from reactive.lus.words import PeriodicWord

_Tests = dict[str, Callable[[Any], bool]]
_PACING: _Tests = {
    "max_frames": lambda x: type(x) is int and 0 <= x < 1 << 31,
    "format": lambda x: x == FORMAT,
    "frames": lambda x: type(x) is int and x >= 1,
    "drains": lambda x: type(x) is bool,
    "any_count": lambda x: type(x) is bool,
    "flushes": lambda x: type(x) is bool,
    "masked": lambda x: type(x) is tuple and all(type(index) is int for index in x),
}
_PORT: _Tests = {
    "name": lambda x: type(x) is str,
    "type": lambda x: type(x) is TensorType,
    "scale": lambda x: type(x) is float and math.isfinite(x),
    "zero_point": lambda x: type(x) is int,
    "signature_name": lambda x: type(x) is str,
    "time_axis": lambda x: type(x) is int and x >= 0,
    "period": lambda x: type(x) is int and x >= 1,
    "first_tick": lambda x: type(x) is int and x >= 1,
}


def read_program(text: str) -> Program:
    """Raises Damage."""
    # Another format may have another syntax, so its number is read first.
    if (found := re.search(r"^lus\.program\s*\{\s*format\s*=\s*(\d+)", text, re.MULTILINE)) and found[1] != str(FORMAT):
        line, column = text.count("\n", 0, found.start(1)) + 1, found.start(1) - text.rfind("\n", 0, found.start(1))
        problem = f"the file has format {found[1]}, and this version reads format {FORMAT}"
        raise Damage(line, column, problem, "Use the version of tosa-convert that wrote it, or a later one.")
    header, inputs, outputs, nodes, appendix = parse(text).children
    literals = Literals(appendix)
    fields = _record(literals, header.children[0], _PACING, "format")
    del fields["format"]
    main = _Reader(literals, nodes.children).main()
    ports = ([_port(literals, tree) for tree in side.children] for side in (inputs, outputs))
    program = Program(main, next(ports), next(ports), Pacing(**fields))
    _check_interface(program, header, inputs.children, outputs.children)
    return program


def _record(literals: Literals, tree: Syntax, tests: _Tests, *required: str) -> Attrs:
    fields = literals.dictionary(tree)
    for key, item in (entry.children for entry in tree.children):
        if key not in tests:
            raise damage(key, f"{key} is not one of {', '.join(tests)}")
        if not tests[key](fields[key]):
            raise damage(item, f"{key} cannot have this value")
    if missing := [key for key in required if key not in fields]:
        raise damage(tree, f"{missing[0]} is missing")
    return fields


def _port(literals: Literals, tree: Syntax) -> StepPort:
    fields = _record(literals, tree, _PORT, "name", "type")
    if fields.get("time_axis", -1) >= len(fields["type"].shape):
        raise damage(tree, "the port's type has no such time axis")
    if ("scale" in fields) != ("zero_point" in fields):
        raise damage(tree, "a scale and a zero point go together")
    port = Port(fields.pop("name"), *(fields.pop(key, None) for key in ("scale", "zero_point", "signature_name")))
    return StepPort(port, **fields)


def _check_interface(program: Program, header: Syntax, inputs: list[Syntax], outputs: list[Syntax]) -> None:
    graph, pacing = program.main.graph, program.pacing
    if not 0 < len(outputs) <= MAX_OUTPUTS:
        raise damage(header, f"a program has from 1 to {MAX_OUTPUTS} outputs")
    timed = [index for index, port in enumerate(program.outputs) if port.time_axis is not None]
    if list(pacing.masked) != [index for index in timed if index in pacing.masked]:
        raise damage(header, "masked lists outputs with a time axis, in order")
    if pacing.any_count and (pacing.frames == 1 or all(port.time_axis is None for port in program.inputs)):
        raise damage(header, "any_count needs several frames in a step, and an input with a time axis")
    counts = len(inputs) + pacing.flushes, len(outputs) + len(pacing.masked) + pacing.drains
    if (len(graph.arguments), len(graph.results)) != counts:
        raise damage(header, "the ports call for a main node with {} arguments and {} results".format(*counts))
    for tree, port, value in zip(inputs, program.inputs, graph.arguments, strict=False):
        axis = port.time_axis
        is_framed = axis is not None and pacing.frames > 1 and value.shape[axis : axis + 1] == (1,)
        expected = value.type.with_dim(axis or 0, pacing.frames) if is_framed else value.type
        if port.type != expected or (axis is not None and pacing.frames > 1 and not is_framed):
            raise damage(tree, f"the port does not fit the main node's argument, {value.type}")
    masks = []
    for index, (tree, port, value) in enumerate(zip(outputs, program.outputs, graph.results, strict=False)):
        expected, axis = value.type, port.time_axis
        if axis is not None and axis < value.rank:
            masks += [TensorType(BOOL, (value.shape[axis],))] * (index in pacing.masked)
            if pacing.frames > 1 or pacing.drains:  # a step may gather several ticks' frames
                expected = expected.with_dim(axis, max(port.type.static_shape[axis], expected.static_shape[axis]))
        if port.type != expected:
            raise damage(tree, f"the port does not fit the main node's result, {value.type}")
    extra = types_of(graph.arguments[len(inputs) :] + graph.results[len(outputs) :])
    if extra != [CONDITION] * pacing.flushes + masks + [CONDITION] * pacing.drains:
        raise damage(header, "the main node's further arguments and results do not fit drains, flushes and masked")


class _Reader:
    def __init__(self, literals: Literals, nodes: list[Syntax]) -> None:
        self._literals, self._trees = literals, dict[str, Syntax]()
        for tree in nodes:
            if self._trees.setdefault(tree.children[0], tree) is not tree:
                raise damage(tree, f"{tree.children[0]} is defined twice")
        self._operators = {full_name(name): name for name in DEFINITIONS if not name.startswith("step.")}
        self._nodes: dict[str, Node | None] = {}
        self._places: dict[Operation, Syntax] = {}
        self._tried: set[str] = set()

    def main(self) -> Node:
        main, *_ = [self._node(tree.children[0]) for tree in self._trees.values()]
        # The checks of clocks and causality report a location. For now, that is the operation's place in the text.
        layers, places = {op: op.location for op in self._places}, dict[Location, Syntax]()
        for index, (op, place) in enumerate(self._places.items()):
            op.location = Location(str(index))
            places[op.location] = place
        first = next(iter(self._trees.values()))
        with at(first, "the program"):
            try:
                ordered(flatten(main))
            except Refusal as refusal:
                raise damage(places.get(refusal.location, first), refusal.problem, refusal.remedy) from None
        for op, layer in layers.items():
            op.location = layer
        return main

    def _node(self, name: Token) -> Node:
        if name not in self._trees:
            raise damage(name, f"there is no node {name}")
        if name not in self._nodes:
            self._nodes[name] = None
            _, arguments, types, operations, results = self._trees[name].children
            graph = self._graph(arguments, operations, results, depth=0)
            if types_of(graph.results) != [*map(tensor_type, types.children)]:
                raise damage(self._trees[name], f"{name} yields other types than it declares")
            self._nodes[name] = Node(Names.hint(name[1:]), graph)
        if (node := self._nodes[name]) is None:
            raise damage(name, f"{name} contains an instance of itself")
        return node

    def _graph(self, arguments: Syntax, operations: Syntax, results: Syntax, depth: int) -> Graph:
        """A node's equations, at depth 0, may use what is defined further down. A region's operations may not."""
        values: dict[str, Value] = {}

        def define(name: Token, type: Token) -> Value:
            if name in values:
                raise damage(name, f"{name} is defined twice")
            values[name] = Value(tensor_type(type), name=Names.hint(name[1:]))
            return values[name]

        def use(name: Token) -> Value:
            if name not in values or (depth and values[name].op is None and values[name] not in graph.arguments):
                raise damage(name, f"{name} is not defined")
            return values[name]

        graph, made = Graph([define(*argument.children) for argument in arguments.children]), []
        for tree in operations.children:
            names, types = tree.children[0].children, tree.children[2].children
            if len(names) != len(types):
                raise damage(tree, "each result needs one type")
            made.append([*map(define, names, types)])
        for tree, own in zip(operations.children, made, strict=True):
            with at(tree, "the operation"):
                check_nesting(depth // 2)  # streaming and embedding put loops and branches around the model's own
                graph.ops.append(self._operation(tree, own, use, depth))
        graph.results = [*map(use, results.children)]
        return graph

    def _operation(self, tree: Syntax, results: list[Value], use: Callable[[Token], Value], depth: int) -> Operation:
        _, call, _, location, *regions = tree.children
        name, operands, attrs = self._call(call, results[0].type)
        if depth and name.startswith("lus."):
            raise damage(call, f"{name} cannot stand inside a loop or a branch")
        try:
            op = Operation(name, [*map(use, operands)], DEFINITIONS[name].complete(attrs), results=results)
        except WrongAttribute as error:
            raise damage(call, f"the operation is malformed: {error}") from None
        op.regions = [
            self._graph(given, body, yielded, depth + 1) for given, body, yielded in (x.children for x in regions)
        ]
        op.location = self._literals.location(location)
        self._check(op, call)
        for result in results:
            result.op = op
        self._places[op] = tree
        return op

    def _call(self, call: Syntax, type: TensorType) -> tuple[str, list[Token], Attrs]:
        """The operator, its operands and its attributes."""
        match call.data, call.children:
            case "instance", [node, values, restart]:
                operands = values.children + [restart] * bool(restart)
                return "lus.instance", operands, {"node": self._node(node), "restart": bool(restart)}
            case "when", [negation, values]:
                return "lus.when", values.children, {"on": not negation}
            case "periodic", [word]:
                return "lus.periodic", [], {"word": PeriodicWord.parse(str(word))}
        operator, values, dictionary = call.children
        if operator not in self._operators:
            raise damage(operator, f"there is no operator {operator}")
        name = self._operators[operator]
        if name == "const":
            return name, values.children, self._literals.dictionary(dictionary, type) | {"dtype": type.dtype}
        return name, values.children, self._literals.dictionary(dictionary)

    def _check(self, op: Operation, call: Syntax) -> None:
        """The type rule. The operator's meaning is also tried once on zeros, which shows malformed tuples."""
        rules = definition(op)
        if (types := rules.infer(op)) != types_of(op.results):
            raise damage(call, f"the operation gives {', '.join(map(str, types))}, not the types that are written")
        signature = repr((op.name, [x.dtype for x in op.operands], _without_arrays(op.attrs)))
        if call.data != "generic" or signature in self._tried:
            return
        if rules.evaluate and not op.regions:
            evaluate(
                op,
                [np.zeros(x.type.static_shape, x.dtype) if x.constant is None else x.constant for x in op.operands],
            )
        self._tried.add(signature)


def _without_arrays(attrs: Attrs) -> Attrs:
    return {key: item.dtype if isinstance(item, np.ndarray) else item for key, item in attrs.items()}
