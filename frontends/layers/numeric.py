"""NumPy's floor division, remainder, running sum and repeat."""

from frontends.layers.tensors import holds_lengths
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, replaced
from midlevel_tosa.ir import F32, I64, Value
from midlevel_tosa.short_streams import fewest_frames


def floor_mod(b: Builder, x: Value, divisor: Value) -> Value:
    """The remainder that has the divisor's sign."""
    if (holds_lengths(x) or holds_lengths(divisor)) and x.constant is not None and divisor.constant is not None:
        b.assume_frames(fewest_frames("mod", [x.constant, divisor.constant]))
        return b.const(x.constant.astype(object) % divisor.constant.astype(object), x.dtype)
    rest = b.pointwise("rem", x, divisor)
    if x.dtype.kind == "u":
        return rest
    opposed = b.pointwise("logical_xor", b.pointwise("greater", 0, rest), b.pointwise("greater", 0, divisor))
    inexact = b.op("logical_not", b.pointwise("equal", rest, 0))
    return b.pointwise("select", b.pointwise("logical_and", opposed, inexact), b.add(rest, divisor), rest)


def floor_divide(b: Builder, x: Value, divisor: Value) -> Value:
    if x.dtype == F32:
        return b.op("floor", b.pointwise("div", x, divisor))
    if holds_lengths(x) and x.constant is not None and divisor.constant is not None:
        return b.const(x.constant // divisor.constant.astype(object), x.dtype)
    quotient = b.pointwise("intdiv", x, divisor)
    exact = b.pointwise("equal", floor_mod(b, x, divisor), b.pointwise("rem", x, divisor))
    return b.pointwise("select", exact, quotient, b.sub(quotient, 1))


def _repeated(x: Value, axis: int) -> Value | None:
    """The value that `x` only repeats along the axis."""
    if (op := x.made_by("broadcast")) and op.operands[0].shape[axis] == 1:
        return op.operands[0]
    rank = x.rank
    while op := x.made_by("broadcast", "reshape", "transpose"):
        x = op.operands[0]
    return x if x.rank <= rank and all(dim == 1 for dim in x.shape) else None


def running_sum(
    b: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False, multiply: bool = False
) -> Value:
    if isinstance(x.shape[axis], Length) and not (reverse or multiply) and (element := _repeated(x, axis)):
        # A count of the frames, which streams at any rate and stays exact.
        counts = b.cast(b.add(b.op("iota", length=x.shape[axis], dtype=I64), int(not exclusive)), x.dtype)
        return b.broadcast(b.mul(b.reshape(counts, replaced((1,) * x.rank, axis, -1)), element), x.shape)
    x = b.move_axis(x, axis, 0)

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        total = inner.op("mul" if multiply else "add", *values)
        return [total, values[0] if exclusive else total]

    start = b.broadcast(b.const(multiply, x.dtype), x.shape[1:])
    return b.move_axis(regions.scan(b, [start], [x], body, x.shape[0], bool(reverse))[1], 0, axis)


def repeat(b: Builder, x: Value, axis: int, count: int) -> Value:
    """Each element along `axis`, `count` times over."""
    spread = b.unsqueeze(x, axis + 1)
    spread = b.broadcast(spread, replaced(spread.shape, axis + 1, count))
    return b.reshape(spread, replaced(x.shape, axis, x.shape[axis] * count))
