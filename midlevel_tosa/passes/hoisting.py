"""Moves the products that depend only on a scan's sequences out of it, to compute them for all steps at once.

In h[t] = tanh(W x[t] + R h[t-1]), W x[t] does not wait for h. One matrix product W X before the loop reads W once, not
once in each step, at the price of memory for all its results.
"""

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.rewrite import inline, rebuild


def hoist_from_scans(graph: Graph) -> Graph:
    """Run it after folding, which would join the products that this splits."""
    return rebuild(graph, lambda b, op, operands: hoisted(b, op, operands) if op.name == "scan" else None)


def hoisted(b: Builder, scan: Operation, operands: list[Value]) -> list[Value] | None:
    carries, sequences, captures = scan_parts(scan, operands)
    body, length = _split_products(scan), scan.attrs["length"]
    states, elements, captured = scan_parts(scan, body.arguments)
    stacks, products = dict(zip(elements, sequences, strict=True)), []
    for op in body.ops:
        with b.at(op.location):
            if stack := for_all_steps(b, op, stacks, length):
                stacks[op.result] = stack
                if op.name == "linear":
                    products.append(op.result)
    if not products:
        return None
    # Cheap work after the last product stays inside, where it fuses with the rest of the step.
    given = {*elements, *products}
    needed, ops = set(body.results), []
    for op in reversed(body.ops):
        if not needed.isdisjoint(op.results) and given.isdisjoint(op.results):
            needed.update(op.operands)
            ops.append(op)
    read = [x for x in stacks if x in given and x in needed]
    rest = Graph(states + read + captured, ops[::-1], body.results)

    def step(inner: Builder, values: list[Value]) -> list[Value]:
        for value, state in zip(values, states, strict=False):
            value.name = state.name
        return inline(inner, rest, values + captures)

    return regions.scan(b, carries, [stacks[x] for x in read], step, length, scan.attrs["reverse"])


def _split_products(scan: Operation) -> Graph:
    """The body, with the product of elements and state side by side as the sum of two."""
    (body,) = scan.regions
    states, _, captured = scan_parts(scan, body.arguments)
    bound = {*states, *captured}
    for op in body.ops:
        if not bound.isdisjoint(op.operands):
            bound.update(op.results)

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        joined = op.operands[0].made_by("concat") if op.name == "linear" else None
        if not joined or joined.attrs["axis"] != op.result.rank - 1 or not _has_constant_weights(op):
            return None
        (x, weights, bias), axis, start = operands, op.result.rank - 1, 0
        sides: dict[bool, list[tuple[Value, Value]]] = {False: [], True: []}
        for part in joined.operands:
            size = part.type.static_shape[-1]
            sides[part in bound].append((b.slice(x, axis, start, size), b.slice(weights, 1, start, size)))
            start += size
        if not sides[True] or all(part.constant is not None for part, _ in sides[False]):
            return None
        free, rest = (
            b.op("linear", b.concat([x for x, _ in side], axis), b.concat([w for _, w in side], 1), offset, **op.attrs)
            for side, offset in ((sides[False], bias), (sides[True], b.zeros(bias.type)))
        )
        return b.add(rest, free)

    return rebuild(body, rule) if all(x.type.is_static for x in body.arguments) else body


def _has_constant_weights(op: Operation) -> bool:
    return all(x.constant is not None for x in op.operands[1:])


def for_all_steps(b: Builder, op: Operation, stacks: dict[Value, Value], length: Dim) -> Value | None:
    """The operation with the steps as one more, leading axis."""
    if not any(x in stacks for x in op.operands) or any(x not in stacks and x.constant is None for x in op.operands):
        return None
    operands = [stacks.get(x) or b.const(x.constant, x.dtype) for x in op.operands]
    x, attrs = operands[0], op.attrs
    match op.name:
        case "linear" if _has_constant_weights(op):
            return b.op("linear", *operands, **attrs)
        case "reshape":
            return b.reshape(x, (length, *op.result.shape))
        case "transpose":
            return b.transpose(x, [0, *(axis + 1 for axis in attrs["perm"])])
        case "slice":
            size = (length, *attrs["size"])
            return b.op("slice", x, start=(0, *attrs["start"]), size=size, stride=(1, *attrs["stride"]))
        case "concat":
            parts = [b.broadcast(new, (length, *old.shape)) for new, old in zip(operands, op.operands, strict=True)]
            return b.concat(parts, attrs["axis"] + 1)
    return b.pointwise(op.name, *operands, **attrs) if has(op, Trait.POINTWISE) else None
