"""ONNX's quantized operators, and onnxruntime's. Each is its float twin between a dequantization and a quantization."""

from collections.abc import Callable

import numpy as np

from frontends.layers.convolution import channels_first, channels_last
from frontends.layers.matmul import dense
from frontends.layers.tensors import along, axis_of, fixed, reduce
from frontends.onnx import integers
from frontends.onnx.element_types import FLOAT, HALVES, dtype_of
from frontends.onnx.node import MICROSOFT, OnnxNode, lower_as, lowers
from frontends.onnx.tracking import NARROW, TrackingBuilder, per_tensor
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I32, U8, Array, DType, Value

_Lowering = Callable[[TrackingBuilder, OnnxNode], Value | list[Value]]


def _lowers(*kinds: str) -> Callable[[_Lowering], None]:
    def register(lowering: _Lowering) -> None:
        @lowers(*kinds)
        def _checked(b: Builder, node: OnnxNode) -> Value | list[Value]:
            assert isinstance(b, TrackingBuilder)
            return lowering(b, node)

    return register


def _spread(b: Builder, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast to `x`."""
    if all(dim == 1 for dim in parameter.shape):
        return b.reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    if block:
        blocks = np.arange(fixed(x.shape[axis], "an axis that is quantized in blocks")) // block
        require(parameter.rank == x.rank and parameter.shape[axis] == blocks[-1] + 1, "the blocks do not fit")
        parameter = b.op("take", parameter, b.const(blocks, I32), axis=axis)
    parameter = along(b, parameter, axis, x.rank) if parameter.rank == 1 else b.with_rank(parameter, x.rank)
    fits = parameter.rank == x.rank and all(n in (1, dim) for n, dim in zip(parameter.shape, x.shape, strict=True))
    require(fits, f"a scale or a zero point does not fit the shape {list(x.shape)}")
    return parameter


def _real(
    b: TrackingBuilder, q: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0, dtype: DType = F32
) -> Value:
    zero = zero or b.const(0, q.dtype)
    require(q.dtype == zero.dtype and q.dtype in (*NARROW, I32), f"cannot dequantize {q.dtype} from {zero.dtype}")
    if dtype == F32 and (kind := per_tensor(scale, zero)):
        b.facts.meanings.setdefault(q, kind)
    return b.dequantize(q, _spread(b, scale, q, axis, block), _spread(b, zero, q, axis, block), dtype)


def _rounded(b: TrackingBuilder, x: Value, scale: Value, zero: Value, axis: int = 1, block: int = 0) -> Value:
    require(x.dtype == F32 and zero.dtype in NARROW, f"cannot quantize {x.dtype} to {zero.dtype}")
    if x.constant is None and scale.constant is not None and not np.isfinite(scale.constant).all():
        remedy = "Quantize the model again without this layer. An attention mask's -inf is the usual cause."
        raise Refusal("its scale is not finite", remedy)
    if kind := per_tensor(scale, zero):
        q = integers.quantize(b, x, kind)
        b.facts.meanings.setdefault(q, kind)
        return q
    scale, zero = (_spread(b, parameter, x, axis, block) for parameter in (scale, zero))
    steps = b.op("round", b.pointwise("div", x, scale))
    return integers.per_axis(b, x, scale, zero) or b.cast(b.add(steps, b.cast(zero, F32)), zero.dtype)


def _operand(b: TrackingBuilder, node: OnnxNode, first: int, axis: int = 1) -> Value:
    """From three inputs in a row: the integers, their scale and their zero point."""
    return _real(b, node[first], node[first + 1], node.optional(first + 2), axis)


def _result(b: TrackingBuilder, node: OnnxNode, x: Value, first: int, axis: int = 1) -> Value:
    return _rounded(b, x, node[first], node.optional(first + 1) or b.const(0, node[0].dtype), axis)


@_lowers("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def _quantize(b: TrackingBuilder, node: OnnxNode) -> Value:
    node.without_effect("saturate")  # it concerns 8-bit floats, which are refused
    node.one_of("precision", 0, 1)
    code = node.get("output_dtype", 0)
    zero = node.optional(2) or b.const(0, dtype_of(code) if code else U8)
    require(not code or dtype_of(code) == zero.dtype, "output_dtype is not the zero point's type")
    return _rounded(b, node[0], node[1], zero, node.get("axis", 1), node.get("block_size", 0))


@_lowers("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def _dequantize(b: TrackingBuilder, node: OnnxNode) -> Value:
    node.one_of("output_dtype", 0, FLOAT, *HALVES)
    q, zero, place = node[0], node.optional(2), (node.get("axis", 1), node.get("block_size", 0))
    if q.dtype == F32:  # it was stored in 8 bits or fewer
        return b.mul(b.sub(q, _spread(b, zero, q, *place)) if zero else q, _spread(b, node[1], q, *place))
    return _real(b, q, node[1], zero, *place)


@_lowers("QLinearConv")
def _conv(b: TrackingBuilder, node: OnnxNode) -> Value:
    bias = _real(b, node[8], b.mul(node[1], node[4]), None, 0) if node.optional(8) else None
    return _result(b, node, lower_as("Conv", b, node, _operand(b, node, 0), _operand(b, node, 3, 0), bias)[0], 6)


@_lowers("QLinearMatMul")
def _matmul(b: TrackingBuilder, node: OnnxNode) -> Value:
    return _result(b, node, lower_as("MatMul", b, node, _operand(b, node, 0, -2), _operand(b, node, 3, -1))[0], 6, -2)


@_lowers(MICROSOFT + "QGemm")
def _gemm(b: TrackingBuilder, node: OnnxNode) -> Value:
    x, weights, bias = _operand(b, node, 0), _operand(b, node, 3, 0 if node.get("transB", 0) else 1), node.optional(6)
    if bias:
        bias = b.mul(b.cast(bias, F32), b.mul(b.mul(node[1], node[4]), node.get("alpha", 1.0)))
    (y,) = lower_as("Gemm", b, node, x, weights, bias)
    return _result(b, node, y, 7) if node.optional(7) else y


@_lowers(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def _binary(b: TrackingBuilder, node: OnnxNode) -> Value:
    (y,) = lower_as(node.kind.removeprefix("QLinear"), b, node, _operand(b, node, 0), _operand(b, node, 3))
    return _result(b, node, y, 6)


@_lowers(
    *(f"{MICROSOFT}QLinear{kind}" for kind in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"))
)
def _unary(b: TrackingBuilder, node: OnnxNode) -> Value:
    x, turned = _operand(b, node, 0), node.kind.endswith("Pool") and node.get("channels_last", 0)
    if node.kind == "QLinearSoftmax":
        node.opset = node.need("opset")
    (y,) = lower_as(node.kind.removeprefix("QLinear"), b, node, channels_first(b, x) if turned else x)
    return _result(b, node, channels_last(b, y) if turned else y, 3)


@_lowers(MICROSOFT + "QLinearWhere")
def _where(b: TrackingBuilder, node: OnnxNode) -> Value:
    sides = [_rounded(b, _operand(b, node, first), node[7], node[8]) for first in (1, 4)]
    chosen = b.pointwise("select", node[0], *sides)
    if kind := per_tensor(node[7], node[8]):
        b.facts.meanings.setdefault(chosen, kind)
    return chosen


@_lowers(MICROSOFT + "QLinearConcat")
def _concat(b: TrackingBuilder, node: OnnxNode) -> Value:
    parts = [_operand(b, node, first) for first in range(2, len(node.inputs), 3)]
    return _rounded(b, lower_as("Concat", b, node, *parts)[0], node[0], node[1])


@_lowers("MatMulInteger", "ConvInteger")
def _integer_product(b: TrackingBuilder, node: OnnxNode) -> Value:
    """An operand is float if it comes from a dynamic quantization that was left out."""
    dtype, one = F32 if F32 in (node[0].dtype, node[1].dtype) else I32, b.const(1, F32)
    operands = [
        node[i] if node[i].dtype == F32 else _real(b, node[i], one, node.optional(i + 2), axis, dtype=dtype)
        for i, axis in enumerate((1, 0) if node.kind == "ConvInteger" else (-2, -1))
    ]
    return lower_as(node.kind.removesuffix("Integer"), b, node, *operands)[0]


@_lowers("DynamicQuantizeLinear")
def _dynamic_quantize(b: TrackingBuilder, node: OnnxNode) -> list[Value]:
    x = node[0]
    if node.stays_in_float:
        b.facts.dynamic = True
        return [x, b.const(1, F32), b.const(0, U8)]
    low = b.pointwise("minimum", reduce(b, "reduce_min", x, range(x.rank), keep=False), 0)
    high = b.pointwise("maximum", reduce(b, "reduce_max", x, range(x.rank), keep=False), 0)
    scale = b.pointwise("select", b.op("equal", low, high), 1, b.pointwise("div", b.sub(high, low), 255))
    zero = b.cast(b.op("div", b.op("negate", low), scale), U8)
    return [_rounded(b, x, scale, zero), scale, zero]


@_lowers(MICROSOFT + "DynamicQuantizeMatMul")
def _dynamic_matmul(b: TrackingBuilder, node: OnnxNode) -> Value:
    b.facts.dynamic = True
    (y,) = lower_as("MatMul", b, node, node[0], _operand(b, node, 1, -1))
    return b.add(y, node[4]) if node.optional(4) else y


@_lowers(MICROSOFT + "MatMulIntegerToFloat")
def _matmul_to_float(b: TrackingBuilder, node: OnnxNode) -> Value:
    x = node[0] if node[0].dtype == F32 else _real(b, node[0], node[2], node.optional(4), -2)
    (y,) = lower_as("MatMul", b, node, x, _real(b, node[1], node[3], node.optional(5), -1))
    return b.add(y, node[6]) if node.optional(6) else y


def _unpacked(packed: Array, bits: int, rows: int, columns: int) -> Array:
    """Each byte holds its first number in its lowest bits, and each row starts a new byte."""
    numbers: Array = (packed[..., None] >> np.arange(0, 8, bits, dtype=U8)) & U8.type(2**bits - 1)
    require(numbers.size % rows == 0 and numbers.size >= rows * columns, "the packed numbers do not fit N and K")
    return numbers.reshape(rows, -1)[:, :columns]


@_lowers(MICROSOFT + "MatMulNBits")
def _matmul_packed(b: TrackingBuilder, node: OnnxNode) -> Value:
    depth, units, block, bits = node.need("K"), node.need("N"), node.need("block_size"), node.one_of("bits", 4, 2, 8)
    require(min(depth, units, block) > 0 and node[1].dtype == U8, "K, N, block_size or the weights' type is wrong")
    require(not node.optional(4), "weights in reordered groups are not supported")
    b.facts.dynamic |= node.one_of("accuracy_level", 0, 1, 2, 3, 4) == 4
    q, scale = b.const(_unpacked(node.constant(1, "the weights"), bits, units, depth)), b.reshape(node[2], (units, -1))
    zero = node.optional(3)
    if zero and zero.dtype == F32:
        steps = b.sub(b.cast(q, F32), _spread(b, b.reshape(zero, scale.shape), q, 1, block))
        weights = b.mul(steps, _spread(b, scale, q, 1, block))
    else:
        require(not zero or zero.dtype == U8, "the zero points are bytes or floats")
        zeros = _unpacked(node.constant(3, "a zero point"), bits, units, -(-depth // block)) if zero else 1 << bits - 1
        weights = _real(b, q, scale, b.const(zeros, U8), 1, block)
    return dense(b, node[0], weights, node.optional(5))


@_lowers(MICROSOFT + "DynamicQuantizeLSTM")
def _dynamic_lstm(b: TrackingBuilder, node: OnnxNode) -> list[Value]:
    """Its weights are [directions, inputs, gates], with a scale for each direction or for each gate of each."""
    b.facts.dynamic = True
    weights = []
    for q, first in ((node[1], 8), (node[2], 10)):
        require(q.rank == 3, "the weights have three axes")
        scale, zero = (b.reshape(node[i], (q.shape[0], 1, -1)) for i in (first, first + 1))
        weights.append(b.transpose(_real(b, q, scale, zero), (0, 2, 1)))
    return lower_as("LSTM", b, node, node[0], *weights, *node.inputs[3:8])
