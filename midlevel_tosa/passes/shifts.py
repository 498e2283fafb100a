"""Recognises shifts that are spelt so that they seem to need a whole axis.

`x[clamp(range(T) - 2, 0)]` is a slice of x with edge padding. In `roll(x, 2) * (range(T) >= 2)`, the mask hides the two
elements that went round, so zeros can take their place. Both then stream as a delay.
"""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, never_less, replaced
from midlevel_tosa.ir import BOOL, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has, maker
from midlevel_tosa.ranges import Range, range_of
from midlevel_tosa.rewrite import rebuild


def recognise_shifts(graph: Graph) -> Graph:
    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if op.name == "take":
            return _edge_padded(b, op, *operands)
        return _masked_roll(b, op, operands) if op.name in ("mul", "select") else None

    return rebuild(graph, rule) if any(op.name in ("take", "concat") for op in graph.ops) else graph


def _edge_padded(b: Builder, op: Operation, x: Value, indices: Value) -> Value | None:
    axis = op.attrs["axis"]
    length = x.shape[axis]
    found = _before_clamping(indices, length)
    if not found or found.step != 1 or not isinstance(found.start, int) or x.constant is not None:
        return None
    before, after = max(-found.start, 0), found.last - (length - 1)
    if not isinstance(after, int) or not never_less(length, before + max(after, 0)):
        return None
    first, last = (b.slice(x, axis, place, 1) for place in (0, length - 1))
    left, right = (b.broadcast(end, replaced(x.shape, axis, max(n, 0))) for end, n in ((first, before), (last, after)))
    padded = b.concat([left, x, right], axis)
    return b.reshape(b.slice(padded, axis, found.start + before, found.count), op.result.shape)


def _before_clamping(indices: Value, length: Dim, is_signed: bool = False) -> Range | None:
    """The range that gives these indices when it is clamped to the axis, as `take` does anyway.

    If `is_signed`, negative ones would count from the end, so they must have been clamped.
    """
    op, known = indices.op, indices.constant
    if known is not None and known.dtype != object and isinstance(length, int) and known.size > 1:
        flat = known.ravel().astype(np.int64)
        start = int(flat[len(flat) // 2]) - len(flat) // 2
        is_shift = (flat == np.clip(start + np.arange(len(flat)), 0, length - 1)).all()
        return Range(start, len(flat), 1) if is_shift else None
    if found := range_of(indices):
        return None if is_signed and not never_less(found.low, 0) else found
    if op is None or indices.dtype.kind != "i" or indices.dtype.itemsize < 4:
        return None
    if op.name in ("reshape", "cast"):
        return _before_clamping(op.operands[0], length, is_signed)
    if op.name == "select" and (test := op.operands[0].made_by("greater")):
        is_wrap = test.operands[1] is op.operands[2] and np.all(test.operands[0].constant == 0)
        return _before_clamping(op.operands[2], length, is_signed=True) if is_wrap else None
    if op.name == "clamp" and op.attrs["min"] == 0 and op.attrs["max"] >= np.iinfo(np.int32).max:
        return _before_clamping(op.operands[0], length)
    if op.name in ("maximum", "minimum"):
        for inner, limit in (op.operands, op.operands[::-1]):
            if range_of(limit) == Range(0 if op.name == "maximum" else length - 1, 1, 0):
                return _before_clamping(inner, length, is_signed and op.name == "minimum")
    return None


def _masked_roll(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """Only an infinity or a NaN would get through a factor of zero."""
    # The roll's place among the operands, the mask's, and the mask's value where it hides the roll.
    uses = [(0, 1, False), (1, 0, False)] if op.name == "mul" else [(1, 0, False), (2, 0, True)]
    for place, other, hiding in uses:
        roll, mask = operands[place].made_by("concat"), operands[other]
        pieces = [piece.made_by("slice") for piece in roll.operands] if roll else []
        if not roll or len({piece and piece.operands[0] for piece in pieces}) != 1 or not pieces[0]:
            continue
        axis, parts = roll.attrs["axis"], list(roll.operands)
        length = roll.result.shape[axis]
        for index, start in ((0, 0), (-1, length - parts[-1].shape[axis])):
            count = parts[index].shape[axis]
            if isinstance(count, Length) or mask.shape[axis] != length or _truth(mask, axis, start, count) != hiding:
                continue
            parts[index] = b.zeros(parts[index].type)
            # A mask that does nothing else can go. It may compare with the length, which a stream does not know.
            is_all = _truth(mask, axis, 0 if index else count, length - count) == (not hiding)
            if is_all and roll.result.shape == op.result.shape and not op.attrs.get("shift"):
                if op.name == "select":
                    parts[index] = b.slice(b.broadcast(operands[3 - place], op.result.shape), axis, start, count)
                if op.name == "select" or _is_boolean(mask):
                    return b.concat(parts, axis)
            return b.op(op.name, *replaced(tuple(operands), place, b.concat(parts, axis)), **op.attrs)
    return None


def _is_boolean(mask: Value) -> bool:
    source = maker(mask, Trait.RELAYOUT) or mask.made_by("broadcast", "cast")
    return mask.dtype == BOOL or (source is not None and _is_boolean(source.operands[0]))


def _truth(mask: Value, axis: int, start: Dim, count: Dim) -> bool | None:
    """Whether these elements along an axis are all nonzero or all zero, if that is known."""
    op, known = mask.op, mask.constant
    if known is not None:
        if known.dtype == object:
            return None
        part = known
        if isinstance(start, int) and isinstance(count, int):
            part = known.take(range(start, start + count), axis, mode="clip")
        return True if part.all() else None if part.any() else False
    if op is None:
        return None
    if op.name in ("greater", "greater_equal"):
        return _comparison(op, axis, start, count)
    if op.name == "concat" and op.attrs["axis"] == axis:
        for piece in op.operands:
            if never_less(start, 0) and never_less(piece.shape[axis], start + count):
                return _truth(piece, axis, start, count)
            start -= piece.shape[axis]
    is_kept = has(op, Trait.RELAYOUT) or op.name == "broadcast" or (op.name == "cast" and op.operands[0].dtype == BOOL)
    if not is_kept and op.name != "logical_not":
        return None
    source = op.operands[0]
    inner = next((a for a in range(source.rank) if definition(op).axis(op, 0, a) == axis), None)
    found = None if inner is None else _truth(source, inner, start, count)
    return found if found is None or is_kept else not found


def _comparison(op: Operation, axis: int, start: Dim, count: Dim) -> bool | None:
    left, right = map(range_of, op.operands)
    if not left or not right or any(dim != 1 for dim in replaced(op.result.shape, axis, 1)):
        return None
    step = left.step - right.step
    gap = Range(left.start - right.start + start * step - (op.name == "greater"), count, step)
    return True if never_less(gap.low, 0) else False if never_less(-1, gap.high) else None
