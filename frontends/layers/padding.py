"""Padding, in all its modes."""

from collections.abc import Sequence

from frontends.layers.tensors import fixed
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, replaced
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(
    b: Builder, x: Value, amounts: Sequence[tuple[Dim, Dim]], mode: str = "constant", fill: Value | None = None
) -> Value:
    """The modes are NumPy's. `amounts` holds (before, after) for each axis; a negative amount crops."""
    require(mode in MODES, f"there is no padding mode {mode!r}")
    require(len(amounts) == x.rank, f"the padding does not fit the shape {list(x.shape)}")
    shape = [dim + head + tail for dim, (head, tail) in zip(x.shape, amounts, strict=True)]
    for axis, (head, tail) in enumerate(amounts):
        if isinstance(tail, Length) and tail.growth == 0:
            # Padding up to whole strides depends on the length. It is the start of the most that is ever needed.
            most = pad(b, x, replaced(tuple(amounts), axis, (head, max(0, *tail.table))), mode, fill)
            return b.slice(most, axis, 0, shape[axis])
    for axis, pair in enumerate(amounts):
        before, after = (0 if isinstance(amount, Length) else max(-amount, 0) for amount in pair)
        if mode == "constant" and isinstance(length := x.shape[axis], int) and before + after > length:
            # The crop takes all of the data, and then some of the other side's padding.
            return b.broadcast(b.reshape(fill or b.const(0, x.dtype), ()), shape)
        x = b.slice(x, axis, before, x.shape[axis] - before - after)
    grown = [tuple(amount if isinstance(amount, Length) else max(amount, 0) for amount in pair) for pair in amounts]
    if mode == "constant" and fill is None:
        return b.op("pad", x, padding=grown)
    if mode == "constant" and fill is not None and fill.constant is not None and fill.constant.dtype != object:
        return b.op("pad", x, padding=grown, value=fill.constant.item())
    for axis, (head, tail) in enumerate(grown):
        left = [_margin(b, x, axis, head, mode, fill, leading=True)] if head != 0 else []
        right = [_margin(b, x, axis, tail, mode, fill, leading=False)] if tail != 0 else []
        x = b.concat([*left, x, *right], axis)
    return x


def _margin(b: Builder, x: Value, axis: int, size: Dim, mode: str, fill: Value | None, leading: bool) -> Value:
    length, shape = x.shape[axis], replaced(x.shape, axis, size)
    if mode == "constant" and fill is not None:
        return b.broadcast(b.reshape(fill, ()), shape)
    if mode == "edge":
        return b.broadcast(b.slice(x, axis, 0 if leading else length - 1, 1), shape)
    size, skip = fixed(size, "the padding"), int(mode == "reflect")
    require(isinstance(length, Length) or size + skip <= length, f"{mode} padding of {size} exceeds {length} elements")
    if mode == "wrap":
        return b.slice(x, axis, length - size if leading else 0, size)
    return b.op("reverse", b.slice(x, axis, skip if leading else length - size - skip, size), axis=axis)
