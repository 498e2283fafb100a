"""Rules for state and for regions. A value crosses such a boundary in its own storage format, at both ends."""

from collections.abc import Sequence

import numpy as np

from midlevel_tosa.ir import F32, Graph, Operation, TensorType, Value
from midlevel_tosa.quantization.flow import floats
from midlevel_tosa.quantization.formats import Fixed, Format
from midlevel_tosa.quantization.lowering import RULES, Lowering
from midlevel_tosa.quantization.state import CALL, READ, WRITE


def _count(x: Value, format: Format) -> int:
    return 1 + (x.dtype == F32 and format.has_exponent)


def _formats(q: Lowering, values: Sequence[Value]) -> list[Format]:
    """What is no float has none, and gets one that nobody reads."""
    return [q.storage.of(x) if x.dtype == F32 else Format(x.dtype, np.ones(())) for x in values]


def _packed(q: Lowering, values: Sequence[Value], formats: Sequence[Format]) -> list[Value]:
    return [part for x, format in zip(values, formats, strict=True) for part in q.parts(x, format)]


def _unpacked(values: Sequence[Value], formats: Sequence[Format], parts: Sequence[Value]) -> list[Fixed | Value]:
    rest = iter(parts)
    return [
        format.holding([next(rest) for _ in range(_count(x, format))]) if x.dtype == F32 else next(rest)
        for x, format in zip(values, formats, strict=True)
    ]


@RULES.register(READ)
def _read(q: Lowering, op: Operation) -> list[Fixed | Value]:
    formats = _formats(q, op.results)
    parts = [q.b.op(READ, x, key=(*op.attrs["key"], i)) for i, x in enumerate(_packed(q, op.operands, formats))]
    return _unpacked(op.results, formats, parts)


@RULES.register(WRITE)
def _write(q: Lowering, op: Operation) -> list[Value]:
    for i, x in enumerate(_packed(q, op.operands, _formats(q, [q.flow.states[op.attrs["key"]]]))):
        q.b.build(WRITE, [x], {"key": (*op.attrs["key"], i)})
    return []


def _region(outer: Lowering, body: Graph, taken: Sequence[Format], given: Sequence[Format]) -> Graph:
    q = Lowering(outer.shared)
    types = [
        TensorType(format.dtype, x.shape)
        for x, format in zip(body.arguments, taken, strict=True)
        for _ in range(_count(x, format))
    ]
    for old, new in zip(body.arguments, _unpacked(body.arguments, taken, list(map(q.b.argument, types))), strict=True):
        q.define(old, new)
    q.run(body)
    return q.b.finish(_packed(q, body.results, given))


@RULES.register("scan", "cond_if", CALL)
def _with_regions(q: Lowering, op: Operation) -> list[Fixed | Value]:
    """The regions take the last operands. A scan's first results are also its body's first arguments."""
    first, carries, attrs = op.regions[0], op.attrs.get("carries", 0), dict(op.attrs)
    own = op.operands[: len(op.operands) - len(first.arguments)]
    # A branch need not read all that it is given.
    taken = _formats(q, op.operands[len(own) :] if op.name == "cond_if" else first.arguments)
    given = taken[:carries] + _formats(q, op.results[carries:])
    if op.name == "scan":
        counts = [_count(x, format) for x, format in zip(first.arguments, taken, strict=True)]
        attrs |= {"carries": sum(counts[:carries]), "sequences": sum(counts[carries:][: op.attrs["sequences"]])}
    operands = [*(q.plain[x] for x in own), *_packed(q, op.operands[len(own) :], taken)]
    regions = [_region(q, body, taken, given) for body in op.regions]
    return _unpacked(op.results, given, q.b.build(op.name, operands, attrs, regions))


@RULES.register("while_loop")
def _while(q: Lowering, op: Operation) -> list[Value] | None:
    """Calibration cannot see the turns of a loop whose length depends on the data."""
    if any(floats([*x.operands, *x.results]) for x in (op, *(x for body in op.regions for x in body.walk()))):
        return None
    return q.b.build(op.name, [q.plain[x] for x in op.operands], op.attrs, op.regions)
