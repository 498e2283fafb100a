"""A node's tensors with their quantization."""

from collections.abc import Callable, Sequence

import numpy as np

from frontends.quantized.scaling import Bounds, Factor, Quantization, Quantized
from frontends.tflite.node import LOWERINGS, Lowering, TfliteNode, quantized_lowering
from frontends.tflite.tensors import NARROW, Tensor
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import I8, U8, DType, Value

BYTES = (I8, U8)
REQUANTIZE = "Quantize the model again with TensorFlow's converter."
RANGES = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def integer_lowering(*kinds: str, types: Sequence[DType] = NARROW) -> Callable[[Lowering], Lowering]:
    """Registers a lowering for activations of these `types`. Narrow integers without scales are plain numbers."""

    def register(function: Lowering) -> Lowering:
        def lower(b: Builder, node: TfliteNode) -> Value | Sequence[Value | None]:
            tensors = [x for x in (*node.input_tensors, *node.output_tensors) if x]
            if node.kind in LOWERINGS and not any(x.is_quantized for x in tensors):
                return LOWERINGS[node.kind](b, node)
            for x in tensors:
                if x.data is None and x.dtype in NARROW and x.dtype not in types:
                    remedy = f"Quantize this layer to {types[0]}, or keep it in float."
                    raise Refusal(f"this operator is not supported on {x.dtype} tensors", remedy)
            return function(b, node)

        quantized_lowering(*kinds)(lower)
        return function

    return register


def plain(b: Builder, node: TfliteNode, *operands: Value) -> Value:
    """What the operator makes of plain numbers, with `operands` in place of its first inputs."""
    node.inputs = [*operands, *node.inputs[len(operands) :]]
    lowered = LOWERINGS[node.kind](b, node)
    assert isinstance(lowered, Value)
    return lowered


def quantization(x: Tensor) -> Quantization:
    if x.dtype.kind not in "iu" or (x.scales != x.scale).any():
        raise Refusal(f"the tensor {x.name!r} must hold integers with one scale", REQUANTIZE)
    result = Quantization(x.scale, x.zero_point, x.dtype)
    require(result.limits[0] <= x.zero_point <= result.limits[1], f"the zero point of {x.name!r} is out of range")
    return result


def operand(node: TfliteNode, index: int = 0) -> Quantized:
    described = quantization(node.input(index))
    return Quantized(node[index], described.scale, described.zero_point)


def result(node: TfliteNode) -> Quantization:
    return quantization(node.output())


def fixed_result(node: TfliteNode, scale: float, zero_point: int) -> Quantization:
    """For an operator whose arithmetic gives one quantization only. As in TFLite Micro, the scale is not read."""
    to = result(node)
    if to.zero_point != zero_point or abs(to.scale / scale - 1) > 0.01:
        raise Refusal(f"the output must have the scale {scale} and the zero point {zero_point}", REQUANTIZE)
    return to


def unchanged_result(node: TfliteNode) -> Quantization:
    """For an operator that works on the integers as they are."""
    x, to = operand(node), result(node)
    if (x.value.dtype, x.zero_point) != (to.dtype, to.zero_point) or abs(x.scale - to.scale) > 1e-6:
        raise Refusal("the input and the output must be quantized alike", REQUANTIZE)
    return to


def fused_bounds(node: TfliteNode) -> Bounds:
    return result(node).bounds(
        *RANGES[node.one_of("fused_activation_function", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")]
    )


def weight_scales(weights: Tensor, axis: int) -> Factor:
    """One scale, or one for each output channel along `axis`."""
    if weights.scales.size <= 1:
        return weights.scale
    fits = weights.quantized_axis == axis and weights.scales.size == weights.shape[axis]
    if not fits or weights.zero_points.any() or not (weights.scales >= 0).all():
        raise Refusal(f"the weights {weights.name!r} need one scale per output channel and no zero points", REQUANTIZE)
    return weights.scales.astype(np.float64)
