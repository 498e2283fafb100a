"""Convolution and pooling."""

from collections.abc import Callable

import numpy as np

from frontends.keras.activations import activation
from frontends.keras.core import merged_lora
from frontends.keras.layer import Call, in_1d_and_2d, in_1d_to_3d, lowers
from frontends.layers import convolution
from frontends.layers.convolution import Geometry
from frontends.layers.tensors import convert, fixed, reduce
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, Array, Value


def spatial(lower: Callable[[Builder, Call, Value], Value]) -> Callable[[Builder, Call], Value]:
    """Lets a lowering that is written for channels last serve both layouts."""

    def in_any_layout(b: Builder, call: Call) -> Value:
        if not call.channels_first:
            return lower(b, call, call.real)
        y = lower(b, call, convolution.channels_last(b, call.real))
        return convolution.channels_first(b, y) if y.rank > 2 else y

    return in_any_layout


def _activated(lower: Callable[[Builder, Call, Value], Value]) -> Callable[[Builder, Call], Value]:
    """The activation comes after the layout is restored: a softmax spans the last axis, whatever that holds."""
    return lambda b, call: activation(call)(b, spatial(lower)(b, call))


def filters(b: Builder, kernel: Array) -> Value:
    """From Keras's [*kernel, inputs, outputs]."""
    return b.const(np.moveaxis(kernel, -1, 0), F32)


def _unpadded(call: Call, key: str = "kernel_size") -> Geometry:
    rank = next(rank for rank in (1, 2, 3) if f"{rank}D" in call.kind)
    kernel = call.sizes(key, rank)
    strides = call.sizes("strides", rank, kernel if key == "pool_size" else 1)
    return Geometry.of(kernel, strides, call.sizes("dilation_rate", rank))


def geometry(call: Call, x: Value, key: str = "kernel_size") -> Geometry:
    plain, padding = _unpadded(call, key), call.one_of("padding", "valid", "same", "causal")
    return plain.same(x.shape[1:-1]) if padding == "same" else plain.causal() if padding == "causal" else plain


def _kernel(call: Call) -> Array:
    kernel = call.array()
    require(list(kernel.shape[:-2]) == call.sizes("kernel_size", kernel.ndim - 2), "the kernel has the wrong size")
    return kernel


@lowers(*in_1d_to_3d("Conv{}"), mask="ends")
@_activated
def _conv(b: Builder, call: Call, x: Value) -> Value:
    merged_lora(call)
    call.ignore("filters")
    weights = filters(b, _kernel(call))
    return convolution.convolve(b, x, weights, call.weight_if("use_bias"), geometry(call, x), call.get("groups", 1))


@lowers(*in_1d_and_2d("DepthwiseConv{}", "SeparableConv{}"), mask="ends")
@_activated
def _depthwise(b: Builder, call: Call, x: Value) -> Value:
    call.ignore("filters", "depth_multiplier")
    call.one_of("groups", 1)
    kernel, window = _kernel(call), geometry(call, x)
    weights, channels = filters(b, kernel.reshape(*kernel.shape[:-2], 1, -1)), kernel.shape[-2]
    if call.kind.startswith("Depthwise"):
        return convolution.convolve(b, x, weights, call.weight_if("use_bias"), window, channels)
    y, ones = convolution.convolve(b, x, weights, None, window, channels), [1] * (x.rank - 2)
    return convolution.convolve(b, y, filters(b, call.array()), call.weight_if("use_bias"), Geometry.of(*[ones] * 3))


@lowers(*in_1d_to_3d("Conv{}Transpose"), mask="ends")
@_activated
def _transposed(b: Builder, call: Call, x: Value) -> Value:
    call.ignore("filters")
    call.one_of("groups", 1)
    plain, same = _unpadded(call), call.one_of("padding", "valid", "same") == "same"
    extra = call.sizes("output_padding", x.rank - 2) if call.get("output_padding") is not None else None
    crops = []
    for i, window in enumerate(plain.windows):
        if extra is None:
            total = window.span - window.stride if same else min(window.span - window.stride, 0)
        else:
            total = (window.span // 2 * 2 if same else 0) - extra[i]
        before = max(total, 0) // 2
        crops.append((before, total - before))
    weights = b.const(np.moveaxis(_kernel(call), -2, 0), F32)
    return convolution.convolve_transposed(b, x, weights, call.weight_if("use_bias"), plain.padded(crops))


@lowers(*in_1d_to_3d("MaxPooling{}", "AveragePooling{}"), mask="ends")
@spatial
def _pool(b: Builder, call: Call, x: Value) -> Value:
    pool = convolution.max_pool if call.kind.startswith("Max") else convolution.average_pool
    return pool(b, x, geometry(call, x, "pool_size"))


@lowers("GlobalAveragePooling1D", mask="reads")
@lowers("GlobalAveragePooling2D", "GlobalAveragePooling3D", *in_1d_to_3d("GlobalMaxPooling{}"), mask="ends")
@spatial
def _global_pool(b: Builder, call: Call, x: Value) -> Value:
    axes, keep = range(1, x.rank - 1), call.get("keepdims", False)
    if call.version == 2 and "Average" in call.kind and call.x.dtype.kind in "iu":
        raise Refusal("the mean of integers is not supported", "Cast them to float32 first.")
    if call.kind == "GlobalAveragePooling1D" and (mask := call.mask()):
        weights = b.unsqueeze(convert(b, mask, F32), 2)
        return b.op("div", *(reduce(b, "reduce_sum", part, axes, keep) for part in (b.mul(x, weights), weights)))
    return reduce(b, "reduce_max" if "Max" in call.kind else "reduce_mean", x, axes, keep)


@lowers(*in_1d_to_3d("AdaptiveAveragePooling{}", "AdaptiveMaxPooling{}"), mask="ends")
@spatial
def _adaptive_pool(b: Builder, call: Call, x: Value) -> Value:
    name = "reduce_max" if "Max" in call.kind else "reduce_mean"
    for axis, count in enumerate(call.sizes("output_size", x.rank - 2), 1):
        size = fixed(x.shape[axis], "the size of an adaptive pool's windows")
        spans = [(i * size // count, -(-(i + 1) * size // count)) for i in limits.unrolled(count)]
        x = b.concat([reduce(b, name, b.slice(x, axis, start, stop - start), [axis]) for start, stop in spans], axis)
    return x
