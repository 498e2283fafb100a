"""Lustre's types, and the few ways in which a constant adapts to its context."""

from collections.abc import Sequence

import numpy as np

from midlevel_tosa import interpreter
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8, U16, U32, Array, DType, TensorType, Value, ancestors
from midlevel_tosa.ops import definition

SCALARS = {"bool": BOOL, "int": I32, "float": F32, "int8": I8, "int16": I16, "int64": I64}
SCALARS |= {"uint8": U8, "uint16": U16, "uint32": U32, "int32": I32, "real": F32}
_CONVERT = "Convert it, as in float(n) or int(x), and write a float as 1.0."


def spelled(type: TensorType) -> str:
    """The last size is the outermost: float^4^3 is three rows of four."""
    name = next((name for name, dtype in SCALARS.items() if dtype == type.dtype), str(type.dtype))
    return "^".join([name, *map(str, reversed(type.shape))])


def mistyped(problem: str, remedy: str = _CONVERT) -> Refusal:
    return Refusal(f"type error: {problem}", remedy)


def known(b: Builder, x: Value, what: str) -> Array:
    """The contents of a constant expression, even one that the builder found too large to fold."""
    if x.constant is not None:
        return x.constant
    if not all(value.op and definition(value.op).evaluate for value in ancestors([x])):
        raise Refusal(f"{what} must be known at compile time", "Use literals and `const` names only.")
    graph = Builder.finish(b, [x])
    graph.arguments = []
    return np.array(interpreter.run(graph, [])[0])


def whole(b: Builder, x: Value, what: str, least: int | None = None) -> int:
    if x.rank or x.dtype.kind not in "iu":
        raise mistyped(f"{what} is {spelled(x.type)}", "Give one integer.")
    number = int(known(b, x, what))
    if least is not None and number < least:
        raise Refusal(f"{what} is {number}", f"Give at least {least}.")
    return number


def adapted(b: Builder, x: Value, dtype: DType) -> Value:
    """An integer constant takes any integer type that holds it. Other values stay as they are."""
    if x.dtype == dtype or x.dtype not in (I32, I64) or dtype.kind not in "iu":
        return x
    source = spread.operands[0] if (spread := x.made_by("broadcast")) else x
    if source.constant is None or not np.array_equal(source.constant.astype(dtype), source.constant):
        return x
    return b.cast(x, dtype)


def alike(b: Builder, values: Sequence[Value], what: str) -> list[Value]:
    """The values, with one element type."""
    for model in sorted(values, key=lambda value: (value.constant is not None, value.dtype == I32)):
        same = [adapted(b, value, model.dtype) for value in values]
        if all(value.dtype == model.dtype for value in same):
            return same
    raise mistyped(f"{what} cannot mix {' and '.join(dict.fromkeys(spelled(value.type) for value in values))}")


def same(b: Builder, values: Sequence[Value], what: str) -> list[Value]:
    """The values, with one type. A scalar constant fills a tensor."""
    values, shape = alike(b, values, what), max((value.shape for value in values), key=len)
    filled = [b.broadcast(x, shape) if x.constant is not None and not x.rank else x for x in values]
    if any(value.shape != shape for value in filled):
        raise mistyped(f"{what} cannot mix {' and '.join(spelled(x.type) for x in values)}", "Give them one size.")
    return filled


def fitted(b: Builder, x: Value, type: TensorType, what: str) -> Value:
    x = adapted(b, x, type.dtype)
    if x.type != type:
        problem = f"{what} is {spelled(type)}, but gets {spelled(x.type)}"
        raise mistyped(problem) if x.shape == type.shape else mistyped(problem, "Give them one size.")
    return x


def require_kind(x: Value, kinds: str, what: str) -> Value:
    """`kinds` are NumPy's letters."""
    if x.dtype.kind not in kinds:
        raise mistyped(f"{what} cannot take {spelled(x.type)}")
    return x
