"""FIR filters on one channel of samples.

A convolution with one input channel and one filter leaves a kernel nothing to reuse. So several neighbouring results
become the channels of one, and the samples between two such groups become its input channels. For the taps a b c:

    samples   x0 x1 | x2 x3
    y0        a  b  | c  .          two filters of two rows, on two channels
    y1        .  a  | b  c
"""

from frontends.layers.convolution import Geometry, convolve
from frontends.layers.fourier import with_length
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Value

_FILTERS = 4


def correlate(b: Builder, x: Value, taps: Value, stride: int) -> Value:
    """x [N] with taps [K, filters] gives [(N - K) // stride + 1, filters]."""
    length, filters = taps.type.static_shape
    count = (x.type.size - length) // stride + 1
    stride = stride if count > 1 else length
    group = max(1, min(_FILTERS // filters, count, length // stride))
    channels, groups = group * stride, -(-count // group)
    rows = -(-(length + (group - 1) * stride) // channels)
    shifted = [b.op("pad", taps, padding=((i * stride, 0), (0, 0))) for i in range(group)]
    columns = b.concat([with_length(b, part, 0, rows * channels) for part in shifted], 1)
    weights = b.reshape(b.transpose(columns, [1, 0]), (group * filters, rows, channels))
    image = b.reshape(with_length(b, x, 0, (groups + rows - 1) * channels), (1, -1, channels))
    results = convolve(b, image, weights, None, Geometry.of([rows], [1], [1]))
    return b.slice(b.reshape(results, (-1, filters)), 0, 0, count)
