"""The geometry that convolution and pooling share. Images are NHWC, and `pad` is (top, bottom, left, right)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array, Operation
from midlevel_tosa.ops.attributes import optional
from midlevel_tosa.ops.definition import has
from midlevel_tosa.ops.traits import Trait

SLIDING_ATTRS = {
    "pad": optional(tuple, (0, 0, 0, 0)),
    "stride": optional(tuple, (1, 1)),
    "dilation": optional(tuple, (1, 1)),
}


@dataclass(frozen=True)
class ReceptiveField:
    """Along one axis, output n reads the inputs n * stride - before + k * dilation, for k below `kernel`."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_trivial(self) -> bool:
        return (self.kernel, self.stride, self.before, self.after) == (1, 1, 0, 0)

    def outputs(self, length: Dim) -> Dim:
        """Unlike TOSA, inputs left over after the last whole field are allowed, and unused."""
        return (length + self.before + self.after - self.span) // self.stride + 1


def receptive_fields(op: Operation) -> tuple[ReceptiveField, ReceptiveField]:
    """Along axes 1 and 2."""
    if "kernel" in op.attrs:
        kernel = op.attrs["kernel"]
    else:
        weights = op.operands[1].type.static_shape
        kernel = weights[:2] if op.name == "depthwise_conv2d" else weights[1:3]
    pad, stride, dilation = op.attrs["pad"], op.attrs["stride"], op.attrs["dilation"]
    rows, columns = (ReceptiveField(kernel[i], stride[i], dilation[i], pad[2 * i], pad[2 * i + 1]) for i in (0, 1))
    return rows, columns


def field_of(op: Operation, axis: int | None) -> ReceptiveField | None:
    """None unless the operator slides along this axis."""
    return receptive_fields(op)[axis - 1] if has(op, Trait.SLIDING) and axis in (1, 2) else None


def output_image(op: Operation) -> tuple[Dim, Dim, Dim]:
    x = op.operands[0]
    require(x.rank == 4, f"{op.name} takes an NHWC image, not {list(x.shape)}")
    sizes = []
    for window, length in zip(receptive_fields(op), x.shape[1:3], strict=True):
        require(all(isinstance(n, int) and n >= 0 for n in (window.before, window.after)), "padding must be fixed")
        require(min(window.kernel, window.stride, window.dilation) > 0, "kernel, stride and dilation are positive")
        sizes.append(size := window.outputs(length))
        require(isinstance(size, Length) or size > 0, f"a window of {window.span} does not fit in {length} elements")
    return x.shape[0], sizes[0], sizes[1]


def sliding_axis(op: Operation, operand: int, axis: int) -> int | None:
    if operand == 0 and axis == 3:
        return 3 if "kernel" in op.attrs else None
    return axis if operand == 0 and (axis == 0 or receptive_fields(op)[axis - 1].is_trivial) else None


def taps(op: Operation, x: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
    """For each kernel position, the image of what every output reads there."""
    rows, columns = receptive_fields(op)
    padded = np.pad(
        x, ((0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)), constant_values=fill
    )
    height, width = rows.outputs(x.shape[1]), columns.outputs(x.shape[2])
    assert isinstance(height, int) and isinstance(width, int)
    for i, j in np.ndindex(rows.kernel, columns.kernel):
        image = padded[:, i * rows.dilation :: rows.stride, j * columns.dilation :: columns.stride]
        yield i, j, image[:, : max(height, 0), : max(width, 0)]
