"""Convolutions, pooling, matrix products and Fourier transforms."""

import math

import numpy as np

from frontends.layers import convolution, fourier
from frontends.layers.convolution import Geometry
from frontends.layers.tensors import fixed
from frontends.tosa.elementwise import extreme_of_numbers, saturated
from frontends.tosa.node import TosaNode, lowering, type_name, valid
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length
from midlevel_tosa.ir import F32, I8, I16, I32, Value
from midlevel_tosa.standard.module import Element

_CONVOLUTION = "abcab>c", "i8:i8:i32 i16:i8:i48 f32:f32:f32"
# TOSA averages with a 31-bit reciprocal. Up to these window sizes, that rounds every sum as a true division does.
_MAX_AVERAGED = {I8: 1 << 19, I16: 1 << 13}


def _geometry(node: TosaNode, kernel: tuple[int, ...]) -> Geometry:
    """The windows must end exactly where the padded input does."""
    count = len(kernel)
    dilation = node.ints("dilation", count, 1) if "dilation" in node.attrs else (1,) * count
    pad = node.ints("pad", 2 * count, 0)
    geometry = Geometry.of(kernel, node.ints("stride", count, 1), dilation)
    geometry = geometry.padded(list(zip(pad[::2], pad[1::2], strict=True)))
    for w, length in zip(geometry.windows, node[0].shape[1:], strict=False):
        room = length + w.before + w.after - w.span
        valid(isinstance(room, Length) or room % w.stride == 0, f"a stride of {w.stride} does not divide {room}")
    limits.check_tensor([d + w.before + w.after for w, d in zip(geometry.windows, node[0].shape[1:], strict=False)])
    return geometry


def _check_accumulator(node: TosaNode, expected: Element) -> None:
    found = node.attrs["acc_type"]
    valid(found == expected, f"its acc_type is {type_name(found)}, not {type_name(expected)}")


def _bias(b: Builder, node: TosaNode, count: int) -> Value:
    _check_accumulator(node, node.op.outputs[0].element)
    valid(node[2].shape in ((1,), (count,)), f"its bias {list(node[2].shape)} does not fit {count} channels")
    return b.broadcast(node[2], [count])


def _zero_points(node: TosaNode) -> dict[str, int]:
    last = len(node.operands) - 1
    return {"input_zp": node.zero_point(last - 1), "weight_zp": node.zero_point(last)}


@lowering("conv2d conv3d", *_CONVOLUTION)
def _convolution(b: Builder, node: TosaNode) -> Value:
    """Here and below, `local_bound` only chooses the error bound by which a result is judged."""
    node.has_rank(5 if node.op.name == "conv3d" else 4, 2)
    count, *kernel, depth = node[1].type.static_shape
    valid(node[0].shape[-1] == depth, f"its weights are for {depth} channels, not {node[0].shape[-1]}")
    geometry = _geometry(node, tuple(kernel))
    return convolution.convolve(b, node[0], node[1], _bias(b, node, count), geometry, **_zero_points(node))


@lowering("depthwise_conv2d", *_CONVOLUTION)
def _depthwise(b: Builder, node: TosaNode) -> Value:
    node.has_rank(4, 2)
    shape = node[1].type.static_shape
    attrs = _geometry(node, shape[:2]).attrs | _zero_points(node)
    return b.op("depthwise_conv2d", node[0], node[1], _bias(b, node, shape[2] * shape[3]), **attrs)


@lowering("transpose_conv2d", *_CONVOLUTION)
def _transposed(b: Builder, node: TosaNode) -> Value:
    node.has_rank(4, 2)
    shape, pad, stride = node[1].type.static_shape, node.ints("out_pad", 4), node.ints("stride", 2, 1)
    valid(all(amount > -shape[1 + i // 2] for i, amount in enumerate(pad)), "its out_pad crops a whole kernel")
    bias = _bias(b, node, shape[0])
    return b.op("transpose_conv2d", node[0], node[1], bias, out_pad=pad, stride=stride, **_zero_points(node))


@lowering("matmul", "aaaa>b", "i8:i32 i16:i48 f32:f32")
def _matmul(b: Builder, node: TosaNode) -> Value:
    return b.op("matmul", node[0], node[1], **_zero_points(node))


def _pool_geometry(node: TosaNode) -> Geometry:
    node.has_rank(4)
    geometry = _geometry(node, node.ints("kernel", 2, 1))
    valid(all(max(w.before, w.after) < w.kernel for w in geometry.windows), "its padding fills a whole window")
    return geometry


@lowering("max_pool2d", "a>a", "i8 i16 f32")
def _max_pool(b: Builder, node: TosaNode) -> Value:
    geometry = _pool_geometry(node)

    def pool(x: Value) -> Value:
        return convolution.max_pool(b, x, geometry)

    return extreme_of_numbers(b, node[0], -np.inf, pool) if node.ignores_nan else pool(node[0])


@lowering("avg_pool2d", "aaa>a", "i8 i16 f32")
def _average_pool(b: Builder, node: TosaNode) -> Value:
    x, geometry, input_zp, output_zp = node[0], _pool_geometry(node), node.zero_point(1), node.zero_point(2)
    _check_accumulator(node, Element.FP32 if x.dtype == F32 else Element.INT32)
    if x.dtype != F32:
        size = math.prod(node.attrs["kernel"])
        limits.check(size, _MAX_AVERAGED[x.dtype], "elements", f"an average of {x.dtype}", "Pool in two steps.")
    if not input_zp and not output_zp:
        return convolution.average_pool(b, x, geometry)
    # Halves round away from the zero point, so it has to come off first.
    mean = convolution.average_pool(b, b.sub(b.cast(x, I16), input_zp), geometry)
    return saturated(b, b.add(b.cast(mean, I32), output_zp), I8)


@lowering("fft2d", "aa>aa", "f32")
@lowering("rfft2d", "a>aa", "f32")
def _fourier(b: Builder, node: TosaNode) -> fourier.Complex:
    node.has_rank(3, len(node.operands))
    sizes = [fixed(dim, "the size of a transform") for dim in node[0].shape[1:]]
    valid(all(size.bit_count() == 1 for size in sizes), f"the sizes {sizes} are not both powers of two")
    if node.op.name == "rfft2d":
        return fourier.rfft2d(b, node[0])
    return fourier.fft2d(b, (node[0], node[1]), node.attrs["inverse"])
