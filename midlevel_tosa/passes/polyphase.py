"""A transposed convolution as an ordinary one, with a set of output channels for each phase of the stride."""

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Operation, Value


def transposed_as_convolution(b: Builder, op: Operation, operands: list[Value]) -> Value:
    """No multiply-add is spent on the zeros between inputs, and the bias is added once."""
    x, weights, bias = operands
    (down, across), out_pad = op.attrs["stride"], op.attrs["out_pad"]
    count, *kernel, channels = weights.type.static_shape
    taps = [-(-size // stride) for size, stride in zip(kernel, (down, across), strict=True)]
    spare = ((0, 0), (0, taps[0] * down - kernel[0]), (0, taps[1] * across - kernel[1]), (0, 0))
    if weights.constant is not None:
        weights = b.op("pad", weights, padding=spare, value=op.attrs["weight_zp"])
    else:  # this is also used after `pad` has been expanded
        for axis in (1, 2):
            shape = weights.type.with_dim(axis, spare[axis][1]).shape
            weights = b.concat([weights, b.broadcast(b.const(op.attrs["weight_zp"], weights.dtype), shape)], axis)
    weights = b.reshape(weights, (count, taps[0], down, taps[1], across, channels))
    weights = b.op("reverse", b.op("reverse", weights, axis=1), axis=3)
    weights = b.reshape(b.transpose(weights, (2, 4, 0, 1, 3, 5)), (-1, *taps, channels))
    bias = b.reshape(b.broadcast(bias, (down * across, *bias.shape)), (-1,))
    pad, starts = [], []
    for i, stride in enumerate((down, across)):
        before, after = out_pad[2 * i : 2 * i + 2]
        # Whole strides of padding come from the convolution, and whole strides of cropping are never computed.
        extra = max(-(-before // stride), 1 - taps[i])
        more = max(-(-(after + kernel[i] - taps[i] * stride) // stride), 1 - taps[i])
        pad += [taps[i] - 1 + extra, taps[i] - 1 + more]
        starts.append(extra * stride - before)
    zero_points = {key: op.attrs[key] for key in ("input_zp", "weight_zp")}
    phases = b.op("conv2d", x, weights, bias, pad=pad, **zero_points)
    batch, height, width, _ = phases.shape
    image = b.transpose(b.reshape(phases, (batch, height, width, down, across, count)), (0, 1, 3, 2, 4, 5))
    image = b.reshape(image, (batch, height * down, width * across, count))
    return b.op("slice", image, start=(0, *starts, 0), size=op.result.shape, stride=(1, 1, 1, 1))
