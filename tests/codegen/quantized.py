"""Integer graphs of the kinds that quantization gives, on inputs that reach their types' limits."""

from functools import cache

import numpy as np

from midlevel_tosa.ir import I8, I16, I32, I64
from tests.codegen.support import Case


def edgy(c, shape, dtype):
    """Numbers of every size, a third of them at or beside a limit or zero."""
    limits = np.iinfo(dtype)
    spread = c.array(shape, dtype) >> c.rng.integers(0, limits.bits, shape).astype(dtype)
    edges = c.rng.choice(np.array([limits.min, limits.min + 1, -1, 0, 1, limits.max - 1, limits.max], dtype), shape)
    return np.where(c.rng.random(shape) < 1 / 3, edges, spread)


def rescale(c, x, multiplier, shift, dtype, **attrs):
    shape = (1,) * (x.rank - 1) + (-1,)
    scale = c.b.const(np.reshape(multiplier, shape), I32), c.b.const(np.reshape(shift, shape), I8)
    return c.b.op("rescale", x, *scale, dtype=dtype, **attrs)


def as_int32(c, total, shift=0):
    return rescale(c, total, 1 << 14, 14 + shift, I32)


def layer(c, name, x, shape, channels, **attrs):
    return c.b.op(name, x, c.const(shape, I8), c.const(channels, I64, -(1 << 20), 1 << 20), **attrs)


def _dense(c):
    def dense(x, channels, **attrs):
        return layer(c, "linear", x, (channels, x.shape[-1]), channels, **attrs)

    computed = c.b.op("bitwise_not", c.input((1, 37), I16))
    parts = c.b.concat([computed, c.input((1, 16), I16)], 1)
    sums = [dense(x, n) for x, n in [(parts, 21), (c.input((1, 67), I16), 9), (c.input((7, 24), I16), 5)]]
    sums.append(dense(c.input((3, 5), I16), 3, input_zp=-300, weight_zp=-7))
    sums.append(c.b.op("matmul", c.input((2, 3, 7), I16), c.const((2, 7, 5), I8)))
    as_tflite = rescale(
        c, dense(c.input((2, 16), I16), 11), c.array(11, I32, 1 << 14, 32767), c.array(11, I8, 21, 33), I16
    )
    return [*(as_int32(c, total) for total in sums), as_tflite, sums[1]]


def _long_sums(c):
    """The first row and channel give the largest sum that there is, and the second row the lowest."""
    results = []
    for length, bias in ((511, (1 << 22) - 1), (511, 1 << 22), (1101, -(1 << 40))):
        x, weights = c.array((2, length), I16), c.array((5, length), I8)
        x[0], x[1], weights[0] = -32768, 32767, -128
        total = c.b.op("linear", c.given(x), c.b.const(weights), c.b.const([bias, 1, -2, 3, -4], I64))
        results += [total] if length > 511 else [as_int32(c, total, 1)]
    image = c.given(np.full((1, 3, 4, 70), -32768, I16))
    results.append(c.b.op("conv2d", image, c.const((3, 3, 3, 70), I8, -128, -120), c.const(3, I64, -9999, 9999)))
    queries, keys = edgy(c, (2, 3, 9), I16), edgy(c, (2, 9, 11), I16)
    queries[0, 0] = keys[0, :, 0] = -32768
    scores = c.b.op("matmul", c.given(queries), c.given(keys))
    return [*results, as_int32(c, scores, 2), as_int32(c, c.b.op("matmul", c.given(queries), c.input((2, 9, 3), I8)))]


def _convolutions(c):
    x, pad = c.given(edgy(c, (1, 4, 5, 12), I16)), (1, 0, 2, 1)
    ring = c.b.op("cyclic_slice", c.input((1, 5, 2, 7), I16), c.given(np.int32(3)), axis=1, size=5)
    sums = [
        layer(c, "conv2d", x, (5, 2, 3, 12), 5, pad=pad, stride=(1, 2)),
        layer(c, "conv2d", x, (6, 2, 2, 6), 6, groups=2),
        layer(c, "conv2d", ring, (9, 3, 1, 7), 9, dilation=(2, 1)),
        layer(c, "depthwise_conv2d", x, (3, 2, 12, 1), 12, pad=pad),
        layer(c, "depthwise_conv2d", ring, (5, 1, 7, 1), 7, input_zp=11),
        layer(c, "depthwise_conv2d", c.b.transpose(c.input((1, 5, 3, 3), I16), (0, 2, 3, 1)), (2, 2, 5, 1), 5),
        layer(c, "transpose_conv2d", x, (3, 1, 3, 12), 3, stride=(1, 2), out_pad=(0, 0, -1, 0)),
    ]
    return [as_int32(c, total) for total in sums]


