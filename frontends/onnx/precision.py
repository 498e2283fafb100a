"""Gives the types that the graph lacks the meaning that they have in the file. The lowerings see only plain values.

    float64             Constants are computed in float64. At run time it may be moved about and cast to float32,
                        which commute; arithmetic is refused.
    float16, bfloat16   Each layer is computed in float32, and its result rounded.
    8 bits or fewer     They may be moved about, cast and dequantized.

So Cast(Sin(Range * k)) in float64 becomes a float32 table whose phase does not drift.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from frontends.layers.tensors import convert, holds_lengths
from frontends.onnx import rounding
from frontends.onnx.constants import typed_constant
from frontends.onnx.element_types import (
    DOUBLE,
    FLOAT,
    HALVES,
    Emulated,
    carrier_of,
    code_of,
    dtype_of,
    is_emulated,
    plain,
    unsupported,
)
from frontends.onnx.folding import F64, DoubleBuilder, converted, known
from frontends.onnx.node import MICROSOFT, ML, OPERATORS, OnnxNode, flattened, refilled
from frontends.onnx.tracking import TrackingBuilder
from midlevel_tosa.builder import MAX_FOLDED_GROWTH, Builder
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import F32, Array, Value

Values: TypeAlias = Sequence[Value | None]
_Lower: TypeAlias = Callable[[Builder, list[Value | None]], Values]

# These lowerings take emulated values as they are.
_AWARE = {"Cast", "CastLike", "Identity", "If", "Loop", "Scan", "SequenceMap"}
# These only select or rearrange elements, so it makes no difference whether rounding comes before or after.
_MOVING = {
    *("Abs", "CenterCropPad", "Clip", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace", "Dropout"),
    *("Expand", "EyeLike", "Flatten", "Gather", "GatherElements", "GatherND", "GlobalMaxPool", "Max", "Min", "Neg"),
    *("OneHot", "Optional", "OptionalGetElement", "OptionalHasElement", "Pad", "ReduceMax", "ReduceMin", "Relu"),
    *("Reshape", "ReverseSequence", "SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert"),
    *("SequenceLength", "Shape", "Size", "Slice", "SpaceToDepth", "Split", "SplitToSequence", "Squeeze", "Tile"),
    *("Transpose", "Trilu", "Unsqueeze", "Where", ML + "ArrayFeatureExtractor"),
}
_DEQUANTIZING = ("DequantizeLinear", MICROSOFT + "DequantizeLinear")
# A float result has the type of the first float operand, unless an attribute or another operand gives it.
_TYPE_OPERAND = {"OneHot": 2, **dict.fromkeys(_DEQUANTIZING, 1)}
_TYPE_ATTRIBUTE = {
    "DequantizeLinear": ("output_dtype", 0),
    "EyeLike": ("dtype", 0),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"), ("output_datatype", FLOAT)),
}
# Their lowerings are series that are only as accurate as float32.
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
}


class NeedsDouble(Refusal):
    """In a loop's body, unrolling may still make the values constants."""

    def __init__(self) -> None:
        super().__init__(
            "it computes in float64 (double) at run time, and the generated code has only float32",
            "Export this part of the model in float32. Only constants may be float64, and not in a convolution.",
        )


def lower(kind: str, b: Builder, node: OnnxNode) -> Values:
    """The node's results, in the file's types."""
    code = node.get(*_TYPE_ATTRIBUTE[kind]) if kind in _TYPE_ATTRIBUTE else 0
    tensors = _tensors(node.inputs)
    emulated = [x for x in tensors if isinstance(x, Emulated)]
    if kind in _AWARE or not (emulated or (code and is_emulated(code))):
        return _plainly(kind, b, node)

    def lowered(inner: Builder, operands: list[Value | None]) -> Values:
        twin = copy.copy(node)
        twin.inputs = operands
        return _plainly(kind, inner, twin)

    assert isinstance(b, TrackingBuilder)
    if kind.startswith(ML) and kind not in _MOVING and not kind.endswith(("Binarizer", "Imputer")):
        code = FLOAT
    code = code or (_leading(node.inputs[_TYPE_OPERAND[kind] :]) if kind in _TYPE_OPERAND else _leading(tensors))
    if kind in _MOVING:
        return _apply(b, node.inputs, lowered, code, moves=True)
    for other in (code, *(x.code for x in emulated if kind not in _DEQUANTIZING)):
        if is_emulated(other) and other not in (DOUBLE, *HALVES):
            raise unsupported(other)
    results = _apply(b, node.inputs, lowered, code, moves=False)
    # One product, rounded once, is the same in every runtime.
    in_half = any(x.code in HALVES for x in _tensors(results) if isinstance(x, Emulated)) and kind not in _DEQUANTIZING
    if in_half or (kind == "QuantizeLinear" and emulated[0].code in HALVES):
        is_folded = all(known(b, x) is not None for x in _tensors(results))
        b.facts.halves[b.location] = is_folded and b.facts.halves.get(b.location, True)
    return results


def _plainly(kind: str, b: Builder, node: OnnxNode) -> Values:
    if kind in _FUNCTIONS and isinstance(b, DoubleBuilder):
        return [b.const(_FUNCTIONS[kind](node.constant(0, "its input")))]
    results = OPERATORS[kind](b, node)
    return [results] if isinstance(results, Value) else results


