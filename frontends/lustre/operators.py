"""The infix operators that have no memory, and subscripts."""

from frontends.lustre.typing_rules import SCALARS, alike, mistyped, require_kind, spelled
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Value
from midlevel_tosa.ops.pointwise import ANY, INTEGER, LOGICAL, NUMBER

_INFIX = {
    "+": ("add", NUMBER),
    "-": ("sub", NUMBER),
    "*": ("mul", NUMBER),
    "div": ("intdiv", INTEGER),
    "mod": ("rem", NUMBER),
    "and": ("logical_and", LOGICAL),
    "or": ("logical_or", LOGICAL),
    "xor": ("logical_xor", LOGICAL),
    "=": ("equal", ANY),
    ">": ("greater", NUMBER),
    ">=": ("greater_equal", NUMBER),
}


def infix(b: Builder, symbol: str, left: Value, right: Value) -> Value:
    what = f"`{symbol}`"
    left, right = alike(b, [left, right], what)
    match symbol:
        case "|":
            if not left.rank or not right.rank or left.shape[1:] != right.shape[1:]:
                problem = f"`|` cannot join {spelled(left.type)} and {spelled(right.type)}"
                raise mistyped(problem, "Give it tensors with equal rows, and write one element as [x].")
            return b.concat([left, right], 0)
        case "<>":
            return b.op("logical_not", b.pointwise("equal", left, right))
        case "=>":
            return b.pointwise("logical_or", b.op("logical_not", require_kind(left, LOGICAL, what)), right)
        case "<" | "<=":
            symbol, left, right = symbol.replace("<", ">"), right, left
        case "/" if left.dtype == F32:
            return b.pointwise("div", left, right)
        case "/":
            symbol = "div"
    name, kinds = _INFIX[symbol]
    return b.pointwise(name, require_kind(left, kinds, what), right)


def span(b: Builder, x: Value, axis: int, first: int, last: int, step: int) -> Value:
    """Both ends are included."""
    _require_inside(x, axis, first, last)
    if step == 0 or (last - first) * step < 0:
        raise mistyped(f"the slice {first}..{last} with step {step} is empty", "To go backwards, add `step -1`.")
    count = (last - first) // step + 1
    if step > 0:
        return b.slice(x, axis, first, count, step)
    return b.op("reverse", b.slice(x, axis, first + (count - 1) * step, count, -step), axis=axis)


def element(b: Builder, x: Value, axis: int, index: Value) -> Value:
    """A tensor of indices picks an element for each. One that is computed at run time is clamped."""
    require_kind(index, INTEGER, "a subscript")
    if index.constant is not None:
        _require_inside(x, axis, int(index.constant.min()), int(index.constant.max()))
        if not index.rank:
            return b.index(x, axis, int(index.constant))
    wide = "int32" if index.dtype.itemsize < 4 or index.dtype == "int32" else "int64"
    return b.op("take", x, b.cast(index, SCALARS[wide]), axis=axis)


def _require_inside(x: Value, axis: int, *indices: int) -> None:
    size = x.type.static_shape[axis]
    for index in indices:
        if not 0 <= index < size:
            raise mistyped(f"{spelled(x.type)} has no element {index}", f"Give an index from 0 to {size - 1}.")
