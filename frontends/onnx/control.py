"""ONNX's If, Loop and Scan."""

from frontends import loops
from frontends.layers.tensors import axis_of
from frontends.onnx.node import Node, lowers
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, I64, Value


@lowers("If")
def _if(b: Builder, node: Node) -> list[Value]:
    then, otherwise = node.need("then_branch"), node.need("else_branch")
    return regions.cond_if(
        b, node[0], lambda inner: node.subgraph(inner, then, []), lambda inner: node.subgraph(inner, otherwise, [])
    )


@lowers("Loop")
def _loop(b: Builder, node: Node) -> list[Value | None]:
    """The iteration number and the condition are two more carried values."""
    graph, limit, flag = node.need("body"), node.optional(0), node.optional(1) or b.const(True, BOOL)
    initial = [b.const(0, I64), flag, *(node[i] for i in range(2, len(node.inputs)))]

    def test(inner: Builder, carried: list[Value]) -> Value:
        going = inner.reshape(carried[1], ())
        if limit is None:
            return going
        return inner.op("logical_and", going, inner.op("greater", inner.reshape(limit, ()), carried[0]))

    def body(inner: Builder, carried: list[Value]) -> list[Value]:
        results = node.subgraph(inner, graph, carried)
        require(results, "the loop's body gives no condition")
        return [inner.add(carried[0], 1), inner.reshape(results[0], flag.shape), *results[1:]]

    return loops.loop(b, initial, test, body, {i + 2 for i, used in enumerate(node.used) if used})[2:]


@lowers("Scan")
def _scan(b: Builder, node: Node) -> list[Value]:
    if node.opset < 9:
        raise Refusal("the batched Scan of opset 8 is not supported", "Export the model with opset 9 or later.")
    graph, count = node.need("body"), node.need("num_scan_inputs")
    carried = len(node.inputs) - count
    require(count > 0 and carried >= 0, "num_scan_inputs does not fit the inputs")
    sides = (("input", count), ("output", len(graph.output) - carried))
    in_axes, out_axes = (node.get(f"scan_{side}_axes", [0] * size) for side, size in sides)
    in_back, out_back = (node.get(f"scan_{side}_directions", [0] * size) for side, size in sides)
    fits = len(in_axes) == len(in_back) == count and len(out_axes) == len(out_back) == sides[1][1]
    require(fits, "the axes and directions do not fit the inputs and outputs")
    reverse = all(in_back)

    def oriented(x: Value, backwards: int) -> Value:
        return x if bool(backwards) == reverse else b.op("reverse", x, axis=0)

    sequences = [
        oriented(b.move_axis(x, axis_of(axis, x.rank), 0), backwards)
        for x, axis, backwards in zip(node.operands[carried:], in_axes, in_back, strict=True)
    ]
    initial, length = node.operands[:carried], sequences[0].shape[0]
    results = regions.scan(b, initial, sequences, lambda inner, xs: node.subgraph(inner, graph, xs), length, reverse)
    return results[:carried] + [
        b.move_axis(oriented(y, backwards), 0, axis_of(axis, y.rank))
        for y, axis, backwards in zip(results[carried:], out_axes, out_back, strict=True)
    ]
