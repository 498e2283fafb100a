"""Recognises padding with a tensor's own elements, however it is spelled: edge, reflect or symmetric.

Exporters write it with slices, reversals and a concatenation, and those pieces do not stream on their own. So each
added element is traced back to the one that it copies. `c b | a b c d | c` has the margins (2, 1) and (1,).
"""

from dataclasses import dataclass

from midlevel_tosa.dims import Dim, Length, at
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Trait, has
from reactive.streaming.labels import Stream


@dataclass(frozen=True)
class Margins:
    """For each added element, how far the one that it copies lies from that end of the tensor."""

    before: tuple[int, ...]
    after: tuple[int, ...]


@dataclass(frozen=True)
class Padded:
    source: Stream
    margins: Margins


def margins_of(op: Operation) -> tuple[Value, Margins] | None:
    """The longest operand of a concatenation, if the others only copy elements from its nearer end."""
    if op.name != "concat":
        return None
    axis = op.attrs["axis"]
    sizes = [part.shape[axis] for part in op.operands]
    free = [i for i, size in enumerate(sizes) if isinstance(size, Length)]
    place = free[0] if free else sizes.index(max(sizes))
    body, length = op.operands[place], sizes[place]
    if len(free) > 1 or length == 1:
        return None
    sides = []
    for parts, leading in ((op.operands[:place], True), (op.operands[place + 1 :], False)):
        added = [_origin(part, axis, i) for part in parts for i in range(at(part.shape[axis], 0))]
        reach = len(added) + 1 if isinstance(length, Length) else min(len(added) + 1, length)
        near = {_origin(body, axis, i if leading else length - 1 - i): i for i in reversed(range(reach))}
        if not all(origin in near for origin in added):
            return None
        sides.append(tuple(near[origin] for origin in added))
    before, after = sides
    is_shift = (not before and after == (0,)) or (not after and len(before) > 1 and before == tuple(range(len(before))))
    if is_shift and free and body.made_by("slice") and at(length, 1) <= 0:
        return None  # in `x[1:], x[-1:]` and `x[:2], x[:-2]`, a short stream has the added elements but not the body's
    return body, Margins(before, after)


def _origin(value: Value, axis: int, index: Dim) -> tuple[object, ...]:
    """Where one element along an axis was copied from: a value, an index, and the other axes' starts and strides."""
    starts: list[Dim] = [index if i == axis else 0 for i in range(value.rank)]
    strides = [int(i != axis and dim != 1) for i, dim in enumerate(value.shape)]
    while (op := value.op) and op.operands:
        source = op.operands[0]
        if op.name == "slice":
            steps = op.attrs["stride"]
            starts = [first + start * step for first, start, step in zip(op.attrs["start"], starts, steps, strict=True)]
            strides = [stride * step for stride, step in zip(strides, steps, strict=True)]
        elif has(op, Trait.REPEATS) and all(
            old in (1, new) for old, new in zip(source.shape, value.shape, strict=True)
        ):
            starts = [0 if dim == 1 else start for dim, start in zip(source.shape, starts, strict=True)]
            strides = [0 if dim == 1 else stride for dim, stride in zip(source.shape, strides, strict=True)]
        elif op.name == "reverse" and op.attrs["axis"] == axis:
            starts[axis] = source.shape[axis] - 1 - starts[axis]
        elif op.name == "concat" and op.attrs["axis"] == axis and value.type.is_static:
            for source in op.operands:
                if starts[axis] < source.shape[axis]:
                    break
                starts[axis] -= source.shape[axis]
        else:
            break
        value = source
    return value, *starts, *strides
