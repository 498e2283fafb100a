"""ONNX's If, Loop and Scan."""

import itertools
from collections.abc import Callable, Sequence

import onnx

from frontends import loops
from frontends.layers.tensors import axis_of, fixed
from frontends.onnx.element_types import DOUBLE, Emulated, code_of, like, plain, unsupported
from frontends.onnx.node import Bundle, OnnxNode, flattened, lowers, refilled, tensor_only
from frontends.onnx.precision import NeedsDouble, moved
from frontends.onnx.tracking import TrackingBuilder
from midlevel_tosa import limits, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, I64, Value


def _outline(values: Sequence[Value]) -> list[object]:
    return [_outline(x.items) if isinstance(x, Bundle) else None for x in values]


@lowers("If")
def _if(b: Builder, node: OnnxNode) -> list[Value]:
    graphs = node.need("then_branch"), node.need("else_branch")
    if (condition := node[0].constant) is not None:
        require(condition.size == 1, "the condition is not one boolean")
        return node.subgraph(b, graphs[0 if condition.item() else 1], [])
    built: list[list[Value]] = []

    def branch(graph: onnx.GraphProto) -> Callable[[Builder], list[Value]]:
        def build(inner: Builder) -> list[Value]:
            built.append(node.subgraph(inner, graph, []))
            require(_outline(built[0]) == _outline(built[-1]), "the branches give different numbers of tensors")
            return [plain(x) for x in flattened(built[-1])]

        return build

    results = regions.cond_if(b, node[0], *map(branch, graphs))
    return refilled(built[0], map(like, results, flattened(built[0])))


class _RolledBody:
    """Builds a body on the graph's values, and remembers the file's types of what it gives."""

    def __init__(self, node: OnnxNode, sources: Sequence[Value]) -> None:
        """`sources` has, for each argument, the value that it starts from or is an element of."""
        self._node, self._sources = node, sources
        self.results: list[Value] = []

    def __call__(self, b: Builder, arguments: Sequence[Value]) -> list[Value]:
        typed = [x if new is plain(x) else like(new, x) for new, x in zip(arguments, self._sources, strict=True)]
        results = self._node.subgraph(b, self._node.need("body"), typed)
        self.results = [tensor_only(x, "a result of the body") for x in results]
        if any(code_of(x) == DOUBLE and x not in typed for x in self.results):
            raise NeedsDouble
        return [plain(x) for x in self.results]


def _stacked(b: Builder, rows: Sequence[Sequence[Value]]) -> list[Value]:
    def stack(inner: Builder, parts: list[Value]) -> Value:
        return inner.concat([inner.unsqueeze(part, 0) for part in parts], 0)

    columns = ([tensor_only(x, "an output of the loop") for x in column] for column in zip(*rows, strict=True))
    return [moved(b, column, stack) for column in columns]


def copy_body(b: Builder, node: OnnxNode, arguments: Sequence[Value]) -> list[Value]:
    """One iteration, with operations of its own."""
    assert isinstance(b, TrackingBuilder)
    b.facts.unrolled += 1
    limits.unrolled(b.facts.unrolled)
    return node.subgraph(b, node.need("body"), arguments)


@lowers("Loop")
def _loop(b: Builder, node: OnnxNode) -> Sequence[Value | None]:
    if any(isinstance(x, Bundle) for x in node.inputs[2:]):
        return _unrolled(b, node)
    try:
        return _rolled(b, node)
    except Refusal as refusal:
        if not node.optional(0) and not isinstance(refusal, NeedsDouble):
            raise
        try:
            return _unrolled(b, node)
        except Refusal:
            raise refusal from None


def _unrolled(b: Builder, node: OnnxNode) -> list[Value]:
    """For a loop whose sequences, shapes or float64 constants change from one iteration to the next."""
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
        rows.append(row)
    return carried + _stacked(b, rows)


def _rolled(b: Builder, node: OnnxNode) -> list[Value | None]:
    """The iteration number and the condition are two more carried values."""
    limit, flag = node.optional(0), node.optional(1) or b.const(True, BOOL)
    initial = [b.const(0, I64), flag, *map(node.typed, range(2, len(node.inputs)))]
    rolled = _RolledBody(node, initial)

    def test(inner: Builder, carried: list[Value]) -> Value:
        going = inner.reshape(carried[1], ())
        if limit is None:
            return going
        return inner.op("logical_and", going, inner.op("greater", inner.reshape(limit, ()), carried[0]))

    def body(inner: Builder, carried: list[Value]) -> list[Value]:
        results = rolled(inner, carried)
        require(results, "the loop's body gives no condition")
        return [inner.add(carried[0], 1), inner.reshape(results[0], flag.shape), *results[1:]]

    needed = {i + 2 for i, used in enumerate(node.used) if used}
    results = loops.loop(b, [plain(x) for x in initial], test, body, needed)[2:]
    return [like(x, model) if x else None for x, model in zip(results, rolled.results[1:], strict=True)]


@lowers("Scan")
def _batched_scan(b: Builder, node: OnnxNode) -> list[Value]:
    """In opset 8, every input and output has a batch axis."""
    if node.opset >= 9:
        return _scan(b, node, [node.typed(i) for i in range(len(node.inputs))], "scan_input_directions")
    if node.optional(0):
        raise Refusal("sequence_lens is not supported", "Export the model with opset 9 or later.")
    operands = [node[i] for i in range(1, len(node.inputs))]
    require(operands and all(x.rank for x in operands), "the inputs have no batch axis")

    def batch(inner: Builder, row: list[Value]) -> list[Value]:
        results = _scan(inner, node, row, "directions")
        if emulated := [x for x in results if isinstance(x, Emulated)]:
            raise unsupported(emulated[0].code)
        return results

    return regions.scan(b, [], operands, batch, operands[0].shape[0])


def _scan(b: Builder, node: OnnxNode, operands: list[Value], directions: str) -> list[Value]:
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
        return x if bool(backwards) == reverse else moved(b, [x], lambda inner, xs: inner.op("reverse", *xs, axis=0))

    def turned(x: Value, source: int, destination: int) -> Value:
        return moved(b, [x], lambda inner, xs: inner.move_axis(xs[0], source, destination))

    sequences = [
        oriented(turned(x, axis_of(axis, x.rank), 0), backwards)
        for x, axis, backwards in zip(operands[carried:], in_axes, in_back, strict=True)
    ]
    results = _steps(b, node, operands[:carried], sequences, reverse)
    return results[:carried] + [
        turned(oriented(y, backwards), 0, axis_of(axis, y.rank))
        for y, axis, backwards in zip(results[carried:], out_axes, out_back, strict=True)
    ]


def _steps(b: Builder, node: OnnxNode, carried: list[Value], sequences: list[Value], reverse: bool) -> list[Value]:
    """A scan along axis 0. One that computes in float64 is unrolled, which folds it if its inputs are constants."""
    length, rolled = sequences[0].shape[0], _RolledBody(node, carried + sequences)
    try:
        results = regions.scan(b, [*map(plain, carried)], [*map(plain, sequences)], rolled, length, reverse)
        return [like(*pair) for pair in zip(results, rolled.results, strict=True)]
    except NeedsDouble:
        if not isinstance(length, int) or not 0 < length <= limits.MAX_UNROLLED:
            raise

    def element(x: Value, i: int) -> Value:
        return moved(b, [x], lambda inner, xs: inner.index(xs[0], 0, i))

    rows, order = [], -1 if reverse else 1
    for i in range(length)[::order]:
        results = copy_body(b, node, carried + [element(x, i) for x in sequences])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return carried + _stacked(b, rows[::order])
