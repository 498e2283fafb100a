"""The largest or smallest elements along an axis."""

from frontends.layers.tensors import fixed
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.ir import Value


def top_k(b: Builder, x: Value, k: int, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The elements in order, and their int32 positions. Of equal elements the earlier comes first."""
    last, length = x.rank - 1, fixed(x.shape[axis], "the axis to sort")
    x = b.move_axis(x, axis, last)
    positions, rows = b.op("top_k", x, k=k, largest=largest), product(x.shape[:-1])
    values = b.op("gather", b.reshape(x, (rows, length, 1)), b.reshape(positions, (rows, k)))
    return b.move_axis(b.reshape(values, positions.shape), last, axis), b.move_axis(positions, last, axis)