def _rescales(c):
    x, short, results = c.given(edgy(c, (40, 7), I32)), c.given(edgy(c, (40, 7), I16)), []
    any_size = c.array(7, I32, 0) >> np.int32([0, 1, 5, 14, 20, 29, 31])
    scales = [(1 << 14, shift) for shift in (9, 14, 15, 21)] + [(any_size, shift) for shift in (1, 24, 31, 32, 37)]
    scales += [(c.array(7, I32, 1 << 30), c.array(7, I8, *shifts)) for shifts in ((2, 31), (20, 40))]
    for scale in scales:
        results += [rescale(c, x, *scale, I32), c.b.cast(rescale(c, x, *scale, I16), I32)]
    results += [c.b.cast(rescale(c, short, any_size, shift, I8, output_zp=-9), I32) for shift in (13, 33)]
    return [c.b.concat(results, 0)]


def _arithmetic(c):
    a, b, short = (c.given(edgy(c, 203, dtype)) for dtype in (I32, I32, I16))
    results = [c.b.op("mul", a, b, shift=shift) for shift in (1, 15, 31, 32, 33, 47)]
    counts = [c.input(203, I32, 0, 31), *(c.b.const([count], I32) for count in (0, 1, 7, 31))]
    results += [c.b.op("arithmetic_right_shift", a, count, round=True) for count in counts]
    results += [c.b.op("clz", a), c.b.op("clz", c.given(np.int32([(1 << n % 32) - 1 for n in range(203)])))]
    results += [c.b.op("table", short, table=edgy(c, 513, I16))]
    results += [c.b.cast(c.b.op("table", c.input(203, I8), table=c.array(256, dtype)), I32) for dtype in (I8, I16)]
    return [c.b.concat(results, 0)]


def _gates(c):
    """Chains in which the ranges make some wrapping and saturating needless, and some only nearly so."""
    x, results = c.given(edgy(c, 203, I16)), []
    entries = edgy(c, 513, I16)
    entries[:2], entries[-2:] = -32768, 32767
    for shift in (6, 7):
        gate = c.b.pointwise("arithmetic_right_shift", c.b.op("table", x, table=entries), shift, round=True)
        gate = c.b.cast(c.b.cast(gate, I16), I32)
        results += [c.b.pointwise("mul", gate, factor, shift=9) for factor in (gate, 65535, 65536, -65536)]
        results += [rescale(c, gate, (1 << 30) + 77, shift, I32) for shift in (13, 14, 15, 16)]
        results += [c.b.cast(rescale(c, gate, (1 << 30) + more, 30, I16), I32) for more in (-40000, 40000)]
        results += [c.b.op("clamp", gate, min=low, max=high) for low, high in ((-32767, 32767), (-32768, 32766))]
    special = [
        np.nan,
        np.inf,
        -np.inf,
        2.0**31,
        -(2.0**31),
        2.0**31 - 128,
        2.0**23 + 1,
        32767.5,
        -32768.5,
        1e-40,
        0.49999997,
    ]
    real = c.given(np.float32([*special, *np.arange(-96, 96) / 4]))
    results += [c.b.cast(c.b.cast(real, dtype), I32) for dtype in (I8, I16, I32)]
    limits = ((-32768.0, 32767.0), (-3.0, 20.0), (2.0, 9.0), (-1.5, 2.5))
    results += [c.b.cast(c.b.op("clamp", real, min=low, max=high), I32) for low, high in limits]
    return [c.b.concat(results, 0)]


@cache
def sample(seed=0):
    """One graph with all of them, and its inputs."""
    c, kinds = Case(seed), (_dense, _long_sums, _convolutions, _rescales, _arithmetic, _gates)
    return c.b.finish([result for kind in kinds for result in kind(c)]), c.inputs
