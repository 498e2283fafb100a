"""ONNX's If, Loop and Scan."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import onnx

from frontends import loops
from frontends.layers.tensors import axis_of, fixed
from frontends.onnx.node import Bundle, Node, lowers, tensor_only
from frontends.onnx.tracking import TrackingBuilder
from midlevel_tosa import limits, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, I64, Value


def _flattened(values: Sequence[Value]) -> list[Value]:
    return [x for value in values for x in (_flattened(value.items) if isinstance(value, Bundle) else [value])]


def _refilled(like: Sequence[Value], tensors: Iterator[Value]) -> list[Value]:
    return [Bundle(_refilled(x.items, tensors), x.optional) if isinstance(x, Bundle) else next(tensors) for x in like]


def _outline(values: Sequence[Value]) -> list[object]:
    return [_outline(x.items) if isinstance(x, Bundle) else None for x in values]


@lowers("If")
def _if(b: Builder, node: Node) -> list[Value]:
    built: list[list[Value]] = []

    def branch(graph: onnx.GraphProto) -> Callable[[Builder], list[Value]]:
        def build(inner: Builder) -> list[Value]:
            built.append(node.subgraph(inner, graph, []))
            require(_outline(built[0]) == _outline(built[-1]), "the branches give different numbers of tensors")
            return _flattened(built[-1])

        return build

    results = regions.cond_if(b, node[0], branch(node.need("then_branch")), branch(node.need("else_branch")))
    return _refilled(built[0], iter(results))


def _body(b: Builder, node: Node, arguments: Sequence[Value]) -> list[Value]:
    return [tensor_only(x, "a result of the body") for x in node.subgraph(b, node.need("body"), arguments)]


def copy_body(b: Builder, node: Node, arguments: Sequence[Value]) -> list[Value]:
    """One iteration, with operations of its own."""
    assert isinstance(b, TrackingBuilder)
    b.facts.unrolled += 1
    limits.unrolled(b.facts.unrolled)
    return node.subgraph(b, node.need("body"), arguments)


@lowers("Loop")
def _loop(b: Builder, node: Node) -> Sequence[Value | None]:
    if any(isinstance(x, Bundle) for x in node.inputs[2:]):
        return _unrolled(b, node)
    try:
        return _rolled(b, node)
    except Refusal as refusal:
        if not node.optional(0):
            raise
        try:
            return _unrolled(b, node)
        except Refusal:
            raise refusal from None


def _unrolled(b: Builder, node: Node) -> list[Value]:
    """For a loop whose sequences or shapes change from one iteration to the next."""
    limit = fixed(node.scalar(0, "the number of iterations"), "a loop over a sequence") if node.optional(0) else None
    going, carried = node.optional(1) or b.const(True, BOOL), [x or node[i] for i, x in enumerate(node.inputs[2:], 2)]
    rows = []
    for i in itertools.count() if limit is None else limits.unrolled(limit):
        if going.constant is None or going.constant.size != 1:
            raise Refusal("the length of a sequence depends on the data", "Give the loop a fixed number of iterations.")
        if not going.constant.item():
            break
        results = copy_body(b, node, [b.const(i, I64), going, *carried])
        require(len(results) > len(carried), "the loop's body gives too few values")
        going, carried, row = results[0], results[1 : len(carried) + 1], results[len(carried) + 1 :]
        rows.append([b.unsqueeze(tensor_only(x, "an output of the loop"), 0) for x in row])
    return carried + [b.concat(parts, 0) for parts in zip(*rows, strict=True)]


def _rolled(b: Builder, node: Node) -> list[Value | None]:
    """The iteration number and the condition are two more carried values."""
    limit, flag = node.optional(0), node.optional(1) or b.const(True, BOOL)
    initial = [b.const(0, I64), flag, *(node[i] for i in range(2, len(node.inputs)))]

    def test(inner: Builder, carried: list[Value]) -> Value:
        going = inner.reshape(carried[1], ())
        if limit is None:
            return going
        return inner.op("logical_and", going, inner.op("greater", inner.reshape(limit, ()), carried[0]))

    def body(inner: Builder, carried: list[Value]) -> list[Value]:
        results = _body(inner, node, carried)
        require(results, "the loop's body gives no condition")
        return [inner.add(carried[0], 1), inner.reshape(results[0], flag.shape), *results[1:]]

    return loops.loop(b, initial, test, body, {i + 2 for i, used in enumerate(node.used) if used})[2:]


@lowers("Scan")
def _batched_scan(b: Builder, node: Node) -> list[Value]:
    """In opset 8, every input and output has a batch axis."""
    if node.opset >= 9:
        return _scan(b, node, node.operands, "scan_input_directions")
    if node.optional(0):
        raise Refusal("sequence_lens is not supported", "Export the model with opset 9 or later.")
    operands = [node[i] for i in range(1, len(node.inputs))]
    require(operands and all(x.rank for x in operands), "the inputs have no batch axis")
    return regions.scan(b, [], operands, lambda inner, row: _scan(inner, node, row, "directions"), operands[0].shape[0])


def _scan(b: Builder, node: Node, operands: list[Value], directions: str) -> list[Value]:
    graph, count = node.need("body"), node.need("num_scan_inputs")
    carried = len(operands) - count
    require(count > 0 and carried >= 0, "num_scan_inputs does not fit the inputs")
    sides = (("input", count), ("output", len(graph.output) - carried))
    in_axes, out_axes = (node.get(f"scan_{side}_axes", [0] * size) for side, size in sides)
    in_back, out_back = node.get(directions, [0] * count), node.get("scan_output_directions", [0] * sides[1][1])
    fits = len(in_axes) == len(in_back) == count and len(out_axes) == len(out_back) == sides[1][1]
    require(fits, "the axes and directions do not fit the inputs and outputs")
    reverse = all(in_back)

    def oriented(x: Value, backwards: int) -> Value:
        return x if bool(backwards) == reverse else b.op("reverse", x, axis=0)

    sequences = [
        oriented(b.move_axis(x, axis_of(axis, x.rank), 0), backwards)
        for x, axis, backwards in zip(operands[carried:], in_axes, in_back, strict=True)
    ]
    initial, length = operands[:carried], sequences[0].shape[0]
    results = regions.scan(b, initial, sequences, lambda inner, xs: _body(inner, node, xs), length, reverse)
    return results[:carried] + [
        b.move_axis(oriented(y, backwards), 0, axis_of(axis, y.rank))
        for y, axis, backwards in zip(results[carried:], out_axes, out_back, strict=True)
    ]
