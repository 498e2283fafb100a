"""RFFT2D, and what may follow it. A complex tensor exists only while importing, as its two parts."""

import copy
from collections.abc import Sequence

from frontends.layers import fourier
from frontends.tflite.inlining import COPY
from frontends.tflite.node import Lowering, TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import InvalidOperation, Refusal, require
from midlevel_tosa.ir import Value

_READERS = ("COMPLEX_ABS", "IMAG", "REAL")
_MOVERS = (COPY, "EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")
REMEDY = "Take the magnitude, or the real and imaginary parts, right after the transform."


class ComplexValue(Value):
    def __init__(self, parts: fourier.Complex) -> None:
        super().__init__(parts[0].type)
        self.parts = parts


def apply(b: Builder, function: Lowering, node: TfliteNode) -> Value | Sequence[Value | None]:
    """Runs a lowering. One that only moves the elements of a complex tensor runs on each part."""
    if node.kind in (*_READERS, "SHAPE") or not any(isinstance(x, ComplexValue) for x in node.inputs):
        return function(b, node)
    if node.kind not in _MOVERS:
        raise Refusal("it computes with complex numbers, which is not supported", REMEDY)

    def moved(part: Value) -> Value:
        twin = copy.copy(node)
        twin.inputs = [part, *node.inputs[1:]]
        result = function(b, twin)
        assert isinstance(result, Value)
        return result

    real, imaginary = _parts(node[0])
    return ComplexValue((moved(real), moved(imaginary)))


def _parts(x: Value) -> fourier.Complex:
    if not isinstance(x, ComplexValue):
        raise InvalidOperation(f"{x.type} is not complex")
    return x.parts


@lowering("RFFT2D")
def _rfft2d(b: Builder, node: TfliteNode) -> Value:
    x, lengths = node[0], node.ints(1, "the transform's lengths")
    require(x.rank >= len(lengths) == 2 and min(lengths) > 0, f"cannot transform {list(x.shape)} to {lengths}")
    for axis, n in enumerate(lengths, x.rank - 2):
        x = fourier.with_length(b, x, axis, n)
    return ComplexValue(fourier.rfft2d(b, x))


@lowering(*_READERS)
def _read(b: Builder, node: TfliteNode) -> Value:
    parts = _parts(node[0])
    return fourier.magnitude(b, parts) if node.kind == "COMPLEX_ABS" else parts[node.kind == "IMAG"]