def moved(b: Builder, operands: Sequence[Value], move: Callable[[Builder, list[Value]], Value]) -> Value:
    """`move` only rearranges elements. It gets plain values, and its result has the operands' type."""
    if not any(isinstance(x, Emulated) for x in operands):
        return move(b, list(operands))
    assert isinstance(b, TrackingBuilder)
    results = _apply(b, operands, lambda inner, xs: [move(inner, _tensors(xs))], _leading(operands), moves=True)
    return _tensors(results)[0]


def cast(b: Builder, x: Value, code: int) -> Value:
    assert isinstance(b, TrackingBuilder)
    if code == code_of(x):
        return x
    if code == DOUBLE or code in HALVES:
        if (array := known(b, x)) is not None:
            return _stored(b, array.astype(F64) if code == DOUBLE else rounding.rounded_array(array, code), code, [x])
        x = convert(b, plain(x), F32)
        return Emulated(x if code == DOUBLE else rounding.rounded(b, x, code), code, b.location)
    dtype = dtype_of(code)
    if code_of(x) == DOUBLE and dtype != F32 and not holds_lengths(plain(x)):
        if (array := known(b, x)) is None:
            raise NeedsDouble
        return b.const(converted(np.trunc(array) if dtype.kind in "iu" else array, dtype))
    return convert(b, plain(x), dtype)


def remarks(halves: dict[Location, bool]) -> tuple[list[str], list[str]]:
    """The notes and the warnings, given the layers that compute in 16-bit floats and whether each was folded."""

    def told(folded: bool, what: str) -> list[str]:
        layers = [location for location, is_folded in halves.items() if is_folded == folded]
        more = f" and {len(layers) - 1} more" if layers[1:] else ""
        return [what.format(f"{layers[0]}{more}")] if layers else []

    differ = "Some runtimes, onnxruntime among them, skip roundings between such layers, and so give other results"
    return (
        told(True, f"The constants of {{}} are rounded to float16 or bfloat16, as the file says. {differ}."),
        told(
            False,
            "The file computes {} in float16 or bfloat16. The code computes in float32, and rounds each layer's "
            f"result. {differ}. Export the model in float32 for results that agree.",
        ),
    )


def _tensors(values: Values) -> list[Value]:
    return flattened([x for x in values if x])


def _leading(values: Values) -> int:
    return next((code_of(x) for x in _tensors(values) if isinstance(x, Emulated) or x.dtype == F32), FLOAT)


def _replaced(values: Values, tensors: Iterator[Value]) -> list[Value | None]:
    return [refilled([x], tensors)[0] if x else None for x in values]


def _apply(b: TrackingBuilder, operands: Values, lower: _Lower, code: int, moves: bool) -> Values:
    """The results that are held in the carrier of `code` get that type."""
    tensors = _tensors(operands)
    doubles = [x for x in tensors if code_of(x) == DOUBLE]
    if (doubles or code == DOUBLE) and (folded := _folded(b, operands, lower, code)) is not None:
        return folded
    results = lower(b, _replaced(operands, map(plain, tensors)))
    found = [plain(x) for x in _tensors(results)]
    # Arithmetic on the unbounded length is symbolic, and so exact in any type.
    symbolic = any(holds_lengths(plain(x)) for x in tensors) and all(x.constant is not None for x in found)
    if not moves and not symbolic and (code == DOUBLE or any(known(b, x) is None for x in doubles)):
        raise NeedsDouble

    def typed(x: Value) -> Value:
        if x.dtype != carrier_of(code) or not is_emulated(code):
            return x
        if code == DOUBLE and symbolic and x.constant is not None and not holds_lengths(x):
            return typed_constant(b, x.constant.astype(F64), code)
        if moves or code == DOUBLE:
            return Emulated(x, code, b.location)
        return cast(b, x, code)

    return _replaced(results, map(typed, found))


def _folded(b: TrackingBuilder, operands: Values, lower: _Lower, code: int) -> Values | None:
    """The results as computed in float64, if all the operands are known."""
    tensors, inner = _tensors(operands), DoubleBuilder()
    arrays = [array for x in tensors if (array := known(b, x)) is not None]
    if len(arrays) < len(tensors):
        return None
    with np.errstate(all="ignore"):
        results = lower(inner, _replaced(operands, map(inner.const, arrays)))
    contents = [array for x in _tensors(results) if (array := plain(x).constant) is not None]
    if len(contents) < len(_tensors(results)):
        return None

    def outside(array: Array) -> Value:
        if array.dtype != F64:
            return b.const(array)
        return _stored(b, array, code, tensors) if code == DOUBLE else cast(b, typed_constant(b, array, DOUBLE), code)

    return _replaced(results, map(outside, contents))


def _stored(b: Builder, array: Array, code: int, sources: Sequence[Value]) -> Value:
    """A constant that has grown by repetition stays a broadcast, which takes no flash."""
    given = sum(stored.size for x in sources if (stored := plain(x).constant) is not None)
    if array.size <= given + MAX_FOLDED_GROWTH:
        return typed_constant(b, array, code)
    part = array
    for axis in range(array.ndim):
        if (part == part.take([0], axis)).all():
            part = part.take([0], axis)
    repeated = b.broadcast(plain(typed_constant(b, part, code)), array.shape)
    return Emulated(repeated, code, b.location, array if code == DOUBLE else None)
