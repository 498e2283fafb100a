"""Fourier transforms and complex arithmetic. A complex tensor exists only while importing, as its two parts."""

import copy
from collections.abc import Callable, Sequence

from frontends.layers import fourier, transcendental
from frontends.layers.fourier import Complex
from frontends.layers.tensors import convert, fixed
from frontends.tflite.inlining import COPY
from frontends.tflite.node import Lowering, TfliteNode, lowering
from frontends.tflite.tensors import Tensor
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import InvalidOperation, Refusal, require
from midlevel_tosa.ir import F32, Value

TENSORFLOW_KINDS = ("Angle", "Complex", "Conj", "FFT", "IFFT", "IRFFT")
"""TensorFlow's operators that TFLite has no builtin for. Only a traced model holds them."""
REMEDY = "Take the magnitude, or the real and imaginary parts, in the model."

_TAKE_COMPLEX = ("COMPLEX_ABS", "IMAG", "REAL", "SHAPE", *TENSORFLOW_KINDS)
_LINEAR = {
    *(COPY, "BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "FILL", "GATHER", "PACK", "PAD", "PADV2", "RESHAPE"),
    *("REVERSE_V2", "SELECT", "SELECT_V2", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE"),
    *("TRANSPOSE", "UNPACK", "ZEROS_LIKE", "ADD", "ADD_N", "MEAN", "NEG", "SUB", "SUM"),
}
_ARITHMETIC: dict[str, Callable[..., Complex]] = {"MUL": fourier.multiply, "DIV": fourier.divide, "EXP": fourier.exp}


class ComplexValue(Value):
    def __init__(self, parts: Complex) -> None:
        require(parts[0].type == parts[1].type and parts[0].dtype == F32, "the parts of a complex tensor differ")
        super().__init__(parts[0].type)
        self.parts = parts


def constant(b: Builder, x: Tensor) -> Value | None:
    if x.kind != "complex64" or x.data is None:
        return None
    return ComplexValue((b.const(x.data.real, F32), b.const(x.data.imag, F32)))


def apply(b: Builder, function: Lowering, node: TfliteNode) -> Value | Sequence[Value | None]:
    """Runs a lowering. One that is linear in its complex operands runs on each part."""
    if node.kind == "CAST" and "complex64" in (node.input(0).kind, node.output().kind):
        return _cast(b, node)
    if node.kind in _TAKE_COMPLEX or not any(isinstance(x, ComplexValue) for x in node.inputs):
        return function(b, node)
    if node.kind not in _LINEAR and node.kind not in _ARITHMETIC:
        raise Refusal("it computes with complex numbers in a way that is not supported", REMEDY)
    if node.kind in ("ADD", "SUB", "MUL", "DIV"):
        require(node.get("fused_activation_function") == "NONE", "complex numbers have no activation")
    if node.kind in _ARITHMETIC:
        require(len(node.inputs) == (1 if node.kind == "EXP" else 2), "it has the wrong number of inputs")
        return ComplexValue(_ARITHMETIC[node.kind](b, *map(_parts, node.operands)))

    def on_part(index: int) -> Sequence[Value | None]:
        twin = copy.copy(node)
        twin.inputs = [x.parts[index] if isinstance(x, ComplexValue) else x for x in node.inputs]
        results = function(b, twin)
        return [results] if isinstance(results, Value) else results

    return [
        real and imaginary and ComplexValue((real, imaginary))
        for real, imaginary in zip(on_part(0), on_part(1), strict=True)
    ]


def _parts(x: Value) -> Complex:
    if not isinstance(x, ComplexValue):
        raise InvalidOperation(f"{x.type} is not complex")
    return x.parts


def _cast(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("in_data_type", "out_data_type")
    if node.output().kind != "complex64":
        return convert(b, _parts(node[0])[0], node.output().dtype)
    if isinstance(node[0], ComplexValue):
        return node[0]
    real = convert(b, node[0], F32)
    return ComplexValue((real, b.zeros(real.type)))


@lowering("RFFT2D")
def _rfft2d(b: Builder, node: TfliteNode) -> Value:
    x, lengths = node[0], node.ints(1, "the transform's lengths")
    require(x.rank >= len(lengths) == 2 and min(lengths) > 0, f"cannot transform {list(x.shape)} to {lengths}")
    for axis, n in enumerate(lengths, x.rank - 2):
        x = fourier.with_length(b, x, axis, n)
    return ComplexValue(fourier.rfft2d(b, x))


@lowering("COMPLEX_ABS", "IMAG", "REAL")
def _read(b: Builder, node: TfliteNode) -> Value:
    parts = _parts(node[0])
    return fourier.magnitude(b, parts) if node.kind == "COMPLEX_ABS" else parts[node.kind == "IMAG"]


@lowering("Angle")
def _angle(b: Builder, node: TfliteNode) -> Value:
    real, imaginary = _parts(node[0])
    return transcendental.atan2(b, imaginary, real)


@lowering("Complex")
def _joined(b: Builder, node: TfliteNode) -> Value:
    shape = b.add(node[0], node[1]).shape
    return ComplexValue((b.broadcast(node[0], shape), b.broadcast(node[1], shape)))


@lowering("Conj")
def _conjugate(b: Builder, node: TfliteNode) -> Value:
    real, imaginary = _parts(node[0])
    return ComplexValue((real, b.op("negate", imaginary)))


@lowering("FFT", "IFFT")
def _fft(b: Builder, node: TfliteNode) -> Value:
    real, imaginary = fourier.fft(b, _parts(node[0]), node[0].rank - 1, inverse=node.kind == "IFFT")
    scale = 1 / fixed(real.shape[-1], "a spectrum") if node.kind == "IFFT" else 1
    return ComplexValue((b.mul(real, scale), b.mul(imaginary, scale)))


@lowering("IRFFT")
def _irfft(b: Builder, node: TfliteNode) -> Value:
    return fourier.samples(b, _parts(node[0]), node[0].rank - 1, node.integer(1, "the transform's length"))
