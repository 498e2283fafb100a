"""Takes an initial state that a model puts in front of its frames out of the sequence again.

    scan(zeros, concat(h0, x))[1:]      becomes      scan(step(zeros, h0), x)

In a stream, the extra element would take a tick of its own and delay every result. So each value that is computed from
such a sequence, element by element, is also built in two parts: its first element and the rest.
"""

from typing import NamedTuple

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, replaced
from midlevel_tosa.ir import Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.rewrite import inline, rebuild


class _Parts(NamedTuple):
    axis: int
    first: Value
    rest: Value
    is_scanned: bool = False


def peel_initial_states(graph: Graph) -> Graph:
    parts: dict[Value, _Parts] = {}

    def rule(b: Builder, op: Operation, operands: list[Value]) -> list[Value] | Value | None:
        known = [parts.get(x) for x in op.operands]
        if op.name == "scan":
            return _scan(b, op, operands, known, parts)
        if op.name == "slice" and (x := known[0]) and x.is_scanned:
            start, size = op.attrs["start"][x.axis], op.attrs["size"][x.axis]
            if (size == 1 and start == x.rest.shape[x.axis]) or (isinstance(start, int) and start > 0):
                return b.op("slice", x.rest, **op.attrs | {"start": replaced(op.attrs["start"], x.axis, start - 1)})
        if found := _each(b, op, operands, known) if any(known) else _extended(b, op, operands):
            parts[op.result] = found
        return None

    return rebuild(graph, rule)


def _extended(b: Builder, op: Operation, operands: list[Value]) -> _Parts | None:
    """One element in front, which is there before the frames are."""
    if op.name == "pad":
        (x,), padding = operands, op.attrs["padding"]
        axis = next((axis for axis in range(x.rank) if padding == replaced(((0, 0),) * x.rank, axis, (1, 0))), None)
        if axis is not None:
            return _Parts(axis, b.broadcast(b.const(op.attrs["value"], x.dtype), replaced(x.shape, axis, 1)), x)
    if op.name == "concat" and len(operands) == 2 and operands[0].shape[op.attrs["axis"]] == 1:
        first, rest = ({x for x in ancestors([part]) if x.op is None} for part in operands)
        return _Parts(op.attrs["axis"], operands[0], operands[1]) if rest - first else None
    return None


def _each(b: Builder, op: Operation, operands: list[Value], known: list[_Parts | None]) -> _Parts | None:
    """An operation that keeps the elements apart."""
    rules = definition(op)
    if not has(op, Trait.POINTWISE, Trait.VIEW, Trait.REDUCTION) and op.name != "linear":
        return None
    axes = {rules.axis(op, index, x.axis) for index, x in enumerate(known) if x}
    if len(axes) != 1 or (axis := axes.pop()) is None:
        return None
    if has(op, Trait.POINTWISE) and any(not x and y.shape[axis] != 1 for x, y in zip(known, operands, strict=True)):
        return None
    pairs = [(x.first, x.rest) if x else (y, y) for x, y in zip(known, operands, strict=True)]
    first = b.op(op.name, *(x for x, _ in pairs), **rules.resized(op, axis, 1))
    rest = b.op(op.name, *(x for _, x in pairs), **rules.resized(op, axis, op.result.shape[axis] - 1))
    return _Parts(axis, first, rest, any(x.is_scanned for x in known if x))


def _scan(
    b: Builder, op: Operation, operands: list[Value], known: list[_Parts | None], parts: dict[Value, _Parts]
) -> list[Value] | None:
    carries, _, captures = scan_parts(op, operands)
    sequences, length = [x for x in scan_parts(op, known)[1] if x and x.axis == 0], op.attrs["length"] - 1
    if op.attrs["reverse"] or not 0 < len(sequences) == op.attrs["sequences"]:
        return None
    if isinstance(length, Length) or length > 1:
        firsts = inline(b, op.regions[0], [*carries, *(b.squeeze(x.first, 0) for x in sequences), *captures])
        count = len(carries)
        rest = [*firsts[:count], *(x.rest for x in sequences), *captures]
        results = b.build("scan", rest, op.attrs | {"length": length}, op.regions)
        for old, first, stack in zip(op.results[count:], firsts[count:], results[count:], strict=True):
            parts[old] = _Parts(0, b.unsqueeze(first, 0), stack, True)
        return results[:count] + [b.concat([parts[old].first, parts[old].rest], 0) for old in op.results[count:]]
    return None
